"""Control flow: paths, their merges, loop headers, and inlined calls.

The path with the lowest position always goes next, so all that lead forward to an instruction have
arrived when it is lifted. Those whose stacks have the same types are merged. A header is lifted
with the types that earlier passes have seen at its back edges; a new one asks for another pass.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from graphlift import limits
from graphlift.bytecode.loops import assigned_in, loops_of
from graphlift.bytecode.ops import Op, Then
from graphlift.loops import assembly as asm
from graphlift.loops import calls, cpython
from graphlift.loops.assembly import I1, I64, Block, Word
from graphlift.loops.containers import settle
from graphlift.loops.exits import Activation, Checkpoint, Standing
from graphlift.loops.instructions import HANDLERS
from graphlift.loops.nest import Refused, Way
from graphlift.loops.state import FUEL, DeadEnd, Lift, Path, is_deferred
from graphlift.loops.values import Unsupported, Value, cases, either, has_union, split, words_of
from graphlift.loops.variables import UNBOUND, UNREAD, Types
from graphlift.reasons import Stop
from graphlift.trace import values as traced
from graphlift.trace.exceptions import Thrown
from graphlift.trace.frames import Frame

_STATEMENTS = {
    Op.MAKE_FUNCTION: "a comprehension, a generator expression or an inner function",
    Op.YIELD: "yield",
    Op.IMPORT: "import",
}
_LATE_SLICES = 3  # time slices after which an inner loop, too, comes back


class _Header(NamedTuple):
    block: Block
    types: dict[Hashable, Types]


@dataclasses.dataclass
class _Walk:
    """The lifting of one activation."""

    region: range
    waiting: dict[int, list[Path]] = dataclasses.field(default_factory=dict)
    headers: dict[Hashable, _Header] = dataclasses.field(default_factory=dict)
    returns: list[tuple[Path, Value]] = dataclasses.field(default_factory=list)


class Lifter(Lift):
    then: Then | None  # of the present instruction
    originals: Sequence[traced.Value]  # the slots of the frame that holds the nest
    first_header: int
    _walk: _Walk

    def apply(self, function: Value, args: Sequence[Value], kwargs: calls.Keywords) -> Value:
        return calls.call(self, self.enter, function, args, kwargs)

    def walk(self, activation: Activation, region: range, path: Path) -> list[tuple[Path, Value]]:
        """Lift every path from this one. Gives those that return, with their results."""
        self.activation, self._walk = activation, _Walk(region)
        walk, loops = self._walk, loops_of(activation.code).regions
        self.schedule(path)
        while walk.waiting:
            pc = min(walk.waiting)
            for path in self._merged(walk.waiting.pop(pc)):
                self.path = path
                asm.go_to(path.block)
                try:
                    self._step(is_header=pc in loops)
                except Unsupported as error:
                    asm.jump(self.exit(Way.UNSUPPORTED, str(error)))
                except Stop as stop:
                    asm.jump(self.exit(Way.UNSUPPORTED, stop.detail or stop.reason.text))
                except Thrown:
                    asm.jump(self.exit(Way.UNSUPPORTED, "an attribute that is missing"))
                except DeadEnd:
                    pass
        return walk.returns

    def schedule(self, path: Path) -> None:
        if self.has_effect and not self.activation.code.hidden:
            path.checkpoint = None
        union = next((at for at, one in enumerate(path.stack) if has_union(one.type)), None)
        if union is None:
            self._walk.waiting.setdefault(path.pc, []).append(path)
            return
        with asm.within(path.block):
            arms = cases(path.stack[union])
        for block, value in arms:
            arm = path.fork(block, path.pc)
            arm.stack[union] = value
            self.schedule(arm)

    def jump_if(self, condition: Word, target: int) -> None:
        """The present path goes on only if the condition can be false."""
        if condition.literal is False:
            return
        taken = asm.new_block()
        self.schedule(self.path.fork(taken, target))
        if condition.literal is True:
            asm.jump(taken)
            raise DeadEnd
        asm.require(~condition, taken, is_likely=False)

    def finish(self, result: Value) -> None:
        self.path.block = asm.here()
        self._walk.returns.append((self.path, result))

    def _merged(self, paths: list[Path]) -> list[Path]:
        groups = collections.defaultdict(list)
        for path in paths:
            types = tuple([value.type for value in path.stack])
            groups[types, path.checkpoint if any(map(is_deferred, types)) else None].append(path)
        merged = []
        for (types, _), group in groups.items():
            if len(group) > 1:
                words = asm.join([(path.block, words_of(path.stack)) for path in group])
                group = [_joined(group, split(types, words))]
            merged += group
        return merged

    def _stand(self) -> None:
        path = self.path
        self.standing = Standing(self.activation, path.pc, path.pc, None, tuple(path.stack))
        path.checkpoint = path.checkpoint or Checkpoint(self.standing, path.types)

    def _step(self, is_header: bool) -> None:
        if asm.module().size > limits.NEST_INSTRUCTIONS:
            raise Refused("the nest is too large")
        path, self.has_effect = self.path, False
        self._stand()
        if path.pc not in self._walk.region:
            self.leave()
            return
        if is_header:
            self._pass_header()
        (op, argument), path.pc = self.activation.code.decode(path.pc)
        if op not in HANDLERS:
            raise Unsupported(_STATEMENTS.get(op, "this statement"))
        self.then, self._following = None, path.pc
        path.cost += not self.activation.code.hidden
        HANDLERS[op](self, argument)
        self.path.block = asm.here()
        self.schedule(self.path)

    def _pass_header(self) -> None:
        """Go on only from the first path that reaches it with such a stack."""
        path, is_hidden = self.path, self.activation.code.hidden
        path.stack = [self.force(one) if is_hidden else settle(self, one) for one in path.stack]
        self.burn(path.cost + 1)
        self.iteration_work = max(self.iteration_work, path.cost + 1)
        self.is_steady &= not is_hidden
        stack = tuple([value.type for value in path.stack])
        key = self.activation.key, path.pc, stack
        types = self.facts.headers[key] = _united(path.types, self.facts.headers.get(key, {}))
        is_first = self.activation.caller is None and path.pc == self.first_header
        if is_first:
            self.facts.entered = _united(types, self.facts.entered)
        if (header := self._walk.headers.get(key)) is not None:
            self.facts.have_grown |= types != header.types
            self.headers |= set() if is_hidden else {self.line()}
            asm.jump_with(header.block, words_of(path.stack))
            raise DeadEnd
        header = self._walk.headers[key] = _Header(asm.new_block(), types)
        words = tuple([asm.phi(header.block, word.type) for word in words_of(path.stack)])
        asm.jump_with(header.block, words_of(path.stack))
        asm.go_to(header.block)
        path.stack, path.types, path.cost = split(stack, words), types, 0
        path.checkpoint = path.checkpoint if is_hidden else None
        self._stand()
        if not is_hidden:
            self._poll(is_first)

    def _poll(self, is_outermost: bool) -> None:
        """The outermost is preferred: an exit from an inner loop needs another kernel to go on."""
        fuel = asm.load(I64, self.fuel)
        is_due = asm.load(I1, self.is_due) if is_outermost else asm.FALSE
        with asm.when((fuel < 0) | is_due, is_rare=True):
            slices = cpython.poll(asm.literal(FUEL) - fuel)
            asm.store(asm.literal(FUEL), self.fuel)
            asm.store(slices.ne(0), self.is_due)
            asm.require(slices.below(1 if is_outermost else _LATE_SLICES), self.exit(Way.POLL))

    def load_variable(self, slot: int, may_be_unbound: bool = False) -> Value:
        activation = self.activation
        if slot in activation.assigned:
            key = activation.key, slot
            variable, types = self.storage.variable(key), self.path.types[key]
            if UNREAD.type in types:
                raise Unsupported(f"{activation.code.names[slot]}, which may be unbound")
            if UNBOUND.type in types and len(types) > 1 and not may_be_unbound:
                self.guard(~variable.is_of(UNBOUND.type))
                types = tuple([type for type in types if type != UNBOUND.type])
            value = variable.read(types)
        elif activation.caller is None:
            value = self.heap.admit(self.originals[slot])
        else:
            value = activation.fixed[slot]
        if value == UNBOUND and not may_be_unbound:
            raise Unsupported(f"{activation.code.names[slot]}, which is unbound")
        return value

    def store_variable(self, slot: int, value: Value) -> None:
        had_effect, point = self.has_effect, self.path.checkpoint
        self.effect()
        self.has_effect = had_effect or point is None or point.includes(self.activation)
        self.assign((self.activation.key, slot), value)

    def enter(self, frame: Frame) -> Value:
        """Inline a call of the present instruction."""
        code, path, before = frame.code, self.path, self.standing
        callers = [one.activation for one in before.outwards()]
        if not code.hidden and any(one.code is code for one in callers):
            raise Unsupported("recursion")
        if len(callers) > limits.NEST_DEPTH or code.cells or code.has_varkeywords:
            raise Unsupported(f"a call of {frame.real.co_qualname}")
        if not code.hidden:
            if self.activation.code.hidden or self.then is None:
                raise Unsupported(f"a call of {frame.real.co_qualname} from a builtin")
            path.stack = list(map(self.force, path.stack))
        values = [self.read(value) for value in frame.slots]
        region = range(code.start, len(code.units) // 2)
        assigned = assigned_in(code, region)
        types = tuple(
            [value.type for value in (*values, *path.stack) if not is_deferred(value.type)]
        )
        key = self.facts.number_of((self.activation.key, before.at, code, types))
        fixed = {at: value for at, value in enumerate(values) if at not in assigned}
        caller = Standing(self.activation, before.at, self._following, self.then, tuple(path.stack))
        callee = Activation(key, code, frame.real, frame.globals, assigned, fixed, caller)
        outer = list(path.types)
        for at in assigned:
            self.assign((key, at), values[at])
        state = self.activation, self._walk, before, self.then, self._following, self.has_effect
        start = dataclasses.replace(path, block=asm.here(), pc=code.start, stack=[])
        self.has_effect = False
        returns = self.walk(callee, region, start)
        self.activation, self._walk, self.standing, self.then, self._following, self.has_effect = (
            state
        )
        if not returns:
            raise DeadEnd
        result = either([(one.block, value) for one, value in returns])
        joined = _joined([one for one, _ in returns], path.stack)
        path.types = {name: joined.types[name] for name in outer}
        path.checkpoint, path.cost, self.path = joined.checkpoint, joined.cost, path
        return result


def _united(one: dict[Hashable, Types], other: dict[Hashable, Types]) -> dict[Hashable, Types]:
    """`other`'s types keep their order."""
    if one is other:
        return one
    return {key: tuple(dict.fromkeys((*other.get(key, ()), *one[key]))) for key in one}


def _joined(paths: Sequence[Path], stack: list[Value]) -> Path:
    first, types = paths[0], paths[0].types
    for path in paths[1:]:
        types = _united(path.types, types)
    is_shared = all(path.checkpoint is first.checkpoint for path in paths)
    cost = sum(path.cost for path in paths) // len(paths)
    return Path(asm.here(), first.pc, stack, types, first.checkpoint if is_shared else None, cost)
