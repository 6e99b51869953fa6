"""Real calls from a kernel, for what has no rule and runs none of the program's code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphlift.loops import assembly as asm
from graphlift.loops import cpython
from graphlift.loops.assembly import NULL, VOID
from graphlift.loops.state import FUEL, Lift
from graphlift.loops.values import Type, Value, unbox_any

_COST = 4  # of boxing and unboxing, in instructions of plain Python


def call_back(
    lift: Lift,
    function: Any,
    args: Sequence[Value],
    kwargs: dict[str, Value],
    result: Type,
    has_effect: bool = False,
    is_quick: bool = False,
) -> Value:
    """The call must change nothing but arrays' elements or a generator's state.

    If it raises, or gives another type, Python makes it again. But one that has an effect must
    always give this type, and its error is the program's. A quick one is C code that keeps the GIL.
    """
    if has_effect:
        lift.effect()
    boxes = lift.box_all([*args, *kwargs.values()])
    if not is_quick:
        lift.may_free()
        lift.store_places()
    owned = cpython.call(cpython.constant(function), boxes, tuple(kwargs))
    if has_effect:
        asm.require(owned.ne(NULL), lift.raising())
    lift.adopt(owned)
    if not is_quick:
        with asm.when(
            cpython.late("holds_gil").eq(0)
        ):  # So no list or attribute has been given a view.
            cpython.api("PyDict_Clear", VOID, cpython.cell(int(cpython.Cell.VIEWS)))
        # A poll comes next. That isn't work that the kernel has saved.
        lift.spend(FUEL)
        cpython.write(cpython.Field.WORK, cpython.read(cpython.Field.WORK) - (FUEL + _COST))
        if not has_effect:
            lift.guard(lift.are_places_current())
    value = unbox_any(owned, [result], lift.exit())
    return lift.own(value) if issubclass(result.cls, tuple) else value  # Its items may outlive it.
