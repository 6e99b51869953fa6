"""Python functions: making one, and binding a call's arguments into a frame."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

import graphlift_sources as sources
from graphlift.arrays.adapter import ADAPTERS
from graphlift.bytecode.code import Code, code_of
from graphlift.interp.generators import new_generator
from graphlift.interp.registry import Result, rule
from graphlift.markers import DISABLED_CODE
from graphlift.reasons import Break, Handover, Reason
from graphlift.standins.generators import expression_over, start_expression
from graphlift.standins.lru_cache import call_and_store
from graphlift.trace.frames import Frame, outwards
from graphlift.trace.identity import is_none
from graphlift.trace.mappings import entries_of, new_dict
from graphlift.trace.members import immutable_field, new_cell, write_field
from graphlift.trace.recipes import Recipe
from graphlift.trace.sequences import tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    NONE,
    UNBOUND,
    Constant,
    Keywords,
    Shadow,
    Sourced,
    Value,
    Virtual,
    new_tuple,
)

FIELDS = vars(FunctionType)
CODE, GLOBALS, CLOSURE = FIELDS["__code__"], FIELDS["__globals__"], FIELDS["__closure__"]
DEFAULTS, KWDEFAULTS = FIELDS["__defaults__"], FIELDS["__kwdefaults__"]
NAME, QUALNAME = FIELDS["__name__"], FIELDS["__qualname__"]
ANNOTATIONS = FIELDS["__annotations__"]


# Their functions run for real. They block, draw random numbers, do I/O or inspect frames at every
# level, so one break beats many. Those of graphlift are what a program or a back end may call.
_OPAQUE_MODULES = frozenset(
    "asyncio concurrent importlib _frozen_importlib io linecache multiprocessing pathlib pdb "
    "pickle queue random secrets selectors shutil socket subprocess tempfile threading traceback "
    "uuid warnings _py_warnings graphlift.api graphlift.exporting graphlift.ir.graph".split()
)


class Callee(Shadow):
    """What stays the same for every call of one function in a trace."""

    __slots__ = ("cells", "code", "globals", "real")

    def __init__(self, real: CodeType, globals: dict[str, Any], cells: Sequence[Value]) -> None:
        self.real, self.code, self.globals, self.cells = real, code_of(real), globals, cells


def new_function(trace: Trace, frame: Frame, real: CodeType) -> Virtual:
    """MAKE_FUNCTION, before its parts are set."""
    doc = FunctionType(real, {}, closure=(CellType(),) * len(real.co_freevars)).__doc__
    fields: dict[Any, Value] = {
        CODE: Constant(real),
        GLOBALS: trace.embed(frame.globals),
        CLOSURE: NONE,
        DEFAULTS: NONE,
        KWDEFAULTS: NONE,
        NAME: Constant(real.co_name),
        QUALNAME: Constant(real.co_qualname),
        FIELDS["__doc__"]: Constant(doc),
    }
    callee = Callee(real, frame.globals, ())
    return Virtual(FunctionType, Recipe(FunctionType, (real, frame.globals)), (), fields, callee)


def set_function_part(trace: Trace, function: Virtual, flag: int, part: Value) -> None:
    assert function.fields is not None
    if flag == 8:
        callee_of(trace, function).cells = tuple_items(trace, part)
        function.fields[CLOSURE] = part
        function.ref.args += (None, None, part.ref)
    elif flag == 4:
        flat = tuple_items(trace, part)
        notes = dict(zip(map(trace.guard_value, flat[::2]), flat[1::2], strict=True))
        write_field(trace, function, ANNOTATIONS, new_dict(trace, notes))
    else:
        name = {1: "__defaults__", 2: "__kwdefaults__", 16: "__annotate__"}[flag]
        write_field(trace, function, FIELDS[name], part)


def callee_of(trace: Trace, function: Value) -> Callee:
    if type(function.shadow) is Callee:
        return function.shadow
    if type(function) is Constant:
        if function.real.__closure__:  # A C type may have one among its members.
            return callee_of(trace, trace.embed(function.real))
        return Callee(function.real.__code__, function.real.__globals__, ())
    assert type(function) is Sourced
    callee = function.shadow = _guard_callee(trace, function)
    return callee


def _guard_callee(trace: Trace, function: Sourced) -> Callee:
    """Guard what the function is made of, not which object it is: closures come and go."""
    real, source = function.real, function.source
    code = real.__code__
    trace.guard_identity(trace.known(sources.field(source, CODE), code))
    refuse_if_opaque(real)
    trace.guard_identity(trace.known(sources.field(source, GLOBALS), real.__globals__))
    cells = []
    for at, cell in enumerate(real.__closure__ or ()):
        cells.append(trace.known(sources.tuple_item(sources.field(source, CLOSURE), at), cell))
    return Callee(code, real.__globals__, cells)


def refuse_if_opaque(function: FunctionType) -> None:
    code = function.__code__
    if code is DISABLED_CODE:
        raise Break(Reason.DISABLED, function.__qualname__)
    module = function.__globals__.get("__name__")
    package = module.partition(".")[0] if type(module) is str else ""
    if package == "pdb":  # It looks at its caller's frame, which must be real.
        raise Handover(Reason.FRAME_ACCESS)
    is_opaque = (module if package == "graphlift" else package) in _OPAQUE_MODULES
    if is_opaque or any(one.excludes(function, code) for one in ADAPTERS):
        raise Break(Reason.UNKNOWN_CALL, f"{module}.{code.co_qualname}")
    if code_of(code).is_coroutine:
        raise Break(Reason.UNKNOWN_CALL, f"the coroutine {code.co_qualname}")
    if FIELDS["__builtins__"].__get__(function) is not builtins_of(function.__globals__):
        raise Break(Reason.UNKNOWN_CALL, f"{code.co_qualname}, which has builtins of its own")


def builtins_of(globals: dict[str, Any]) -> Any:
    found = dict.get(globals, "__builtins__", builtins)
    return vars(found) if type(found) is type(builtins) else found


def inline(trace: Trace, function: Value, args: Sequence[Value], kwargs: Keywords) -> Result:
    callee = callee_of(trace, function)
    code = callee.code
    if callee.real is DISABLED_CODE:  # `disable` was called in this very trace.
        raise Break(Reason.DISABLED)
    if len(args) == code.positional == code.parameters and not kwargs:
        slots = list(args)
    else:
        slots = _bind(trace, function, code, args, kwargs)
    if code.is_coroutine:
        raise Break(Reason.UNKNOWN_CALL, f"the coroutine {callee.real.co_qualname}")
    if code.starts_with_iterator:
        return run(trace, start_expression, function, *slots)
    frame = new_frame(trace, callee, slots)
    return _generator_of(trace, function, frame) if code.is_generator else frame


def _generator_of(trace: Trace, function: Value, frame: Frame) -> Virtual:
    names = immutable_field(trace, function, NAME), immutable_field(trace, function, QUALNAME)
    return new_generator(trace, frame, *names)


@rule(expression_over)
def _expression_over(trace: Trace, function: Value, iterable: Value, iterator: Value) -> Virtual:
    frame = new_frame(trace, callee_of(trace, function), [iterable])
    frame.slots += iterator, UNBOUND
    return _generator_of(trace, function, frame)


def new_frame(trace: Trace, callee: Callee, slots: list[Value]) -> Frame:
    """A frame past the instructions that set up its cells. `slots` holds the parameters."""
    code = callee.code
    slots += [UNBOUND] * (code.first_free - len(slots))
    slots += callee.cells
    for at in code.cells:
        slots[at] = new_cell(trace, None if slots[at] is UNBOUND else slots[at])
    return Frame(code, callee.real, callee.globals, slots)


def run(trace: Trace, function: Callable[..., Any], /, *args: Value, **kwargs: Value) -> Result:
    """Interpret one of our own functions, which stands in for C code that calls back."""
    return inline(trace, Constant(function), args, kwargs)


def depth_in_miss(frame: Frame | None) -> int | None:
    """How many frames under this one the outermost miss of an `lru_cache` is, if there is one."""
    misses = [at for at, one in enumerate(outwards(frame)) if one.real is call_and_store.__code__]
    return misses[-1] if misses else None


def interpret_as(function: Any, stand_in: Callable[..., Any]) -> None:
    """Register the rule that only runs a stand-in, on the positional arguments of the call."""
    rule(function)(functools.partial(_run_if_fits, stand_in))


def _run_if_fits(stand_in: Callable[..., Any], trace: Trace, *args: Value) -> Result | None:
    fits = 0 <= stand_in.__code__.co_argcount - len(args) <= len(stand_in.__defaults__ or ())
    return run(trace, stand_in, *args) if fits else None


def _bind(
    trace: Trace, function: Value, code: Code, args: Sequence[Value], kwargs: Keywords
) -> list[Value]:
    """Any mismatch is a break, so that CPython words the error."""
    count = code.positional
    if len(args) > count and not code.has_varargs:
        raise Break(Reason.ERROR, "too many arguments")
    slots = list(args[:count])
    slots += [UNBOUND] * (code.named - len(slots))
    extra: Keywords = {}
    for name, value in kwargs.items():
        at = code.keywords.get(name)
        if at is None and code.has_varkeywords:
            extra[name] = value
        elif at is None or slots[at] is not UNBOUND:
            raise Break(Reason.ERROR, f"the argument {name}")
        else:
            slots[at] = value
    for at in range(min(len(args), count), code.named):
        if slots[at] is UNBOUND:
            slots[at] = _default(trace, function, code, at)
    if code.has_varargs:
        slots.append(new_tuple(args[count:]))
    if code.has_varkeywords:
        slots.append(new_dict(trace, extra))
    return slots


def _default(trace: Trace, function: Value, code: Code, at: int) -> Value:
    holder = immutable_field(trace, function, DEFAULTS if at < code.positional else KWDEFAULTS)
    found = None
    if at >= code.positional:
        if not is_none(trace, holder):
            found = entries_of(trace, holder).get(trace, code.names[at])
    elif type(holder) is Sourced and holder.shadow is None and holder.real is not None:
        # Counted from the end, as CPython does, so the tuple's length needs no guard.
        index = at - code.positional
        if -index <= len(holder.real):
            found = trace.sourced(sources.tuple_item(holder.source, index), holder.real[index])
    elif not is_none(trace, holder):
        defaults = tuple_items(trace, holder)
        found = defaults[at - code.positional] if code.positional - at <= len(defaults) else None
    if found is None:
        raise Break(Reason.ERROR, f"the argument {code.names[at]} is missing")
    return found
