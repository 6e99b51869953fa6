"""Nodes as Python expressions, for people to read and for CPython to run."""

from __future__ import annotations

import keyword
import math
import operator
import os
import re
import sys
import textwrap
from collections.abc import Callable
from typing import Any

from graphlift.bytecode.operators import BINARY, FUNCTIONS, RELATIONS
from graphlift.ir.namespace import may_spell
from graphlift.ir.node import Node, Region
from graphlift.ir.types import ArraySpec

_WORD = re.compile(r"\w+", re.ASCII)
_LONGEST_TEXT = 1000
_INFIX = {id(FUNCTIONS[name]): symbol for name, symbol in (BINARY | RELATIONS).items()}
_PREFIX = {id(operator.neg): "-", id(operator.pos): "+", id(operator.invert): "~"}


def literal(value: Any) -> str | None:
    """Source text that gives exactly this value, if there is any."""
    kind = type(value)
    if value is None or kind is bool:
        return ascii(value)
    if kind is str:
        is_word = _WORD.fullmatch(value)  # CPython interns such a constant as it does a name.
        fits = len(value) <= _LONGEST_TEXT and (not is_word or may_spell(value))
        return ascii(value) if fits else None
    if (kind is int and value.bit_length() < 256) or (kind is float and math.isfinite(value)):
        return repr(value)
    return "..." if value is ... else None


def is_plain_name(name: Any) -> bool:
    return (
        type(name) is str
        and name.isascii()
        and name.isidentifier()
        and not keyword.iskeyword(name)
        and name != "__debug__"
        and may_spell(name)
    )


class Printer:
    """Spells expressions, given how to spell a node's value and an object that has no literal."""

    def __init__(self, node: Callable[[Node], str], constant: Callable[[Any], str]) -> None:
        self._node, self._constant = node, constant

    def argument(self, value: Any) -> str:
        kind = type(value)
        if kind is Node:
            return self._node(value)
        if kind is tuple:
            return f"({self._join(value)}{',' * (len(value) == 1)})"
        if kind is list:
            return f"[{self._join(value)}]"
        if kind is dict:
            pairs = (f"{self.argument(key)}: {self.argument(part)}" for key, part in value.items())
            return "{" + ", ".join(pairs) + "}"
        if kind is slice:
            return f"{self._constant(slice)}({self._join((value.start, value.stop, value.step))})"
        return literal(value) or self._constant(value)

    def call(self, callee: str, args: Any, kwargs: dict[str, Any]) -> str:
        parts = [self.argument(part) for part in args]
        for key, part in kwargs.items():
            plain = is_plain_name(key)
            parts.append(
                f"{key}={self.argument(part)}" if plain else f"**{self.argument({key: part})}"
            )
        return f"{callee}({', '.join(parts)})"

    def expression(self, node: Node) -> str:
        target, args, kwargs = node.target, node.args, node.kwargs
        on_node = bool(args) and type(args[0]) is Node
        if node.op == "call_method":
            if on_node and is_plain_name(target):
                return self.call(f"{self._node(args[0])}.{target}", args[1:], kwargs)
            method = self.call(self._constant(getattr), (args[0], target), {})
            return self.call(method, args[1:], kwargs)
        if len(args) == 2 and not kwargs:
            if id(target) in _INFIX:
                left = self.argument(args[0])
                left = f"({left})" if left[0] == "-" else left  # A sign binds less than `**`.
                return f"{left} {_INFIX[id(target)]} {self.argument(args[1])}"
            if target is operator.getitem and on_node:
                return f"{self._node(args[0])}[{self._index(args[1])}]"
            if target is getattr and on_node and is_plain_name(args[1]):
                return f"{self._node(args[0])}.{args[1]}"
        if len(args) == 1 and not kwargs and id(target) in _PREFIX:
            return _PREFIX[id(target)] + self.argument(args[0])
        return self.call(self._constant(target), args, kwargs)

    def statement(self, node: Node) -> str | None:
        """The node as a statement of its own kind, if it has one."""
        if node.target is operator.setitem and len(node.args) == 3 and not node.users:
            container, index, value = node.args
            if type(container) is Node:
                return f"{self._node(container)}[{self._index(index)}] = {self.argument(value)}"
        return None

    def _join(self, parts: Any) -> str:
        return ", ".join([self.argument(part) for part in parts])

    def _index(self, index: Any) -> str:
        if type(index) is tuple and index:
            return ", ".join([self._axis(part) for part in index]) + "," * (len(index) == 1)
        return self._axis(index)

    def _axis(self, index: Any) -> str:
        if type(index) is not slice:
            return self.argument(index)
        bounds = [index.start, index.stop] + ([] if index.step is None else [index.step])
        return ":".join(["" if bound is None else self.argument(bound) for bound in bounds])


def describe(value: Any) -> str:
    """The name by which a reader knows a function, a class or a constant."""
    name = getattr(value, "__name__", None)
    if not callable(value) or type(name) is not str:
        return repr(value)
    owner = getattr(value, "__self__", None)
    module = getattr(value, "__module__", None) or getattr(owner, "__name__", None)
    home = type(value).__module__  # An older NumPy's ufuncs name no module of their own.
    if module is None and getattr(sys.modules.get(home), "__dict__", {}).get(name) is value:
        module = home
    return name if module in (None, "builtins") else f"{str(module).lstrip('_')}.{name}"


def readable(nodes: list[Node], name: str = "graph") -> str:
    """The graph as a Python function, with each node's metadata and line in a comment."""
    printer = Printer(lambda node: node.name, describe)
    inputs = [node for node in nodes if node.op == "placeholder"]
    lines = [f"def {name}({', '.join(node.name for node in inputs)}):"]
    lines += [f"    # {node.name}: {text}" for node in inputs if (text := type_text(node))]
    for node in nodes[len(inputs) :]:
        if node.op == "output":
            lines.append(f"    return {printer.argument(node.args[0])}")
        else:
            for part in node.args:
                if isinstance(part, Region):
                    lines.append(textwrap.indent(readable(part.graph.nodes, part.__name__), "    "))
            text = printer.statement(node) or f"{node.name} = {printer.expression(node)}"
            lines.append(f"    {text}{_comment(node)}")
    return "\n".join(lines)


def type_text(node: Node) -> str:
    """The type of an input or an array, if it is known. Printing must not infer, and so guard."""
    facts = node.facts
    is_shown = facts.source is not None or type(facts.example) is ArraySpec
    is_known = facts.is_static or (facts.is_typed and facts.shape is not None)
    return str(node.type) if is_shown and is_known else ""


def _comment(node: Node) -> str:
    notes = [type_text(node)]
    if (origin := node.origin) is not None:
        notes += [origin.module, f"{os.path.basename(origin.line.file)}:{origin.line.number}"]
    text = " ".join(", ".join(filter(None, notes)).split())
    return text and "  # " + text
