"""`__reduce__` and `__getstate__` of the builtin types."""

import collections
import copyreg
from typing import Any

_COPYREG: Any = copyreg


def reduce_object(instance: Any, new_arguments: Any) -> Any:
    cls = type(instance)
    args = () if new_arguments is None else new_arguments.__get__(instance, cls)()
    if not issubclass(type(args), tuple):
        raise TypeError(f"__getnewargs__ should return a tuple, not '{type(args).__name__}'")
    state = instance.__getstate__()
    items = iter(instance) if issubclass(cls, list) else None
    entries = iter(instance.items()) if issubclass(cls, dict) else None
    return _COPYREG.__newobj__, (cls, *args), state, items, entries


def get_state(instance: Any, attributes: Any) -> Any:
    state = attributes or None
    slots: dict[str, Any] = {}
    for name in _COPYREG._slotnames(type(instance)):
        if (value := getattr(instance, name, slots)) is not slots:
            slots[name] = value
    return (state, slots) if slots else state


def reduce_ordered(instance: Any) -> Any:
    return type(instance), (), instance.__getstate__(), None, iter(instance.items())


def reduce_default(instance: Any) -> Any:
    factory = collections.defaultdict.default_factory.__get__(instance)  # type: ignore[misc, union-attr]
    args = () if factory is None else (factory,)
    return type(instance), args, None, None, iter(instance.items())


def reduce_deque(instance: Any) -> Any:
    limit = collections.deque.maxlen.__get__(instance)
    args = () if limit is None else ((), limit)
    return type(instance), args, instance.__getstate__(), iter(instance)


def reduce_set(instance: Any) -> Any:
    return type(instance), (list(instance),), instance.__getstate__()


def reduce_namespace(instance: Any) -> Any:
    return type(instance), (), instance.__dict__
