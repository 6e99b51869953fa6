"""Choosing the pieces of a graph that a back end of torch.compile can take.

A piece has only tensor operations that run on fake tensors, under one ambient state. Torch itself
runs the rest, each for one of the reasons in `Left`. Most graphs are one piece.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor

from graphlift.backends.fx.blueprints import Advice
from graphlift.backends.fx.checks import is_check
from graphlift.backends.fx.fakes import Fakes
from graphlift.backends.fx.layouts import (
    example_of,
    has_recorded_strides,
    is_dense,
    is_subclass,
    is_tensors,
    storage_of,
    tensors_in,
)
from graphlift.backends.fx.runs import Run
from graphlift.backends.fx.scalars import carrier_dtype, prim_name
from graphlift.extend import ArraySpec, Job, Node, ScalarSpec, failures

_FLOAT = 1.5  # what a changing float is while shapes are worked out
Veto = Callable[[Node], str | None]  # a compiler's own reason to leave an operation


class Left(enum.StrEnum):
    STATE = "it changes a mode of torch's"
    NUMBER = "it gives a Python number, or updates one that is read back"
    AUTOGRAD = "autograd must see it for real"
    OWN_RESULT = "its gradient is computed from its result, which the program keeps"
    UNKNOWN = "its operands come from one whose result only a run can tell"
    NO_FAKE = "its shape depends on data, or it needs the value of a number that changes"
    FLOAT = "it can't take a changing float as a tensor"
    LAYOUT = "it depends on how a tensor lies in memory"
    CHECK = "its error must not be dropped, or come after a later write"
    SPOILT = (
        "the graph writes to a tensor that autograd has saved, which a backward pass must notice"
    )
    FOREIGN = "the worker process can't import it"
    SUBCLASS = "an operand or the result is of a subclass of Tensor"
    ALONE = "there is nothing beside it to fuse it with"


class Reading(NamedTuple):
    """Where a symbol's value is found: `getattr(input, method)(axis)`, or the input itself."""

    size: Any
    input: Node
    method: str | None = None
    axis: int = 0


