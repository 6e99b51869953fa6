"""Python's arithmetic on the results of `.item()`, as a few operations on one vector.

An optimizer adds one to each parameter's step count, reads it, and computes a step size in Python.
Each parameter has the same formula, so the operations fall into *batches*: those with one function,
at one depth of their formulas. As in SLP vectorisation, a batch becomes one vector operation.

The *prologue* of a piece is a module that computes all of those floats. It appends each batch's
results to one float64 vector, from which later batches gather their operands. It writes nothing:
it adds to a copy of a count, and the piece itself updates the count.

Where Python would raise, or give a complex number, the vector has an infinity or a NaN. The piece
hasn't started then, so torch and Python run all of it in the program's order.
"""

from __future__ import annotations

import collections
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.backends.fx.blueprints import Blueprint, Floats
from graphlift.backends.fx.conversion import Builder
from graphlift.backends.fx.placement import Left, Placer
from graphlift.backends.fx.runs import Run
from graphlift.backends.fx.scalars import prim_name
from graphlift.backends.fx.sharing import Modules
from graphlift.extend import Liveness, Node, limits

_ON_VECTORS: dict[tuple[Any, int], Callable[..., Any]] = {  # by function and number of operands
    (operator.add, 2): torch.add,
    (operator.sub, 2): torch.sub,
    (operator.mul, 2): torch.mul,
    (operator.truediv, 2): torch.div,
    (operator.pow, 2): torch.pow,
    (operator.neg, 1): torch.neg,
    (abs, 1): torch.abs,
    (math.sqrt, 1): torch.sqrt,
    (math.exp, 1): torch.exp,
    (math.log, 1): torch.log,
}
_LARGEST_EXACT_INT = 2**53


class Prologue(NamedTuple):
    increments: list[Node]  # such as `step += 1`
    readings: dict[tuple[Any, ...], list[Node]]  # by their dtype, and what has been added by then
    batches: list[list[Node]]  # each after those that it uses
    held: Sequence[Node] = ()  # the floats that the handler of a later error could read

    @property
    def numbers(self) -> list[Node]:
        return [*itertools.chain(*self.readings.values(), *self.batches)]


def prologue_of(run: Run, placer: Placer, liveness: Liveness) -> Prologue | None:
    """None unless the run may take over the operations behind its floats, and gains by that."""
    if not run.floats or run.has_check or not placer.steps.keys().isdisjoint(run.members):
        return None
    nodes = _used_only_by(run, placer, liveness)
    if not (nodes and _may_sink(nodes, run, liveness)):
        return None
    prologue = _batched(nodes, placer)
    vectors = len(prologue.readings) + len(prologue.batches)
    if not prologue.readings or len(nodes) < limits.LANES * vectors:
        return None
    last = next(reversed(run.members))
    return prologue._replace(held=[n for n in prologue.numbers if liveness.is_held_after(n, last)])


def _used_only_by(run: Run, placer: Placer, liveness: Liveness) -> list[Node]:
    """The readings and arithmetic that nothing but the run needs, and the increments, in order."""
    last, operations = next(reversed(run.members)), liveness.graph.parts()[1]
    earlier = (node for node in operations if liveness.position[node] < liveness.position[last])
    left = [n for n in earlier if placer.left.get(n) is Left.NUMBER and not n.meta.get("fixed")]
    found = set(filter(_is_increment, left))
    for node in reversed(left):
        is_private = all(user in found or user in run.members for user in node.users)
        fits = _is_reading(node, placer) or _is_arithmetic(node, placer)
        if fits and node.users and is_private:
            found.add(node)
    # No other operation may see a count, or change one. A count that is written has no alias.
    for tensor in {node.args[0] for node in found if not _is_arithmetic(node, placer)}:
        users = {user for user in tensor.users if user.op != "output"}
        if not users <= found or all(map(_is_increment, users)):
            found -= users
    return [node for node in left if node in found]


def _is_increment(node: Node) -> bool:
    return node.target is operator.iadd and not node.users and _is_constant(node.args[1])


def _is_reading(node: Node, placer: Placer) -> bool:
    """Of an input or a new tensor on the CPU, in a precision that a compiler computes in."""
    if prim_name(node) != "item" or not node.args[0].is_pure or node.args[0].effects.aliases:
        return False
    fake: Any = placer.values.get(node.args[0])
    is_plain = torch.is_tensor(fake) and fake.is_cpu and not (fake.ndim or fake.requires_grad)
    return is_plain and fake.dtype in (torch.float32, torch.float64)


def _is_arithmetic(node: Node, placer: Placer) -> bool:
    if node not in placer.floats or (node.target, len(node.args)) not in _ON_VECTORS:
        return False
    others = [operand for operand in node.inputs if operand not in placer.floats]
    constants = [operand for operand in node.args if type(operand) is not Node]
    return all(map(_is_int_input, others)) and all(map(_is_constant, constants))


