"""Strings: their methods, and turning values into text."""

from __future__ import annotations

import binascii
import json.encoder
import os
import re
import string
import sys
from typing import Any

from graphlift.bytecode import primitives
from graphlift.interp.calls import call_member
from graphlift.interp.functions import interpret_as, run
from graphlift.interp.iteration import is_iterable, listed, over
from graphlift.interp.registry import C_METHODS, Result, methods, rule, rule_for_each
from graphlift.reasons import Break, Reason
from graphlift.recorder.operands import array_adapter
from graphlift.recorder.scalars import pure
from graphlift.rules.folding import (
    fold,
    fold_methods,
    folded,
    on_plain_values,
    passes_on_subclass,
    unwrapped,
)
from graphlift.standins import strings as standins
from graphlift.standins.special_methods import invoke
from graphlift.trace.concrete import all_plain, any_dynamic, base_value, concrete, peek_type
from graphlift.trace.keys import is_value_type
from graphlift.trace.mappings import new_dict
from graphlift.trace.members import lookup
from graphlift.trace.sequences import new_list, tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    ATOMS,
    EMPTY,
    NONE,
    Constant,
    Output,
    Value,
    Virtual,
    boolean,
    new_tuple,
)

_STRING: Any = sys.modules["_string"]
_PATH_FUNCTIONS = ("_path_normpath", "_path_splitroot_ex")
_NOTHING = Constant("")
_CONVERSIONS: dict[str | None, Any] = {None: None, "s": str, "r": repr, "a": ascii}
_PERCENT_FIELD = re.compile(r"%(?:\((\w*)\))?([-#0 +]*\d*(?:\.\d*)?)(.)", re.DOTALL)


def _to_text(trace: Trace, function: Any, hook: str, value: Value, *spec: Value) -> Result:
    if type(value) is Constant and value.cls in ATOMS:
        return pure(trace, function, [value, *spec])
    if type(value) is Output or array_adapter(value):
        raise Break(Reason.ARRAY_DATA, "it is turned into text")
    if is_value_type(peek_type(value)) and type(value) is not Virtual:
        return pure(trace, function, [value, *spec])
    method = lookup(trace, trace.guard_type(value), hook)
    assert method is not None
    if method.real is object.__str__ and not _has_c_repr(trace, value):
        trace.guard_identity(method)
        return run(trace, standins.repr_as_str, value)
    if type(method.real) in C_METHODS:
        return call_member(trace, method, value, spec)
    return run(trace, standins.checked_text, Constant(hook), value, *spec)


def _has_c_repr(trace: Trace, value: Value) -> bool:
    method = lookup(trace, trace.guard_type(value), "__repr__")
    return method is not None and trace.guard_type(method) in C_METHODS


@rule(object.__str__)
def str_of_object(trace: Trace, value: Value) -> Result:
    """It leaves the check of the result to its caller."""
    if _has_c_repr(trace, value):
        return to_repr(trace, value)
    return run(trace, invoke, value, Constant("__repr__"))


@rule(str)
def to_str(trace: Trace, value: Value = _NOTHING, *decoding: Value) -> Result:
    if decoding:
        return pure(trace, str, [value, *decoding])
    return _to_text(trace, str, "__str__", value)


@rule(repr)
def to_repr(trace: Trace, value: Value) -> Result:
    return _to_text(trace, repr, "__repr__", value)


interpret_as(ascii, standins.to_ascii)


@rule(format)
def to_format(trace: Trace, value: Value, spec: Value = _NOTHING) -> Result | None:
    is_text = trace.guard_type(spec) is str
    return _to_text(trace, format, "__format__", value, spec) if is_text else None


@rule_for_each(*methods((object, int, float, str), "__format__"))
def format_builtin(method: Any, trace: Trace, value: Value, spec: Value) -> Result | None:
    """With no specification, these give `str(value)`, which a subclass may define."""
    if trace.guard_type(spec) is not str:
        return None
    if not trace.guard_value(spec):
        return to_str(trace, value)
    if method is object.__format__:
        return None
    return on_plain_values(base_value, trace, method, [value, spec])


@rule(str.join)
def join(trace: Trace, separator: Value, parts: Value) -> Result:
    items = listed(trace, parts)
    if items is None:
        if not array_adapter(parts) and not is_iterable(trace, parts):
            raise Break(Reason.ERROR, "what is joined isn't iterable")
        return run(trace, standins.join, separator, parts)
    between, texts = base_value(trace, separator), [base_value(trace, item) for item in items]
    if not all(peek_type(text) is str for text in texts):
        raise Break(Reason.ERROR, "what is joined isn't a string")
    if any_dynamic(texts):
        return build_string(trace, *[part for text in texts for part in (between, text)][1:])
    return pure(trace, str.join, [between, new_list(texts)])


@rule(primitives.build_string)
def build_string(trace: Trace, *parts: Value) -> Value:
    constants = [part.real for part in parts if type(part) is Constant]
    if len(constants) == len(parts):
        return Constant("".join(constants))
    texts = [base_value(trace, part) for part in parts]
    if not any_dynamic(texts):
        return Constant("".join([trace.guard_value(text) for text in texts]))
    return pure(trace, str.format, [Constant("{}" * len(texts)), *texts])


