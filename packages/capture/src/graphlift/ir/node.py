"""One operation of a graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphlift.ir import control_flow
from graphlift.ir.facts import UNKNOWN, Effects, Origin
from graphlift.ir.meta import Meta
from graphlift.ir.prims import PRIMS, Prim, Trait
from graphlift.ir.types import ANYTHING, ArraySpec, ScalarSpec, Type, with_shape

if TYPE_CHECKING:
    from graphlift.ir.graph import Graph


def map_nodes(argument: Any, change: Callable[[Node], Any]) -> Any:
    """`argument` with each node in it, through tuples, lists, dicts and slices, replaced."""
    kind = type(argument)
    if kind is Node:
        return change(argument)
    if kind is tuple or kind is list:
        return kind([map_nodes(part, change) for part in argument])
    if kind is dict:
        return {key: map_nodes(part, change) for key, part in argument.items()}
    if kind is slice:
        return slice(*map_nodes((argument.start, argument.stop, argument.step), change))
    return argument


def map_call(
    args: Sequence[Any], kwargs: dict[str, Any], values: Mapping[Node, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """`map_nodes` for the arguments of a call, most of which are nodes or have none in them."""
    mapped = []
    for part in args:
        if (kind := type(part)) is Node:
            mapped.append(values[part])
        elif kind is tuple or kind is list or kind is slice or kind is dict:
            mapped.append(map_nodes(part, values.__getitem__))
        else:
            mapped.append(part)
    return tuple(mapped), map_nodes(kwargs, values.__getitem__) if kwargs else {}


def nodes_in(argument: Any) -> list[Node]:
    """The distinct nodes in it, in order."""
    found: dict[Node, None] = {}
    _collect((argument,), found)
    return list(found)


def element_type(operand: Any) -> Any:
    """The dtype of an array's node, or else the class of a number or of its node."""
    example = operand.example if type(operand) is Node else ScalarSpec(type(operand), None)
    return example.dtype if type(example) is ArraySpec else getattr(example, "type", tuple)


def _collect(parts: Any, found: dict[Node, None]) -> None:
    for part in parts:
        kind = type(part)
        if kind is Node:
            found[part] = None
        elif kind is tuple or kind is list:
            _collect(part, found)
        elif kind is dict:
            _collect(part.values(), found)
        elif kind is slice:
            _collect((part.start, part.stop, part.step), found)


