"""What each neutral instruction does to a path. The comments in `Op` give the arguments."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from graphlift.bytecode import primitives
from graphlift.bytecode.code import NULL_BELOW_CALLABLE
from graphlift.bytecode.ops import PUSH, Apply, Finish, Fixed, Op, Then
from graphlift.loops import assembly as asm
from graphlift.loops import calls, iterators
from graphlift.loops.containers import settle, share
from graphlift.loops.nest import Passed
from graphlift.loops.numbers import truth
from graphlift.loops.state import DeadEnd
from graphlift.loops.values import DISPLAY, TUPLE, Unsupported, Value, is_record, record
from graphlift.loops.variables import UNBOUND
from graphlift.trace import values as traced
from graphlift.trace.members import CONTENTS, read_field

if TYPE_CHECKING:
    from graphlift.loops.lifter import Lifter

Handler = Callable[["Lifter", Any], None]
HANDLERS: dict[Op, Handler] = {}


def handles(*ops: Op) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(ops, handler))
        return handler

    return register


def _pop(lift: Lifter, count: int) -> list[Value]:
    stack = lift.path.stack
    popped = stack[len(stack) - count :]
    del stack[len(stack) - count :]
    return popped


def _complete(lift: Lifter, then: Then, result: Value) -> None:
    if then.finish is Finish.BRANCH:
        condition = truth(lift, result)
        lift.jump_if(condition if then.when else ~condition, then.target)
        _pop(lift, then.pops)
    elif then.finish is Finish.PUSH:
        lift.path.stack.append(result)
    elif then.finish is Finish.METHOD:
        lift.path.stack += (UNBOUND, result) if NULL_BELOW_CALLABLE else (result, UNBOUND)
    elif then.finish is Finish.SPREAD:
        lift.path.stack += result.parts
    elif then.finish is not Finish.DROP:
        raise Unsupported("this statement")


def _perform(
    lift: Lifter, function: Value, args: Sequence[Value], kwargs: calls.Keywords, then: Then
) -> None:
    lift.then = then
    _complete(lift, then, lift.apply(function, args, kwargs))


@handles(Op.NOP)
def nothing(lift: Lifter, _: None) -> None:
    pass


@handles(Op.SEQUENCE)
def sequence(lift: Lifter, parts: Sequence[tuple[Op, Any]]) -> None:
    """Whatever can leave by an exit is done first, since the parts can't be taken apart."""
    changed, depth = set(), 0
    for op, slot in parts:
        if op is Op.STORE_FAST:
            changed.add(slot)
            depth += 1
            lift.path.stack[-depth] = share(lift, lift.path.stack[-depth])
        elif op is Op.LOAD_FAST and slot not in changed:
            lift.load_variable(slot)
    for op, argument in parts:
        HANDLERS[op](lift, argument)


@handles(Op.LOAD_CONST)
def load_const(lift: Lifter, real: Any) -> None:
    lift.path.stack.append(lift.heap.constant(real))


@handles(Op.LOAD_FAST)
def load_fast(lift: Lifter, slot: int) -> None:
    lift.path.stack.append(lift.load_variable(slot))


@handles(Op.STORE_FAST)
def store_fast(lift: Lifter, slot: int) -> None:
    lift.store_variable(slot, share(lift, lift.path.stack.pop()))


@handles(Op.DELETE_FAST)
def delete_fast(lift: Lifter, slot: int) -> None:
    lift.load_variable(slot)
    lift.store_variable(slot, UNBOUND)


@handles(Op.TAKE_FAST)
def take_fast(lift: Lifter, slot: int) -> None:
    value = lift.load_variable(slot, may_be_unbound=True)
    lift.store_variable(slot, UNBOUND)
    lift.path.stack.append(value)


def _cell(lift: Lifter, slot: int) -> traced.Value:
    cell = lift.heap.as_traced(lift.load_variable(slot))
    if cell is None:
        raise Unsupported("a variable that an inner function shares")
    return cell


@handles(Op.LOAD_CELL)
def load_cell(lift: Lifter, slot: int) -> None:
    found = read_field(lift.heap.trace, _cell(lift, slot), CONTENTS)
    if found is None:
        raise Unsupported(f"{lift.activation.code.names[slot]}, which is unbound")
    lift.path.stack.append(lift.read(found))


@handles(Op.STORE_CELL)
def store_cell(lift: Lifter, slot: int) -> None:
    place = lift.heap.field_place(_cell(lift, slot), CONTENTS)
    lift.write(place, share(lift, lift.path.stack.pop()))


@handles(Op.LOAD_GLOBAL)
def load_global(lift: Lifter, argument: tuple[str, int]) -> None:
    (name, with_null), globals = argument, lift.activation.globals
    if lift.activation.code.hidden:
        value = lift.heap.constant(globals[name] if name in globals else getattr(builtins, name))
    else:
        value = lift.read(lift.heap.global_variable(globals, name))
    _complete(lift, Then(Finish.METHOD) if with_null else PUSH, value)


