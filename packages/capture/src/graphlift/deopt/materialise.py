"""Materialisation: the calls that apply a trace's effects and build its escaping objects.

As after escape analysis, a virtual object is built only if the result or an effect reaches it. Each
recipe is built once, after its arguments, so sharing survives. A mutable object is allocated empty,
and its writes are queued until its recipe is no longer being built, so cycles survive too.

A plan is a straight line of steps. A capture runs it directly, and `runtime/runner.py` writes it
out as the code of warm calls.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphlift.ir import Node
from graphlift.pristine import shield
from graphlift.trace.recipes import Action, Journal, Part, Recipe, Ref, Replacement, Timeline, Write
from graphlift_sources import Source, computed, constant, walk

shield(globals())

_CONSTANT = constant(None).step
_COMPUTED = computed(id, constant(None)).step


class HeapEffects(NamedTuple):
    actions: Sequence[Action]
    journals: Sequence[tuple[Source, Journal]]


class Step:
    """`function(*operands)`. An operand is a source, a node, an earlier step or a constant."""

    __slots__ = ("function", "operands", "uses")

    def __init__(self, function: Callable[..., Any], operands: list[Any]) -> None:
        self.function, self.operands, self.uses = function, operands, 0


class Plan:
    """The steps that give the state at `time`: every effect up to then, and `result`'s value."""

    def __init__(self, effects: HeapEffects, time: int, result: Ref) -> None:
        self.steps: list[Step] = []
        self.sources: dict[Source, None] = {}
        self.nodes: dict[Node, None] = {}
        self._time = time
        self._values: dict[object, Any] = {}  # of the operands, as far as it has run
        self._built: dict[Recipe, Step] = {}
        self._unfilled: collections.deque[tuple[Ref, Journal]] = collections.deque()
        self._replaced: dict[int, Recipe] = {}  # by the id of a template or of a source
        for action in effects.actions:
            if type(action) is Replacement:
                self._replaced[id(action.source)] = action.recipe
                self._replaced[id(action.template)] = action.recipe
        for action in effects.actions:
            if action.time <= time and (action.until is None or time < action.until):
                self._operand(action.recipe)
        self._unfilled += effects.journals
        self._fill()
        self.result = self._operand(result)
        self._fill()

    def run(self, value_of: Callable[[Source | Node], Any]) -> Any:
        """Carry it out, or go on with that after an interruption. No step is taken twice."""
        values = self._values
        if not values:  # Every source is fetched before the first effect.
            needed: list[Source | Node] = [*self.sources, *self.nodes]
            values.update({ref: value_of(ref) for ref in needed})
        for step in self.steps:
            if step not in values:
                operands = [_value(values, operand) for operand in step.operands]
                # One call makes it and notes it, so that no signal can come between the two.
                values.update(zip([step], itertools.starmap(step.function, [operands])))  # noqa: B905
        return _value(values, self.result)

    def _resolved(self, ref: Ref) -> Ref:
        if type(ref) is Timeline:
            ref = ref.at(self._time)
        return self._replacement(ref) if self._replaced else ref

    def _operand(self, ref: Ref) -> Any:
        if type(ref) is Timeline or self._replaced:
            ref = self._resolved(ref)
        cls = type(ref)
        if cls is Recipe:
            step = self._built.get(ref) or self._build(ref)
            step.uses += 1
            return step
        if cls is Source:
            self.sources[ref] = None
        elif cls is Node:
            self.nodes[ref] = None
        return ref

    def _replacement(self, ref: Ref) -> Ref:
        """A template stands for a class that the trace made. `cls | None` is computed anew."""
        is_new = type(ref) is Source and ref.step is _COMPUTED and id(ref) not in self._replaced
        if is_new and any(id(source) in self._replaced for source in walk([ref])):
            inputs = [self._replacement(source) for source in ref.inputs]
            if any(type(part) is Recipe for part in inputs):
                self._replaced[id(ref)] = Recipe(ref.constants[0], tuple(map(_held, inputs)))
        return self._replaced.get(id(ref), ref)

    def _build(self, recipe: Recipe) -> Step:
        built, waiting = self._built, [recipe]
        while waiting:
            top = waiting[-1]
            args = [self._resolved(arg) if type(arg) is Timeline else arg for arg in top.args]
            missing = [arg for arg in args if type(arg) is Recipe and arg not in built]
            if missing:
                waiting += reversed(missing)
                continue
            if top.late:
                self._fill()
            waiting.pop()
            if top not in built:
                built[top] = self._step(top.make, top.args)
                self._unfilled += [(top, journal) for journal in top.journals]
        return built[recipe]

    def _fill(self) -> None:
        while self._unfilled:
            owner, journal = self._unfilled.popleft()
            if type(journal) is Part:
                self._operand(journal.recipe)
            writes: list[Write] = list(journal.writes(self._time))
            for function, args in writes:
                self._step(function, (owner, *args))

    def _step(self, function: Callable[..., Any], args: Sequence[Ref]) -> Step:
        step = Step(function, [self._operand(arg) for arg in args])
        self.steps.append(step)
        return step


def _value(values: dict[object, Any], operand: object) -> Any:
    return values[operand] if type(operand) in (Source, Node, Step) else operand


def _held(ref: Ref) -> Ref:
    """The object itself in place of a constant source, which the trace may have no value for."""
    return ref.fetch(()) if type(ref) is Source and ref.step is _CONSTANT else ref
