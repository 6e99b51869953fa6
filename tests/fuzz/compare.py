"""Running a program plainly and compiled, each in a world of its own, and comparing all it did."""

import contextlib
import gc
import inspect
import sys
import traceback
import types
import warnings
from pathlib import Path

import numpy as np
from grammar import CALL

import graphlift
from graphlift.interp.machine import Probe
from graphlift.reasons import Break, FinishFrame, Handover, Reason

_WORLD_FILE = Path(__file__).with_name("world.py")
_WORLD = compile(_WORLD_FILE.read_text(), str(_WORLD_FILE), "exec")
_CALL = compile(CALL, "<call>", "eval")
_FILES = ("<program>", str(_WORLD_FILE))
_STATE = "LOG GAIN X Y ITEMS OTHER TABLE OBJECT SPARE STREAM".split()
MODES = ("break", "cut", "resume", "finish")


class Interruption:
    """Ends the segment at the `turn`th chance, in one of the `MODES`."""

    def __init__(self, mode, turn):
        self.mode, self.left = mode, turn

    def __call__(self, trace):
        if (trace.pending is not None) != (self.mode == "break"):
            return
        self.left -= 1
        if self.left == -1:
            if self.mode != "cut":
                stop = {"break": Break, "resume": Handover, "finish": FinishFrame}[self.mode]
                raise stop(Reason.REQUESTED)
            trace.alert = trace.alert or Reason.REQUESTED

    @property
    def happened(self):
        return self.left < 0


def picture(value, seen):
    """Plain data that shows types, order, and which mutable objects are one and the same."""
    kind = type(value)
    if kind in (int, float, bool, str, type(None)) or isinstance(value, np.generic):
        return repr(value)
    if kind is tuple:
        return tuple([picture(item, seen) for item in value])
    if isinstance(value, type | types.BuiltinFunctionType):
        return value.__qualname__
    if id(value) in seen:
        return f"object {seen[id(value)][0]}"
    seen[id(value)] = len(seen), value
    if kind is np.ndarray:
        return f"{value.dtype} {value.tolist()}"
    if kind is types.GeneratorType:
        return value.__qualname__, inspect.getgeneratorstate(value)
    if isinstance(value, BaseException):
        frames = traceback.walk_tb(value.__traceback__)
        lines = [(f.f_code.co_name, n) for f, n in frames if f.f_code.co_filename in _FILES]
        parts = value.args, value.__cause__, value.__context__, value.__suppress_context__
        return kind.__name__, lines, picture((*parts, getattr(value, "exceptions", None)), seen)
    if kind is list:
        return [picture(item, seen) for item in value]
    items = value.items() if isinstance(value, dict) else vars(value).items()
    return kind.__name__, picture(tuple(items), seen)


def observe(code, changes, wrap):
    world = {"__name__": "world"}
    exec(_WORLD, world)
    exec(code, world)
    world["main"] = main = wrap(world["main"])
    seen = []
    for change in ("pass", *changes):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            exec(change, world)
            try:
                outcome = "returned", eval(_CALL, world)
            except Exception as error:
                outcome = "raised", error
        objects = {}
        seen.append({"outcome": picture(outcome, objects)})
        seen[-1] |= {name: picture(world[name], objects) for name in _STATE}
        seen[-1]["warnings"] = [(str(w.message), w.filename, w.lineno) for w in caught]
        seen[-1]["ambient"] = world["Box"].scale, np.geterr()
        world["LOG"].clear()
        del outcome, objects
    return seen, main


@contextlib.contextmanager
def _quiet():
    """When the cycle collector closes a generator is no part of a program's meaning."""
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    gc.disable()
    try:
        with warnings.catch_warnings(), np.errstate():
            warnings.simplefilter("ignore")
            yield
    finally:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            gc.collect(0)
        gc.enable()
        sys.unraisablehook = hook


def _opaque(graph, specs):
    """A back end whose failures don't tell how far it got, as a compiler's don't."""
    run = graph.to_callable()
    if any(not node.is_pure or getattr(node.facts.library, "warns", False) for node in graph.nodes):
        return run

    def compiled(*inputs):
        try:
            return run(*inputs)
        except Exception as error:
            raise RuntimeError(str(error)) from None

    return compiled


OPTIONS = ({}, {}, {"dynamic": True}, {"dynamic": False}, {"backend": _opaque})


def check(program, interruption=None, **options):
    """Raise AssertionError unless every call agrees. Returns the compiled function's counts."""
    with _quiet():
        code = compile(program.source, "<program>", "exec")
        expected = observe(code, program.changes, lambda main: main)[0]
    Probe.hook = interruption
    try:
        with _quiet():
            got, main = observe(code, program.changes, lambda fn: graphlift.compile(fn, **options))
            stats = graphlift.stats(main)
            del main
    finally:
        Probe.hook = None
    for call, (wanted, found) in enumerate(zip(expected, got, strict=True)):
        for name in wanted:
            if wanted[name] != found[name]:
                both = f"\n plain:    {wanted[name]}\n compiled: {found[name]}"
                raise AssertionError(f"{name} differs after call {call}:{both}")
    return stats


def sweep(program, mode, stride=1):
    """Interrupt the program at each `stride`th instruction in turn. Returns how far that went."""
    program, turn = program._replace(changes=program.changes[:1]), 0
    while True:
        interruption = Interruption(mode, turn)
        check(program, interruption)
        if not interruption.happened:
            return turn
        turn += stride
