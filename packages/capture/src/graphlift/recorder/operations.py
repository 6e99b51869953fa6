"""Array operations: they really run, and become nodes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphlift import limits
from graphlift.arrays.adapter import Adapter
from graphlift.arrays.operations import Operation
from graphlift.bytecode.code import Line
from graphlift.ir import Effects, Facts, Node, Origin, ScalarSpec, map_nodes
from graphlift.ir.types import NOTHING
from graphlift.reasons import Break, Reason
from graphlift.recorder.inputs import guard_ambient, guard_unshared
from graphlift.recorder.operands import STATIC, Lowering, array_adapter, node_of
from graphlift.recorder.overrides import guard_call_by_name, guard_operator
from graphlift.recorder.results import Results, declare_type, new_output
from graphlift.trace.deopt_point import DeoptPoint
from graphlift.trace.members import name_of
from graphlift.trace.trace import Trace
from graphlift.trace.values import NO_KEYWORDS, Keywords, Output, Value
from graphlift_native import call_under


class OperationFailed(BaseException):
    """An operation raised `args[0]` while it was recorded.

    It has no methods, so that no fault can hide that the operation has run.
    """


def record(
    trace: Trace,
    adapter: Adapter,
    function: Any,
    args: Sequence[Value],
    kwargs: Keywords = NO_KEYWORDS,
    method: str | None = None,
) -> Value:
    """Run `function(*args, **kwargs)` and record it, as a call of `method` if that is given."""
    overrides = guard_ambient(trace, adapter)
    if overrides.has_modes:
        kwargs = overrides.keywords(trace, function, kwargs)
    for value in args:  # Before it is admitted: an override may want only its attributes.
        if array_adapter(value) is adapter and adapter.is_subclass(type(value.real)):
            overrides.refuse(trace, value)
    if method is None:
        guard_operator(trace, function, args)
    else:
        guard_call_by_name(trace, args[0], method, function)
    lowering = Lowering(trace, adapter, function)
    reals, node_args = lowering.lower_each(args)
    real_kwargs, node_kwargs = {}, {}
    for name, value in kwargs.items():
        real_kwargs[name], node_kwargs[name] = lowering.lower(value, name)
    operation = adapter.describe(function, reals, real_kwargs)
    if operation is None:
        raise Break(Reason.UNKNOWN_CALL, getattr(function, "__name__", name_of(type(function))))
    for array in lowering.arrays:
        if adapter.is_subclass(type(array.real)):
            unfixed = [value for _, value in lowering.steering]
            operation = overrides.revise(trace, operation, lowering.arrays, unfixed)
            break
    if operation.specialises:
        lowering.specialise(operation)
    if operation.writes:
        operands = [array.real for array in lowering.arrays]
        for written in operation.writes:
            if adapter.write_changes_metadata(written, operands):
                guard_unshared(trace, adapter, written)
    if trace.speculating is not None:
        given = (*reals, *real_kwargs.values())
        trace.speculating.allow(adapter, operation, lowering.arrays, given)
    if not callable(function):  # The descriptor of an attribute.
        function, reals, node_args = getattr, (*reals, method), (*node_args, method)
        method = None
    is_impure = bool(operation.writes or operation.stateful)
    trace.impure |= is_impure
    if is_impure and trace.speculating is None:
        trace.before_effect(adapter, operation, reals)
        run = functools.partial(_run, trace, function, reals, real_kwargs)
        if operation.opaque:
            run = functools.partial(overrides.run, trace, function, run, lowering.arrays)
        result = trace.state(DeoptPoint).advance(trace, run)
    else:
        result = _run(trace, function, reals, real_kwargs)
        if type(result) in (list, tuple) and not is_impure and any(result is one for one in reals):
            raise Break(Reason.UNKNOWN_OPERAND, "a sequence that comes back as it is")
    if method is None:
        node = trace.graph.call_function(function, node_args, node_kwargs)
    else:
        node = trace.graph.call_method(method, node_args, node_kwargs)
    _note(trace, node, adapter)
    if is_impure or operation.traps:
        node.facts.declared = _effects(trace, operation, lowering.arrays)
        trace.written_memory.update(map(adapter.memory, operation.writes))
    return Results(trace, adapter, operation, lowering, node).wrap(node, result)


def _effects(trace: Trace, operation: Operation, arrays: Sequence[Value]) -> Effects:
    written = set(map(id, operation.writes))
    writes = tuple([node_of(trace, array) for array in arrays if id(array.real) in written])
    is_opaque = operation.opaque or (bool(written) and not writes)
    return Effects(writes, (), operation.stateful, None, is_opaque, operation.traps)


def record_scalar(
    trace: Trace, function: Callable[..., Any], args: Sequence[Value], cls: type | None
) -> Value:
    """Arithmetic on numbers that only the graph knows. With no `cls`, its type may vary."""
    value = new_output(trace, *record_plain(trace, None, function, args), cls, None, None)
    value.polymorphic = cls is None
    return value


def record_plain(
    trace: Trace, adapter: Adapter | None, function: Callable[..., Any], args: Sequence[Value]
) -> tuple[Node, Any]:
    """Run and record a function that is no library's. The caller makes a value of the result."""
    reals, node_args = Lowering(trace, adapter).lower_each(args)
    result = _run(trace, function, reals, {})
    node = trace.graph.call_function(function, node_args)
    _note(trace, node, None)
    if result is None:
        declare_type(trace, node, NOTHING, STATIC, True)
    return node, result


def real_of(trace: Trace, node: Node) -> Any:
    """What a node whose value is alive gave in this call."""
    return (trace.inputs.get(node) or trace.outputs[node]()).real


def record_lowered(
    trace: Trace, function: Callable[..., Any], args: tuple[Any, ...], adapter: Adapter | None
) -> tuple[Node, Any]:
    """As `record_plain`, for arguments that are nodes already. Their values must be alive."""
    result = _run(trace, function, map_nodes(args, lambda node: real_of(trace, node)), {})
    node = trace.graph.call_function(function, args)
    _note(trace, node, adapter)
    return node, result


def record_size(trace: Trace, array: Output, axis: int) -> Value:
    """A size that depends on array data, as a number that only the graph knows."""
    shape = trace.graph.call_function(getattr, (array.ref, "shape"))
    node = trace.graph.call_function(operator.getitem, (shape, axis))
    _note(trace, node, None)
    shape.facts = Facts(shape, node.origin)
    declare_type(trace, shape, (ScalarSpec(int, None),) * len(array.real.shape), STATIC, True)
    return new_output(trace, node, array.real.shape[axis], int, None, None)


def _run(trace: Trace, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if trace.speculating is not None:
        return trace.speculating.run(function, args, kwargs)
    frame = trace.frame
    if frame.code.hidden:
        frame = frame.visible()
    try:
        return call_under(
            [(frame.real, frame.globals, 2 * frame.at, None, None)], function, args, kwargs or None
        )
    except BaseException as error:
        raise OperationFailed(error) from None


def _note(trace: Trace, node: Node, adapter: Adapter | None) -> None:
    top = trace.frame
    frame = top.visible() if top.code.hidden else top
    line = tuple.__new__(Line, (frame.real, frame.at))
    fields = line, frame.globals, frame.scope, top.freeze(), trace.time
    facts = node.facts = Facts(node, tuple.__new__(Origin, fields))
    facts.library = adapter
    trace.time += 1
    if trace.time == limits.NODES:
        trace.alert = Reason.LIMIT
    elif trace.alert_after_node is not None and trace.speculating is None:
        trace.alert = trace.alert or trace.alert_after_node
