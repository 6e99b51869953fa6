"""Array libraries that are bound with nanobind or pybind11."""

import ctypes

import pytest
from harness import assert_whole, like_plain

import graphlift


def shown(function, *args):
    return repr(function(*args))


def test_nanobinds_methods_and_properties_are_recorded():
    mx = pytest.importorskip("mlx.core")

    def program(x, older):
        total = x.sum
        square = (x.T @ x).reshape(-1).astype(mx.float32)
        sizes = x.shape, x.ndim, len(x), mx.tanh(x).shape, x.dtype == mx.float32
        return total(axis=0) * x.shape[0] + square.mean(), mx.array.max(x), older(), sizes

    calls = [((x := mx.ones((rows, 2)) * at), x.min) for at, rows in enumerate([2, 2, 3, 4, 5])]
    fast = graphlift.compile(program)
    assert [shown(fast, *args) for args in calls] == [shown(program, *args) for args in calls]
    assert_whole(fast)


def test_a_bound_method_may_outlive_the_call():
    mx = pytest.importorskip("mlx.core")
    fast = graphlift.compile(lambda x: (x + 1).sum)
    assert [fast(mx.ones(2) * k)().item() for k in range(3)] == [2, 4, 6]
    assert_whole(fast)


def test_a_replaced_method_or_property_is_noticed(monkeypatch):
    mx = pytest.importorskip("mlx.core")
    fast, x = graphlift.compile(lambda x: (x.sum().item(), x.ndim)), mx.ones(2)
    assert fast(x) == fast(x) == (2, 1) and graphlift.stats(fast).hits == 1
    monkeypatch.setattr(mx.array, "sum", mx.array.max)
    assert fast(x) == (1, 1)
    monkeypatch.setattr(mx.array, "ndim", mx.array.size)
    assert fast(x) == (1, 2)


def test_pybind11s_kind_of_method_is_bound():
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
    instancemethod = prototype(("PyInstanceMethod_New", ctypes.pythonapi))
    Items = type("Items", (list,), {"size": instancemethod(len)})
    program = lambda items: (items.size(), Items.size(items))
    assert_whole(like_plain(program, lambda call: (Items([1, 2]),)))
