"""How torch's C code calls `__torch_function__`: a probe that asks it, and stand-ins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.adapters.torch import private
from graphlift.interruptions import failures
from graphlift.markers import graph_break


class Seen(BaseException):
    """Ends a probe. Its arguments are those that a mode was given."""


class Sighting(NamedTuple):
    function: Any
    types: tuple[type, ...]
    args: tuple[Any, ...]
    kwargs: tuple[Any, ...]  # the keywords, if torch passes them at all


class _Probe:
    def __torch_function__(self, *given: Any) -> None:
        raise Seen(*given)


class _Declining:
    def __torch_function__(self, *given: Any) -> Any:
        return NotImplemented


def _under(mode: object, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    private.push_mode(mode)
    try:
        function(*args, **kwargs) if kwargs else function(*args)
    finally:
        private.pop_mode()


def sight(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], has_subclasses: bool
) -> Sighting | None:
    """What an override would be given for this call, which goes no further than that.

    Torch decides it for each function: `x + y` arrives as `Tensor.add`, for one.
    """
    try:
        with private.AllOverrides():
            if has_subclasses:
                _under(_Probe(), function, args, kwargs)
            else:
                with private.NoSubclassOverrides():
                    _under(_Probe(), function, args, kwargs)
    except Seen as seen:
        func, types, given, *keywords = seen.args
        return Sighting(func, types, given, tuple(keywords))
    except failures():
        return None
    return None


# Stand-ins


def dispatch(call: tuple[Any, ...], has_mode: bool, func: Any, types: Any, *given: Any) -> Any:
    """`call` is the program's function and arguments. The rest is what a handler gets."""
    mode = None
    if has_mode:
        mode = private.pop_mode()
        try:
            result = mode.__torch_function__(func, types, *given)
        finally:
            private.push_mode(mode)
        if result is not NotImplemented:
            return result
    for cls in types:
        result = cls.__torch_function__(func, types, *given)
        if result is not NotImplemented:
            return result
    raise _unhandled(mode, types, *call)


def dispatch_operator(*args: Any) -> Any:
    """Torch's special methods turn a `TypeError` into `NotImplemented`."""
    try:
        return dispatch(*args)
    except TypeError:
        return NotImplemented


def dispatch_for_effect(*args: Any) -> None:
    dispatch(*args)


def _unhandled(
    mode: object, types: Sequence[type], function: Any, args: Any, kwargs: Any
) -> TypeError:
    """Torch words the error, but for the list of handlers, which mustn't run a second time."""
    graph_break()
    tried = [f"mode object {mode!r}"] if mode is not None else []
    tried += [f"tensor subclass {cls!r}" for cls in types]
    head = tail = ""
    try:
        with private.NoSubclassOverrides():
            _under(_Declining(), function, args, kwargs)
    except TypeError as error:
        head, tail = str(error).partition("\n\n")[0], str(error).rpartition("\n\n")[2]
    return TypeError("\n\n".join([head, "\n".join([f"  - {one}" for one in tried]), tail]))


def convert_fields(result: Any, cls: type) -> Any:
    return like(result, [private.convert(field, cls) for field in result])


def like(model: Any, items: list[Any]) -> Any:
    return type(model)(items)


def enter_device(device: torch.device) -> torch.device:
    private.push_mode(private.DeviceContext(device))
    return device


def leave_device(device: torch.device, *_: object) -> None:
    private.pop_mode()


def reader(field: Any) -> Callable[[Any], Any]:
    """The `func` for reading this field. It is one object, so that it can have a rule."""
    return _READERS.setdefault(field, field.__get__)  # type: ignore[no-any-return]


_READERS: dict[Any, Any] = {}
