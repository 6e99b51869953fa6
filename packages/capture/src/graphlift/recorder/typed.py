"""Whether a result that isn't static still has the same class, dtype and rank on every call.

Nothing is assumed. The adapter vouches that array data doesn't change them. A prim vouches that
sizes don't, and the names of its operands tell which changing numbers don't.
"""

from __future__ import annotations

import operator

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.arrays.operations import Operation
from graphlift.ir import Node, Prim, Trait, nodes_in
from graphlift.ir.prims import CONVERTED, SIZING
from graphlift.recorder.operands import STATIC, Lowering, array_adapter, node_of
from graphlift.recorder.sizes import shape_of
from graphlift.trace.trace import Trace
from graphlift.trace.values import Output, Sourced, Value, is_typed

_BITS = 64  # An int that needs this many, apart from its sign, converts to another dtype.


def keeps_type(lowering: Lowering, operation: Operation, node: Node, trait: Trait) -> bool:
    """`trait` is the one by which a prim may vouch. The lowering must have been judged."""
    arrays = lowering.arrays
    if lowering.polymorphic or not operation.typed or not all(map(is_typed, arrays)):
        return False
    steering = [value for _, value in lowering.steering]
    if not operation.static:  # `typed` speaks for all that the graph computes.
        steering = [one for one in steering if type(one) is Sourced and not array_adapter(one)]
        if not steering and all(_is_static(lowering.trace, array) for array in arrays):
            return True
    prim = node.prim
    if prim is None or trait not in prim.traits:
        return False
    return all(_leaves_type(lowering.trace, prim, value) for value in steering)


def keeps_dtype(lowering: Lowering, node: Node) -> bool:
    """For a library with fixed types, where only a big int or an operand's rank changes a dtype."""
    if lowering.polymorphic:
        return False
    trace, arrays = lowering.trace, lowering.arrays
    is_mixed = len({array.real.dtype for array in arrays}) > 1  # With no axes, one may give way.
    if is_mixed and not all(_guard_rank(trace, array) for array in arrays):
        return False
    ints = [value for _, value in lowering.steering if type(value.real) is int]
    prim = node.prim
    return all(
        type(value) is Output
        or (prim is not None and SIZING.issuperset(_places(trace, prim, value)))
        or _guard_fits(trace, value)
        for value in ints
    )


def guard_typed(trace: Trace, array: Value) -> bool:
    """Make sure of its class, dtype and rank, by guards if need be. False if data decides them."""
    if type(array) is not Output or _guard_rank(trace, array):
        return True
    for value in array.needs or ():
        trace.guard_value(value)
    return array.needs is not None


def _guard_rank(trace: Trace, array: Value) -> bool:
    """Whether it is typed, once the shape of one that lacks only a rank has been worked out."""
    lacks_rank = type(array) is Output and array.needs and array.ref.facts.keeps_dtype
    if lacks_rank and not is_typed(array):
        shape_of(trace, array.ref)
    return is_typed(array)


def _is_static(trace: Trace, array: Value) -> bool:
    return array.needs is STATIC if type(array) is Output else node_of(trace, array).is_static


def _places(trace: Trace, prim: Prim, value: Value) -> list[int | str]:
    node, given = node_of(trace, value), (*prim.operands.items(), *prim.options.items())
    return [place for place, argument in given if argument is node or node in nodes_in(argument)]


def _leaves_type(trace: Trace, prim: Prim, value: Value) -> bool:
    """Whether a number or an array that may steer the sizes can do no more than that."""
    is_array, is_float = array_adapter(value) is not None, type(value.real) is float
    for place in _places(trace, prim, value):
        if place in CONVERTED:
            if type(value.real) is int and not _has_dtype(prim) and not _guard_fits(trace, value):
                return False
        elif is_array and value.real.shape and place not in ("repeats", "index"):
            return False  # Its length may be the rank.
        elif is_float and prim.name == "typed" and place in prim.options:
            if not _guard_truth(trace, value):  # Nothing is known of the option: it may be a flag.
                return False
        elif place == "keepdims" or not (is_float or place in SIZING or _is_neutral(prim, place)):
            return False
    return True


def _is_neutral(prim: Prim, place: int | str) -> bool:
    return place in prim.options and Trait.OPEN in prim.traits


def _has_dtype(prim: Prim) -> bool:
    return prim.options.get("dtype") is not None


def _guard_truth(trace: Trace, value: Value) -> bool:
    if type(value) is Sourced:
        trace.require(guards.Equals(sources.computed(bool, value.source), bool(value.real)))
    return type(value) is Sourced


def _guard_fits(trace: Trace, value: Value) -> bool:
    """Whether the int is sure to fit a signed machine word, once any guard is installed."""
    if type(value) is not Sourced:
        return any(size is value for size in trace.data_sizes.values())
    if value.real.bit_length() >= _BITS:
        return False
    if not _is_array_size(value.source):
        bits = sources.computed(int.bit_length, value.source)
        fits = sources.computed(operator.lt, bits, sources.constant(_BITS))
        trace.require(guards.Equals(fits, True))
    return True


def _is_array_size(source: sources.Source) -> bool:
    if source.depth < 2 or not source.constants or type(axis := source.constants[0]) is not int:
        return False
    return any(sources.array_size(one, axis) is source for one in source.inputs[0].inputs)
