"""What a frame does with the result that it waited for, be that a value or a real object."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphlift.bytecode.code import NULL_BELOW_CALLABLE
from graphlift.bytecode.ops import Finish, Then
from graphlift.pristine import shield

shield(globals())

# Reading a member through its enum is slow.
_PUSH, _METHOD, _BRANCH, _ITERATE = Finish.PUSH, Finish.METHOD, Finish.BRANCH, Finish.ITERATE
_SPREAD, _CATCH, _SEND = Finish.SPREAD, Finish.CATCH, Finish.SEND


class Reader(NamedTuple):
    """How to look at a result."""

    null: Any
    truth: Callable[[Any], bool]
    items: Callable[[Any], Sequence[Any]]
    is_stop: Callable[[Any], bool]


def complete(then: Then, stack: list[Any], result: Any, reader: Reader) -> int | None:
    """Put the result on the stack. Returns the position to jump to, if there is one."""
    finish = then.finish
    if finish is _PUSH:
        stack.append(result)
    elif finish is _METHOD:
        stack += (reader.null, result) if NULL_BELOW_CALLABLE else (result, reader.null)
    elif finish is _BRANCH:
        if reader.truth(result) == then.when:
            return then.target
        del stack[len(stack) - then.pops :]
    elif finish is _ITERATE:
        if reader.is_stop(result):
            del stack[-then.pops :]
            return then.target
        stack.append(result)
    elif finish is _SPREAD or finish is _CATCH:
        stack += reader.items(result)
    elif finish is _SEND:
        done, value = reader.items(result)
        if reader.truth(done):
            stack[len(stack) - then.pops :] = [value]
            return then.target
        stack.append(value)
    return None
