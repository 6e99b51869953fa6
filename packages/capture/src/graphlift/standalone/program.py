"""The record of a standalone program, and calling it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from graphlift import limits
from graphlift.arrays.adapter import Adapter
from graphlift.ir import Graph, Node
from graphlift.standalone.errors import ConstraintError
from graphlift.standalone.serialiser import State, serialiser_of
from graphlift.standalone.structures import Weight, build, leaves
from graphlift_guards import Equals, Failure, GuardSet
from graphlift_sources import Source, computed, local, sketch

# The slots are those of an export: the callable, which a standalone program never reads, and these.
ARGS, KWARGS = local("args", 1), local("kwargs", 2)
_HEAP_TYPE = 1 << 9


class Size(NamedTuple):
    """A dynamic size, `scale * name + offset`. With no name, only the guards tell what it is."""

    name: str
    scale: int = 1
    offset: int = 0

    def __repr__(self) -> str:
        product = (self.name or "?") if self.scale == 1 else f"{self.scale}*{self.name}"
        sign = "+" if self.offset > 0 else "-"
        return f"{product} {sign} {abs(self.offset)}" if self.offset else product


class Input(NamedTuple):
    """What a placeholder is given."""

    name: str
    value: Any  # a source, a weight or a constant
    parameter: str | None  # its name in `Exported.parameters`
    shape: tuple[int | Size, ...] | None  # None for what isn't an array


def class_name(cls: type) -> str:
    """A Python class goes without its module, which is `__main__` in the script that defines it."""
    is_python = cls.__flags__ & _HEAP_TYPE
    return cls.__qualname__ if is_python else f"{cls.__module__}.{cls.__qualname__}"


def _type_name(value: object) -> str:
    return class_name(type(value))


class TypeNamed(Equals):
    """`TypeIs` for a class that a file can't name. The program reads only its instances' data."""

    __slots__ = ()

    def __init__(self, source: Source, name: str) -> None:
        super().__init__(computed(_type_name, source), name)

    def arguments(self) -> tuple[Any, ...]:
        return self.source.inputs[0], self.value

    def text(self, spell: Callable[[Source], str] = str) -> str:
        return f"type({spell(self.source.inputs[0])}) is named {self.value!r}"


def broken_constraints(
    failures: Iterable[Failure], spell: Callable[[Source], str]
) -> ConstraintError:
    lines = [f"  {failure.text(spell)}" for failure in failures]
    lines = lines or ["  an object that it was exported with no longer exists"]
    return ConstraintError("\n".join(["the inputs break the program's constraints:", *lines]))


@dataclasses.dataclass
class Standalone:
    signature: inspect.Signature
    positional: int  # how many arguments the example passed by position
    keywords: Sequence[str]  # the order in which the guards expect those that stay keywords
    arguments: dict[str, Any]  # templates of the example, with a node or a spec for each array
    guards: GuardSet  # on the arguments alone
    ranges: dict[str, tuple[int | None, int | None]]
    libraries: dict[Adapter, State]
    weights: dict[str, Any]
    inputs: dict[Node, Input]
    graph: Graph
    result: Any  # a template

    def slots(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
        bound = self.signature.bind(*args, **kwargs)
        named = bound.kwargs
        if named.keys() == set(self.keywords):
            named = {name: named[name] for name in self.keywords}
        return [None, bound.args, named]

    @functools.cached_property
    def sources(self) -> list[Source]:
        """What the graph and the result take from the arguments."""
        wanted = leaves([[one.value for one in self.inputs.values()], self.result])
        return list(dict.fromkeys(part for part in wanted if type(part) is Source))

    def given(self, values: Mapping[Any, Any]) -> list[Any]:
        """The graph's inputs, from the values of the sources and the weights."""
        wanted = [one.value for one in self.inputs.values()]
        return [values[one] if type(one) in (Source, Weight) else one for one in wanted]

    def spell(self, source: Source) -> str:
        """An argument goes by its parameter's name."""
        return sketch(source, self._as_written)

    def _as_written(self, source: Source) -> Sequence[str] | None:
        if source.inputs == (KWARGS,) and source.step.name == "dict_item":
            return [str(source.constants[0])]
        if source.inputs != (ARGS,) or source.step.name != "tuple_item":
            return None
        names = [p.name for p in self.signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
        return names[source.constants[0] :][:1] if source.constants[0] >= 0 else None


def runner(program: Standalone) -> Callable[[Sequence[Any], dict[str, Any]], Any]:
    """A function of `args` and `kwargs` that checks the guards, and runs the graph."""
    fetch, graph = program.guards.lower(program.sources), program.graph.to_callable()
    outputs = program.graph.parts()[2]
    weights = {Weight(name): array for name, array in program.weights.items()}
    states = [(serialiser_of(adapter), state) for adapter, state in program.libraries.items()]

    def run(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        slots = program.slots(args, kwargs)
        if (fetched := fetch(*slots)) is None:
            failures = program.guards.failures(slots, limits.REPORTED_FAILURES)
            raise broken_constraints(failures, program.spell)
        values: dict[Any, Any] = {**weights, **dict(zip(program.sources, fetched, strict=True))}
        given = program.given(values)
        with contextlib.ExitStack() as stack:
            for serialiser, state in states:
                if serialiser is not None and state:
                    stack.enter_context(serialiser.entered(state))
            values.update(zip(outputs, graph(*given), strict=True))
        return build(program.result, values.__getitem__)

    return run
