"""Holding an adapter's answers to what its library really does."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.arrays.operations import leaves
from graphlift.ir import ArraySpec, Graph, Node
from graphlift.testing.cases import Array
from graphlift.testing.comparison import same
from graphlift.testing.library import Library, elements

_MEANINGS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


def broken_answers(library: Library) -> Iterator[str]:
    """Of the methods that are about one array."""
    adapter, samples = library.adapter, []
    for shape, dtype in ((4,), "float32"), ((5,), "float32"), ((4,), "int32"), ((4, 2), "float32"):
        with contextlib.suppress(Exception):  # The library may have no such array.
            samples.append(library.array(Array(shape, dtype).elements(0), shape, dtype))
    source = sources.local("array", 0)
    for array in samples:
        if (spec := adapter.spec(array)) is None:
            continue
        if not _has_type(array, spec):
            yield f"spec gives {spec} for an array of {_title(array)}"
        if adapter.is_value_type(type(array)):
            yield "is_value_type is true for an array's class"
        checks = guards.GuardSet(adapter.guard(source, array, ()))
        for other in samples:
            is_alike = _title(other) == _title(array)
            if bool(checks.failures([other])) == is_alike:
                verdict = "fail" if is_alike else "hold"
                yield f"the guards for {_title(array)} {verdict} for {_title(other)}"
        copy, view = adapter.copy(array), _attempt(operator.getitem, array, (slice(1, None), ...))
        if not same(elements(copy), elements(array)) or _shares(copy, array):
            yield "copy doesn't give an equal array with memory of its own"
        if view is not None and _shares(view, array):
            if adapter.memory(view) != adapter.memory(array):
                yield "memory gives different keys for an array and a view of it"
        elif view is not None and "slice" in adapter.views:
            yield "views has 'slice', but a slice is a copy"


def _attempt(function: Callable[..., Any], *args: Any) -> Any:
    with contextlib.suppress(Exception):
        return function(*args)
    return None


def _shares(written: Any, other: Any) -> bool:
    before = elements(other)
    _attempt(operator.setitem, written, ..., 77)
    return not same(elements(other), before)


def _title(array: Any) -> str:
    return f"{array.dtype}{list(array.shape)}"


def _has_type(value: Any, spec: ArraySpec) -> bool:
    """A symbolic size isn't compared."""
    if (type(value), getattr(value, "dtype", None)) != (spec.type, spec.dtype):
        return False
    sizes = zip(spec.shape, value.shape, strict=False)
    is_sized = all(type(size) is not int or size == real for size, real in sizes)
    return is_sized and len(spec.shape) == len(value.shape)


class Auditor:
    """A back end that runs each node with its library, and notes each fact that proves untrue."""

    def __init__(self, library: Library) -> None:
        self._library, self.complaints = library, list[str]()

    def __call__(self, graph: Graph, input_specs: Sequence[Any]) -> Callable[..., Any]:
        inputs, operations, _ = graph.parts()
        types = {node: node.type for node in operations}
        replay = graph.to_callable()

        def run(*args: Any) -> Any:
            copies = [self._library.adapter.copy(a) if self._arrays(a) else a for a in args]
            values = dict(zip(inputs, copies, strict=True))
            with contextlib.suppress(Exception):  # The replay raises it at the program's line.
                for node in operations:
                    faults = self._faults(node, types[node], values)
                    self.complaints += [f"{node.name} {fault}" for fault in faults]
            return replay(*args)

        return run

    def _arrays(self, value: Any) -> list[Any]:
        return [part for part in leaves([value]) if self._library.is_array(part)]

    def _elements(self, value: Any) -> list[Any]:
        return [item for array in self._arrays(value) for item in elements(array)]

    def _faults(self, node: Node, declared: Any, values: dict[Node, Any]) -> Iterator[str]:
        before = {one: self._elements(values[one]) for one in node.inputs}
        values[node] = result = node.evaluate(values)
        found, adapter = self._elements(result), self._library.adapter
        written = {adapter.memory(values[one]) for one in node.effects.writes}
        for one, old in before.items():
            is_changed = not same(self._elements(values[one]), old)
            if is_changed and written.isdisjoint(map(adapter.memory, self._arrays(values[one]))):
                yield "changes an array that isn't in its Operation's `writes`"
                return
        if type(declared) is ArraySpec and not _has_type(result, declared):
            got = _title(result) if self._arrays(result) else type(result).__name__
            yield f"gives {got}, though `static`, `typed`, `data` and its prim promise {declared}"
        if node.is_pure and not same(self._elements(node.evaluate(values)), found):
            yield "gives another result each time, but its Operation isn't `stateful`"
        prim = node.prim
        if prim is not None and prim.name in _MEANINGS and not prim.options:
            x, y = [
                before.get(one, []) if type(one) is Node else [] for one in prim.operands.values()
            ]
            if len(x) == len(y) == len(found) and all(type(item) is float for item in found):
                shapes = {tuple(values[one].shape) for one in prim.operands.values()}
                wanted = [float(item) for item in map(_MEANINGS[prim.name], x, y)]
                if len(shapes) == 1 and not same(found, wanted, 1e-4):
                    yield f"isn't the prim {prim.name}"
