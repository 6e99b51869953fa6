"""The rules for `grad`, `vmap`, `scan` and their like."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

import jax

from graphlift.adapters.jax.applications import Recorder, Transform, guard_state
from graphlift.adapters.jax.operands import Operands, constant_of
from graphlift.arrays.provenance import original
from graphlift.interp.functions import ANNOTATIONS, CLOSURE, CODE, GLOBALS, Callee
from graphlift.interp.iteration import listed
from graphlift.interp.machine import Machine
from graphlift.interp.registry import Result, rule, rule_for_each
from graphlift.interruptions import failures
from graphlift.regions.speculation import refusal
from graphlift.trace.mappings import entries_of
from graphlift.trace.members import CONTENTS, immutable_field, lookup, new_cell, read_field
from graphlift.trace.recipes import Recipe, call_with
from graphlift.trace.sequences import tuple_items
from graphlift.trace.values import Constant, Keywords, Value, Virtual, new_tuple

_own = functools.partial(original, jax)
_VMAP, _CHECKPOINT = _own("vmap"), _own("checkpoint")
_DERIVATIVES = {name: _own(name) for name in "grad value_and_grad jacfwd jacrev hessian".split()}
_ORDERS = {factory: 1 + (name == "hessian") for name, factory in _DERIVATIVES.items()}


def bound_arguments(
    function: Any, args: Sequence[Value], kwargs: Keywords
) -> dict[str, Any] | None:
    try:
        return dict(inspect.signature(function).bind(*args, **kwargs).arguments)
    except TypeError:
        return None


def options_of(trace: Machine, given: Keywords) -> dict[str, Any]:
    return {name: constant_of(trace, value) for name, value in given.items()}


def call_operands(function: Any, keywords: Sequence[str], operands: Sequence[Any]) -> Any:
    """The last operands are the values of the keywords."""
    count = len(operands) - len(keywords)
    return function(*operands[:count], **dict(zip(keywords, operands[count:], strict=True)))


def transformed(cls: type, factory: Any, trace: Machine, given: Keywords) -> Virtual | None:
    """The function that `factory(**given)` makes. To read its attributes is a break."""
    first, *rest = given
    function, options = given[first], options_of(trace, {name: given[name] for name in rest})
    if lookup(trace, trace.guard_type(function), "__call__") is None:
        return None
    try:
        factory(call_with, **options)
    except failures():
        return None
    make = functools.partial(factory, **options)
    made = Virtual(cls, Recipe(make, (function.ref,), late=True), (function, Constant(make)))

    def unknown(name: str) -> Virtual:  # It has no shadow.
        return Virtual(dict, Recipe(getattr, (made.ref, name)))

    made.attributes = unknown("__dict__")
    made.fields = {field: unknown(field.__name__) for field in (GLOBALS, ANNOTATIONS)}
    return made


# Those that make a function


def _apply(make: Any, function: Any, args: Any, kwargs: Any) -> Any:
    return make(function)(*args, **kwargs)


def _stand_in(make: Any, function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: _apply(make, function, args, kwargs)


@rule_for_each(*_DERIVATIVES.values(), _VMAP, _CHECKPOINT, keywords=True)
def transform(factory: Any, trace: Machine, /, *args: Value, **kwargs: Value) -> Value | None:
    given = bound_arguments(factory, args, kwargs)
    made = None if given is None else transformed(FunctionType, factory, trace, given)
    if made is not None:
        code = _stand_in(None, None).__code__
        parts = dict(zip(("function", "make"), made.parts, strict=True))
        made.shadow = Callee(code, globals(), [new_cell(trace, parts[n]) for n in code.co_freevars])
    return made


@rule(_apply)
def apply_new(trace: Machine, make: Value, function: Value, args: Value, kwargs: Value) -> Result:
    if type(make) is not Constant:
        raise refusal("a break has come between")
    named = entries_of(trace, kwargs).whole(trace)
    return _call(trace, make.real, function, tuple_items(trace, args), named)


def _call(
    trace: Machine, make: Any, function: Value, args: Sequence[Value], kwargs: Keywords
) -> Result:
    guard_state(trace)
    factory, options, keywords = make.func, make.keywords, tuple(kwargs)
    values, whole = [*args, *kwargs.values()], set[int]()
    if factory is _VMAP and options.get("axis_name") is not None:
        raise refusal("it has a named axis")
    if factory is _CHECKPOINT and (options.get("static_argnums", ()) != () or kwargs):
        raise refusal("it has static arguments, or keywords")
    if factory is not _VMAP and factory is not _CHECKPOINT:
        argnums = options.get("argnums", 0)
        numbers = argnums if isinstance(argnums, tuple | list) else [argnums]
        whole = {at for at in range(len(values)) if at not in numbers or at >= len(args)}
        whole -= {at + len(args) for at in numbers if type(at) is int and at < 0}

    def invoke(functions: Sequence[Any], operands: Any) -> Any:
        return call_operands(make(functions[0]), keywords, operands)

    how = Transform(factory.__name__, invoke, factory is _CHECKPOINT, _ORDERS.get(factory, 0))
    return Recorder(trace, how, [function], Operands(trace, values, whole)).record()


# Such a function that was made earlier is known by its code, and its closure has the options.


def _inner(function: Any) -> Any:
    return function.__closure__[0].cell_contents if function.__code__ is _BOUNDARY else function


def _code_of(factory: Any, **options: Any) -> CodeType:
    return _inner(factory(call_with, **options)).__code__  # type: ignore[no-any-return]


_BOUNDARY = _VMAP(call_with).__code__  # of the wrapper that filters JAX's tracebacks
_FACTORIES = {
    _code_of(factory): factory
    for factory in (*_DERIVATIVES.values(), _VMAP, _CHECKPOINT)
    if factory is not _DERIVATIVES["hessian"]
} | {_code_of(_DERIVATIVES["grad"], has_aux=True): _DERIVATIVES["grad"]}
_NO_AXIS_NAME = inspect.getclosurevars(_inner(_VMAP(call_with))).nonlocals["axis_name"]


def _closure(trace: Machine, function: Value) -> dict[str, Value]:
    trace.guard_type(function)
    code = trace.guard_identity(immutable_field(trace, function, CODE))
    cells = tuple_items(trace, immutable_field(trace, function, CLOSURE))
    found = {
        name: value
        for name, cell in zip(code.co_freevars, cells, strict=True)
        if (value := read_field(trace, cell, CONTENTS)) is not None
    }
    is_wrapper = code is _BOUNDARY or _FACTORIES[code] is _DERIVATIVES["grad"]
    return _closure(trace, *found.values()) if is_wrapper else found


@rule(_BOUNDARY, *_FACTORIES, keywords=True)
def call_older(trace: Machine, made: Value, /, *args: Value, **kwargs: Value) -> Result | None:
    factory = _FACTORIES.get(getattr(_inner(made.real), "__code__", _BOUNDARY))
    if factory is None:
        return None
    closure = _closure(trace, made)
    function, names = closure.pop("fun"), inspect.signature(factory).parameters
    options = options_of(trace, {name: closure[name] for name in closure if name in names})
    if options.get("axis_name") is _NO_AXIS_NAME:
        del options["axis_name"]
    return _call(trace, functools.partial(factory, **options), function, args, kwargs)


# Those that call their functions at once. For each: whether JAX keeps their traces, the parameters
# that are functions, and those that are operands. Any other is an option.
_CALLERS = {
    "jvp": (False, "fun", "primals tangents"),
    "lax.associative_scan": (False, "fn", "elems"),
    "lax.map": (False, "f", "xs"),
    "lax.cond": (True, "true_fun false_fun", "pred operands operand"),
    "lax.fori_loop": (True, "body_fun", "init_val"),
    "lax.scan": (True, "f", "init xs"),
    "lax.switch": (True, "branches", "index operands operand"),
    "lax.while_loop": (True, "cond_fun body_fun", "init_val"),
}


def _call_at_once(
    path: str, caller: Any, trace: Machine, /, *args: Value, **kwargs: Value
) -> Result | None:
    keeps_traces, function_names, operand_names = _CALLERS[path]
    given = bound_arguments(caller, args, kwargs)
    if given is None:
        return None
    guard_state(trace)
    names, has_list = function_names.split(), "branches" in given
    found = [given.pop(name) for name in names]
    if (functions := listed(trace, found[0]) if has_list else found) is None:
        return None
    if has_list and len(functions) == 1:
        raise refusal("it has one branch, which JAX calls without a trace")
    data = {name: given.pop(name) for name in operand_names.split() if name in given}
    values = [new_tuple(one) if type(one) is tuple else one for one in data.values()]
    if path == "lax.fori_loop" and any(
        trace.guard_type(one) not in _BOUNDS for one in given.values()
    ):
        raise refusal("a bound is an array, whose value JAX looks at")
    options, keys, signature = options_of(trace, given), tuple(data), inspect.signature(caller)

    def invoke(functions: Sequence[Any], operands: Any) -> Any:
        named = dict(zip(names, [functions] if has_list else functions, strict=True))
        named |= dict(zip(keys, operands, strict=True)) | options
        call = inspect.BoundArguments(signature, named)
        return caller(*call.args, **call.kwargs)

    how = Transform(caller.__name__, invoke, keeps_traces, int(path == "jvp"))
    return Recorder(trace, how, functions, Operands(trace, values)).record()


_BOUNDS = (int, bool, type(None))
for _path in _CALLERS:
    rule(_own(_path), keywords=True)(functools.partial(_call_at_once, _path, _own(_path)))
