"""`throw` and `close`, and the start of a generator expression."""

import sys
from typing import Any

from graphlift_native import CREATED, NULL, generator_state, reraise, set_generator_state


def start_expression(function: Any, iterable: Any) -> Any:
    """The call of a generator expression's function since 3.15. It shows no frame."""
    return expression_over(function, iterable, iter(iterable))


def expression_over(function: Any, iterable: Any, iterator: Any) -> Any:
    generator = function(())
    _, *cells, _, _ = generator_state(generator)[4]
    set_generator_state(generator, CREATED, 0, (iterable, *cells, iterator, NULL))
    return generator


def throw_with_traceback(generator: Any, error: BaseException, traceback: Any) -> Any:
    if traceback is not None:
        error.__traceback__ = traceback
    return generator.throw(error)


def throw_new(generator: Any, cls: Any) -> Any:
    try:
        error = cls()
    except BaseException as failure:
        error = failure
    return generator.throw(error)


def throw_to(receiver: Any, error: BaseException) -> tuple[bool, Any]:
    if isinstance(error, GeneratorExit):
        close = getattr(receiver, "close", None)
        if close is not None:
            close()
    elif (throw := getattr(receiver, "throw", None)) is not None:
        try:
            return False, throw(error)
        except StopIteration as stop:
            return True, stop.value
    reraise(error)


_CLOSE_RETURNS = sys.version_info >= (3, 13)


def close_generator(generator: Any) -> Any:
    error = GeneratorExit()
    error.__context__ = sys.exception()
    try:
        generator.throw(error)
    except GeneratorExit:
        return None
    except StopIteration as stop:
        return stop.value if _CLOSE_RETURNS else None
    raise RuntimeError("generator ignored GeneratorExit")
