"""Reading an attribute that may be missing."""

from typing import Any

from graphlift.standins.special_methods import invoke


def attribute_or(owner: Any, name: str, default: Any) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError:
        return default


def with_fallback(owner: Any, name: str) -> Any:
    try:
        return invoke(owner, "__getattribute__", name)
    except AttributeError:
        pass
    return invoke(owner, "__getattr__", name)


def has_attribute(owner: Any, name: str) -> bool:
    try:
        getattr(owner, name)
    except AttributeError:
        return False
    return True
