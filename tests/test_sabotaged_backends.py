"""The tests can fail: with the back ends broken on purpose, none of them passes."""

import importlib.util

import pytest
from sabotage import survivors

OF_BACK_ENDS = [
    "tests/backends",
    "tests/pytorch/test_torch_autograd.py",
    "tests/pytorch/test_torch_compiled_autograd.py",
    "tests/pytorch/test_torch_compiled_effects.py",
    "tests/pytorch/test_torch_features.py",
    "tests/pytorch/test_torch_fx.py",
    "tests/stress/test_hostile_text.py",
]

pytestmark = pytest.mark.own_process


@pytest.mark.parametrize("sabotage", ["backend-compile", "backend-run"])
def test_no_test_of_a_back_end_passes_if_it_always_raises(sabotage, tmp_path):
    if not any(map(importlib.util.find_spec, ("numba", "jax", "torch"))):
        pytest.skip("no compiling back end is installed")
    assert survivors(sabotage, OF_BACK_ENDS, tmp_path) == []
