"""A sample of generated models whose layers are almost equal."""

import pytest

pytest.importorskip("numpy")

from layers import check  # noqa: E402


@pytest.mark.parametrize(("library", "count"), [("numpy", 60), ("torch", 25)])
def test_replayed_layers_agree_with_plain_python(library, count):
    pytest.importorskip(library)
    assert sum(check(library, seed) > 0 for seed in range(count)) > count / 2
