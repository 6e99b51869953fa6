"""A library that graphlift knows only through the array API standard."""

import sys
import types
from unittest import mock

import pytest
from harness import assert_same, like_plain

import graphlift

xp = pytest.importorskip("array_api_strict")


def standardise(x):
    xp = x.__array_namespace__()
    centred = x - xp.mean(x, axis=0, keepdims=True)
    scale = xp.sum(centred.T @ centred) / x.shape[0]
    return xp.where(centred > 0, centred / scale, xp.zeros(x.shape, dtype=x.dtype, device=x.device))


def test_a_function_of_any_namespace_is_one_graph():
    def arguments(start):
        return (xp.reshape(xp.arange(start, start + 6, dtype=xp.float64), (3, 2)) ** 2,)

    assert like_plain(standardise, arguments, fullgraph=True).stats.hits == 2


def test_dtype_shape_and_device_are_guarded():
    base = xp.reshape(xp.arange(12.0), (6, 2))
    others = [xp.astype(base, xp.float32), base.to_device(xp.Device("device1"))]
    calls = [(x,) for x in (base, *others, base[:3, :], base[:4, :], base.T)] * 2
    assert like_plain(standardise, calls).compiled_calls >= 6


def test_an_extension_is_recorded():
    norm = xp.linalg.vector_norm
    compiled = graphlift.compile(lambda x: x / norm(x), fullgraph=True)
    for x in (xp.ones(4), xp.full(4, 3.0)):
        assert_same(compiled(x), xp.full(4, 0.5))
    assert graphlift.stats(compiled).hits == 1


def test_writes_masks_and_errors():
    def program(x, i):
        x[0] = 7.0
        x += 1
        try:
            return x[x > 3].shape[0], float(xp.sum(xp.take(x, i)))
        except IndexError:
            return "out of range"

    cases = [(1.0, 0), (5.0, 1), (2.0, 9), (6.0, 2)]
    like_plain(program, lambda case: (xp.full(3, case[0]), xp.asarray([case[1]])), cases)


def test_a_replaced_operator_is_seen():
    def drive(function, x, is_replaced):
        add = (lambda a, b: xp.sum(a)) if is_replaced else type(x).__add__
        with mock.patch.object(type(x), "__add__", add):
            return function(x)

    calls = [(xp.ones(2), is_replaced) for is_replaced in (False, False, True, True, False)]
    like_plain(lambda x: (x + x).shape, calls, drive=drive)


SMALL_LIBRARY = """
__array_api_version__ = "2024.12"

class DType:
    def __init__(self, name):
        self.name = name

    def __eq__(self, other):
        return self.name == other.name

bool, float64 = DType("bool"), DType("float64")

class Array:
    device = "cpu"

    def __init__(self, values, dtype):
        self.values, self._dtype = values, DType(dtype)

    dtype = property(lambda self: self._dtype)
    shape = property(lambda self: (len(self.values),))

    def __array_namespace__(self, api_version=None):
        return __import__(__name__)

    def __add__(self, other):
        return type(self)([a + b for a, b in zip(self.values, other.values)], self.dtype.name)

class Vector(Array):
    pass
"""


@pytest.fixture(scope="module")
def small():
    """Its dtypes have no hash, which the standard allows."""
    library = sys.modules["small_arrays"] = types.ModuleType("small_arrays")
    exec(SMALL_LIBRARY, vars(library))
    return library


@pytest.mark.parametrize("name", ["Array", "Vector"])
def test_a_dtype_needs_no_hash_and_a_class_may_inherit_its_namespace(small, name):
    calls = [("float64", 1.0), ("float64", 2.0), ("bool", True), ("bool", False)]
    fast = graphlift.compile(lambda x: x + x, fullgraph=True)
    for dtype, value in calls:
        assert fast(getattr(small, name)([value], dtype)).values == [value + value]
    stats = graphlift.stats(fast)
    assert (stats.graphs, stats.hits) == (2, 2)


def test_a_dtype_without_a_hash_can_be_compared(small):
    fast = graphlift.compile(lambda x: ((x + x).dtype == small.float64, x.dtype.name))
    for dtype in ["float64", "bool"] * 2:
        assert fast(small.Array([1.0], dtype)) == (dtype == "float64", dtype)
    assert graphlift.stats(fast).hits


def test_the_programs_own_subclass_is_no_array(small):
    class Counting(small.Array):
        def __add__(self, other):
            self.values.append(0.0)
            return len(self.values)

    fast, x = graphlift.compile(lambda x: [x + x, len(x.values)]), Counting([], "float64")
    assert [fast(x) for _ in range(3)] == [[1, 1], [2, 2], [3, 3]]
    assert graphlift.stats(fast).graphs == 0 < graphlift.stats(fast).captures