@handles(Op.STORE_GLOBAL)
def store_global(lift: Lifter, name: str) -> None:
    place = lift.heap.item_place(lift.heap.trace.embed(lift.activation.globals), name)
    lift.write(place, share(lift, lift.path.stack.pop()))


@handles(Op.LOAD_ATTR)
def load_attribute(lift: Lifter, argument: tuple[str, Then]) -> None:
    name, lift.then = argument
    owner = lift.path.stack.pop()
    owner = settle(lift, owner) if is_record(owner, DISPLAY) else owner
    _complete(lift, argument[1], calls.attribute(lift, lift.enter, owner, name))


@handles(Op.POP)
def pop(lift: Lifter, count: int) -> None:
    _pop(lift, count)


@handles(Op.COPY)
def copy(lift: Lifter, depth: int) -> None:
    stack = lift.path.stack
    stack[-depth] = share(lift, stack[-depth])
    stack.append(stack[-depth])


@handles(Op.SWAP)
def swap(lift: Lifter, depth: int) -> None:
    stack = lift.path.stack
    stack[-1], stack[-depth] = stack[-depth], stack[-1]


@handles(Op.JUMP, Op.LOOP)
def jump(lift: Lifter, target: int) -> None:
    lift.path.pc = target


@handles(Op.JUMP_IF_NONE)
def jump_if_none(lift: Lifter, argument: tuple[int, bool]) -> None:
    target, when = argument
    if (lift.path.stack.pop().type.cls is type(None)) == when:
        lift.path.pc = target


@handles(Op.BRANCH)
def branch(lift: Lifter, then: Then) -> None:
    _complete(lift, then, lift.path.stack.pop())


@handles(Op.BUILD_TUPLE)
def build_tuple(lift: Lifter, count: int) -> None:
    parts = list(map(lift.force, _pop(lift, count)))
    lift.path.stack.append(record(TUPLE, parts))


@handles(Op.BUILD_LIST)
def build_list(lift: Lifter, count: int) -> None:
    parts = list(map(lift.force, _pop(lift, count)))
    lift.path.stack.append(record(DISPLAY, parts))


@handles(Op.APPLY)
def apply(lift: Lifter, argument: Apply) -> None:
    function, operands, pops, then = argument
    stack = lift.path.stack
    is_extension = function is primitives.extend_display and operands == (-2, -1)
    if is_extension and is_record(stack[-2], DISPLAY) and is_record(stack[-1], TUPLE):
        stack[-2:] = [record(DISPLAY, stack[-2].parts + stack[-1].parts)]
        return

    def operand(at: int | Fixed) -> Value:
        if isinstance(at, Fixed):
            return lift.heap.constant(at.value)
        if type(stack[at].type) is Passed:  # A comprehension keeps its list under its iterator.
            return lift.heap.admit(lift.originals[stack[at].type.at])
        if at < -pops:  # It stays on the stack, so it will be used again.
            stack[at] = settle(lift, stack[at])
        return stack[at]

    args = list(map(operand, operands))
    _pop(lift, pops)
    _perform(lift, lift.heap.constant(function), args, {}, then)


@handles(Op.ITERATE)
def iterate(lift: Lifter, argument: Apply) -> None:
    done = asm.new_block()
    before, *above = _pop(lift, argument.then.pops)
    item, iterator = iterators.step(lift, before, done)
    lift.schedule(lift.path.fork(done, argument.then.target))
    lift.path.stack += iterator, *above, item


@handles(Op.CALL)
def call_function(lift: Lifter, argument: tuple[int, Any]) -> None:
    count, names = argument
    if names is None:
        names = lift.known(lift.path.stack.pop())
    function, *args = [value for value in _pop(lift, count + 2) if value != UNBOUND]
    kwargs = dict(zip(names, args[len(args) - len(names) :], strict=True))
    _perform(lift, function, args[: len(args) - len(names)], kwargs, PUSH)


@handles(Op.CALL_UNPACKED)
def call_unpacked(lift: Lifter, has_keywords: int) -> None:
    function, *rest = [one for one in _pop(lift, 4 if has_keywords else 3) if one != UNBOUND]
    if len(rest) != 1 or not is_record(rest[0], TUPLE, DISPLAY):
        raise Unsupported("a call with unpacked arguments")
    _perform(lift, function, rest[0].parts, {}, PUSH)


@handles(Op.RETURN)
def return_value(lift: Lifter, _: None) -> None:
    if lift.activation.caller is None:
        lift.leave()
    else:
        lift.finish(lift.force(lift.path.stack.pop()))
    raise DeadEnd


@handles(Op.RAISE)
def raise_error(lift: Lifter, count: int) -> None:
    asm.jump(lift.exit())
    raise DeadEnd
