"""Choosing the groups of nodes that one nest of loops can compute.

`find_groups` says which groups may still grow. This file decides whether a node fits one: it must
read the group's values where the loops have them, and no store may change what is still to be read.
"""

from __future__ import annotations

import collections
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from graphlift.backends.numba import masks
from graphlift.backends.numba.elementary import FUNCTIONS
from graphlift.backends.numba.masks import Statement
from graphlift.backends.numba.schedule import Layout, Schedule, layout_of, schedule
from graphlift.backends.numba.steps import (
    REDUCTIONS,
    TWO_PASS,
    Operand,
    Shape,
    Step,
    array_of,
    long_axes,
    step_of,
)
from graphlift.extend import Aliases, Group, Liveness, Node, find_groups, limits

# With this many operations, a kernel ends with an iteration of an unrolled loop, and so serves
# the next as well. Iterations that are only elementwise gain from sharing one pass.
_WORTH_SHARING, _WORTH_SHARING_IF_ELEMENTWISE = 8, 40
_WORTH_THREADS = 400_000  # elements


class Body(NamedTuple):
    """Steps in one space, with the summaries that tell whether more can join."""

    space: Shape
    steps: dict[Node, Step]
    layouts: dict[Layout, None]
    reductions: frozenset[tuple[int, ...]]
    consumed: frozenset[tuple[int, ...]]  # the reductions whose results are used within
    rolled: frozenset[int]
    reads: frozenset[tuple[Node, bool]]  # arrays, and whether each element is met in its own place
    writers: tuple[Node, ...]
    size: int  # in operations, by the time that they take to compile

    def __or__(self, other: Body) -> Body:
        return Body(
            self.space,
            self.steps | other.steps,
            self.layouts | other.layouts,
            self.reductions | other.reductions,
            self.consumed | other.consumed,
            self.rolled | other.rolled,
            self.reads | other.reads,
            self.writers + other.writers,
            self.size + other.size,
        )

    @property
    def schedule(self) -> Schedule:
        return schedule(self.space, tuple(self.layouts), self.reductions, self.rolled)

    @property
    def may_exit_late(self) -> bool:
        """Whether only its results show that NumPy must run it, so that it must change nothing."""
        return any(step.mask and step.name in masks.NEED_AN_ELEMENT for step in self.steps.values())

    def stores(self) -> list[Step]:
        """The steps that write to an array from outside."""
        found = (self.steps[node] for node in self.writers)
        return [step for step in found if step.store and step.store.array.value not in self.steps]


class Fusion(Group):
    def __init__(self, body: Body) -> None:
        super().__init__()
        self.body = body
        self.sites: collections.Counter[Hashable] = collections.Counter()
        self.is_sealed = False  # whether it takes no more nodes
        self.overlaps = False  # whether its one store may change what it reads
        self.results: list[Node] = []  # the members that are live after it
        self.spent: list[Node] = []  # temporaries that it is the last to read


def fuse(liveness: Liveness) -> list[Fusion]:
    statements = masks.masked_statements(liveness)
    liveness = masks.without_false_risks(liveness, statements)
    fusions = find_groups(liveness, _Fuser(liveness, statements).place)
    latest = dict(liveness.position)  # where each node runs if its fusion is compiled
    for fusion in fusions:
        latest |= dict.fromkeys(fusion.members, max(map(latest.__getitem__, fusion.members)))
    for fusion in fusions:
        members = list(fusion.members)
        fusion.body = fusion.body._replace(steps={n: fusion.body.steps[n] for n in members})
        fusion.results = liveness.live_after(members)
        fusion.spent = [
            node
            for node in dict.fromkeys(one for member in members for one in member.inputs)
            if node not in fusion.members and _is_spent(node, fusion, latest, liveness)
        ]
    return fusions


def _is_spent(node: Node, fusion: Fusion, latest: dict[Node, int], liveness: Liveness) -> bool:
    last = next(reversed(fusion.members))
    if node.op == "placeholder" or not node.is_pure or node.effects.aliases:
        return False
    return not liveness.is_held_after(node, last) and all(
        user in fusion.members
        or (latest[user] < latest[last] and user.is_pure and node not in user.effects.aliases)
        for user in node.users
    )


