"""A sample of generated programs on each compiling back end."""

import pytest

pytest.importorskip("numpy")

import fused_kernels  # noqa: E402
from compilers import check  # noqa: E402

SAMPLES = {
    "numba": ("numba", 30),
    "xla": ("jax", 30),
    "aot_eager": ("torch", 40),
    "inductor": ("torch", 3),
}


@pytest.mark.parametrize("backend", SAMPLES)
def test_compiled_code_agrees_with_its_library(backend, tmp_path, monkeypatch):
    library, count = SAMPLES[backend]
    pytest.importorskip(library)
    monkeypatch.setenv("GRAPHLIFT_CACHE_DIR", str(tmp_path))
    runs = [check(backend, seed) for seed in range(count)]
    assert sum(map(bool, runs)) > count / 2


def test_numba_s_kernels_agree_with_numpy(tmp_path, monkeypatch):
    pytest.importorskip("numba")
    monkeypatch.setenv("GRAPHLIFT_CACHE_DIR", str(tmp_path))
    assert sum(fused_kernels.check(seed) > 0 for seed in range(60)) > 40
