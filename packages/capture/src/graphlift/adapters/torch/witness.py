"""Watching the program's own Python as it runs inside an operation, where it isn't interpreted."""

from __future__ import annotations

import dis
import itertools
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

_TRUSTED = frozenset({"torch", "graphlift", *sys.stdlib_module_names} - {"__main__"})
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")  # They may assign attributes.
_WRITING_FUNCTIONS = frozenset({"print", "setattr", "delattr", "next"})
_WRITING_METHODS = frozenset(
    "append appendleft extend insert remove pop popleft popitem clear update setdefault discard "
    "write put".split()
)
_WRITING_CALLS = ("set.add", "ContextVar.set")  # Operators have such names, so only a call tells.
_DISPLAYS = ("BUILD_LIST", "BUILD_MAP", "BUILD_SET", "BUILD_CONST_KEY_MAP")


class WouldWrite(Exception):
    """Stops a trial run before code that could change Python's state."""


class Witness:
    def __init__(self, is_trial: bool = False) -> None:
        self.codes: set[CodeType] = set()  # the program's
        self.has_met_override = False
        self.is_trial = is_trial
        self.importing: FrameType | None = None  # Torch imports parts of itself on first use.

    def run(self, call: Callable[[], Any]) -> Any:
        if sys.getprofile() is not None:  # A profiler can't always be put back.
            self.note_write()
            return call()
        sys.setprofile(self.on_event)
        try:
            return call()
        finally:
            sys.setprofile(None)

    def on_event(self, frame: FrameType, event: str, function: Any) -> None:
        code, package = frame.f_code, _package_of(frame)
        if self.importing is not None:
            if event == "return" and frame is self.importing:
                self.importing = None
            return
        if event == "call" and package == "importlib":
            self.importing = frame
        if "__torch_function__" in code.co_name:  # A mode's is a method of the instance.
            self.has_met_override |= code.co_varnames[:1] != ("self",)
        if package == "logging" and frame.f_back and _package_of(frame.f_back) not in _TRUSTED:
            self.note_write()
        if package in _TRUSTED:
            return
        if event == "call" and code not in self.codes:
            self.codes.add(code)
            if _may_write(code):
                self.note_write()
        elif event == "c_call" and function.__qualname__ in _WRITING_CALLS:
            self.note_write()

    def note_write(self) -> None:
        if self.is_trial:
            raise WouldWrite


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _may_write(code: CodeType) -> bool:
    """Whether it has an instruction that changes an object which it hasn't just made."""
    steps = [one for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"]
    own = _new_containers(code, steps)
    for at, one in enumerate(steps):
        action, _, target = one.opname.partition("_")
        if one.opname == "LOAD_GLOBAL" and one.argval in _WRITING_FUNCTIONS:
            return True
        if one.opname in ("LOAD_ATTR", "LOAD_METHOD") and one.argval in _WRITING_METHODS:
            if not _loads(steps[at - 1], own):
                return True
        elif action not in ("STORE", "DELETE") or target.startswith("FAST"):
            continue
        elif target == "DEREF":
            if one.argval in code.co_freevars:
                return True
        elif target == "SUBSCR":
            is_simple_key = steps[at - 1].opname in ("LOAD_CONST", "LOAD_FAST")
            if not (is_simple_key and _loads(steps[at - 2], own)):
                return True
        elif target != "ATTR" or code.co_name not in _CONSTRUCTORS:
            return True
    return False


def _loads(step: dis.Instruction, names: set[str]) -> bool:
    return step.opname == "LOAD_FAST" and step.argval in names


def _new_containers(code: CodeType, steps: list[dis.Instruction]) -> set[str]:
    """The locals that only ever hold a display, or one of several results of a call.

    `kwargs` counts too, since torch makes that for each call.
    """
    made, others = {"kwargs"}, set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    is_new = False
    for before, one in itertools.pairwise(steps):
        if one.opname == "UNPACK_SEQUENCE":
            is_new = before.opname == "CALL"
        elif one.opname.startswith("STORE_FAST"):
            if before.opname not in ("UNPACK_SEQUENCE", "STORE_FAST"):
                is_new = before.opname in _DISPLAYS or _loads(before, made - others)
            names = one.argval if type(one.argval) is tuple else [one.argval]
            (made if is_new and not one.is_jump_target else others).update(names)
    return made - others | {"kwargs"}
