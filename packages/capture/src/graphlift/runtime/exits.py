"""Starting a trace at an entry, and turning its end into the dispatcher's next step."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import graphlift_guards as guards
import graphlift_native as native
import graphlift_sources as sources
from graphlift import limits
from graphlift.bytecode.code import code_of
from graphlift.bytecode.liveness import dead_locals
from graphlift.bytecode.ops import STOP, Finish
from graphlift.deopt.entries import Arrival, Entry, Place, Transfer, flatten, unflatten
from graphlift.deopt.resume import give_context, run_plainly
from graphlift.interp.generators import may_clean_up
from graphlift.interp.loop import End, Ending
from graphlift.interp.machine import Machine
from graphlift.reasons import FinishFrame
from graphlift.trace.deopt_point import DeoptPoint
from graphlift.trace.exceptions import handled_exception
from graphlift.trace.frames import Frame, Snapshot, outwards
from graphlift.trace.lifetimes import guard_replaced_stay_small
from graphlift.trace.members import new_cell
from graphlift.trace.recipes import Recipe, Ref, pack
from graphlift.trace.values import UNBOUND, Value, refs


class Next(NamedTuple):
    """What the runner returns, and where the dispatcher goes with it (None: to the caller)."""

    result: Ref
    arrival: Arrival | None = None
    places: Sequence[Place] = ()
    slots: Sequence[Ref] = ()
    site: native.Site | None = None
    call: Sequence[Ref] = ()  # the function and the arguments, at a break


def live_part(following: Next) -> Ref:
    """All that the program can reach after the segment, apart from its effects."""
    live = list(following.call)
    for frame in unflatten(following.places, iter(following.slots), None):
        dead = dead_locals(code_of(frame.real), frame.at)
        live += [ref for at, ref in enumerate(frame.slots) if at not in dead]
        live += frame.handled, frame.generator
    return _packed(live)


def arrive(trace: Machine, entry: Entry, slots: Sequence[Any]) -> Callable[[], object]:
    """Give the trace the entry's frames. The result is its first step."""
    values = [trace.known(source, real) for source, real in zip(entry.sources, slots, strict=True)]
    for state in unflatten(entry.places, iter(values), UNBOUND):
        trace.frame = frame = Frame.thaw(state, trace.frame)
    if entry.arrival is Arrival.CALL:
        for at in frame.code.cells:
            value = frame.slots[at]
            frame.slots[at] = new_cell(trace, None if value is UNBOUND else value)
    else:
        trace.budget.resume(frame.stack())
        trace.mortal |= {value: None for value in values if may_clean_up(value.real)}
    if entry.arrival is Arrival.NEXT:
        trace.budget.header = frame, frame.pc
    if entry.arrival is Arrival.ERROR:
        return lambda: trace.unwind(values[-1], adds_entry=True)
    if entry.arrival is Arrival.RESULT:
        return lambda: _deliver(trace, values[-1])
    return lambda: None


def _deliver(trace: Machine, result: Value) -> None:
    frame: Frame | None = trace.frame
    while frame is not None and frame.then is not None:
        if frame.then.finish is Finish.ITERATE:  # Stand-ins may pass it down to a loop.
            pair = result.ref, sources.constant(STOP)
            trace.require(guards.Same(*pair) if result.real is STOP else guards.Distinct(pair))
        frame = frame.parent if frame.code.hidden else None
    trace.receive(result)


def next_step(trace: Machine, ending: Ending) -> Next:
    end = ending.end
    trace.budget.settle(trace, goes_on=end in (End.BREAK, End.CUT, End.LOOP, End.FINISH_FRAME))
    guard_replaced_stay_small(trace)
    if ending.value is not None:
        if end is End.RETURN:
            return Next(ending.value.ref)
        return _calling(None, native.reraise, (ending.value.ref,), {})
    if end is End.FAIL and (handled := handled_exception(trace)) is not trace.outer_exception:
        trace.act(Recipe(give_context, (ending.error, handled.ref)))
    snapshot = trace.frame.freeze()
    if ending.call is not None:
        named = {name: value.ref for name, value in ending.call.kwargs.items()}
        return _calling(snapshot, ending.call.function.ref, refs(ending.call.args), named)
    if end is End.FINISH_FRAME and isinstance(ending.stop, FinishFrame) and ending.stop.callers:
        *_, waiting = itertools.islice(outwards(snapshot), ending.stop.callers + 2)
        places, slots = flatten(snapshot, waiting)
        rest = Entry(places, Arrival.PLAIN), Recipe(list, (_packed(slots),))
        return _calling(waiting, run_plainly, rest, {})
    if end is End.FINISH_FRAME and snapshot.parent is not None:
        contents = Recipe(list, (_packed(snapshot.slots),))
        state = snapshot.real, snapshot.globals, 2 * snapshot.pc, contents, snapshot.handled
        return _calling(snapshot.parent, native.resume, state, {})
    places, slots = flatten(snapshot)
    result = _packed(Transfer(slots=_packed(slots)))
    arrival = {End.CUT: Arrival.NEXT, End.LOOP: Arrival.LOOP}.get(end, Arrival.PLAIN)
    return Next(result, arrival, places, slots)


def deopt_step(point: DeoptPoint) -> Next:
    """As at a break, whose call only gives the result that the impure operation had."""
    return _calling(point.snapshot, operator.getitem, (_packed([point.result]), 0), {})


def _packed(items: Iterable[Ref]) -> Recipe:
    return Recipe(pack, tuple(items))


def _keywords(names: tuple[str, ...], *values: object) -> dict[str, object]:
    return dict(zip(names, values, strict=True))


def _calling(
    snapshot: Snapshot | None, function: Ref, args: tuple[Ref, ...], kwargs: dict[str, Ref]
) -> Next:
    """The call runs under frames that look like the user's, with their exception being handled."""
    places, slots = flatten(snapshot)
    keywords = Recipe(_keywords, (tuple(kwargs), *kwargs.values())) if kwargs else None
    call = made = function, _packed(args), keywords
    shown = _shown(places)
    site = native.Site(shown) if shown else None
    for frame in outwards(snapshot):
        if frame.handled is not None:
            frames = [
                _packed((*location, _locals(positions, slots), frame.handled))
                for *location, positions in shown or [(*frame.location(), None)]
            ]
            call, site = (native.call_under, _packed((_packed(frames), *call)), None), None
            break
    return Next(_packed(Transfer(*call, _packed(slots))), Arrival.RESULT, places, slots, site, made)


def _shown(places: Sequence[Place]) -> list[Any]:
    """The frames of a `Site`: each place, and where among the entry's slots its locals are."""
    return [
        (*frame.location(), tuple(frame.slots[: code.size]))
        for frame in unflatten(places, itertools.count(), None)
        if not (code := code_of(frame.real)).hidden
    ][-limits.VISIBLE_FRAMES :]


def _locals(positions: Sequence[int | None] | None, slots: Sequence[Ref]) -> Ref:
    if positions is None:
        return None
    return _packed([native.NULL if at is None else slots[at] for at in positions])
