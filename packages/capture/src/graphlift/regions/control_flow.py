"""`cond` and `while_loop` as nodes with regions."""

from __future__ import annotations

import operator
from typing import Any

from graphlift import control
from graphlift.interp.iteration import listed
from graphlift.interp.machine import Machine
from graphlift.interp.registry import rule
from graphlift.ir import control_flow
from graphlift.passes.extraction import free_inputs, region_of
from graphlift.recorder.operands import STATIC, array_adapter, node_of
from graphlift.recorder.operations import record_plain
from graphlift.recorder.results import sequence_like
from graphlift.regions.results import (
    Leaf,
    leaf_of,
    output_like,
    record_regions,
    unflatten,
    unknown_identity,
)
from graphlift.regions.speculation import Traced, refusal, scratch, speculate
from graphlift.trace.concrete import peek_type
from graphlift.trace.values import EMPTY, NUMBERS, Output, Value


def _flatten(trace: Machine, traced: Traced, value: Value, leaves: list[Value]) -> Any:
    """The structure of a result, as `unflatten` takes it."""
    adapter = array_adapter(value)
    if adapter is None and peek_type(value) in (tuple, list):
        parts = listed(trace, value) or ()
        return value.cls, [_flatten(trace, traced, part, leaves) for part in parts]
    if adapter is not None:
        shares = not adapter.is_scalar_type(type(value.real)) and (
            adapter.memory(value.real) in traced.borrowed
            or any(adapter.memory(value.real) == adapter.memory(other.real) for other in leaves)
        )
        if shares or value.ref not in traced.nodes:
            raise refusal("a result shares memory with an input, or with another result")
    leaves.append(value)
    return len(leaves) - 1


def _merge(trace: Machine, left: Leaf, right: Leaf) -> Leaf:
    """What holds of a result that may be either. Where the shapes differ, only the graph knows."""
    ours, theirs = (
        leaf.example._replace(shape=(0,) * len(leaf.example.shape), strides=())
        for leaf in (left, right)
    )
    if ours != theirs:
        raise refusal(f"a result is {left.example} on one path and {right.example} on another")
    if left.needs is None or right.needs is None or left.example != right.example:
        return left._replace(shape=None, needs=None)
    needs = left.needs | right.needs
    if needs:
        env = trace.shape_env()
        for pair in zip(left.shape, right.shape, strict=True):
            env.decide(operator.eq, *pair)
    return left._replace(needs=needs or STATIC)


def _is_run_time(value: Value) -> bool:
    return array_adapter(value) is not None or (type(value) is Output and value.cls in NUMBERS)


@rule(control.cond, keywords=True)
def cond(
    trace: Machine, /, pred: Value, true_fn: Value, false_fn: Value, operands: Value = EMPTY
) -> Value | None:
    args = listed(trace, operands)
    if args is None or not _is_run_time(pred):
        return None
    with scratch(trace, [true_fn, false_fn, operands]):
        branches, outputs, shapes = [], [], []
        for function in (true_fn, false_fn):
            branches.append(traced := speculate(trace, function, args))
            values: list[Value] = []
            if traced.result is not None:
                structure = _flatten(trace, traced, traced.result, values)
                shapes.append((structure, [leaf_of(trace, value) for value in values]))
            outputs.append([value.ref for value in values])
        if not shapes or shapes[0][0] != shapes[-1][0]:
            raise refusal("the branches return different structures")
        leaves = [_merge(trace, *pair) for pair in zip(shapes[0][1], shapes[-1][1], strict=True)]
        inputs = free_inputs([node for part in branches for node in part.nodes])
        bodies = [
            region_of(name, inputs, traced.nodes, result)
            for name, traced, result in zip(("true_fn", "false_fn"), branches, outputs, strict=True)
        ]
    call = control_flow.cond, node_of(trace, pred), *bodies, tuple(inputs)
    return unflatten(structure, record_regions(trace, call, branches, leaves))


def carry(array: Any) -> Any:
    """Marks, while the loop is traced, where a carried value comes in."""
    return array


def _carried(trace: Machine, value: Value, leaf: Leaf) -> Output:
    output = output_like(trace, *record_plain(trace, leaf.adapter, carry, [value]), leaf)
    output.alias = unknown_identity(trace, output)
    return output


@rule(control.while_loop, keywords=True)
def while_loop(trace: Machine, /, cond_fn: Value, body_fn: Value, carried: Value) -> Value | None:
    initial = listed(trace, carried)
    if not initial or not all(map(array_adapter, initial)):
        return None
    leaves = [leaf_of(trace, value) for value in initial]
    while True:  # If the body changes a size, it is traced again with that size unknown.
        with scratch(trace, [cond_fn, body_fn]):
            args = [_carried(trace, *pair) for pair in zip(initial, leaves, strict=True)]
            test, body = speculate(trace, cond_fn, args), speculate(trace, body_fn, args)
            if test.result is None or body.result is None or not _is_run_time(test.result):
                raise refusal("its condition doesn't depend on arrays, or it always raises")
            values: list[Value] = []
            structure = _flatten(trace, body, body.result, values)
            if type(structure) is int or structure[1] != list(range(len(args))):
                raise refusal("the body doesn't return one array for each that it is given")
            pairs = zip(leaves, values, strict=True)
            sized_by_data = [leaf.needs is None for leaf in leaves]
            leaves = [_merge(trace, old, leaf_of(trace, value)) for old, value in pairs]
            own, verdict = [arg.ref for arg in args], node_of(trace, test.result)
            read = free_inputs([*test.nodes, *body.nodes], [verdict])
            inputs = [node for node in read if node not in own]
            bodies = (
                region_of("cond_fn", [*own, *inputs], test.nodes, [verdict]),
                region_of("body_fn", [*own, *inputs], body.nodes, [v.ref for v in values]),
            )
        if sized_by_data == [leaf.needs is None for leaf in leaves]:
            break
    first = tuple(node_of(trace, value) for value in initial)
    call = control_flow.while_loop, *bodies, first, tuple(inputs)
    outputs = record_regions(trace, call, [test, body], leaves)
    for output in outputs:  # With no trip, the loop returns its arguments.
        output.alias = unknown_identity(trace, output)
    return sequence_like(tuple, list(outputs))
