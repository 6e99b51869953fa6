"""Running a hot loop's kernel, and going on from the exit that it takes.

An entry at a hot header has no segments, so the dispatcher comes here. A loop has a *variant* for
each set of types that it is entered with. An exit leads to an ordinary entry, from which segments
run up to the next hot header.

A variant keeps a balance: the work that it has saved, less what its entries and exits have cost.
One that falls too far behind is lifted anew, and if that changes nothing, the loop is refused.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import threading
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import graphlift_native as native
import graphlift_sources as sources
from graphlift import limits
from graphlift.adapters.discovery import activate
from graphlift.arrays.adapter import ADAPTERS
from graphlift.backends.contract import Compiler, Kernel, LoopJob
from graphlift.backends.toolchain import Where, building
from graphlift.backends.worker import Cancelled
from graphlift.bytecode.code import ITERATOR_SLOTS, Line, code_of
from graphlift.bytecode.loops import is_last_work, loops_of
from graphlift.deopt.entries import Arrival, Entry, NextStep, Place, Transfer, unflatten
from graphlift.deopt.resume import give_context, interrupted, run_plainly
from graphlift.diagnostics.blame import blame_entry
from graphlift.diagnostics.history import LoopRecord, is_fatal
from graphlift.diagnostics.progress import announced
from graphlift.interp.hot_loops import HotLoops, Loop
from graphlift.interp.machine import Machine
from graphlift.interp.payoff import Ledger
from graphlift.interruptions import failures, is_interruption
from graphlift.loops.cpython import Cell
from graphlift.loops.iterators import open_iterator
from graphlift.loops.kernel import lift_nest
from graphlift.loops.nest import MISMATCH, Exit, Nest, Refused, Way
from graphlift.pristine import shield
from graphlift.reasons import Fallback
from graphlift.runtime.background import QUEUE, Owner, Task
from graphlift.runtime.forbidding import OPEN_BLOCKS
from graphlift.trace.frames import Frame
from graphlift.trace.policy import SCALARS, Policy
from graphlift_native import NULL

if TYPE_CHECKING:
    from graphlift.runtime.cache import Cache

shield(globals())

_FAILED = "the back end failed"


@dataclasses.dataclass(eq=False)
class Variant:
    nest: Nest
    kernel: Kernel | None  # None if no iteration could be completed
    balance: int = 0
    is_pending: bool = False  # while its kernel is compiled in the background
    patience: int = limits.PENDING_ITERATIONS
    # Where each exit leads, by the entry, the exit's number and which slots are bound.
    targets: dict[object, native.Exit] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class _Variants:
    """Of one loop."""

    record: LoopRecord
    all: list[Variant] = dataclasses.field(default_factory=list)
    refuted: set[str] = dataclasses.field(default_factory=set)
    unprofitable: set[str | None] = dataclasses.field(default_factory=set)  # their assembly
    lifts: int = 0


class _Run:
    """One arrival at a header. Whatever interrupts it, `cells` says whether the kernel has run."""

    def __init__(self, entry: Entry, slots: list[Any]) -> None:
        self.entry, self.slots, self.place = entry, slots, entry.places[-1]
        self.loop: Loop = code_of(self.place.real), self.place.pc
        self.end = len(slots) - bool(self.place.handled)  # of the top frame's slots
        self.start = self.end - sum(self.place.slots)
        self.variant: Variant | None = None
        self.cells: list[Any] = [None]
        self.is_booked = False

    @property
    def exit(self) -> int | None:
        number: int | None = self.cells[Cell.EXIT]
        return None if number is None or number < 0 else number

    def handled(self) -> BaseException | None:
        frames = unflatten(self.entry.places, iter(self.slots), NULL)
        return next((one.handled for one in reversed(frames) if one.handled is not None), None)

    def top_slots(self) -> list[Any]:
        bound = iter(self.slots[self.start : self.end])
        return [next(bound) if is_bound else NULL for is_bound in self.place.slots]

    def arguments(self) -> list[Any] | None:
        """The top frame's slots, with the loop's iterator opened. None if it can't be."""
        code, opened = self.loop[0], None
        if self.place.pc in loops_of(code).iterating:
            owners = (
                code.names[:1] == (".0",) and self.slots[self.start] is self.slots[self.end - 1]
            )
            if (opened := open_iterator(self.slots, self.end - 1, owners)) is None:
                return None
        slots = self.top_slots()
        if opened is not None:
            slots[-ITERATOR_SLOTS] = opened
        return slots