# Templates, whose fields may be objects with methods of their own


@rule(str.format, keywords=True)
def format_fields(trace: Trace, template: Value, /, *args: Value, **kwargs: Value) -> Result | None:
    if passes_on_subclass(trace, str.format, template):
        return None
    template = base_value(trace, template)
    if all_plain(args, ATOMS) and not kwargs:
        return pure(trace, str.format, [template, *args])
    fields = _fields(trace.guard_value(template), len(args))
    if fields is None:
        return pure(trace, str.format, [template, *args], kwargs)
    return run(trace, standins.fill, Constant(fields), new_tuple(args), new_dict(trace, kwargs))


@rule(str.format_map)
def format_mapping(trace: Trace, template: Value, mapping: Value) -> Result | None:
    if passes_on_subclass(trace, str.format, template):
        return None
    fields = _fields(trace.guard_value(base_value(trace, template)), 0)
    return None if fields is None else run(trace, standins.fill, Constant(fields), NONE, mapping)


def _fields(template: str, positional: int) -> tuple[Any, ...] | None:
    """(text, key, path, conversion, specification) for each. None if it is faulty or nested."""
    fields, automatic, manual = [], 0, False
    try:
        for text, name, spec, conversion in string.Formatter().parse(template):
            key, path = (None, ()) if name is None else _STRING.formatter_field_name_split(name)
            manual = manual or type(key) is int
            if key == "":
                key, automatic = automatic, automatic + 1
            if (type(key) is int and key >= positional) or "{" in (spec or ""):
                return None
            fields.append((text, key, tuple(path), _CONVERSIONS[conversion], spec))
    except (ValueError, KeyError):
        return None
    return None if automatic and manual else tuple(fields)


@rule(str.__mod__)
def interpolate(trace: Trace, template: Value, argument: Value) -> Result | None:
    if passes_on_subclass(trace, str.__mod__, template, EMPTY):
        return None
    template, is_tuple = base_value(trace, template), issubclass(trace.guard_type(argument), tuple)
    args = tuple_items(trace, argument) if is_tuple else [argument]
    if all_plain(args, ATOMS):
        return pure(trace, standins.interpolated if is_tuple else str.__mod__, [template, *args])
    pieces = _PERCENT_FIELD.split(trace.guard_value(template))
    fields = tuple(zip(*[pieces[at::4] for at in range(4)], strict=False))
    names = [name for _, name, _, code in fields if code != "%"]
    by_name = None not in names and issubclass(argument.cls, dict)
    fits = by_name or names == [None] * len(args)
    is_usual = all(code in ("sradifgex" if flags else "%sradifgex") for *_, flags, code in fields)
    if not fits or "%" in pieces[-1] or not is_usual:
        return pure(trace, str.__mod__, [template, argument])
    values = argument if by_name else new_tuple(args)
    return run(
        trace,
        standins.interpolate,
        Constant(fields),
        Constant(pieces[-1]),
        values,
        boolean(by_name or is_tuple),
    )


@rule_for_each(standins.interpolated, standins.interpolated_field)
def interpolated(function: Any, trace: Trace, template: Value, *args: Value) -> Value:
    return on_plain_values(unwrapped, trace, function, [template, *args])


@rule(sys.intern)
def intern(trace: Trace, text: Value) -> Value | None:
    return pure(trace, sys.intern, [text]) if trace.guard_type(text) is str else None


@rule(_STRING.formatter_parser)
def parse_template(trace: Trace, template: Value) -> Value | None:
    try:
        fields = _STRING.formatter_parser(concrete(trace, template))
        items = [Constant(field) for field in fields]
    except (TypeError, ValueError):
        return None
    return over(type(fields), _STRING.formatter_parser, template, items)


@rule(_STRING.formatter_field_name_split)
def split_field_name(trace: Trace, name: Value) -> Value | None:
    try:
        first, path = _STRING.formatter_field_name_split(concrete(trace, name))
        items = [Constant(step) for step in path]
    except (TypeError, ValueError):
        return None
    return new_tuple([Constant(first), over(type(path), _path_of, name, items)])


def _path_of(name: str) -> Any:
    return _STRING.formatter_field_name_split(name)[1]


@rule(str.maketrans)
def make_table(trace: Trace, *args: Value) -> Value | None:
    """The values of a dict would have to stay the objects that they are."""
    return folded(str.maketrans, trace, *args) if len(args) > 1 else None


fold(bytes.maketrans, binascii.hexlify, binascii.unhexlify)
fold(binascii.b2a_base64, binascii.a2b_base64, binascii.crc32)
fold(json.encoder.encode_basestring, json.encoder.encode_basestring_ascii)
fold(*[f for name, f in vars(sys.modules[os.name]).items() if name in _PATH_FUNCTIONS])
fold_methods(str)
fold_methods(bytes)
