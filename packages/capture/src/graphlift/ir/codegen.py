"""Turning nodes into a Python function that behaves like the lines they came from.

The function takes the file, lines and globals of the user's code, so that a warning blames the
right place. It drops each value when the program did, and nests the temporaries of libraries
that reuse their buffers.
"""

from __future__ import annotations

import builtins
import collections
import itertools
import operator
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, TracebackType
from typing import Any, NamedTuple

from graphlift.ir.facts import Origin
from graphlift.ir.namespace import Namespace, are_clean
from graphlift.ir.node import Node, map_nodes
from graphlift.ir.printing import Printer
from graphlift.pristine import shield
from graphlift_native import Site

shield(globals())

_DEEPEST_NESTING = 24
_CONDITIONAL_COPIES = ("cast", "contiguous", "dropout")
_LAYOUT = "_graph_layout"


class _Layout(NamedTuple):
    """How to read a frame of the generated function, which holds this as a free variable."""

    generated: CodeType  # its code, with the line numbers of the generated text
    owners: list[Node | None]  # by generated line
    variables: dict[Node, str]


class Progress(NamedTuple):
    """How far a generated function had got when an error passed through it."""

    node: Node  # the one that was running
    values: dict[Node, Any]  # those that were live
    inner: TracebackType | None  # the traceback of what it had called


def emit(nodes: list[Node], is_guarded: bool = False) -> Callable[..., tuple[Any, ...]]:
    """`is_guarded` says that the nodes are as they were recorded, and only run under its guards."""
    writer = _Writer(nodes, is_guarded)
    outer = compile("\n".join(writer.write()), "<graphlift graph>", "exec").co_consts[0]
    generated = next(part for part in outer.co_consts if type(part) is CodeType)
    layout = _Layout(generated, writer.owners, writer.variables)
    function: FunctionType = FunctionType(outer, writer.globals)(layout, *writer.constants.values())
    if writer.file is not None:
        function.__code__ = _relocate(generated, writer.file, writer.user_lines())
    return function


def progress_at(error: BaseException) -> Iterator[Progress]:
    """For each generated function in the error's traceback, outermost first."""
    entry = error.__traceback__
    while entry is not None:
        variables = entry.tb_frame.f_locals if _LAYOUT in entry.tb_frame.f_code.co_freevars else {}
        if type(layout := variables.get(_LAYOUT)) is _Layout:
            lines = layout.generated.co_lines()
            line = next((at for start, end, at in lines if start <= entry.tb_lasti < end), None)
            if (node := layout.owners[line or 0]) is not None:
                live = {n: variables[v] for n, v in layout.variables.items() if v in variables}
                yield Progress(node, live, entry.tb_next)
        entry = entry.tb_next


