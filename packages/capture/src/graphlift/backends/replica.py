"""A graph as bytes: the key of its compiled code, and what a worker makes a *replica* from.

Equal graphs give equal bytes in any process. The bytes have the facts and the shape environment,
but no name and no line, and each source is only a number. An object that another process couldn't
import, or whose code could change unnoticed, is *foreign*. The replica has a stand-in for it.
"""

from __future__ import annotations

import contextlib
import inspect
import io
import pickle
import pkgutil
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.adapters.discovery import activate
from graphlift.arrays.adapter import ADAPTERS
from graphlift.arrays.shapes.inference import Inference
from graphlift.ir import AmbientChange, Facts, Graph, Node, Origin, ScalarSpec
from graphlift.ir.node import Region
from graphlift_sources import Source

_ALWAYS_THERE = (
    "builtins copyreg _operator math cmath numpy sympy graphlift graphlift_guards".split()
)
_COPIED = (
    "source is_written is_weight is_lazy is_dead is_state is_typed keeps_dtype is_static "
    "is_constant shape"
).split()
_ANY_FLOAT = ScalarSpec(float, 0.5)  # A float that is an input may be another on the next run.

Namer = Callable[[object], str | None]


class Place(NamedTuple):
    """Stands for a `Line`."""

    file: str
    number: int
    code: Any  # It has `co_name`, and is one object for each function.


class Message(NamedTuple):
    key: bytes
    places: list[Place | None]  # by node


class Foreign:
    def __call__(self, *args: object) -> None:
        raise TypeError("only the process that recorded it can call this")


def _node(at: int) -> Node:
    raise NotImplementedError  # `_Reader` has these two looked up in its own tables.


def _source(at: int) -> Source:
    raise NotImplementedError


def _derived(step: str, *operands: Any) -> Source:
    return getattr(sources, step)(*operands)  # type: ignore[no-any-return]


def _empty_region() -> Region:
    graph = Graph()
    graph.output(())
    return Region("foreign", graph)


def _adapter(name: str) -> Any:
    activate()
    return next(adapter for adapter in ADAPTERS if adapter.name == name)


def _nothing(*args: object) -> None:
    """A replica's changes of state are only marks."""


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, node: Callable[[int], Node], source: Callable[[int], Source]):
        super().__init__(io.BytesIO(data))
        self._tables = {_node.__name__: node, _source.__name__: source}

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name in self._tables:
            return self._tables[name]
        return super().find_class(module, name)


class Original:
    """`library` is the package whose objects may be sent. `name_of` gives, as `module:path`, the
    name of one that pickle can't find.
    """

    def __init__(self, graph: Graph, library: str, name_of: Namer) -> None:
        self.foreign: list[Node] = []  # those with a foreign object, not counting regions
        self._nodes, self._sources = graph.nodes, dict[Source, int]()
        self._packages, self._name_of = (library, *_ALWAYS_THERE), name_of
        self._positions = {node: at for at, node in enumerate(self._nodes)}
        self._reductions: dict[int, tuple[object, Any]] = {}
        self._has_met_foreign = False
        self.message = Message(self._write(graph), self._places())

    def read(self, reply: bytes) -> Any:
        """What `Replica.write` was given, with this graph's own nodes and sources in it."""
        return _Reader(reply, self._nodes.__getitem__, list(self._sources).__getitem__).load()

    def _write(self, graph: Graph) -> bytes:
        file = io.BytesIO()
        writer = type("Writer", (pickle.Pickler,), {"reducer_override": self._reduce})(file)
        writer.fast = True  # With a memo, the bytes would tell which equal objects are identical.
        lines: dict[object, int] = {}
        for node in self._nodes:
            self._has_met_foreign = False
            writer.dump(
                (node.op, node.op.startswith("call") and node.target, node.args, node.kwargs)
            )
            if self._has_met_foreign and not node.regions:
                self.foreign.append(node)
                _ = node.type  # The replica couldn't infer it.
            line = node.origin and (id(node.origin.line.code), node.origin.line.number)
            end = node.held_until and self._positions.get(node.held_until)
            writer.dump((_facts_of(node), lines.setdefault(line, len(lines)), end))
        writer.dump(graph.shape_env and graph.shape_env.detached())
        has_changed = graph.has_changed
        writer.dump(has_changed and [at for one, at in self._sources.items() if has_changed(one)])
        return file.getvalue()

    def _places(self) -> list[Place | None]:
        lines = [node.origin and node.origin.line for node in self._nodes]
        codes = {id(one.code): SimpleNamespace(co_name=one.code.co_name) for one in lines if one}
        return [one and Place(one.file, one.number, codes[id(one.code)]) for one in lines]

    def _reduce(self, part: Any) -> Any:
        if type(part) is Node:
            return _node, (self._positions[part],)
        if type(part) is Source:
            return _source, (self._sources.setdefault(part, len(self._sources)),)
        if type(part) is Region:
            return _empty_region, ()
        if not callable(part):
            found = NotImplemented if self._is_shared(type(part)) else (Foreign, ())
        elif (found := self._reductions.get(id(part), (None, None))[1]) is None:
            found = self._reduce_callable(part)
            self._reductions[id(part)] = part, found
        self._has_met_foreign |= found == (Foreign, ())
        return found

    def _reduce_callable(self, part: Any) -> Any:
        if (name := self._name_of(part)) is not None:
            return pkgutil.resolve_name, (name,)
        if part is pkgutil.resolve_name:
            return NotImplemented
        is_named = inspect.isroutine(part) or inspect.isclass(part)
        # A function from pybind11 is pickled as a method of an object of pybind11's.
        is_named &= self._is_shared(type(getattr(part, "__self__", None)))
        if is_named and self._is_shared(getattr(part, "__objclass__", part)):
            with contextlib.suppress(pickle.PicklingError, TypeError, AttributeError, RuntimeError):
                pickle.dumps(part)
                return NotImplemented
        return Foreign, ()

    def _is_shared(self, part: Any) -> bool:
        return str(getattr(part, "__module__", "")).partition(".")[0] in self._packages


