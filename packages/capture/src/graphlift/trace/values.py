"""What a slot of an interpreted frame holds: a value, and where it came from."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from graphlift.arrays.adapter import Adapter
from graphlift.ir import Graph, Node
from graphlift.trace.recipes import Recipe, Ref, pack
from graphlift_native import NULL
from graphlift_sources import Source

# Immutable types whose instances have no parts that the program can reach.
ATOMS = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, type(...), type(NotImplemented)}
)
NUMBERS = frozenset({bool, int, float})
ref_of = operator.attrgetter("ref")


class Shadow:
    """What the trace knows of one object's contents. The object's type decides the subclass."""

    __slots__ = ()


class Known(Shadow):
    """A real object, fixed by guards, that answers questions about a virtual one."""

    __slots__ = ("real",)

    def __init__(self, real: Any) -> None:
        self.real = real


class Value:
    """`ref` gets it on a later call. `cls` is its type, or None until that is known."""

    __slots__ = ("cls", "real", "ref")
    real: Any
    ref: Ref
    cls: Any
    shadow: Shadow | None = None


class Constant(Value):
    """The same on every call, and immutable as far as capture looks."""

    __slots__ = ()

    def __init__(self, real: Any) -> None:
        self.real = self.ref = real
        self.cls = type(real)


class Sourced(Value):
    """Reached from the entry's slots. Nothing is guarded until something depends on it."""

    __slots__ = ("attributes", "checked", "dynamic", "node", "shadow", "source", "specialised")

    def __init__(self, source: Source, real: Any, dynamic: bool) -> None:
        self.real = real
        self.ref = self.source = source
        self.cls = None
        self.dynamic = dynamic  # whether it is expected to change from call to call
        self.checked = False  # whether some guard fails if the source is missing
        self.specialised = False  # whether its value or its identity is guarded
        self.shadow = None  # set when its contents are first read or written
        self.node: Node | None = None  # its placeholder, once the graph reads it
        self.attributes: Value | None = None  # the value of its `__dict__`, once that is asked for


class Output(Value):
    """Computed by a node: an array, or a scalar that only the graph knows.

    `needs` lists the inputs on whose changing values or sizes its metadata depends. It is None if
    the metadata depends on array data.
    """

    __slots__ = ("__weakref__", "adapter", "alias", "graph", "needs", "polymorphic")

    def __init__(
        self,
        graph: Graph,
        node: Node,
        real: Any,
        cls: type | None,
        adapter: Adapter | None,
        needs: frozenset[Sourced] | None,
    ) -> None:
        self.graph, self.ref, self.real, self.cls = graph, node, real, cls
        self.adapter, self.needs = adapter, needs
        self.polymorphic = False  # whether it comes from a number that may be real or complex
        self.alias: Value | None = None  # the argument that the operation returned unchanged

    def __del__(self) -> None:
        try:
            self.ref.held_until = self.graph.last  # The output, if the trace has ended.
        except AttributeError:  # An interruption came before `__init__` was done.
            return


class Virtual(Value):
    """Created by the program during this trace. There is no real object until it is materialised.

    `parts` are the values that it holds for good, such as a tuple's items, a bound method's
    function and receiver, or a view's dict. `shadow` is its state if that can change, `fields` is
    what its C descriptors give, and `attributes` is its `__dict__`.
    """

    __slots__ = ("__weakref__", "attributes", "fields", "parts", "shadow")

    def __init__(
        self,
        cls: type,
        recipe: Recipe,
        parts: Sequence[Value] = (),
        fields: dict[Any, Value] | None = None,
        shadow: Shadow | None = None,
    ) -> None:
        self.cls, self.ref, self.real = cls, recipe, None
        self.parts, self.fields, self.shadow = parts, fields, shadow
        self.attributes: Virtual | None = None


UNBOUND = Constant(NULL)
NONE = Constant(None)
TRUE = Constant(True)
FALSE = Constant(False)
NOT_IMPLEMENTED = Constant(NotImplemented)
ZERO, ONE = Constant(0), Constant(1)
EMPTY = Constant(())

Keywords = dict[str, Value]
NO_KEYWORDS: Keywords = {}


def is_typed(array: Value) -> bool:
    """Whether its class, dtype and rank are the same on every call."""
    return type(array) is not Output or bool(array.ref.facts.is_typed)


def boolean(truth: bool) -> Constant:
    return TRUE if truth else FALSE


def refs(values: Sequence[Value]) -> tuple[Ref, ...]:
    return tuple(map(ref_of, values))


def new_tuple(items: Sequence[Value]) -> Value:
    return Virtual(tuple, Recipe(pack, refs(items)), items) if items else EMPTY


def new_record(cls: type, make: Callable[..., Any], **fields: Value) -> Virtual:
    """An immutable C object, made by `make(*fields)`, whose descriptors give those fields."""
    recipe = Recipe(make, refs(list(fields.values())))
    members = cls.__dict__
    return Virtual(cls, recipe, (), {members[name]: value for name, value in fields.items()})
