"""How CPython calls a special method, and the checks that it makes on the result."""

import collections
import operator
import sys
from types import WrapperDescriptorType
from typing import Any

from graphlift.introspection import c_title, peek_member

_MODULE, _QUALNAME = vars(type)["__module__"], vars(type)["__qualname__"]
_IMPLIED = ("builtins", "__main__")
_RESULTS = {  # what each must return, and the message before Python 3.15
    "__bool__": ("a bool", "__bool__ should return bool, returned %s"),
    "__format__": ("a str", "__format__ must return a str, not %s"),
    "__iter__": ("an iterator", "iter() returned non-iterator of type '%s'"),
    "__repr__": ("a str", "__repr__ returned non-string (type %s)"),
    "__str__": ("a str", "__str__ returned non-string (type %s)"),
}


def bind_and_call(member: Any, instance: Any, owner: type, args: Any, kwargs: Any) -> Any:
    return type(member).__get__(member, instance, owner)(*args, **kwargs)


def invoke_for_effect(instance: Any, name: str, *args: Any) -> None:
    invoke(instance, name, *args)


def call_and_drop(function: Any, *args: Any) -> None:
    function(*args)


def invoke(instance: Any, name: str, *args: Any) -> Any:
    """Call a special method as C code does: it is looked up on the type alone."""
    member = peek_member(type(instance), name)
    getter = peek_member(type(member), "__get__")
    return (member if getter is None else getter(member, instance, type(instance)))(*args)


def call_method(instance: Any, name: str, *args: Any) -> Any:
    return getattr(instance, name)(*args)


def type_title(value: Any) -> str:
    """What CPython's messages call the value's type."""
    return c_title(type(value))


def qualified_type_title(value: Any) -> str:
    """What its newer messages call it."""
    cls = type(value)
    module, name = _MODULE.__get__(cls), _QUALNAME.__get__(cls)
    return f"{module}.{name}" if type(module) is str and module not in _IMPLIED else f"{name}"


def titles(value: Any) -> tuple[str, str]:
    return type_title(value), qualified_type_title(value)


def lookalike(titles: tuple[str, str], **members: Any) -> Any:
    """An object of a class that messages give these titles, so that CPython can word an error."""
    name, qualified = titles
    return type(name, (), {"__module__": "builtins", "__qualname__": qualified, **members})()


def wrong_result(value: Any, hook: str, result: Any) -> TypeError:
    """The error for a special method that has returned the wrong type."""
    wanted, older = _RESULTS[hook]
    if sys.version_info < (3, 15):
        return TypeError(older % type_title(result))
    method = f"{qualified_type_title(value)}.{hook}()"
    return TypeError(f"{method} must return {wanted}, not {qualified_type_title(result)}")


SEQUENCE_TYPES = (list, tuple, str, bytes, collections.deque)


def checked_bool(value: Any) -> bool:
    result = invoke(value, "__bool__")
    if type(result) is not bool:
        raise wrong_result(value, "__bool__", result)
    return bool(result)


def has_items(value: Any) -> bool:
    return bool(len(value))


def logical_not(value: Any) -> bool:
    return False if value else True  # noqa: SIM211 (`not` would come back here)


def unsupported_message(symbol: str, left: str, right: str) -> str:
    kinds = f"'{left[:100]}' and '{right[:100]}'"
    if symbol in ("<", "<=", ">", ">="):
        return f"'{symbol}' not supported between instances of {kinds}"
    return f"unsupported operand type(s) for {symbol}: {kinds}"


def is_repetition(method: Any) -> bool:
    is_c = type(method) is WrapperDescriptorType
    return is_c and method.__objclass__ in SEQUENCE_TYPES and method.__name__.endswith("mul__")


def try_in_turn(attempts: Any, symbol: str, left: Any, right: Any) -> Any:
    for method, receiver, other in attempts:
        if is_repetition(method) and not hasattr(type(other), "__index__"):
            raise TypeError(f"can't multiply sequence by non-int of type '{type_title(other)}'")
        result = method(receiver, other)
        if result is not NotImplemented:
            return result
    if symbol in ("==", "!="):
        return (left is right) == (symbol == "==")
    raise TypeError(unsupported_message(symbol, type_title(left), type_title(right)))


def checked_length(value: Any) -> int:
    return as_length(invoke(value, "__len__"))


def as_length(result: Any) -> int:
    count = operator.index(result)
    if count < 0:
        raise ValueError("__len__() should return >= 0")
    if count > sys.maxsize:
        raise OverflowError("cannot fit 'int' into an index-sized integer")
    return count


def truth_of_contains(container: Any, item: Any) -> bool:
    return bool(invoke(container, "__contains__", item))


def found_in(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if is_same_item(item, wanted) or item == wanted:
            return True
    return False


def is_same_item(left: Any, right: Any) -> bool:
    return left is right


def unequal(left: Any, right: Any) -> Any:
    result = invoke(left, "__eq__", right)
    return result if result is NotImplemented else not result


def checked_hash(value: Any) -> int:
    number = invoke(value, "__hash__")
    if not issubclass(type(number), int):
        raise TypeError("__hash__ method should return an integer")
    number = int.__int__(number)
    return number if number != -1 and -sys.maxsize - 1 <= number <= sys.maxsize else hash(number)


def tuple_hash(items: Any) -> int:
    return combine_hashes(*[hash(item) for item in items])


class _Hashed(int):
    __hash__ = int.__int__


def combine_hashes(*numbers: int) -> int:
    return hash(tuple(map(_Hashed, numbers)))