class Placer:
    """Runs each node on fake tensors, to see whether a compiler can."""

    def __init__(
        self, job: Job, advice: Advice, colours: Mapping[Node, int], must_leave: Veto
    ) -> None:
        self.graph, self._must_leave, nodes = job.graph, must_leave, job.graph.nodes
        self._cuts, self._foreign = ({nodes[at] for at in some} for some in advice[1:])
        self.fakes, self._colours = Fakes(job.graph.shape_environment()), colours
        self.values: dict[Node, Any] = {}  # fake tensors and SymInts; absent if unknown
        self.floats: set[Node] = set()
        self.readings: dict[Any, Reading] = {}  # by torch's symbol
        self.assumed: dict[Node, ArraySpec] = {}  # torch's own results, whose layouts pieces check
        self.left: dict[Node, str] = {}
        self.steps: dict[Node, Any] = {}  # what each operation has added to autograd's graph
        self.handed_over: list[Any] = []  # the steps of the operands of those with no fake result
        self._saved: set[int] = set()  # the storages that autograd has saved
        self._just_saved: set[int] = set()  # for the present operation
        self.spoils_backward = False  # whether one of those has been written since
        self._sequences: set[Node] = set()  # of torch's own results
        self._writers = {node for node in job.graph.nodes if node.effects.writes}  # yet to come
        self._differentiated: set[int] = set()  # the storages of tensors that require a gradient
        self._runs: list[Run] = []  # those that may still grow, the latest last
        self._is_lost = False  # whether an unknown operation may have changed autograd's state
        # Such as a step count. Updating it outside the pieces keeps them whole.
        self._read_back = {node.args[0] for node in job.graph.nodes if prim_name(node) == "item"}
        for node, spec in zip(job.graph.nodes, job.input_types, strict=False):
            self._admit(job, node, spec)

    def _admit(self, job: Job, node: Node, spec: Any) -> None:
        if is_subclass(spec):
            return
        if type(spec) is ArraySpec and not node.facts.is_lazy:
            strides = spec.strides if spec.example is None else None
            if spec.example is not None and not is_dense(spec):
                strides = tuple(job.symbol(node, axis) for axis in range(len(spec.shape)))
            with self.fakes.mode:
                fake = self.fakes.tensor(spec, spec.shape, strides)
                self._set(node, example_of(fake, node.facts.is_written))
            for method, sizes in (("size", spec.shape), ("stride", strides or ())):
                for axis, size in enumerate(sizes):
                    self._read(Reading(self.fakes.integer(size), node, method, axis))
        elif spec.type is int:
            self.values[node] = self.fakes.integer(job.symbol(node), is_size=spec.example > 1)
            self._read(Reading(self.values[node], node))
        elif spec.type is float:
            self._note_float(node)

    def _set(self, node: Node, value: Any) -> None:
        self.values[node] = value
        # An assignment has no result, and yet may give its target a gradient.
        tensors = tensors_in([value, *map(self.values.get, node.effects.writes)])
        self._differentiated.update(storage_of(x) for x in tensors if x.requires_grad)

    def _read(self, reading: Reading) -> None:
        if type(reading.size) is not int:
            self.readings.setdefault(reading.size.node._expr, reading)

    def _note_float(self, node: Node) -> None:
        self.floats.add(node)
        self.values[node] = _FLOAT

    def place(self, node: Node, open_runs: Sequence[Run]) -> Run | None:
        self._runs = [run for run in self._runs if run in open_runs and node not in self._cuts]
        example = node.example
        self._writers.discard(node)
        if node.meta.get("fixed"):  # No piece reads it, but it may warn.
            self.left[node] = Left.NUMBER
        elif node.effects.ambient is not None:
            self._leave(node, Left.STATE)
        elif node.regions and prim_name(node) in ("checkpoint", "custom_gradient"):
            self._hand_over(node, Left.AUTOGRAD)
            parts = sorted(node.users, key=lambda part: part.args[1])
            if not node.effects.aliases and all(part.steering is not None for part in parts):
                self._set(node, list(map(self._like, parts)))
        elif type(example) is ScalarSpec and self._is_number(node, example):
            self.left[node] = Left.NUMBER
            self._runs = self._runs if node.is_pure else []
            if example.type is float:
                self._note_float(node)
        elif prim_name(node) == "part" and node.args[0] in self._sequences:
            self.left[node] = self.left[node.args[0]]
            self._assume(node, node.args[0])
        elif any(is_subclass(one.example) for one in (node, *node.inputs)):
            self._leave_subclass(node)
        elif self._is_lost or not self.values.keys() >= node.inputs.keys():
            self._leave_unknown(node, Left.UNKNOWN)
        elif node in self._foreign:
            has_grad = any(
                x.requires_grad for x in tensors_in(list(map(self.values.get, node.inputs)))
            )
            self._leave_unfaked(node, Left.FOREIGN, has_grad)
        else:
            return self._place_known(node)
        return None

    def _like(self, node: Node) -> Any:
        spec: Any = node.type
        fake = self.fakes.tensor(spec, spec.shape, spec.strides if node.is_static else None)
        with self.fakes.mode:
            return example_of(fake, is_written=True)

    def _is_number(self, node: Node, example: ScalarSpec) -> bool:
        """Whether it reads a number from a tensor, or computes with such numbers."""
        if node.is_static:
            return example.type is not type(None)
        return bool(node.inputs) and self.floats.issuperset(node.inputs)

    def _place_known(self, node: Node) -> Run | None:
        name, floats = prim_name(node), [part for part in node.inputs if part in self.floats]
        dtype = carrier_dtype(node, floats, self.values) if floats else None
        is_steered = node.steering is None or not set(floats).isdisjoint(node.steering)
        # No guard covers the offset into storage that `as_strided` reads.
        if name == "as_strided" or (floats and dtype is None and is_steered):
            self._leave_unknown(node, Left.FLOAT if floats else Left.LAYOUT)
            return None
        if name == "reshape_in_place":  # Earlier pieces keep the fake tensor as it was.
            self.values[node.args[0]] = torch.ops.aten.alias(self.values[node.args[0]])
        tensors = [part for part in node.inputs if isinstance(self.values[part], FakeTensor)]
        had_grad = [self.values[part].requires_grad for part in tensors]
        written = {storage_of(self.values[part]) for part in node.effects.writes}
        self.spoils_backward |= "_norm" not in name and not written.isdisjoint(self._saved)
        self._just_saved = set()
        result = self._evaluate(node)
        self._saved |= self._just_saved
        if not is_tensors(result):
            self._leave_unfaked(node, Left.NO_FAKE, any(had_grad))
            return None
        self._set(node, result)
        self._note_step(node, result)
        run = self._run_for(node, written)
        is_count = node.target is operator.iadd and len(node.inputs) == 1
        if name == "data" or (is_count and node.args[0] in self._read_back):
            self.left[node] = Left.AUTOGRAD if name == "data" else Left.NUMBER
            self._runs = [one for one in self._runs if storage_of(result) not in one.touched]
        elif why := self._obstacle(node, run, written) or (floats and dtype is None and Left.FLOAT):
            self._leave(node, why)
            if not has_recorded_strides(node, result):
                self._hand_over(node, why)
                del self.values[node]
        else:
            self._join(run, node, dict(zip(tensors, had_grad, strict=True)), written)
            run.dtypes[node] = dtype
            for part in floats:
                run.floats.setdefault(part, len(run.floats))
            return run
        return None

    def _evaluate(self, node: Node) -> Any:
        if (operand := _unchanged_operand(node)) is not None:
            return self.values[operand]
        try:
            with torch.autograd.graph.saved_tensors_hooks(self._note_saved, _never):
                return self.fakes.run(node, self.values)
        except failures():
            return NotImplemented

    def _note_saved(self, tensor: Any) -> None:
        if isinstance(tensor, FakeTensor):
            self._just_saved.add(storage_of(tensor))

    def _note_step(self, node: Node, result: Any) -> None:
        changed = [self.values[part] for part in node.effects.writes if torch.is_grad_enabled()]
        changed = [one if one._base is None else one._base for one in changed]
        old = [self.values[part] for part in node.inputs]
        new = [one for one in tensors_in(result) if not any(one is operand for operand in old)]
        steps = (one.grad_fn for one in (*changed, *new) if one.grad_fn is not None)
        if prim_name(node) != "part" and (step := next(steps, None)) is not None:
            self.steps[node] = step

    def _run_for(self, node: Node, written: set[int]) -> Run:
        traits = self._colours.get(node, 0), is_check(node), written
        # Later captures won't initialise state. Their pieces are the same if that has its own.
        alike = [run for run in self._runs if run.is_state == node.facts.is_state]
        candidates = alike[::-1] if traits[0] else alike[-1:]
        if prim_name(node) == "part":
            candidates = [run for run in self._runs if node.args[0] in run.members]
        return next((run for run in candidates if run.takes(*traits)), None) or Run()

    def _obstacle(self, node: Node, run: Run, written: set[int]) -> str | None:
        name, outside = prim_name(node), written - run.made
        if why := self._must_leave(node):
            return why
        if name == "part" and node.args[0] not in run.members:
            return self.left.get(node.args[0], Left.ALONE)
        if name == "reshape_in_place":
            return Left.LAYOUT
        given = [self.values[part] for part in node.inputs if part not in run.members]
        if any(one.is_conj() or one.is_neg() for one in tensors_in(given)):
            return Left.LAYOUT
        if is_check(node) and (outside or (node.is_pure and type(node.example) is not ArraySpec)):
            return Left.CHECK
        # A compiled piece can't make a leaf.
        is_leaf = node.kwargs.get("requires_grad") or name == "require_grad"
        if is_leaf or (node in self.steps and _has_own_backward(node)):
            return Left.AUTOGRAD
        if not (written and self._differentiated and torch.is_grad_enabled()):
            return None
        # Nor does it keep the history of what it was given, or of what is written through `detach`.
        if not written.isdisjoint(self._differentiated):
            return Left.AUTOGRAD if outside or node not in self.steps else None
        # Its backward may compute again from an input that it has written. None reads statistics.
        is_statistic = "_norm" in name or all(len(part.users) == 1 for part in node.effects.writes)
        is_statistic &= all(part.op == "placeholder" for part in node.effects.writes)
        return Left.AUTOGRAD if outside and not is_statistic else None

    def _join(self, run: Run, node: Node, had_grad: dict[Node, bool], written: set[int]) -> None:
        result = run.results[node] = self.values[node]
        self._runs = [*[other for other in self._runs if other is not run], run]
        run.colour = run.colour or self._colours.get(node, 0)
        run.has_check |= is_check(node)
        run.is_state = node.facts.is_state
        run.written |= written
        run.saves[node] = self._just_saved
        for part, requires_grad in had_grad.items():
            run.touched.add(storage_of(self.values[part]))
            if part not in run.members and part not in run.tensors:
                run.tensors[part] = self.values[part].detach().requires_grad_(requires_grad)
        if (operand := _unchanged_operand(node)) is not None:
            run.same[node] = operand
        storages = set(map(storage_of, tensors_in(result)))
        for part in node.inputs if node.is_pure and storages else ():
            if storages <= set(map(storage_of, tensors_in(self.values[part]))):
                run.views.setdefault(node, part)
        run.made |= storages - run.touched

    def add_increments(self, run: Run, increments: Sequence[Node]) -> None:
        """Have a finished run update these counts, which were left so that they could be read."""
        self._just_saved = set()
        for node in increments:
            self._join(run, node, {node.args[0]: False}, {storage_of(self.values[node])})
        inside = {*run.members, *increments}
        run.members = {node: None for node in self.graph.nodes if node in inside}

    def _leave(self, node: Node, why: str) -> None:
        self.left[node], self._runs = why, []

    def _hand_over(self, node: Node, why: str) -> None:
        """Leave it, where autograd's graph of the fake tensors won't lead back from its result."""
        self._leave(node, why)
        if (torch.is_grad_enabled() and node.may_hold_memory()) or not node.is_pure:
            operands = tensors_in([self.values.get(part) for part in node.inputs])
            self.handed_over += [one.grad_fn for one in operands]

    def _leave_unknown(self, node: Node, why: str) -> None:
        self._hand_over(node, why)
        self._is_lost |= not node.is_pure and torch.is_grad_enabled()

    def _leave_unfaked(self, node: Node, why: str, has_grad: bool) -> None:
        """Torch runs it, on operands that are known. Later pieces may still take its result."""
        is_opaque = node.effects.opaque and node not in self._foreign  # That has a schema.
        if is_opaque or (node.effects.writes and has_grad):
            self._leave_unknown(node, why)
            return
        self._hand_over(node, why)
        if type(node.example) is tuple:
            self._sequences.add(node)
        else:
            self._assume(node, node)

    def _leave_subclass(self, node: Node) -> None:
        """A subclass has no fake tensor. Later pieces may still take a result that is plain."""
        if node.effects.writes:
            self._leave_unknown(node, Left.SUBCLASS)
            return
        self._hand_over(node, Left.SUBCLASS)
        if type(node.example) is tuple:
            self._sequences.add(node)
        elif not self._is_lost:
            self._assume(node, node)

    def _assume(self, node: Node, maker: Node) -> None:
        """Give it a fake tensor. That shares no memory, which matters only to a later write."""
        if maker.effects.aliases and self._writers:
            return
        is_literal = prim_name(node) == "array" and not node.effects.aliases
        spec = node.example if is_literal else node.type
        if type(spec) is not ArraySpec or None in spec.shape or not is_dense(spec):
            return
        if is_subclass(spec):
            return
        try:
            fake = self.fakes.result(spec)
        except KeyError:
            return
        with self.fakes.mode:
            self._set(node, example_of(fake, is_written=True))
        self.assumed[node] = spec


def _unchanged_operand(node: Node) -> Node | None:
    """Dropout that is switched off gives back its operand, but a copy of a fake one."""
    returned = node.facts.returned
    is_off = returned is not None and node.is_pure and "dropout" in str(node.target)
    return node.copies_of([returned])[0] if returned and is_off and len(node.inputs) == 1 else None


def _never(packed: None) -> Any:
    raise RuntimeError("fake tensors have no backward pass")


def _has_own_backward(node: Node) -> bool:
    """A custom operator's is Python. An LSTM's needs a workspace that fake tensors lack."""
    if node.target is torch.lstm:
        return True
    name = getattr(node.target, "_qualified_op_name", None) or getattr(node.target, "_name", "")
    return type(name) is str and "::" in name and not name.startswith("aten::")