class Loops(HotLoops):
    def __init__(self, cache: Cache, backend: Compiler) -> None:
        super().__init__()
        self._cache, self._backend = weakref.proxy(cache), backend
        self._variants: dict[Loop, _Variants] = {}
        self.gain = 0  # the sum of all that was ever added to a balance

    def meet(self, header: Line) -> None:
        if len(self._cache.history.loops) < limits.KEPT_RECORDS:
            self._cache.history.loop(header)

    def enter(self, entry: Entry, slots: list[Any]) -> NextStep:
        run, thrown = _Run(entry, slots), None
        for left in reversed(range(limits.SETBACKS)):
            try:
                if run.exit is None and left == limits.SETBACKS - 1:
                    self._run(run)
                if run.variant is not None and self._must_wait(run, run.variant):
                    break
                if run.variant is not None and not run.is_booked:
                    run.is_booked = True
                    self._book(run, self._variants[run.loop], run.variant)
                aside = run.cells[Cell.ERROR] if run.exit is not None else None
                if thrown is None and aside is not None and is_interruption(aside):
                    thrown = aside
                step = self._step(run, is_interrupted=thrown is not None)
                return step if thrown is None else interrupted(step, thrown)
            except BaseException as error:
                if is_interruption(error) and left:
                    thrown = error
                elif is_fatal(error) or run.exit is not None or not left:
                    raise
                else:
                    self._cache.history.fault(error, entry)
                    self.refuse(run.loop)
        QUEUE.resume()
        self._cache.history.fallbacks += 1
        self._cache.history.fallback(blame_entry(entry.places), Fallback.COMPILING).count += 1
        return None, run_plainly(entry, slots, thrown)

    def _must_wait(self, run: _Run, variant: Variant) -> bool:
        """The first iterations often have other types than the rest, whose kernel may be ready."""
        if not variant.is_pending or run.exit is not None:
            return False
        variant.patience -= 1
        return variant.patience < 0 or not any(one.kernel for one in self._variants[run.loop].all)

    def _run(self, run: _Run) -> None:
        if run.loop in self.refused:
            return
        variants = self._variants.get(run.loop) or self._new_variants(run)
        try:
            self._run_variant(run, variants)
        except Refused as refusal:
            variants.record.refusal, variants.all = str(refusal), []
            self.refuse(run.loop)

    def _run_variant(self, run: _Run, variants: _Variants) -> None:
        if (arguments := run.arguments()) is None:
            raise Refused("its iterator is of an unknown kind, or is used elsewhere")
        for variant in tuple(variants.all):
            if self._try(run, variant, arguments):
                return
        run.variant = None
        if not OPEN_BLOCKS and (lifted := self._lift(run, variants, arguments)):
            self._try(run, lifted, arguments)

    def _new_variants(self, run: _Run) -> _Variants:
        record = self._cache.history.loop(Line(run.place.real, run.place.pc))
        return self._variants.setdefault(run.loop, _Variants(record))

    def _try(self, run: _Run, variant: Variant, arguments: list[Any]) -> bool:
        """Whether the variant is for these arguments."""
        nest = variant.nest
        if (inputs := nest.guard(*arguments)) is None:
            return False
        if variant.kernel is None:
            run.variant = variant
            return True
        cells: list[Any] = [None] * nest.cells
        cells[Cell.KEPT], cells[Cell.VIEWS] = [], {}
        run.variant, run.cells = variant, cells
        is_awaited = nest.holds_gil and threading.active_count() > 1
        slice = limits.SHORT_SLICE_NANOSECONDS if is_awaited else limits.SLICE_NANOSECONDS
        if not nest.locks:
            variant.kernel(inputs, nest.constants, cells, slice)
        else:
            with contextlib.ExitStack() as stack:
                for lock in sorted([inputs[at] for at in nest.locks], key=id):
                    stack.enter_context(lock)
                variant.kernel(inputs, nest.constants, cells, slice)
        return bool(cells[Cell.EXIT] != MISMATCH)

    def _lift(self, run: _Run, variants: _Variants, arguments: list[Any]) -> Variant | None:
        """None if it isn't to be compiled yet."""
        variants.lifts += 1
        if variants.lifts > limits.LOOP_VARIANTS:
            raise Refused("the types that it works on keep changing")
        if native.stack_room() < limits.NEST_STACK_BYTES:
            raise Refused("too little of the stack is left to compile it")
        nest = _lifted(run.place, arguments, variants.refuted, self._backend.loop_functions)
        obstacles = [exit for exit in nest.exits if exit.way is Way.UNSUPPORTED]
        variants.record.obstacles |= {exit.line: exit.detail for exit in reversed(obstacles)}
        if nest.assembly in variants.unprofitable:
            raise Refused("its kernel is left too soon, or too often, to gain")
        if nest.assembly is None and not variants.record.kernels:
            variants.record.refusal = "no iteration can be completed in a kernel"
            if variants.lifts == 1:
                return None  # The first iteration may set up what the others need.
            raise Refused(variants.record.refusal)
        variants.record.refusal = None
        would_wait = variants.lifts == 1 and not self._cache.options.background
        if would_wait and _is_soon_done(run, nest, arguments):
            variants.record.refusal = "its first run was too short to repay compiling"
            self.defer(run.loop)
            return None
        variant = Variant(nest, None)
        if nest.assembly is not None:
            self._compile(run.entry, variants, variant, LoopJob(nest.assembly, nest.addresses))
        variants.all.insert(len(variants.all) if variant.kernel is None else 0, variant)
        return variant

    def _compile(self, entry: Entry, variants: _Variants, variant: Variant, job: LoopJob) -> None:
        """In the background, only a kernel that the disk cache has is waited for."""
        cache, backend, record = self._cache, self._backend, variants.record

        def work() -> None:
            variant.kernel = backend.compile_loop(job)
            record.kernels += 1
            record.covered |= variant.nest.headers

        def finish(where: Where | None) -> None:
            variants.all = sorted(variants.all, key=lambda one: one.kernel is None)
            variant.is_pending = False
            if where is None:
                record.refusal = _FAILED
                self.refuse((code_of(record.header.code), record.header.at))

        doing = f"{cache.options.backend_name} is compiling the loop at {record.header}"
        try:
            with announced(lambda: doing), building(_refuse if cache.options.background else None):
                work()
        except Cancelled:
            variant.is_pending = True
            QUEUE.submit(Task(Owner(cache.history, entry, weakref.ref(cache.shared)), work, finish))
        except failures() as error:
            cache.history.backend_failed(error, entry)
            raise Refused(_FAILED) from None

    def _book(self, run: _Run, variants: _Variants, variant: Variant) -> None:
        gain, exit = -limits.KERNEL_ENTRY_WORK, None
        if run.exit is not None:
            gain, exit = gain + run.cells[Cell.WORK], variant.nest.exits[run.exit]
            variants.record.runs += 1
        if exit is not None and exit.way not in (Way.END, Way.POLL):
            variants.record.side_exits[exit.line] += 1
            gain -= limits.SIDE_EXIT_WORK
        self.gain += gain
        variant.balance = min(variant.balance + gain, 4 * limits.KERNEL_DEBT)
        if gain > limits.KERNEL_DEBT // 16:
            self._cache.ledger.forgive()
        if exit is not None and exit.assumption is not None:
            variants.refuted.add(exit.assumption)
        elif variant.balance < -limits.KERNEL_DEBT:
            variants.unprofitable.add(variant.nest.assembly)
        else:
            return
        variants.all = [one for one in variants.all if one is not variant]

    def _step(self, run: _Run, is_interrupted: bool) -> NextStep:
        """It changes nothing, so it can be repeated."""
        self._cache.forget_outdated()
        if run.exit is None or run.variant is None:
            entry = self._cache.entry_at(run.entry.places, Arrival.NEXT)
            _expect_changes(entry, run.slots)
            return native.Exit(entry, None), Transfer(slots=tuple(run.slots))
        nest = run.variant.nest
        exit = nest.exits[run.exit]
        frames = nest.frames_at(exit, run.cells, run.top_slots())
        bound = tuple([tuple([real is not NULL for real in frame]) for frame in frames])
        frames[0] += run.slots[run.end :]
        slots = (*run.slots[: run.start], *[x for frame in frames for x in frame if x is not NULL])
        if exit.way is Way.RAISE and not is_interrupted:
            slots += (error := run.cells[Cell.ERROR],)
            give_context(error, run.handled())
        key = run.entry, run.exit, bound, self.changes
        if (target := run.variant.targets.get(key)) is None:
            entry = self._entry_after(run, exit, bound)
            _expect_changes(entry, slots)
            target = run.variant.targets[key] = native.Exit(entry, None)
        return target, Transfer(slots=slots)

    def _entry_after(self, run: _Run, exit: Exit, bound: Sequence[tuple[bool, ...]]) -> Entry:
        places: list[Place] = [
            frame._replace(slots=slots, handled=False, generator=False)  # type: ignore[misc]
            for frame, slots in zip(exit.frames, bound, strict=True)
        ]
        places[0] = places[0]._replace(handled=run.place.handled)
        loop = code_of(places[-1].real), places[-1].pc
        goes_on = exit.way is Way.POLL or (exit.way is Way.END and loop in self.hot)
        arrival = Arrival.LOOP if goes_on and loop not in self.refused else Arrival.NEXT
        arrival = Arrival.ERROR if exit.way is Way.RAISE else arrival
        return self._cache.entry_at([*run.entry.places[:-1], *places], arrival)  # type: ignore[no-any-return]


