"""What the nodes of `cond` and `while_loop` call."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

Body = Callable[..., tuple[Any, ...]]


def cond(pred: Any, true: Body, false: Body, inputs: Sequence[Any]) -> tuple[Any, ...]:
    return (true if pred else false)(*inputs)


def while_loop(
    test: Body, body: Body, carried: Sequence[Any], inputs: Sequence[Any]
) -> tuple[Any, ...]:
    while test(*carried, *inputs)[0]:
        carried = body(*carried, *inputs)
    return tuple(carried)


def fail(cls: type[BaseException], *args: Any) -> NoReturn:
    """The last operation of a branch that ends in `raise`."""
    raise cls(*args)