def _facts_of(node: Node) -> tuple[Any, ...]:
    facts, declared = node.facts, node.facts.declared
    found = {name: vars(facts)[name] for name in _COPIED if name in vars(facts)}
    found["example"] = (
        _ANY_FLOAT if getattr(facts.example, "type", None) is float else facts.example
    )
    found["declared"] = declared._replace(
        writes=node.copies_of(declared.writes),
        aliases=node.copies_of(declared.aliases),
        ambient=declared.ambient and AmbientChange(_nothing, _nothing),
    )
    if facts.steering is not None:
        found["steering"] = node.copies_of(facts.steering)
    if facts.returned is not None:
        found["returned"] = next(iter(node.copies_of([facts.returned])), None)
    return found, facts.library and facts.library.name, facts.infer is not None


class Replica:
    def __init__(self, message: Message) -> None:
        self.graph, self._nodes = Graph(), list[Node]()
        reader = _Reader(message.key, self._nodes.__getitem__, _numbered)
        inference, ends = Inference(self.graph), list[int | None]()
        for place in message.places:
            self._nodes.append(node := self._add(*reader.load()))
            (found, library, infers), _, end = reader.load()
            node.facts = Facts(node, place and Origin(place, {}, "", None, len(ends)))  # type: ignore[arg-type]
            vars(node.facts).update(found, library=library and _adapter(library))
            node.facts.infer = inference if infers else None
            ends.append(end)
        for node, end in zip(self._nodes, ends, strict=True):
            node.held_until = None if end is None else self._nodes[end]
        self.graph.shape_env = reader.load()
        if (numbers := reader.load()) is not None:
            changed = set(map(_numbered, numbers))
            self.graph.has_changed = lambda one: not changed.isdisjoint(sources.walk([one]))

    def _add(self, op: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        if op == "placeholder":
            return self.graph.placeholder("x")
        if op == "output":
            return self.graph.output(args[0])
        return getattr(self.graph, op)(target, args, kwargs)  # type: ignore[no-any-return]

    def write(self, reply: object) -> bytes:
        """It may hold the replica's nodes, and the guards of its shape environment."""
        positions = {node: at for at, node in enumerate(self._nodes)}

        def reduce(writer: object, part: Any) -> Any:
            if type(part) is Node:
                return _node, (positions[part],)
            if isinstance(part, guards.Guard):
                return type(part), part.arguments()
            if type(part) is not Source:
                return NotImplemented
            if part.step.name == "local":
                return _source, (next(one for one in part.constants if type(one) is int),)
            operands = [part.inputs, part.constants][:: -1 if part.step.name == "computed" else 1]
            return _derived, (part.step.name, *operands[0], *operands[1])

        file = io.BytesIO()
        type("Writer", (pickle.Pickler,), {"reducer_override": reduce})(file).dump(reply)
        return file.getvalue()


def _numbered(at: int) -> Source:
    return sources.local("source", at)