def _body_of(statement: Statement) -> Body:
    space = next(iter(statement.values())).space
    selections = list(statement)[:-1]  # Their recorded shapes mean nothing here.
    layouts: dict[Layout, None] = {}
    reads, rolled = set(), set()
    for node, step in statement.items():
        arrays = [(array_of(one.value), one) for one in step.reads() if one.value not in selections]
        if step.store is None and node not in selections:
            arrays.insert(0, (node.example, Operand(node, step.dtype, step.axes)))
        for spec, operand in arrays:
            is_target = step.store is not None and operand is step.store.array
            is_moved = step.name == "roll"
            if is_target and step.store:
                spec, is_moved = step.store.spec, step.store.index is not None
            if spec is not None and spec.shape:
                layouts[layout_of(spec, operand.axes, len(space))] = None
            if spec is not None and operand.value is not node:
                reads.add((operand.value, not is_moved))
        if step.name == "roll":
            rolled |= {*long_axes(tuple([step.axes[axis] for axis in step.detail]))}
    return Body(
        space,
        statement,
        layouts,
        frozenset(step.reduced for step in statement.values() if step.reduced),
        frozenset(step.reduced for step in statement.values() if step.name in TWO_PASS),
        frozenset(rolled),
        frozenset(reads),
        tuple([node for node, step in statement.items() if step.store]),
        sum(limits.FUNCTION_NODES if step.name in FUNCTIONS else 1 for step in statement.values()),
    )


def _site(node: Node) -> Hashable:
    """The same for an operation in each iteration of a loop, and not in two calls of a function."""
    places, frame = [], node.origin and node.origin.frame
    while frame is not None:
        places.append((id(frame.real), frame.at))
        frame = frame.parent
    return tuple(places)