class Node:
    """`op` is "placeholder", "call_function", "call_method" or "output".

    `target`, `args` and `kwargs` are the library's own call, which is what makes a replay exact.
    Assigning to `args` or `kwargs` keeps `users` true. The properties tell what that call does.
    Each is worked out when it is asked for, so a graph that only runs on `eager` pays for none.
    """

    __slots__ = (
        *("op", "target", "name", "_args", "_kwargs", "inputs", "users", "before", "after"),
        *("held_until", "facts", "_prim", "_meta"),
    )
    _prim: tuple[Any, Prim | None] | None  # with the target that it was bound for

    def __init__(
        self, op: str, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str
    ) -> None:
        self.op, self.target, self.name = op, target, name
        self.users: dict[Node, None] = {}
        self.inputs: dict[Node, None] = {}
        self.before = self.after = self  # its neighbours; itself while it is in no graph
        # The end of its live range: the last operation during which the program held this value.
        # An error there, or earlier, can reach a handler that needs the value.
        self.held_until: Node | None = None
        self.facts = UNKNOWN
        self._meta: dict[str, Any] | None = None
        self._args, self._kwargs, self._prim = args, kwargs, None
        if args or kwargs:
            _collect((*args, *kwargs.values()) if kwargs else args, self.inputs)
            for node in self.inputs:
                node.users[self] = None

    def _set_args(self, args: tuple[Any, ...]) -> None:
        self._connect(tuple(args), self._kwargs)

    def _set_kwargs(self, kwargs: dict[str, Any]) -> None:
        self._connect(self._args, dict(kwargs))

    args: Any = property(operator.attrgetter("_args"), _set_args)
    kwargs: Any = property(operator.attrgetter("_kwargs"), _set_kwargs)

    @property
    def prim(self) -> Prim | None:
        if self._prim is None or self._prim[0] is not self.target:
            library = self.facts.library
            self._prim = self.target, _own_prim(self) or (library.prim(self) if library else None)
        return self._prim[1]

    @property
    def example(self) -> Type:
        """The result's type in the recorded call, which a later call need not repeat."""
        return self.facts.example

    @property
    def type(self) -> Type:
        """What holds of the result on every call. Inferring a symbolic shape may add guards."""
        facts = self.facts
        if self.op == "output":
            return tuple([node.type for node in nodes_in(self._args)])
        if facts.is_static:
            return facts.example
        if facts.shape is None and facts.infer and (facts.is_typed or facts.keeps_dtype):
            facts.infer(self)
        return with_shape(facts.example, facts.shape) if facts.is_typed else ANYTHING

    @property
    def is_static(self) -> bool:
        """Whether `example` holds on every call."""
        return self.facts.is_static

    @property
    def steering(self) -> tuple[Node, ...] | None:
        """The changing numbers that may decide its sizes. None if array data may."""
        facts = self.facts
        if facts.steering is None:
            return () if facts.is_static or facts.source is not None else None
        return self.copies_of(facts.steering)

    @property
    def effects(self) -> Effects:
        declared, prim = self.facts.declared, self.prim
        traits = prim.traits if prim else Trait(0)
        writes = self.copies_of(declared.writes)
        is_fresh = Trait.FRESH in traits
        shared = self.copies_of(declared.aliases) or (writes if is_fresh else self.inputs)
        aliases = tuple(filter(Node.may_hold_memory, shared)) if self.may_hold_memory() else ()
        may_raise = self.op.startswith("call") and declared.may_raise
        if prim is not None and Trait.TOTAL in traits and not declared.traps:
            may_raise = not _has_fixed_operands(self, prim)
        return declared._replace(writes=writes, aliases=aliases, may_raise=may_raise)

    @property
    def is_pure(self) -> bool:
        """Whether running it again, or not at all, would change nothing but its result."""
        writes, _, random, ambient, opaque, _, _ = self.facts.declared
        return not (writes or random or ambient or opaque)

    @property
    def regions(self) -> tuple[Graph, ...]:
        """The bodies that it runs. They are shared with the recorded graph, so don't edit them."""
        return tuple([part.graph for part in self._args if isinstance(part, Region)])

    @property
    def origin(self) -> Origin | None:
        return self.facts.origin

    @property
    def meta(self) -> dict[str, Any]:
        """The same facts, as a dict in which a back end may keep keys of its own."""
        if self._meta is None:
            self._meta = Meta(self)
        return self._meta

    @meta.setter
    def meta(self, meta: dict[str, Any]) -> None:
        self._meta = meta

    def evaluate(self, values: Mapping[Node, Any]) -> Any:
        """Make the call, given the values of its inputs."""
        args, kwargs = map_call(self._args, self._kwargs, values)
        if self.op == "call_method":
            return getattr(args[0], self.target)(*args[1:], **kwargs)
        return self.target(*args, **kwargs)

    def may_hold_memory(self) -> bool:
        """Whether its value may be an array, or have one in it."""
        return type(self.example) is not ScalarSpec or not self.facts.is_typed

    def copies_of(self, recorded: Sequence[Node]) -> tuple[Node, ...]:
        """Its inputs that stand for these nodes of the recorded graph."""
        wanted = {node.facts for node in recorded}
        return tuple([node for node in self.inputs if node.facts in wanted]) if wanted else ()

    def replace_all_uses_with(self, other: Node) -> None:
        """Make every user but `other` itself read `other` in place of this node."""
        for user in list(self.users):
            if user is not other:
                arguments = user._args, user._kwargs
                user._connect(*map_nodes(arguments, lambda node: other if node is self else node))

    def _connect(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for node in self.inputs:
            del node.users[self]
        self._args, self._kwargs, self._prim = args, kwargs, None
        self.inputs = dict.fromkeys(nodes_in((args, kwargs)))
        for node in self.inputs:
            node.users[self] = None

    def __repr__(self) -> str:
        return self.name


class Region:
    """A graph as an argument of a node. Calling it runs the graph."""

    def __init__(self, name: str, graph: Graph) -> None:
        self.__name__, self.__module__, self.graph = name, "builtins", graph
        self._run = graph.to_callable()

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        return self._run(*inputs)


class Derived:
    """The target of a node that a pass has made. `prim` has `parameters` for its arguments."""

    def __init__(
        self, function: Callable[..., Any], prim: Prim, parameters: Sequence[Node]
    ) -> None:
        self.__name__, self.__module__ = prim.name, "builtins"
        self._function, self._prim, self._parameters = function, prim, parameters

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)

    def prim_with(self, args: Sequence[Any]) -> Prim:
        given, prim = dict(zip(self._parameters, args, strict=True)), self._prim
        operands, options = map_nodes((prim.operands, prim.options), given.__getitem__)
        return prim._replace(operands=operands, options=options)


def _own_prim(node: Node) -> Prim | None:
    """The prims that belong to no library."""
    args = node.args
    if type(node.target) is Derived:
        return node.target.prim_with(args)
    if node.target is operator.getitem and type(getattr(args[0], "example", None)) is tuple:
        name = "part"
    elif node.target is control_flow.cond or node.target is control_flow.while_loop:
        name = node.target.__name__
    else:
        return None
    return Prim(name, dict(zip(PRIMS[name].defaults, args, strict=True)), {}, PRIMS[name].traits)


def _has_fixed_operands(node: Node, prim: Prim) -> bool:
    """A size that changes may stop fitting, and an int that changes may be out of range."""
    if prim.name == "part":
        return True
    if prim.name == "slice" and len(node.inputs) == 1 and node.args[0].facts.is_typed:
        parts = prim.operands["index"]
        if all(part is None or type(part) is slice for part in parts):
            return True
    if not node.is_static or nodes_in(prim.operands.get("index")):
        return False
    return all(
        one.facts.is_static and (type(one.example) is not ScalarSpec or one.example.type is float)
        for one in node.inputs
    )
