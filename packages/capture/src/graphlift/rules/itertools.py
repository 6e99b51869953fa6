"""`itertools`, as far as a real iterator can be made to stand where a traced one does."""

from __future__ import annotations

import itertools
import sys
from functools import partial

from graphlift import limits
from graphlift.interp.functions import run
from graphlift.interp.generators import STOPPED
from graphlift.interp.iteration import (
    Positional,
    Stateful,
    Stateless,
    immediate_cursor,
    is_final,
    is_used_at_once,
    listed,
    make_iterator,
    measured_items,
    positional,
    refuse_if_running,
    started,
)
from graphlift.interp.registry import Result, rule, rule_for_each
from graphlift.recorder.scalars import integer
from graphlift.rules.iterators import may_count_ahead, over_iterators, stateless_iterator
from graphlift.standins import itertools as standins
from graphlift.standins.iterators import Stepper
from graphlift.trace.identity import is_none
from graphlift.trace.recipes import Recipe, Timeline
from graphlift.trace.sequences import items_of
from graphlift.trace.shadows import Cursor
from graphlift.trace.trace import Trace
from graphlift.trace.values import (
    NONE,
    ONE,
    ZERO,
    Constant,
    Value,
    Virtual,
    boolean,
    new_tuple,
    refs,
)

# Those whose state is kept for them


@rule(itertools.chain)
def new_chain(trace: Trace, *iterables: Value) -> Value | None:
    source = make_iterator(trace, new_tuple(iterables))
    assert isinstance(source, Value)
    return chain_from_iterable(trace, Constant(itertools.chain), source)


@over_iterators(vars(itertools.chain)["from_iterable"], skip=1, count=1)
def chain_from_iterable(trace: Trace, cls: Value, source: Value, /) -> Value | None:
    chain = itertools.chain
    if trace.guard_identity(cls) is not chain:
        return None
    cursor = Stateful(standins.chain_next, Recipe(standins.Chained, ()))
    keeper = cursor.start(trace, standins.move_chain, source, NONE)
    untouched = Recipe(chain.from_iterable, (started(trace, source).ref,))
    return cursor.iterator(chain, untouched, Recipe(getattr, (keeper, "chain")))


@over_iterators(itertools.accumulate, count=1)
def new_accumulate(
    trace: Trace, inner: Value, /, func: Value = NONE, *, initial: Value = NONE
) -> Value | None:
    """A real one can't be given a total without a warning, so a copy of it would be wrong."""
    if not is_used_at_once(trace):
        return None
    cursor = Stateful(standins.accumulate_next, Recipe(Stepper, (standins.accumulate_next,)))
    keeper = cursor.start(trace, None, inner, func, initial, STOPPED)
    return Virtual(itertools.accumulate, Recipe(standins.as_accumulate, (keeper,)), shadow=cursor)


@over_iterators(itertools.pairwise, count=1)
def new_pairwise(trace: Trace, inner: Value, /) -> Value:
    make = Recipe(Stepper, (standins.pairwise_items,))
    cursor = Stateful(standins.pairwise_next, make, is_final=True)
    keeper = cursor.start(trace, None, inner, STOPPED)
    untouched = Recipe(itertools.pairwise, (started(trace, inner).ref,))
    return cursor.iterator(itertools.pairwise, untouched, Recipe(itertools.pairwise, (keeper,)))


# Those that can be made anew from what is left


class _Slice(Cursor):
    """`skipped` items come before the next one, and `left` before the end."""

    __slots__ = ("arguments", "immediate", "inner", "left", "skipped", "stride")
    is_final = True

    def __init__(self, trace: Trace, inner: Value, bounds: slice) -> None:
        self.inner, self.immediate = inner, immediate_cursor(inner) is not None
        self.skipped, self.left, self.stride = bounds.start or 0, bounds.stop, bounds.step or 1
        self.arguments = [*map(Timeline, (started(trace, inner).ref, self.skipped, self.left))]

    def step(self, trace: Trace) -> Result:
        if self.immediate:
            return self.take(trace)
        inner, skipped = self.inner, self.skipped
        refuse_if_running(trace, inner)
        has_item = boolean(self._advance(trace))
        return run(trace, standins.islice_next, inner, Constant(skipped), has_item)

    def take(self, trace: Trace) -> Value:
        cursor = immediate_cursor(self.inner)
        if cursor is None:
            return STOPPED
        has_more = all(cursor.take(trace) is not STOPPED for _ in range(self.skipped))
        item = cursor.take(trace) if has_more and self._advance(trace) else STOPPED
        if item is STOPPED:
            self._end(trace)
        return item

    def _advance(self, trace: Trace) -> bool:
        """False if it has ended instead."""
        if self.left is None:
            self.skipped = self.stride - 1
        elif self.skipped < self.left:
            self.left -= self.skipped + 1
            self.skipped = min(self.stride - 1, self.left)
        else:
            self._end(trace)
            return False
        self.arguments[1].set(trace.time, self.skipped)
        self.arguments[2].set(trace.time, self.left)
        return True

    def _end(self, trace: Trace) -> None:
        self.inner, self.skipped, self.left = NONE, 0, 0
        for argument, ref in zip(self.arguments, ((), 0, 0), strict=True):
            argument.set(trace.time, ref)


