"""Formatting values whose text comes from their own methods."""

from typing import Any

from graphlift.standins.iterators import iterator_or
from graphlift.standins.special_methods import invoke, wrong_result


def checked_text(hook: str, value: Any, *spec: str) -> Any:
    text = invoke(value, hook, *spec)
    if issubclass(type(text), str):
        return text
    raise wrong_result(value, hook, text)


def repr_as_str(value: Any) -> Any:
    text = invoke(value, "__repr__")
    if issubclass(type(text), str):
        return text
    raise wrong_result(value, "__str__", text)


def to_ascii(value: Any) -> str:
    return str.encode(repr(value), "ascii", "backslashreplace").decode()


def join(separator: str, parts: Any) -> str:
    return str.join(separator, list(iterator_or(parts, "".join)))


def fill(fields: Any, args: Any, kwargs: Any) -> str:
    parts = []
    for text, key, path, convert, spec in fields:
        parts.append(text)
        if key is not None:
            value = args[key] if type(key) is int else kwargs[key]
            for is_attribute, step in path:
                value = getattr(value, step) if is_attribute else value[step]
            parts.append(format(value if convert is None else convert(value), spec))
    return _written(parts)


def _written(parts: list[str]) -> str:
    """If only the last part has any text, CPython gives that object, even of a subclass."""
    text = "".join(parts)
    if parts and type(parts[-1]) is not str and 0 < str.__len__(parts[-1]) == len(text):
        return parts[-1]
    return text


def interpolated(template: str, *args: Any) -> str:
    return template % args


def interpolated_field(spec: str, key: int | str | None, value: Any) -> Any:
    """Since Python 3.15 an error names the argument by its key, unless it is the only operand."""
    if isinstance(key, int):
        return ("%.0s" * key + "%" + spec) % (*[""] * key, value)
    return ("%" + spec) % value if key is None else f"%({key}){spec}" % {key: value}


def interpolate(fields: Any, ending: str, values: Any, has_keys: bool) -> str:
    parts, at = [], 0
    for text, name, flags, code in fields:
        parts.append(text)
        if code == "%":
            parts.append("%")
            continue
        key, at = at if name is None else name, at + 1
        value = values[key]
        if code in "sra":
            convert: Any = str if code == "s" else repr if code == "r" else ascii
            value = convert(value)
            parts.append(interpolated(f"%{flags}s", str.__str__(value)) if flags else value)
        else:
            parts.append(interpolated_field(flags + code, key if has_keys else None, value))
    return _written([*parts, ending] if ending else parts)