class _Writer:
    def __init__(self, nodes: list[Node], is_guarded: bool) -> None:
        self._is_guarded = is_guarded
        self.inputs = [node for node in nodes if node.op == "placeholder"]
        self.body = nodes[len(self.inputs) :]
        self.variables = {node: node.name for node in nodes}
        if not are_clean(self.variables.values()):  # A back end has renamed some.
            names = Namespace()
            self.variables = {node: names.fresh(node.name) for node in nodes}
        self.constants: dict[str, Any] = {}
        self.owners: list[Node | None] = [None, None, None]  # line 0, and the two headers
        self.file: str | None = None
        self.globals: dict[str, Any] = {"__builtins__": builtins}
        self._choose_file()
        self._constant_names: dict[int, str] = {}
        self._nested = self._find_nested()
        self._printer = Printer(self._operand, self._constant)
        self._pending: list[Node] = []  # nested nodes, in the order of their marks in the text

    def write(self) -> list[str]:
        drops = self._find_drops()
        lines: list[str] = []
        due: list[str] = []
        for node in self.body:
            due += drops.get(node, ())
            if node in self._nested:
                continue
            if node.op == "output":
                text, due = "return " + self._printer.argument(node.args[0]), []
            else:
                own, statement = self.variables[node], None
                if node.target is operator.setitem and not self._foreign_origin(node):
                    statement = self._printer.statement(node)
                text = statement or f"{own} = {self._expression(node)}"
                if statement and own in due:
                    due.remove(own)
            if due:
                text, due = f"{text}; del {', '.join(due)}", []
            if self._pending:
                lines += self._lines("  " + text, node)
            else:
                lines.append("  " + text)
                self.owners.append(node)
        self.owners.append(None)  # The last line only makes the layout a free variable.
        parameters = ", ".join(self.variables[node] for node in self.inputs)
        head = [
            f"def _bind({', '.join([_LAYOUT, *self.constants])}):",
            f" def _graph({parameters}):",
        ]
        return [*head, *lines, f"  {_LAYOUT}", " return _graph"]

    def user_lines(self) -> list[int]:
        """For each generated line, the line of `file` that it stands for."""
        lines, last = [], 1
        for node in self.owners:
            origin = node and node.facts.origin
            if origin and origin.line.code.co_filename == self.file:
                last = origin.line.number
            lines.append(last)
        return lines

    def _choose_file(self) -> None:
        origins = [origin for node in self.body if (origin := node.facts.origin)]
        files = collections.Counter([origin.line.code.co_filename for origin in origins])
        if files:
            self.file = files.most_common(1)[0][0]
            self.globals = next(one.globals for one in origins if one.line.file == self.file)

    def _foreign_origin(self, node: Node) -> Origin | None:
        """Its origin, if it can warn and its line is in another file than the function's."""
        library, origin = node.facts.library, node.facts.origin
        can_warn = library is not None and library.warns
        return origin if can_warn and origin and origin.line.file != self.file else None

    def _expression(self, node: Node) -> str:
        if node.facts.returned is not None and self._is_guarded and _does_nothing(node):
            return self._operand(node.facts.returned)
        if (origin := self._foreign_origin(node)) is None:
            return self._printer.expression(node)
        site = self._constant(Site([(origin.line.code, origin.globals, 2 * origin.line.at)]))
        if node.op == "call_function":
            return self._printer.call(site, (node.target, *node.args), node.kwargs)
        method = self._printer.call(self._constant(getattr), (node.args[0], node.target), {})
        rest = self._printer.call("", node.args[1:], node.kwargs)
        return f"{site}({method}, {rest[1:]}"

    def _constant(self, value: Any) -> str:
        name = self._constant_names.get(id(value))
        if name is None:
            name = self._constant_names[id(value)] = f"_{len(self.constants)}"
            self.constants[name] = value
        return name

    def _operand(self, node: Node) -> str:
        if node not in self._nested:
            return self.variables[node]
        self._pending.append(node)
        return "(\n)"

    def _lines(self, text: str, node: Node) -> Iterator[str]:
        """Split at the marks of nested nodes, so that each line belongs to one node."""
        nested, self._pending = self._pending, []
        for at, line in enumerate(text.split("\n")):
            if at:
                yield from self._lines(self._expression(nested[at - 1]), nested[at - 1])
            self.owners.append(node)
            yield line

    def _find_nested(self) -> dict[Node, Node]:
        """Temporaries that go inside their one user's expression without changing the order."""
        nested: dict[Node, Node] = {}
        depth: dict[Node, int] = {}
        statements: list[Node] = []
        for node in self.body:
            if node.facts.library is not None and node.facts.library.nests:
                operands: list[Node] = []
                map_nodes((node.args, node.kwargs), operands.append)
                # An assignment evaluates its value before its container and index.
                in_order = operands if node.target is not operator.setitem else _stored(node)
                for operand in reversed(in_order):
                    if not statements or operand is not statements[-1]:
                        continue
                    if (
                        getattr(operand.facts.library, "nests", False)
                        and operand.is_pure
                        and operand.held_until is node
                        and len(operand.users) == operands.count(operand) == 1
                        and depth.get(operand, 0) < _DEEPEST_NESTING
                    ):
                        nested[statements.pop()] = node
                        depth[node] = max(depth.get(node, 0), depth.get(operand, 0) + 1)
            statements.append(node)
        return nested

    def _find_drops(self) -> dict[Node, list[str]]:
        """The variables to delete after each node."""
        drops: dict[Node, list[str]] = {}
        body, position = self.body, {node: at for at, node in enumerate(self.body)}
        for last, node in enumerate(body):
            if node not in self._nested and node.op != "output":
                for holder in (*node.users, node.held_until):
                    if holder in position and position[holder] > last:
                        last = position[holder]
                drops.setdefault(body[last], []).append(self.variables[node])
        return drops


def _does_nothing(node: Node) -> bool:
    """For one that gave its operand back: whether it does only that, on every call."""
    is_fixed = node.is_static and len(node.inputs) == 1 and node.is_pure
    return is_fixed and node.prim is not None and node.prim.name in _CONDITIONAL_COPIES


def _stored(assignment: Node) -> list[Node]:
    return [value for value in assignment.args[2:] if type(value) is Node]


def _relocate(code: CodeType, file: str, lines: list[int]) -> CodeType:
    """`code` with each generated line number replaced by the user's, and with no columns."""
    starts = [  # each run of instructions on one generated line, with its offset
        (lines[generated or 0], next(run)[0])
        for generated, run in itertools.groupby(code.co_lines(), operator.itemgetter(2))
    ]
    starts = [next(run) for _, run in itertools.groupby(starts, operator.itemgetter(0))]
    table, previous = bytearray(), 1
    for (number, start), (_, end) in itertools.pairwise([*starts, (0, len(code.co_code))]):
        full, rest = divmod((end - start) // 2 - 1, 8)
        table.append(0xE8 | rest)  # an entry for up to 8 code units, with a line delta only
        delta = number - previous
        packed = -delta << 1 | 1 if delta < 0 else delta << 1
        while packed >= 64:
            table.append(64 | packed & 63)
            packed >>= 6
        table.append(packed)
        table += b"\xef\0" * full
        previous = number
    return code.replace(co_filename=file, co_firstlineno=1, co_linetable=bytes(table))
