"""An ordered list of nodes that a back end can read, edit and run."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import graphlift_guards
from graphlift.ir.codegen import emit
from graphlift.ir.facts import Facts
from graphlift.ir.namespace import Namespace
from graphlift.ir.node import Node, map_call
from graphlift.ir.printing import readable
from graphlift_sources import Source


class Graph:
    """Placeholders first, then operations in the order they ran, then one output."""

    def __init__(self) -> None:
        self._names = Namespace()
        self._ends = Node("ends", None, (), {}, "")  # closes the ring of nodes
        self._last_input = self._ends
        self._cursor = self._ends  # new operations go before it
        self.shape_env: Any = None  # a `graphlift_guards.ShapeEnv`, if any size may change
        self.has_changed: Callable[[Source], bool] | None = None  # whether a miss has shown so
        self.ambient: Mapping[tuple[Any, ...], object] = {}  # by (function, *args), as guarded
        self.guards: list[graphlift_guards.Guard] = []  # that back ends have added
        self.uncompiled: dict[Node, str] = {}  # what a back end has left to the library, and why
        self.report: Callable[[BaseException], object] | None = None  # takes a back end's fault

    @property
    def nodes(self) -> list[Node]:
        """The nodes in order. It is a copy, so the graph can be edited while it is walked."""
        return _between(self._ends, self._ends)

    def parts(self) -> tuple[list[Node], list[Node], tuple[Any, ...]]:
        """Its placeholders, its operations and the values that it returns."""
        return self._inputs(), _between(self._last_input, self.last), self.last.args[0]

    def _inputs(self) -> list[Node]:
        return _between(self._ends, self._last_input.after)

    @property
    def last(self) -> Node:
        return self._ends.before

    def shape_environment(self) -> Any:
        """`shape_env`, made if there is none. That imports sympy."""
        if self.shape_env is None:
            self.shape_env = graphlift_guards.ShapeEnv()
        return self.shape_env

    def placeholder(self, name: str) -> Node:
        """Add an input after the others."""
        name = self._names.fresh(name)
        self._last_input = _link(Node("placeholder", name, (), {}, name), self._last_input.after)
        return self._last_input

    def call_function(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Node:
        if not callable(target):
            raise TypeError(f"a function's target must be callable, not {type(target).__name__}")
        name = getattr(target, "__name__", "call")
        return self._add("call_function", target, args, kwargs, name if type(name) is str else "")

    def call_method(
        self, target: str, args: Sequence[Any], kwargs: dict[str, Any] | None = None
    ) -> Node:
        if type(target) is not str or not args:
            raise TypeError("a method call needs the method's name, and its receiver in args")
        return self._add("call_method", target, args, kwargs, target)

    def add_copy(self, node: Node, copies: dict[Node, Node], as_input: bool = False) -> Node:
        """Add a node of another graph. `copies` maps its inputs, and gets the new node."""
        name = self._names.keep(node.name)
        if as_input:
            copy = Node("placeholder", name, (), {}, name)
            self._last_input = _link(copy, self._last_input.after)
        else:
            args, kwargs = map_call(node.args, node.kwargs, copies)
            copy = _link(Node(node.op, node.target, args, kwargs, name), self._cursor)
        copies[node], copy.facts = copy, node.facts
        return copy

    def output(self, values: Sequence[Any]) -> Node:
        """End the graph. Operations that are added later go before the output."""
        if self.last.op == "output":
            raise ValueError("the graph has an output already: assign to that node's args")
        node = Node("output", "output", (tuple(values),), {}, self._names.fresh("output"))
        node.facts = Facts(None)
        self._cursor = _link(node, self._ends)
        return node

    @contextlib.contextmanager
    def inserting_before(self, node: Node) -> Iterator[None]:
        """Within the block, new operations go just before `node`, in the order they are made."""
        if node.after is node and node is not self._ends:
            raise ValueError(f"{node} has been erased")
        saved = self._cursor
        self._cursor = self._last_input.after if node.op == "placeholder" else node
        try:
            yield
        finally:
            self._cursor = saved

    def inserting_after(self, node: Node) -> contextlib.AbstractContextManager[None]:
        """Within the block, new operations go just after `node`, in the order they are made."""
        return self.inserting_before(node.after)

    def erase_node(self, node: Node) -> None:
        if node.users:
            raise ValueError(f"can't erase {node}: it is used by {list(node.users)}")
        if node.after is node:
            raise ValueError(f"{node} has been erased already")
        if node is self._last_input:
            self._last_input = node.before
        if node is self._cursor:
            self._cursor = node.after
        node.before.after, node.after.before = node.after, node.before
        node.before = node.after = node
        node.args, node.kwargs = (), {}

    def drop_unused_inputs(self) -> list[Node]:
        """Erase the placeholders that nothing reads, and return those that are left."""
        for node in self._inputs():
            if not node.users:
                self.erase_node(node)
        return self._inputs()

    def lint(self) -> None:
        """Raise ValueError if the graph is not well formed."""
        seen: set[Node] = set()
        names: set[str] = set()
        for node in self.nodes:
            for used in node.inputs:
                if used not in seen:
                    raise ValueError(f"{node} uses {used}, which is not defined before it")
            if (op := node.op) not in ("call_function", "call_method", "placeholder", "output"):
                raise ValueError(f"{node} has the unknown op {op!r}")
            if op == "call_function" and not callable(node.target):
                raise ValueError(f"the target of {node} is not callable")
            if op == "call_method" and (type(node.target) is not str or not node.args):
                raise ValueError(f"{node} needs a method's name and a receiver")
            if op == "output" and node is not self.last:
                raise ValueError("the output is not the last node")
            if node.name in names:
                raise ValueError(f"two nodes are named {node.name}")
            seen.add(node)
            names.add(node.name)
        if self.last.op != "output":
            raise ValueError("the graph has no output")

    def to_callable(self) -> Callable[..., tuple[Any, ...]]:
        """A function from the flat inputs to the tuple of outputs, running each node in turn."""
        self.lint()
        return emit(self.nodes)

    def __str__(self) -> str:
        return readable(self.nodes)

    def _add(
        self, op: str, target: Any, args: Sequence[Any], kwargs: dict[str, Any] | None, hint: str
    ) -> Node:
        name = self._names.fresh(hint)
        node = Node(op, target, tuple(args), dict(kwargs) if kwargs else {}, name)
        return _link(node, self._cursor)


def _between(first: Node, last: Node) -> list[Node]:
    """Those after one node and before another, in their ring."""
    nodes, node = [], first
    while (node := node.after) is not last:
        nodes.append(node)
    return nodes


def _link(node: Node, successor: Node) -> Node:
    node.before, node.after = successor.before, successor
    node.before.after = successor.before = node
    return node
