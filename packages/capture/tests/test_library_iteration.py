"""The program's own iterables see the calls that plain Python makes, also across a break."""

import collections
import collections.abc
import functools
import itertools
import operator

import pytest
from harness import assert_whole
from library_programs import in_worlds

import graphlift


class Logged:
    def __init__(self, count):
        self.count, self.log = count + 2, []


class Loader(Logged):
    """Starts over whenever it is asked for an iterator."""

    def __iter__(self):
        self.log.append("iter")
        self.at = 0
        return self

    def __next__(self):
        self.at += 1
        if self.at > self.count or len(self.log) > 20:
            raise StopIteration
        return self.at


class Cursor:
    """An iterator that isn't iterable."""

    def __init__(self, items):
        self.items = items

    def __next__(self):
        if not self.items:
            raise StopIteration
        return self.items.pop()


class Table(Logged):
    def __iter__(self):
        return Cursor(list(range(self.count)))

    def __len__(self):
        self.log.append("len")
        return self.count


class Dataset(Logged):
    def __len__(self):
        self.log.append("len")
        return self.count

    def __getitem__(self, at):
        self.log.append(at)
        return [5, 6, 7, 8, 9][: self.count][at]


def generated(source):
    for at in range(source.count):
        source.log.append(at)
        yield at


LAZY = {
    "enumerate": enumerate,
    "zip": lambda items: zip(items, "abcd", strict=False),
    "map": lambda items: map(abs, items),
    "filter": lambda items: filter(None, items),
    "chain": lambda items: itertools.chain(items, [0]),
    "islice": lambda items: itertools.islice(items, 1, 3),
    "accumulate": itertools.accumulate,
    "takewhile": lambda items: itertools.takewhile(lambda item: item < 7, items),
    "dropwhile": lambda items: itertools.dropwhile(lambda item: item < 1, items),
    "pairwise": itertools.pairwise,
    "zip_longest": lambda items: itertools.zip_longest(items, "a"),
}
EAGER = {
    "list": list,
    "tuple": tuple,
    "sorted": sorted,
    "set": set,
    "sum": sum,
    "deque": collections.deque,
    "display": lambda items: [0, *items],
    "call": lambda items: max(0, *items),
    "contains": lambda items: 6 in items,
}


@pytest.mark.parametrize("kind", [Loader, Table, Dataset])
@pytest.mark.parametrize("name", LAZY)
def test_a_break_doesnt_ask_for_the_iterator_again(name, kind):
    def function(source):
        items, seen = LAZY[name](source), []
        graphlift.graph_break()
        for item in LAZY[name](kind(source.count - 2)):
            seen.append(item)
            graphlift.graph_break()
        return seen, list(items)

    in_worlds(function, lambda step: [kind(step)], calls=(0, 0, 1, 1))


@pytest.mark.parametrize("kind", [Table, Dataset])
@pytest.mark.parametrize("name", EAGER)
def test_length_is_asked_where_cpython_asks(name, kind):
    assert_whole(in_worlds(lambda source: EAGER[name](source), lambda step: [kind(step)]))


@pytest.mark.parametrize("name", ["zip", "map", "filter"])
def test_a_loop_over_a_wrapped_generator_has_one_break(name):
    def function(source):
        for item in LAZY[name](generated(source)):
            source.log.append([item])
            graphlift.graph_break()

    ran = in_worlds(function, lambda step: [Logged(step + 1)])
    assert ran.stats.breaks == 1


@pytest.mark.parametrize("start", [iter, reversed])
def test_iteration_by_index_goes_on_after_a_break_and_after_the_call(start):
    def function(source):
        iterator = start(source)
        first = next(iterator)
        graphlift.graph_break()
        return first, next(iterator), iterator

    def drained(function):
        first, second, iterator = function(source := Dataset(2))
        return first, second, type(iterator), [item for _ in "ab" for item in iterator], source.log

    compiled = graphlift.compile(function)
    for _ in range(3):
        assert drained(compiled) == drained(function)
    assert (graphlift.stats(compiled).breaks, graphlift.stats(compiled).hits) == (2, 6)