@over_iterators(itertools.islice, count=1)
def new_islice(trace: Trace, inner: Value, /, *bounds: Value) -> Value | None:
    numbers = [None if is_none(trace, bound) else int(integer(trace, bound)) for bound in bounds]
    try:
        itertools.islice((), *numbers)
    except (TypeError, ValueError):
        return None
    cursor = _Slice(trace, inner, slice(*numbers))
    if max(cursor.skipped, cursor.stride) > limits.CONTAINER_ITEMS:
        return None
    recipe = Recipe(itertools.islice, (*cursor.arguments, cursor.stride))
    is_exact = may_count_ahead(trace, inner)
    return Virtual(itertools.islice, recipe, shadow=cursor) if is_exact else None


@over_iterators(itertools.zip_longest)
def new_zip_longest(trace: Trace, /, *inner: Value, fillvalue: Value = NONE) -> Value | None:
    """A real one remembers which iterators have ended, and ends when one of them raises."""
    never_raises = all(map(immediate_cursor, inner))
    if not all(map(is_final, inner)) or not (never_raises or is_used_at_once(trace)):
        return None
    recipe = Recipe(standins.new_zip_longest, refs([fillvalue, *inner]))
    cursor = Stateless(standins.zip_longest_next, fillvalue, *inner)
    return Virtual(itertools.zip_longest, recipe, shadow=cursor)


if sys.version_info >= (3, 12):

    @over_iterators(itertools.batched, count=1)
    def new_batched(trace: Trace, inner: Value, /, n: Value) -> Value | None:
        if not is_final(inner) or not 0 < integer(trace, n) <= limits.CONTAINER_ITEMS:
            return None
        recipe = Recipe(itertools.batched, refs([inner, n]))
        return Virtual(itertools.batched, recipe, shadow=Stateless(standins.batched_next, inner, n))


@over_iterators(itertools.takewhile, skip=1, count=1)
def new_takewhile(trace: Trace, test: Value, inner: Value, /) -> Value | None:
    """A real one remembers that it has ended."""
    recipe = Recipe(itertools.takewhile, refs([test, started(trace, inner)]))
    cursor = Stateless(standins.takewhile_next, test, inner)
    return Virtual(itertools.takewhile, recipe, shadow=cursor) if is_used_at_once(trace) else None


stateless_iterator(itertools.starmap, standins.starmap_next, 1, 1)
stateless_iterator(itertools.filterfalse, standins.filterfalse_next, 1, 1)
stateless_iterator(itertools.compress, standins.compress_next, 0, 2)

# Those whose items are known from the start


@rule(itertools.count, keywords=True)
def new_count(trace: Trace, /, start: Value = ZERO, step: Value = ONE) -> Value | None:
    if not all(trace.guard_type(value) in (int, float) for value in (start, step)):
        return None
    numbers = itertools.count(trace.guard_value(start), trace.guard_value(step))
    cursor = Positional(lambda _: Constant(next(numbers)))
    return positional(itertools.count, itertools.count, [start, step], cursor)


@rule(itertools.repeat)
def new_repeat(trace: Trace, item: Value, times: Value | None = None) -> Value:
    limit = sys.maxsize if times is None else integer(trace, times)
    args = [item] if times is None else [item, times]
    cursor = Positional(lambda at: item if at < limit else None)
    return positional(itertools.repeat, itertools.repeat, args, cursor)


@rule(itertools.cycle)
def new_cycle(trace: Trace, iterable: Value) -> Value | None:
    cls = trace.guard_type(iterable)
    items = listed(trace, iterable) if cls in (list, tuple, range, str) else None
    if not items:
        return None
    cursor = Positional(lambda at: items[at % len(items)])
    iterator = positional(itertools.cycle, itertools.cycle, [iterable], cursor)
    if cls is list:
        items_of(trace, iterable).watch(iterator)
    return iterator


@rule_for_each(itertools.product, itertools.permutations, keywords=True)
@rule_for_each(itertools.combinations, itertools.combinations_with_replacement, keywords=True)
def new_combinatoric(cls: type, trace: Trace, /, *args: Value, **kwargs: Value) -> Result | None:
    count = len(args) if cls is itertools.product else 1
    numbers = [integer(trace, value) for value in args[count:]]
    start = partial(cls, **{name: integer(trace, value) for name, value in kwargs.items()})
    if any(abs(number) > limits.CONTAINER_ITEMS for number in (*numbers, *start.keywords.values())):
        return None
    try:
        start(*[() for _ in args[:count]], *numbers)
    except (TypeError, ValueError):
        return None
    if not all(start.keywords.values()):  # With no repetition, a product ignores its iterables.
        return None
    pools = [measured_items(trace, value) for value in args[:count]]
    if any(pool is None for pool in pools):
        iterables, rest = new_tuple(args[:count]), args[count:]
        return run(trace, standins.with_pools, Constant(cls), iterables, *rest, **kwargs)
    rows = map(new_tuple, start(*pools, *numbers))
    given = [*[new_tuple(pool) for pool in pools if pool is not None], *map(Constant, numbers)]
    return positional(cls, start, given, Positional(lambda _: next(rows, None)))
