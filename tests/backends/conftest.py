"""Both compiling back ends, set to take even tiny arrays."""

import pytest
from internals import compile_tiny_arrays


@pytest.fixture(params=["numba", "xla"])
def backend(request, monkeypatch):
    pytest.importorskip({"numba": "numba", "xla": "jax"}[request.param])
    compile_tiny_arrays(monkeypatch, request.param)
    return request.param