def _is_int_input(node: Node) -> bool:
    return node.op == "placeholder" and getattr(node.example, "type", None) is int


def _is_constant(operand: Any) -> bool:
    return type(operand) is float or (type(operand) is int and abs(operand) <= _LARGEST_EXACT_INT)


def _may_sink(nodes: list[Node], run: Run, liveness: Liveness) -> bool:
    """Whether they would pass only operations that have no effect and no error."""
    inside, position = {*nodes, *run.members}, liveness.position
    passed = liveness.graph.nodes[position[nodes[0]] : position[next(reversed(run.members))]]
    others = (node for node in passed if node not in inside and node.op != "placeholder")
    return all(node.is_pure and not node.effects.may_raise for node in others)


def _batched(nodes: list[Node], placer: Placer) -> Prologue:
    increments, readings = [], collections.defaultdict(list)
    added: dict[Node, list[float]] = collections.defaultdict(list)
    levels: dict[int, dict[Any, list[Node]]] = collections.defaultdict(dict)
    depths: dict[Node, int] = {}
    for node in nodes:
        if _is_increment(node):
            increments.append(node)
            added[node.args[0]].append(node.args[1])
        elif prim_name(node) == "item":
            amounts = [float(amount).hex() for amount in added[node.args[0]]]  # Zeros have signs.
            readings[placer.values[node.args[0]].dtype, *amounts].append(node)
        else:
            depths[node] = 1 + max(depths.get(operand, 0) for operand in node.inputs)
            levels[depths[node]].setdefault(node.target, []).append(node)
    batches = [batch for depth in sorted(levels) for batch in levels[depth].values()]
    return Prologue(increments, readings, batches)


def with_prologue(
    piece: Blueprint, prologue: Prologue, run: Run, placer: Placer, modules: Modules
) -> Blueprint:
    """The run's piece, which now computes the floats that were its last arguments."""
    numbers, kept = prologue.numbers, len(piece.args) - len(run.floats)
    tensors = list({node.args[0]: None for each in prologue.readings.values() for node in each})
    columns = [one for batch in prologue.batches for one in _by_column(batch)]
    operands = dict.fromkeys(map(_key, [*columns, *run.floats]))
    computed = set(numbers)
    given = [one for one in operands if type(one) is Node and one not in computed]
    constants = [one for one in operands if type(one) is str]
    places = {key: at for at, key in enumerate([*given, *constants, *numbers])}
    index = [places[_key(one)] for one in columns]
    wanted, fixed = [places[node] for node in run.floats], list(map(float.fromhex, constants))
    module, examples = _module(prologue, tensors, len(given) + len(fixed), len(columns), placer)
    code = modules.code_of(module, examples, placer.fakes.mode)
    held, inside = {node: places[node] for node in prologue.held}, {*piece.members, *numbers}
    members = [node for node in placer.graph.nodes if node in inside]
    floats = Floats(code, members, kept, tensors, given, fixed, index, wanted, held)
    return piece._replace(floats=floats)


def _by_column(batch: list[Node]) -> list[Any]:
    """The first operand of each, and then the second."""
    return [node.args[at] for at in range(len(batch[0].args)) for node in batch]


def _key(operand: Any) -> Node | str:
    return operand if type(operand) is Node else float(operand).hex()


def _module(
    prologue: Prologue, tensors: list[Node], known: int, operands: int, placer: Placer
) -> tuple[Any, list[Any]]:
    """It takes the tensors, the floats that the vector starts with, and each operand's place."""
    builder = Builder()
    call = builder.graph.call_function
    with placer.fakes.mode:
        examples = [torch.empty((), dtype=placer.values[node].dtype) for node in tensors]
        examples += [
            torch.empty(known, dtype=torch.float64),
            torch.empty(operands, dtype=torch.long),
        ]
    names = [*[node.name for node in tensors], "known", "places"]
    *inputs, vector, places = map(
        builder.described_placeholder, names, examples, [False] * len(names)
    )
    made = dict(zip(tensors, inputs, strict=True))
    for (_, *amounts), nodes in prologue.readings.items():
        read = call(torch.stack, ([made[node.args[0]] for node in nodes],))
        for amount in amounts:
            read = call(torch.add, (read, float.fromhex(amount)))
        vector = call(torch.cat, ([vector, builder.graph.call_method("double", (read,))],))
    start = 0
    for batch in prologue.batches:
        columns = []
        for _ in batch[0].args:
            lanes = call(torch.narrow, (places, 0, start, len(batch)))
            columns.append(call(torch.index_select, (vector, 0, lanes)))
            start += len(batch)
        results = call(_ON_VECTORS[batch[0].target, len(columns)], tuple(columns))
        vector = call(torch.cat, ([vector, builder.note(batch[0], results)],))
    return builder.described_module((vector,)), examples