@pytest.mark.parametrize("start", [iter, reversed])
def test_an_error_ends_only_backward_iteration_by_index(start):
    class Faulty(Dataset):
        def __getitem__(self, at):
            self.log.append(at)
            if len(self.log) == 3:
                raise KeyError(at)
            return range(self.count)[at]

    def function(source):
        iterator, seen = start(source), []
        for _ in range(5):
            try:
                seen.append(next(iterator, None))
            except KeyError:
                seen.append("error")
        return seen

    assert_whole(in_worlds(function, lambda step: [Faulty(step)]))


def test_special_methods_are_bound_or_refused_as_cpython_does():
    class Refusing:
        __iter__ = __contains__ = None

    class Fixed:
        __iter__ = classmethod(lambda cls: iter(cls.__name__))

    for function in (lambda _: list(Refusing()), lambda _: 1 in Refusing()):
        in_worlds(function, lambda step: [step])
    assert_whole(in_worlds(lambda _: list(Fixed()), lambda step: [step]))


@pytest.mark.parametrize("make", [itertools.takewhile, itertools.accumulate])
def test_stop_iteration_from_a_callback_ends_the_loop(make):
    def function(items):
        args = items, lambda *_: next(iter(()))
        return list(make(*args[:: 1 if make is itertools.accumulate else -1]))

    assert_whole(in_worlds(function, lambda step: [[step, 1]]))


def test_ordered_dict_asks_a_subclass_for_its_items():
    class Doubling(dict):
        def __getitem__(self, key):
            return 2 * super().__getitem__(key)

    def function(mapping):
        return collections.OrderedDict(mapping), dict(mapping)

    assert_whole(in_worlds(function, lambda step: [Doubling(a=step)]))


def test_a_property_of_a_new_class_keeps_its_parts():
    def function(n):
        class Box:
            @property
            @functools.wraps(operator.neg)
            def value(self):
                return self.kept

            @value.setter
            def value(self, value):
                self.kept = 2 * value

        box = Box()
        box.value = n
        return box

    compiled = graphlift.compile(function)
    for n in (1, 1, 1):
        box = compiled(n)
        assert (box.value, type(box).value.__doc__) == (2 * n, operator.neg.__doc__)
    assert_whole(compiled)


def test_a_backward_loop_over_a_list_goes_on_after_a_break():
    def function(items, shortens):
        seen = []
        for item in reversed(items):
            if shortens:
                del items[-2:]
            graphlift.graph_break()
            seen.append(item)
        return seen

    for shortens in (False, True):
        ran = in_worlds(function, lambda step, s=shortens: [[*"abc", *range(step)], s])
        assert ran.stats.breaks == 1 + shortens


def test_a_backward_iterator_past_the_end_of_its_list_stays_exhausted():
    def arguments(step):
        items = [1, 2, step]
        iterator = reversed(items)
        items.pop()
        return [iterator]

    assert_whole(in_worlds(lambda iterator: [next(iterator, None) for _ in range(3)], arguments))


def test_a_shape_of_torch_is_reversed_without_a_break():
    torch = pytest.importorskip("torch")
    compiled = graphlift.compile(lambda x: list(reversed(x.shape)))
    for rows in (2, 2, 3, 4, 5):
        assert compiled(torch.ones(rows, 1)) == [1, rows]
    assert_whole(compiled)


def test_a_generator_that_zip_leaves_unfinished_is_closed_in_time():
    class Closing(Logged):
        def __iter__(self):
            try:
                yield from range(self.count)
            finally:
                self.log.append("closed")

    class Rows(Dataset, collections.abc.Sequence): ...

    def function(source):
        pairs = list(zip("a", source, strict=False))
        source.log.append("after")
        return pairs

    in_worlds(function, lambda step: [Closing(step)])
    assert_whole(in_worlds(function, lambda step: [Rows(step)]))
