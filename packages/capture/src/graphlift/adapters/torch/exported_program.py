"""A standalone program as a `torch.export.ExportedProgram`.

The graph is replayed inside a module, which `torch.export` traces in its non-strict mode. That
dispatches the operations to fake tensors, and reads no bytecode.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

import graphlift_guards as guards
from graphlift import markers
from graphlift.adapters.torch import ambient, private
from graphlift.adapters.torch.saving import SERIALISER
from graphlift.adapters.torch.tensors import TORCH
from graphlift.ir import ArraySpec, Graph, Node, control_flow, map_nodes
from graphlift.ir.node import Region
from graphlift.standalone.errors import NotStandalone
from graphlift.standalone.program import Size, Standalone
from graphlift.standalone.structures import Instance, Weight, build, instantiate
from graphlift_sources import Source, label, walk

_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.neg)
_ATOMS = (type(None), bool, int, float, str)
_SMALLEST_FREE = 2  # Torch takes a size of 0 or 1 in the example to be fixed.


def to_torch(program: Standalone) -> Any:
    for node, given in program.inputs.items():  # Another library may compute constants.
        library = getattr(node.example, "library", TORCH.name)
        if library != TORCH.name and type(given.value) in (Source, Weight):
            raise NotStandalone(f"{given.name} is an array of {library}, and not a tensor")
    for guard in program.guards:
        if type(guard) is guards.Same:
            text = guard.text(program.spell)
            raise NotStandalone(f"it was exported where {text}. Pass a tensor of its own for each")
    example = _Example(program)
    args, kwargs, shapes = example.call()
    state = program.libraries.get(TORCH)
    module = _module(program, args, kwargs)
    entered = SERIALISER.entered({**state, "autocast": {}}) if state else contextlib.nullcontext()
    with entered:
        return torch.export.export(
            *(module, args, kwargs),
            dynamic_shapes=shapes,
            strict=False,
            prefer_deferred_runtime_asserts_over_guards=True,
        )


class _Example:
    """Arguments like those that the program was exported with, and their dynamic sizes."""

    def __init__(self, program: Standalone) -> None:
        self.program = program
        self.dims: dict[str, Any] = {}

    def call(self) -> tuple[tuple[Any, ...], dict[str, Any], dict[str, Any]]:
        """Each keyword is one again, as torch holds a later call to the example's form."""
        program = self.program
        bound = inspect.BoundArguments(program.signature, self.each(program.arguments, self.array))
        names = [p.name for p in program.signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
        args = bound.args[: program.positional]
        kwargs = dict(zip(names[len(args) :], bound.args[len(args) :], strict=False)) | bound.kwargs
        shaped = inspect.BoundArguments(program.signature, self.each(program.arguments, self.axes))
        shapes = [*shaped.args, *shaped.kwargs.values()]
        return args, kwargs, dict(zip([*_positional(program, args), *kwargs], shapes, strict=True))

    def each(self, value: Any, leaf: Callable[[Any], Any]) -> Any:
        cls = type(value)
        if cls is tuple or cls is list:
            return cls([self.each(part, leaf) for part in value])
        if cls is dict:
            return {key: self.each(part, leaf) for key, part in value.items()}
        if cls not in (Node, ArraySpec, *_ATOMS):
            what = getattr(value, "name", None) or label(cls)
            raise NotStandalone(f"an argument is a {what}; torch takes tensors and plain values")
        return leaf(value)

    def array(self, value: Any) -> Any:
        if type(value) in _ATOMS:
            return value
        spec: Any = value.example if type(value) is Node else value
        shape = list(spec.example_shape)
        for axis, size in enumerate(self.shape(value)):
            if type(size) is Size and size.name:
                root = max((shape[axis] - size.offset) // size.scale, _SMALLEST_FREE)
                high = self.program.ranges[size.name][1]
                shape[axis] = size.scale * min(root, root if high is None else high) + size.offset
        order = spec.axis_order
        dense = torch.zeros([shape[axis] for axis in order], dtype=spec.dtype, device=spec.device)
        return dense.permute([order.index(axis) for axis in range(len(order))]).detach()

    def shape(self, value: Any) -> Sequence[int | Size]:
        return self.program.inputs[value].shape or () if type(value) is Node else ()

    def axes(self, value: Any) -> Any:
        if type(value) is ArraySpec:  # The graph doesn't read it.
            return dict.fromkeys(range(len(value.shape)), torch.export.Dim.AUTO)
        sizes = enumerate(self.shape(value))
        return {axis: self.dim(size) for axis, size in sizes if type(size) is Size} or None

    def dim(self, size: Size) -> Any:
        if not size.name:
            return torch.export.Dim.AUTO
        if size.name not in self.dims:
            low, high = self.program.ranges[size.name]
            self.dims[size.name] = torch.export.Dim(size.name, min=low or 0, max=high)
        dim = self.dims[size.name]
        dim = dim if size.scale == 1 else size.scale * dim
        return dim + size.offset if size.offset else dim


def _positional(program: Standalone, args: Sequence[Any]) -> list[str]:
    names = [p.name for p in program.signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
    return [names[at] if at < len(names) else f"args_{at - len(names)}" for at in range(len(args))]


def _module(program: Standalone, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    paths: dict[Weight, list[str]] = {}
    casts = program.libraries.get(TORCH, {}).get("autocast", {})

    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        values: dict[Any, Any] = _fetch(program, program.slots(args, kwargs))
        for weight, path in paths.items():
            values[weight] = functools.reduce(getattr, path, self)
        inputs = program.given(values)
        run = functools.partial(_replay, program.graph)
        for device, dtype in casts.items():
            run = torch.autocast(device, dtype)(run)
        values.update(zip(program.graph.parts()[2], run(*inputs), strict=True))
        return build(program.result, values.__getitem__, _as_pytree)

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = ["self_", *_positional(program, args), *kwargs]
    signature = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    forward.__signature__ = signature  # type: ignore[attr-defined]
    module = type("Program", (torch.nn.Module,), {"forward": forward})()
    for name, array in program.weights.items():
        paths[Weight(name)] = _register(module, re.findall(r"\w+", name) or ["weight"], array)
    return module


def _register(module: Any, path: list[str], array: Any) -> list[str]:
    """Put it at that path of submodules, with an underscore after a name that is taken."""
    taken = []
    for name in path[:-1]:
        while hasattr(module, name) and not isinstance(getattr(module, name), torch.nn.Module):
            name += "_"
        if not hasattr(module, name):
            module.add_module(name, torch.nn.Module())
        module = getattr(module, name)
        taken.append(name)
    name = path[-1]
    while hasattr(module, name):
        name += "_"
    is_parameter = isinstance(array, torch.nn.Parameter)
    (module.register_parameter if is_parameter else module.register_buffer)(name, array)
    return [*taken, name]


def _as_pytree(instance: Instance, items: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    """Torch takes apart only the classes that are registered with it."""
    made = instantiate(instance, items, attributes)
    if private.is_registered_container(type(made)):
        return made
    if instance.kind == "object":
        return {name: one for name, one in attributes.items() if _has_tensor(one)}
    return dict(items) if instance.kind == "dict" else items


def _has_tensor(value: Any) -> bool:
    if isinstance(value, tuple | list | dict):
        return any(map(_has_tensor, value.values() if isinstance(value, dict) else value))
    return isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat)


def _fetch(program: Standalone, slots: list[Any]) -> dict[Source, Any]:
    """The sources' values on symbolic sizes. What the guards say of those is passed on to torch."""
    on_sizes: list[Any] = [guard for guard in program.guards if _is_on_sizes(guard)]
    values: dict[Source, Any] = {}
    for source in walk([*[guard.source for guard in on_sizes], *program.sources]):
        inputs = [slots] if source.step.reads_slots else [values[part] for part in source.inputs]
        if source.step.name == "computed":
            values[source] = _call(source.constants[0], inputs, {})
        else:
            values[source] = source.step.fetch(*inputs, *source.constants)
    for guard in on_sizes:
        value = values[guard.source]
        if isinstance(value, torch.SymBool):
            private.check(value if guard.value else torch.sym_not(value))
        elif isinstance(value, torch.SymInt | torch.SymFloat):
            private.check(value == guard.value)
    return values


def _is_on_sizes(guard: Any) -> bool:
    steps = [part for part in walk([guard.source]) if part.step.name == "attribute"]
    return type(guard) is guards.Equals and any(part.constants == ("shape",) for part in steps)


def _replay(graph: Graph, *inputs: Any) -> tuple[Any, ...]:
    placeholders, operations, outputs = graph.parts()
    values = dict(zip(placeholders, inputs, strict=True))
    for node in operations:
        if node.op == "call_method":
            values[node] = node.evaluate(values)
        else:
            values[node] = _call(node.target, *map_nodes((node.args, node.kwargs), values.get))
    return tuple(map_nodes(outputs, values.get))


def _call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if any(function is one for one in _ARITHMETIC):
        args = [torch.sym_ite(one, 1, 0) if isinstance(one, torch.SymBool) else one for one in args]
    return _TRACEABLE.get(id(function), function)(*args, **kwargs)


def _body(region: Region) -> Callable[..., tuple[Any, ...]]:
    def run(*inputs: Any) -> tuple[Any, ...]:
        return _replay(region.graph, *inputs)

    return run


def _raises(region: Region) -> bool:
    return any(node.target is control_flow.fail for node in region.graph.nodes)


def _cond(pred: Any, true: Region, false: Region, inputs: Sequence[Any]) -> Any:
    if isinstance(pred, torch.Tensor):
        pred = pred.reshape(()).bool()
    elif not isinstance(pred, torch.SymBool | bool):
        pred = pred != 0
    if _raises(true) or _raises(false):  # That branch becomes an assertion.
        negate = torch.logical_not if isinstance(pred, torch.Tensor) else torch.sym_not
        _check(negate(pred) if _raises(true) else pred)
        return _body(false if _raises(true) else true)(*inputs)
    return private.higher_order("cond")(pred, _body(true), _body(false), tuple(inputs))


def _while_loop(test: Region, body: Region, carried: Sequence[Any], inputs: Sequence[Any]) -> Any:
    def goes_on(*values: Any) -> Any:
        (verdict,) = _replay(test.graph, *values)
        return verdict.reshape(()).bool() if isinstance(verdict, torch.Tensor) else verdict

    return private.higher_order("while_loop")(goes_on, _body(body), tuple(carried), tuple(inputs))


def _check(condition: Any) -> None:
    if isinstance(condition, torch.Tensor):
        private.assert_async(condition, "graphlift.check failed")
    else:
        private.check(condition if isinstance(condition, torch.SymBool | bool) else condition != 0)


def _enter_inference(mode: bool) -> bool:
    """Torch can't trace that mode. Without gradients the values are the same."""
    before = ambient.is_grad_enabled()
    torch.set_grad_enabled(not mode)
    return bool(before)


# Python's own would fix a symbolic size, or decide on data.
_TRACEABLE: dict[int, Callable[..., Any]] = {
    id(min): lambda *numbers: functools.reduce(torch.sym_min, numbers),
    id(max): lambda *numbers: functools.reduce(torch.sym_max, numbers),
    id(int): torch.sym_int,
    id(float): torch.sym_float,
    id(math.sqrt): torch.sym_sqrt,
    id(operator.not_): torch.sym_not,
    id(control_flow.cond): _cond,
    id(control_flow.while_loop): _while_loop,
    id(markers.check): _check,
    id(ambient.enter_inference): _enter_inference,
    id(ambient.leave_inference): torch.set_grad_enabled,
}
