"""Runs of JAX's own operations, which `jax.jit` traces as they are."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from graphlift.backends.xla.executables import OPTIONS
from graphlift.extend import (
    Graph,
    Group,
    Job,
    Liveness,
    Node,
    Piece,
    ScalarSpec,
    SideExit,
    extract,
    failures,
    find_groups,
    free_inputs,
)


def _is_jax(node: Node) -> bool:
    """Whether it gives one of JAX's arrays, or a sequence of them."""
    parts = node.example if type(node.example) is tuple else (node.example,)
    return bool(parts) and all(getattr(part, "library", None) == "jax" for part in parts)


def _is_operand(node: Node) -> bool:
    """NumPy's arrays are given only to calls that would pass them to `jit` themselves."""
    is_number = type(node.example) is ScalarSpec and node.is_static
    return is_number or _is_jax(node) or getattr(node.example, "library", None) == "numpy"


def drop_decided_tests(graph: Graph) -> None:
    """Beside JAX's operations, erase those that only led to a test of constants."""
    operations = graph.parts()[1]
    unread = {node for node in operations if node.facts.is_constant}
    if unread and any(map(_is_jax, operations)):
        for node in reversed(operations):
            if node in unread and not node.users and node.is_pure:
                unread.update(node.inputs)
                graph.erase_node(node)


def _place(node: Node, groups: Sequence[Group]) -> Group | None:
    """The adapter calls static only what it has traced."""
    if not (_is_jax(node) and node.is_static and all(map(_is_operand, node.inputs))):
        return None
    return groups[-1] if groups else Group()


def jax_pieces(job: Job, liveness: Liveness) -> Iterator[Piece]:
    for group in find_groups(liveness, _place):
        if len(members := list(group.members)) > 1:
            args, results = free_inputs(members), liveness.live_after(members)
            graph = extract(args, members, results)
            _hide_zeros(graph)
            jitted = jax.jit(graph.to_callable(), compiler_options=OPTIONS)
            if job.defer is not None:
                jitted = _Prepared(jitted, args, job.defer)
            if any(getattr(node.example, "type", None) is np.ndarray for node in args):
                jitted = functools.partial(_on_copies, jitted)
            yield Piece(members, _guarded(jitted), args, results)


def _hide_zeros(graph: Graph) -> None:
    """JAX drops the addition of a constant zero before XLA sees it, though -0.0 + 0.0 is 0.0."""
    inputs, operations, _ = graph.parts()
    variable = set(inputs)

    def hidden(operand: Any) -> Any:
        is_zero = type(operand) in (int, float) and operand == 0
        may_be = is_zero or (type(operand) is Node and operand not in variable)
        return graph.call_function(jax.lax.optimization_barrier, [operand]) if may_be else operand

    for node in operations:
        if not variable.isdisjoint(node.inputs):
            variable.add(node)
            if node.prim is not None and node.prim.name in ("add", "subtract"):
                with graph.inserting_before(node):
                    node.args = list(map(hidden, node.args))


def _on_copies(jitted: Callable[..., Any], *args: Any) -> Any:
    """XLA may read a NumPy array in place after the call has returned, when it may be written."""
    return jitted(*[arg.copy() if type(arg) is np.ndarray else arg for arg in args])


def _guarded(jitted: Callable[..., Any]) -> Callable[..., Any]:
    """If it fails, nothing has been changed."""
    is_traceable = True

    def run(*args: Any) -> Any:
        nonlocal is_traceable
        try:
            if is_traceable:
                return jitted(*args)
        except jax.errors.JAXTypeError:  # It needs a number's value, and so would fail each time.
            is_traceable = False
        except failures():  # Such as an int that is too large to trace.
            pass
        raise SideExit from None

    return run


class _Prepared:
    """A jitted function that is called only once JAX has its executable, so that no call waits.

    Types don't tell which arrays are weak, or tied to their device. It starts with none that is.
    """

    def __init__(self, jitted: Any, args: list[Node], defer: Callable[..., None]) -> None:
        self._jitted, self._defer = jitted, defer
        self._is_ready: dict[object, bool] = {}
        self._is_array = [type(node.example) is not tuple and _is_jax(node) for node in args]
        classes = [
            node.example.type for node in itertools.compress(list[Any](args), self._is_array)
        ]
        is_in_c = all(hasattr(cls, "_committed") for cls in classes)  # It is much the faster.
        self._flags = operator.attrgetter("aval.weak_type", "_" * is_in_c + "committed")
        with contextlib.suppress(Exception):  # It doesn't trace with those.
            usual = [
                jax.ShapeDtypeStruct(spec.shape, spec.dtype) if _is_jax(node) else spec.type()
                for node, spec in zip(args, list[Any](node.example for node in args), strict=True)
            ]
            variant = jax.enable_x64.value, *[(False, False)] * sum(self._is_array)
            self._compile(variant, jitted.lower(*usual))

    def __call__(self, *args: Any) -> Any:
        arrays = itertools.compress(args, self._is_array)
        variant = jax.enable_x64.value, *map(self._flags, arrays)
        if self._is_ready.get(variant):
            return self._jitted(*args)
        if variant not in self._is_ready:
            self._is_ready[variant] = False
            self._defer(functools.partial(self._compile, variant, self._jitted.lower(*args)))
        raise SideExit

    def _compile(self, variant: object, lowered: Any) -> None:
        lowered.compile()
        self._is_ready[variant] = True