class _Fuser:
    def __init__(self, liveness: Liveness, statements: list[Statement]) -> None:
        self.liveness, self.aliases = liveness, Aliases(liveness.graph)
        self.statements = {next(iter(statement)): statement for statement in statements}
        self.promised: dict[Node, Fusion] = {}  # the later nodes of a masked statement

    def place(self, node: Node, open_fusions: Sequence[Fusion]) -> Fusion | None:
        if node in self.promised:
            return self.promised[node]
        statement = self.statements.get(node)
        if statement is None and (step := step_of(node)) is not None:
            statement = {node: step}
        home = statement and self._home(statement, [f for f in open_fusions if not f.is_sealed])
        if not home and not (node.prim and node.prim.name == "slice"):
            # An interrupt in what NumPy runs must find the stores before it done.
            for fusion in open_fusions:
                fusion.is_sealed |= not node.is_pure or bool(fusion.body.stores())
        if not (home and statement):
            return None
        self.promised |= dict.fromkeys(statement, home)
        home.sites.update(map(_site, statement))
        return home

    def _home(self, statement: Statement, others: list[Fusion]) -> Fusion | None:
        first, *rest = nodes = list(statement)
        alone = _body_of(statement)
        is_scattered = any(one.after is not two for one, two in zip(nodes, rest, strict=False))
        inputs = {one for node in nodes for one in node.inputs}
        feeders = [other for other in others if not inputs.isdisjoint(other.members)]
        feeders.sort(key=lambda other: -math.prod(other.body.space))
        siblings = [one for one in others if one not in feeders and _shares_a_read(one.body, alone)]
        body = alone
        joined: list[Fusion] = []
        for other in [] if is_scattered else feeders + siblings:
            if not self._starts_afresh(first, other):
                placed = body if joined else _placed(alone, other.body)
                merged = placed and _merged(other.body, placed, nodes)
                if merged and self._is_sound(merged, nodes):
                    body = merged
                    joined.append(other)
        step = statement[first]
        is_only_a_store = step.store is not None and step.store.index is not None
        if not joined and is_only_a_store:
            return None  # NumPy is as fast.
        if not joined and not self._is_sound(body, nodes):
            return None
        home = Fusion(body)
        home.overlaps = self._overlaps(body)
        home.is_sealed = is_scattered or home.overlaps
        for other in joined:
            home.absorb(other)
            home.sites += other.sites
        return home

    def _starts_afresh(self, node: Node, other: Fusion) -> bool:
        """Whether the node opens another iteration of a loop, and the fusion has enough."""
        count, body = other.sites[_site(node)], other.body
        if not count or body.stores():
            return bool(count)
        enough = _WORTH_SHARING if body.reductions or body.rolled else _WORTH_SHARING_IF_ELEMENTWISE
        return len(body.steps) >= enough and count == max(other.sites.values())

    def _is_sound(self, body: Body, nodes: list[Node]) -> bool:
        """`nodes` are the newest of its steps."""
        loops, stores, size = body.schedule, body.stores(), body.size
        arrays = {node for node, _ in body.reads if array_of(node).shape} - body.steps.keys()
        if len(body.steps) > len(nodes) and (
            size > min(limits.KERNEL_NODES, limits.UNROLLED_NODES // loops.copies)
            or len(arrays) > limits.KERNEL_ARRAYS
        ):
            return False
        if not all(map(loops.ends_with_a_row, body.consumed)):
            return False
        views = [step for step in body.steps.values() if step.name == "view"]
        if any(step.operands[0].value not in body.steps for step in views):
            return False  # Stores would have to reach the array behind it.
        if any(len(long_axes(step.axes)) < len(body.space) for step in stores):
            return False
        # An error in a piece is taken to come from its first effect.
        goes_on = any(node not in nodes for node in body.writers)
        if goes_on and not self.liveness.risky.isdisjoint(body.steps):
            return False
        if stores and body.may_exit_late:
            return False
        is_last = len(stores) == 1 and stores[0] is body.steps[nodes[-1]]
        return is_last or not self._overlaps(body)

    def _overlaps(self, body: Body) -> bool:
        """Whether a store may reach an element that is read, or stored, at another position."""
        stores = [step.store for step in body.stores() if step.store]
        for store in stores:
            array = store.array.value
            if store.index is not None and _uses(body, array) > 1:
                return True
            memory = self.aliases.classes([array])
            for node, is_in_place in body.reads:
                if node is array:
                    if not is_in_place and store.index is None:
                        return True
                elif node not in body.steps and self.aliases.classes([node]) == memory:
                    return True
        return False


def _uses(body: Body, array: Node) -> int:
    return sum(one.value is array for step in body.steps.values() for one in step.reads())


def _shares_a_read(body: Body, other: Body) -> bool:
    """Whether both read one array that fills their space, and in the same order."""
    if body.space != other.space or body.schedule.nest[-1][-1] != other.schedule.nest[-1][-1]:
        return False
    shared = {node for node, _ in body.reads} & {node for node, _ in other.reads}
    return any(math.prod(array_of(node).shape) == math.prod(body.space) for node in shared)


def _placed(body: Body, host: Body) -> Body | None:
    """The body in the host's space, lined up with the values that it reads from there."""
    if body.space == host.space:
        return body
    known: dict[Any, Any] = {}
    for step in body.steps.values():
        for operand in step.reads():
            if operand.value in host.steps:
                theirs = long_axes(host.steps[operand.value].axes)
                known |= dict(zip(long_axes(operand.axes), theirs, strict=False))
    places = [-1]
    for axis, size in enumerate(body.space):
        later = range(places[-1] + 1, len(host.space))
        fitting = (at for at in later if host.space[at] == size and known.get(axis, at) == at)
        if (place := next(fitting, None)) is None:
            return None
        places.append(place)
    return _body_of({n: step.within(host.space, places[1:]) for n, step in body.steps.items()})


def _merged(host: Body, body: Body, nodes: list[Node]) -> Body | None:
    """None unless these steps of the body can take their operands straight from the host's."""
    if host.space != body.space:
        return None
    consumed = set()
    for step in map(body.steps.__getitem__, nodes):
        for operand in step.reads():
            if (source := host.steps.get(operand.value)) is None:
                continue
            if source.name == "pad" or source.mask or step.name == "roll":
                return None
            if long_axes(source.axes) != long_axes(operand.axes):
                return None
            if not long_axes(operand.axes) and math.prod(host.space) >= _WORTH_THREADS:
                return None  # Threads would not share the loop that uses a grand total.
            if step.store and operand is step.store.array and not _can_rewrite(step, host):
                return None
            if source.name in REDUCTIONS:
                consumed.add(source.reduced)
    merged = host | body
    return merged._replace(consumed=merged.consumed | consumed)


def _can_rewrite(step: Step, host: Body) -> bool:
    """Whether a store to one of the host's own values can just replace that value."""
    assert step.store is not None
    array = step.store.array.value
    views = [(n, s.operands[0].value) for n, s in host.steps.items() if s.name == "view"]
    return step.store.index is None and not any(array in pair for pair in views)
