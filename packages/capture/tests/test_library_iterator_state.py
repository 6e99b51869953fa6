"""An iterator that capture has stepped is in CPython's own state, and C code asks what it would."""

import copy
import functools
import itertools
import operator
import pickle
import sys
import threading
import warnings

import pytest
from harness import assert_whole, like_plain
from library_oddities import BREAKS, LOG, Hinted, Iter, Lt, Rows, SizedRows, Steps, generated

import graphlift

BY_INDEX = {
    "by index": lambda items: iter(Rows(*items)),
    "backwards": lambda items: reversed(SizedRows(*items)),
}
MAKERS = {
    "enumerate": enumerate,
    "chain": lambda items: itertools.chain(items, [8], (), [9]),
    "islice": lambda items: itertools.islice(items, 1, 5, 2),
    "accumulate": itertools.accumulate,
    "cycle": itertools.cycle,
    "pairwise": itertools.pairwise,
    "zip_longest": lambda items: itertools.zip_longest(items, "a"),
    "tee": lambda items: itertools.tee(items)[0],
    "takewhile": lambda items: itertools.takewhile(bool, items),
    "dropwhile": lambda items: itertools.dropwhile(bool, items),
    "groupby": lambda items: map(operator.itemgetter(0), itertools.groupby(items)),
}
if sys.version_info >= (3, 12):
    MAKERS["batched"] = lambda items: itertools.batched(items, 2)


def attempt(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return repr(error)


def steps(iterator, count):
    return [attempt(next, iterator) for _ in range(count)]


def rewound(iterator):
    iterator.__setstate__(0)
    return iterator


def in_turns(duplicate, iterator):
    other = duplicate(iterator)
    return [steps(one, 2) for _ in range(3) for one in (other, iterator)]


@pytest.mark.parametrize("name", BY_INDEX | MAKERS)
def test_a_stepped_iterator_is_copied_pickled_and_set_like_a_plain_one(name):
    make = (BY_INDEX | MAKERS)[name]

    def function(items, count):
        iterator = make(items)
        return steps(iterator, count), iterator

    def duplicated(function, count):
        ways = [copy.copy, copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))]
        ways += [rewound] * (name in BY_INDEX)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            made = [function([1, 2, 0, 3, 4], count) for _ in ways]
            return [
                (taken, operator.length_hint(iterator), attempt(in_turns, way, iterator))
                for way, (taken, iterator) in zip(ways, made)
            ]

    like_plain(function, [(2,), (2,), (9,)], drive=duplicated)


@pytest.mark.parametrize("breaks", [[], [True]], ids=["whole", "with breaks"])
@pytest.mark.parametrize("source", [Steps, generated])
@pytest.mark.parametrize("name", MAKERS)
def test_an_iterator_goes_on_after_an_error_as_a_plain_one_does(name, source, breaks):
    def function():
        iterator = MAKERS[name](source(1, 2, KeyError, 3, 4))
        return steps(iterator, 3), iterator

    def drained(function):
        LOG.clear()
        BREAKS[:] = breaks
        taken, iterator = function()
        BREAKS.clear()
        return taken, steps(iterator, 4), LOG[:]

    like_plain(function, calls=2, drive=drained)


def assign(items):
    target = [0]
    target[:] = items
    return target


def starred(items):
    first, *rest = items
    return first, rest


CONSUMERS = {
    "list": list,
    "tuple": tuple,
    "join": "".join,
    "in": lambda items: "b" in items,
    "countOf": lambda items: operator.countOf(items, "a"),
    "reduce": lambda items: functools.reduce(operator.add, items),
    "pair": lambda items: dict([(0, 0), items]),
    "slice": assign,
    "star": starred,
}


@pytest.mark.parametrize("name", CONSUMERS)
def test_c_code_asks_for_length_hints_and_words_its_own_errors(name):
    def logged(function, items):
        LOG.clear()
        return attempt(function, items), LOG[:]

    makers = [lambda: [Hinted("a", "b")], lambda: [Iter(Hinted("a"))], lambda: [Iter(TypeError)]]
    like_plain(lambda items: CONSUMERS[name](items), makers * 2, drive=logged)


def test_a_sort_notices_a_change_that_is_undone():
    def function(items):
        items.sort(key=lambda item: items.append(item) or items.pop())

    like_plain(function, lambda call: [[2, 1]], may_raise=True)


@pytest.mark.parametrize("last", [lambda: "a", lambda: Lt(TypeError), lambda: (0,)])
def test_a_failed_sort_leaves_the_list_partly_sorted(last):
    def function(items):
        return attempt(items.sort)

    like_plain(function, lambda call: [[3, 1, call // 2 + 2, 5, 4, last()]], calls=7)


def test_tuples_of_changing_numbers_are_sorted_in_place_without_a_break():
    def function(n):
        items = [(n, "b"), (1, "a"), (n, "a")]
        items.sort()
        return items

    assert_whole(like_plain(function, [(0,), (2,), (3,), (4,), (5,)]))


def test_a_cached_property_holds_the_lock_that_a_plain_one_holds():
    @graphlift.disable
    def is_free(lock):
        found = []
        thread = threading.Thread(target=lambda: found.append(lock.acquire(blocking=False)))
        thread.start()
        thread.join()
        return found

    class Lazy:
        @functools.cached_property
        def value(self):
            return is_free(getattr(Lazy.value, "lock", None) or threading.Lock())

    like_plain(lambda lazy: lazy.value, lambda call: [Lazy()])
