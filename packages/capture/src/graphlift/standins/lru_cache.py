"""A miss in an `lru_cache`, and what reads and fills CPython's cache without running its function.

Only the C wrapper can add an entry or count a miss, and it does so only around a call of its
function. So for that one call, the function is given code that just returns the known result.
"""

import ctypes
import functools
import gc
import itertools
import os
import threading
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

Cached: Any = type(functools.cache(len))


class Parts(NamedTuple):
    table: Any  # by key: the result, or in a bounded cache the link that holds it
    function: Any
    mark: object  # in a key, before the keywords


def parts_of(cached: Any) -> Parts:
    """Only the collector can see inside. After these it gets two types, and the `__dict__`."""
    return Parts(*gc.get_referents(cached)[-6:-3])


def may_evict(cached: Any, result: Any, count: int) -> bool:
    """Whether a bounded cache could lose this result in that many misses and hits of others."""
    info = Cached.cache_info(cached)
    if info.currsize + count <= info.maxsize:
        return False
    # After the type, the collector gets key, result and type for each link, oldest first.
    return any(one is result for one in gc.get_referents(cached)[2:-6:3][:count])


def make_key(args: Any, kwargs: Any, mark: object, kinds: list[type], typed: Any) -> Any:
    """As the wrapper does, of objects or of tokens. `typed` stands for `kinds` in a typed cache."""
    if kinds in ([int], [str]) and not kwargs and typed is None:
        return args[0]
    named = [mark, *itertools.chain(*kwargs.items())] if kwargs else []
    return (*args, *named, *(typed or ()))


def linked_result(table: dict[Any, Any], key: Any) -> Any:
    """A link has no attributes. The result is the last field of its struct."""
    link = table[key]
    field = id(link) + type(link).__basicsize__ - ctypes.sizeof(ctypes.c_void_p)
    result = ctypes.py_object.from_address(field).value
    if table[key] is not link:  # Another thread has reused the link meanwhile.
        raise KeyError(key)
    return result


def call_and_store(cached: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        result = function(*args, **kwargs)
    except BaseException:
        count_miss(cached, function)
        raise
    finish_miss(cached, function, result, args, kwargs)
    return result


def finish_miss(cached: Any, function: Any, result: Any, args: Any, kwargs: Any) -> None:
    """The function may have filled its own entry meanwhile. Only a bounded cache keeps that one."""
    (table, _, mark), options = parts_of(cached), cached.cache_parameters()
    kinds = [type(value) for value in (*args, *kwargs.values())]
    key = make_key(args, kwargs, mark, kinds, kinds if options["typed"] else None)
    if key not in table:
        store(cached, function, result, args, kwargs)
        return
    count_miss(cached, function)
    if options["maxsize"] is None:
        table[key] = result


class _NoResult(Exception):
    """It keeps the wrapper from storing anything."""


def _refuse() -> None:
    raise _NoResult


def count_miss(cached: Any, function: Any) -> None:
    try:
        _call_answering(cached, function, _refuse, (object(),), {})
    except _NoResult:
        return


def store(cached: Any, function: Any, result: Any, args: Any, kwargs: Any) -> None:
    _call_answering(cached, function, lambda: result, args, kwargs)


def _call_answering(
    cached: Any, function: Any, answer: Callable[[], Any], args: Any, kwargs: Any
) -> None:
    """Anyone else who calls the function meanwhile is passed on to a copy of it.

    The swap ends before the wrapper evicts an entry, whose finalizers may wait for other threads.
    """
    thread, code, is_over = threading.get_ident(), None, False

    def instead(given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        nonlocal is_over
        assert code is not None
        if threading.get_ident() == thread and _ids(given, named) == _ids(args, kwargs):
            is_over, function.__code__ = True, code
            _SWAPPING.release()
            return answer()
        copy = FunctionType(code, function.__globals__, None, None, function.__closure__)
        copy.__defaults__, copy.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        return copy(*given, **named)

    stub = _stub(len(function.__code__.co_freevars))
    constants = tuple([instead if one == "instead" else one for one in stub.co_consts])
    try:
        _SWAPPING.acquire()
        code = function.__code__
        function.__code__ = stub.replace(co_consts=constants)
        cached(*args, **kwargs)
    finally:  # It calls no Python code, at whose start a signal's handler could raise.
        if not is_over:
            if code is not None:
                function.__code__ = code
            try:  # noqa: SIM105
                _SWAPPING.release()
            except RuntimeError:  # The wait for it was interrupted.
                pass


_SWAPPING: Any = threading.RLock()
if hasattr(os, "register_at_fork"):  # A child has no thread that would end a swap.
    os.register_at_fork(
        before=_SWAPPING.acquire,
        after_in_parent=_SWAPPING.release,
        after_in_child=_SWAPPING._at_fork_reinit,
    )


def _ids(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    """They tell our own call from one by a finalizer or a signal's handler."""
    return list(map(id, args)), list(kwargs), list(map(id, kwargs.values()))


@functools.cache
def _stub(cells: int) -> CodeType:
    """Code for a function with that many cells, which calls one of its constants."""
    names = "".join(f"cell{at}, " for at in range(cells))
    text = f"""
def outer({names}):
    def stub(*args, **kwargs):
        if False: ({names})
        call = "instead"
        return call(args, kwargs)
    return stub
"""
    space: dict[str, Any] = {}
    exec(compile(text, __file__, "exec"), space)
    return space["outer"](*[None] * cells).__code__  # type: ignore[no-any-return]
