"""A segment's runner, as Python source that a user can read and step through."""

from __future__ import annotations

import itertools
import linecache
import traceback
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from graphlift import limits
from graphlift.deopt.materialise import Plan, Step
from graphlift.ir import Node
from graphlift.ir.namespace import Namespace
from graphlift.ir.printing import literal
from graphlift.recorder.interception import Bypass, call_within
from graphlift.trace.recipes import pack
from graphlift_sources import Source

GRAPH = "graph"  # the global of a runner that holds its graph
GRAPH_LINE = 2  # the line of a runner that calls its graph
_serial = itertools.count(1)
_spare_files: list[str] = []


class Runner(NamedTuple):
    function: Callable[..., Any]
    parameters: list[Source]
    text: str


class _Writer:
    def __init__(self) -> None:
        self.names = Namespace()
        self.globals: dict[str, Any] = {"__name__": "graphlift.runner"}
        self.variables: dict[Any, str] = {}
        self._constants: dict[int, str] = {}
        self._depth: dict[Step, int] = {}

    def variable(self, key: Any, hint: str) -> str:
        if key not in self.variables:
            self.variables[key] = self.names.fresh(hint)
        return self.variables[key]

    def constant(self, value: Any) -> str:
        text = literal(value) or self._constants.get(id(value))
        if text is None:
            hint = getattr(value, "__name__", None) if callable(value) else None
            text = self.names.fresh(hint if type(hint) is str else "constant")
            self._constants[id(value)], self.globals[text] = text, value
        return text

    def operand(self, operand: Any) -> str:
        if type(operand) in (Source, Node, Step):
            return self.variables[operand]
        return self.constant(operand)

    def statement(self, step: Step) -> str | None:
        """None for a tuple with one use, which is spelled where it is used."""
        parts = [self.operand(operand) for operand in step.operands]
        if step.function is pack:
            text = f"({', '.join(parts)}{',' * (len(parts) == 1)})"
            inner = [self._depth.get(part, 0) for part in step.operands if type(part) is Step]
            depth = 1 + max(inner, default=0)
            if step.uses == 1 and depth < limits.RUNNER_NESTING:
                self.variables[step], self._depth[step] = text, depth
                return None
        elif step.function in (list, dict) and not parts:
            text = "[]" if step.function is list else "{}"
        else:
            text = f"{self.constant(step.function)}({', '.join(parts)})"
        return f"{self.variable(step, 'made')} = {text}" if step.uses else text


def generate(
    plan: Plan,
    graph: Callable[..., Any] | None,
    inputs: Sequence[Node],
    bypasses: Sequence[Bypass] = (),
) -> Runner:
    """`graph` takes the values of the placeholders `inputs`, and returns those of `plan.nodes`."""
    writer = _Writer()
    writer.names.fresh(GRAPH)
    arguments = [writer.names.keep(node.name) for node in inputs]
    writer.variables.update(zip([node.facts.source for node in inputs], arguments, strict=True))
    for source in plan.sources:
        writer.variable(source, str(source) if source.depth < 4 else "value")
    parameters = list(writer.variables)
    lines = [f"def run({', '.join(writer.variables.values())}):"]
    if graph is None:
        lines.append("    # There is no graph.")
    else:
        outputs = ", ".join(writer.variable(node, node.name) for node in plan.nodes)
        writer.globals[GRAPH] = graph
        around = [writer.constant(part) for one in bypasses for part in (call_within, one)]
        parts = [*around, GRAPH, *arguments]
        lines.append(f"    [{outputs}] = {parts[0]}({', '.join(parts[1:])})")
    lines += [f"    {text}" for step in plan.steps if (text := writer.statement(step))]
    lines.append(f"    return {writer.operand(plan.result)}")
    text = "\n".join(lines) + "\n"
    return Runner(_load(text, writer.globals), parameters, text)


def run_again(error: BaseException, graph: Callable[..., Any]) -> Any:
    """Repeat the call of a runner that failed in its graph, with another graph."""
    frame = next(traceback.walk_tb(error.__traceback__))[0]
    code, variables = frame.f_code, frame.f_locals
    arguments = [variables[name] for name in code.co_varnames[: code.co_argcount]]
    return FunctionType(code, frame.f_globals | {GRAPH: graph})(*arguments)


def _load(text: str, globals: dict[str, Any]) -> Callable[..., Any]:
    try:
        file = _spare_files.pop()
    except IndexError:
        file = f"<graphlift runner {next(_serial)}>"
    function = FunctionType(compile(text, file, "exec").co_consts[0], globals)
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    weakref.finalize(function, _retire, file).atexit = False
    return function


def _retire(file: str) -> None:
    """It may run in the middle of `linecache.checkcache()`, which fails if an entry goes."""
    linecache.cache[file] = 0, None, [], file
    _spare_files.append(file)
