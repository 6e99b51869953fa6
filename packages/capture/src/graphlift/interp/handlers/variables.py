"""Locals, cells, globals, the names of a class body, and imports."""

from __future__ import annotations

import builtins

from graphlift.bytecode.code import NULL_BELOW_CALLABLE
from graphlift.bytecode.ops import PUSH, Op
from graphlift.interp.functions import builtins_of
from graphlift.interp.handlers.linking import handles
from graphlift.interp.machine import Machine
from graphlift.reasons import Handover, Reason
from graphlift.trace.frames import Frame
from graphlift.trace.identity import is_lazy_import
from graphlift.trace.mappings import Entries, entries_of, new_dict
from graphlift.trace.members import CONTENTS, lift_part, new_cell, read_field, write_field
from graphlift.trace.values import NO_KEYWORDS, NONE, UNBOUND, Constant, Value
from graphlift_native import NULL


def _undefined(name: str) -> Handover:
    return Handover(Reason.ERROR, f"{name} is not defined")


def _globals_of(trace: Machine, frame: Frame) -> Entries:
    names: Entries | None = frame.names
    if names is None:
        if type(frame.globals) is not dict:
            raise Handover(Reason.UNKNOWN_OPERAND, "globals that aren't a plain dict")
        names = frame.names = entries_of(trace, trace.embed(frame.globals))
    return names


def _builtin(trace: Machine, frame: Frame, name: str) -> Value:
    names: Entries | None = frame.builtins
    if names is None and type(space := builtins_of(frame.globals)) is dict:
        names = frame.builtins = entries_of(trace, trace.embed(space))
    found = None if names is None else names.get(trace, name)
    if found is None:
        raise _undefined(name)
    return found


def global_or_builtin(trace: Machine, frame: Frame, name: str) -> Value:
    if frame.code.hidden:  # Our own globals never change.
        real = frame.globals.get(name, NULL)
        return lift_part(trace, getattr(builtins, name) if real is NULL else real)
    found = _globals_of(trace, frame).get(trace, name) or _builtin(trace, frame, name)
    if is_lazy_import(trace, found):
        raise Handover(Reason.UNKNOWN_OPERAND, f"the lazy import of {name}")
    return found


def _class_names(frame: Frame) -> Value:
    """The dict of a class body: the first local of the stand-in for the class statement."""
    if not frame.code.is_class_body or frame.parent is None:
        raise Handover(Reason.UNKNOWN_INSTRUCTION, "the names of a class, outside its body")
    return frame.parent.slots[0]


def _unbound(frame: Frame, slot: int) -> Handover:
    return Handover(Reason.ERROR, f"{frame.code.names[slot]} is unbound")


@handles(Op.LOAD_FAST)
def load_fast(trace: Machine, frame: Frame, slot: int) -> None:
    value = frame.slots[slot]
    if value is UNBOUND:
        raise _unbound(frame, slot)
    frame.slots.append(value)


@handles(Op.TAKE_FAST)
def take_fast(trace: Machine, frame: Frame, slot: int) -> None:
    frame.slots.append(frame.slots[slot])
    frame.slots[slot] = UNBOUND


@handles(Op.STORE_FAST)
def store_fast(trace: Machine, frame: Frame, slot: int) -> None:
    frame.slots[slot] = frame.slots.pop()


@handles(Op.DELETE_FAST)
def delete_fast(trace: Machine, frame: Frame, slot: int) -> None:
    if frame.slots[slot] is UNBOUND:
        raise _unbound(frame, slot)
    frame.slots[slot] = UNBOUND


@handles(Op.MAKE_CELL)
def make_cell(trace: Machine, frame: Frame, slot: int) -> None:
    value = frame.slots[slot]
    frame.slots[slot] = new_cell(trace, None if value is UNBOUND else value)


@handles(Op.LOAD_CELL)
def load_cell(trace: Machine, frame: Frame, slot: int) -> None:
    value = read_field(trace, frame.slots[slot], CONTENTS)
    if value is None:
        raise _unbound(frame, slot)
    frame.slots.append(value)


@handles(Op.STORE_CELL)
def store_cell(trace: Machine, frame: Frame, slot: int) -> None:
    write_field(trace, frame.slots[slot], CONTENTS, frame.slots.pop())


@handles(Op.DELETE_CELL)
def delete_cell(trace: Machine, frame: Frame, slot: int) -> None:
    if read_field(trace, frame.slots[slot], CONTENTS) is None:
        raise _unbound(frame, slot)
    write_field(trace, frame.slots[slot], CONTENTS, None)


@handles(Op.LOAD_GLOBAL)
def load_global(trace: Machine, frame: Frame, argument: tuple[str, int]) -> None:
    name, with_null = argument
    value = global_or_builtin(trace, frame, name)
    if not with_null:
        frame.slots.append(value)
    else:
        frame.slots += (UNBOUND, value) if NULL_BELOW_CALLABLE else (value, UNBOUND)


@handles(Op.LOAD_BUILTIN)
def load_builtin(trace: Machine, frame: Frame, name: str) -> None:
    frame.slots.append(_builtin(trace, frame, name))


@handles(Op.STORE_GLOBAL)
def store_global(trace: Machine, frame: Frame, name: str) -> None:
    _globals_of(trace, frame).set(trace, name, frame.slots[-1])
    frame.slots.pop()


@handles(Op.DELETE_GLOBAL)
def delete_global(trace: Machine, frame: Frame, name: str) -> None:
    if _globals_of(trace, frame).get(trace, name) is None:
        raise _undefined(name)
    _globals_of(trace, frame).delete(trace, name)


@handles(Op.LOAD_NAMES)
def load_names(trace: Machine, frame: Frame, _: None) -> None:
    frame.slots.append(_class_names(frame))


@handles(Op.LOAD_NAME)
def load_name(trace: Machine, frame: Frame, name: str) -> None:
    found = entries_of(trace, _class_names(frame)).get(trace, name)
    frame.slots.append(found or global_or_builtin(trace, frame, name))


@handles(Op.LOAD_NAME_OR_CELL)
def load_name_or_cell(trace: Machine, frame: Frame, argument: tuple[int, bool]) -> None:
    slot, pops = argument
    found = entries_of(trace, _class_names(frame)).get(trace, frame.code.names[slot])
    found = found or read_field(trace, frame.slots[slot], CONTENTS)
    if found is None:
        raise _unbound(frame, slot)
    frame.slots[len(frame.slots) - pops :] = [found]


@handles(Op.STORE_NAME)
def store_name(trace: Machine, frame: Frame, name: str) -> None:
    entries_of(trace, _class_names(frame)).set(trace, name, frame.slots[-1])
    frame.slots.pop()


@handles(Op.DELETE_NAME)
def delete_name(trace: Machine, frame: Frame, name: str) -> None:
    names = entries_of(trace, _class_names(frame))
    if names.get(trace, name) is None:
        raise _undefined(name)
    names.delete(trace, name)


@handles(Op.SETUP_ANNOTATIONS)
def setup_annotations(trace: Machine, frame: Frame, _: None) -> None:
    names = entries_of(trace, _class_names(frame))
    if names.get(trace, "__annotations__") is None:
        names.set(trace, "__annotations__", new_dict(trace))


@handles(Op.IMPORT)
def import_name(trace: Machine, frame: Frame, name: str) -> bool:
    level, names = frame.slots[-2:]
    args = [Constant(name), trace.embed(frame.globals), NONE, names, level]
    return trace.perform(_builtin(trace, frame, "__import__"), args, NO_KEYWORDS, 2, PUSH)