def _refuse(step: object) -> NoReturn:
    raise Cancelled


def _is_soon_done(run: _Run, nest: Nest, arguments: list[Any]) -> bool:
    """Whether CPython would end the whole frame sooner than a kernel could be compiled."""
    if nest.iteration_work is None or run.place.pc not in loops_of(run.loop[0]).iterating:
        return False
    is_short = arguments[-ITERATOR_SLOTS].items_left() * nest.iteration_work < limits.COMPILING_WORK
    return is_short and is_last_work(*run.loop)


def _expect_changes(entry: Entry, slots: Sequence[Any]) -> None:
    for source, real in zip(entry.sources, slots, strict=False):
        if type(real) in SCALARS and type(real) is not str:
            entry.changes.setdefault(source, 1)


def _lifted(
    place: Place, arguments: list[Any], refuted: set[str], functions: frozenset[str]
) -> Nest:
    activate()
    for adapter in ADAPTERS:
        if adapter.loop_rules:
            importlib.import_module(adapter.loop_rules)
    trace = Machine(Policy(False, {}, {}, True, str, lambda _: False), Ledger())
    try:
        with native.recursion_scope(strict=False):
            slots = [
                trace.known(sources.local("slot", at), real) for at, real in enumerate(arguments)
            ]
            state: Any = place._replace(slots=slots, handled=None, generator=None)  # type: ignore[arg-type]
            trace.frame = Frame.thaw(state, None)
            return lift_nest(trace, refuted, functions)
    finally:
        trace.close()
