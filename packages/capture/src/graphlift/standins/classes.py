"""Questions about classes, calling one, and the class statement."""

from typing import Any

from graphlift.bytecode import primitives
from graphlift.standins.iterators import collect_as_tuple
from graphlift.standins.special_methods import type_title


def any_passes(test: Any, value: Any, options: Any) -> bool:
    for option in options:  # noqa: SIM110
        if test(value, option):
            return True
    return False


def truth_of_hook(method: Any, wanted: Any, value: Any) -> bool:
    return bool(method.__get__(wanted, type(wanted))(value))


def claims_class(value: Any, wanted: type) -> bool:
    claimed = getattr(value, "__class__", None)
    return isinstance(claimed, type) and type.__subclasscheck__(wanted, claimed)


def abstract_instance(wanted: Any, value: Any) -> Any:
    claimed = value.__class__
    if claimed is type(value):
        return wanted.__subclasscheck__(claimed)
    return wanted.__subclasscheck__(claimed) or wanted.__subclasscheck__(type(value))


def construct(cls: Any, args: Any, kwargs: Any) -> Any:
    instance = cls.__new__(cls, *args, **kwargs)
    if not type.__subclasscheck__(cls, type(instance)):
        return instance
    return initialise(_call_init, instance, args, kwargs)


def _call_init(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
    return primitives.special_method(instance, "__init__")(*args, **kwargs)


def initialise(init: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    result = init(instance, *args, **kwargs)
    if result is not None:
        raise TypeError(f"__init__() should return None, not '{type_title(result)}'")
    return instance


def tuple_from_iterable(cls: Any, items: Any) -> Any:
    return tuple.__new__(cls, collect_as_tuple(items))


def of_plain_value(base: Any, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    value = base(*args, **kwargs)
    if type(value) is not base:  # `__str__` or `__bytes__` gave an instance of a subclass.
        value = str.__str__(value) if base is str else bytes.__bytes__(value)
    return base.__new__(cls, value)


def class_statement(names: dict[str, Any], body: Any, name: str, bases: Any) -> type:
    """The frame of the body finds its names in this one's first local."""
    run_body(names, body)
    return new_class(name, bases, names)


def run_body(names: dict[str, Any], body: Any) -> None:
    exec(body.__code__, body.__globals__, names, closure=body.__closure__)


def new_class(name: str, bases: Any, names: dict[str, Any]) -> type:
    return type(name, bases, names)
