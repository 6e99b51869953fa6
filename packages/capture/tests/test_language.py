"""Each construct of the language is captured whole, and behaves as in plain Python."""

import contextlib
import sys

import pytest
from harness import like_plain, settles

import graphlift

WHOLE = []


def whole(function):
    WHOLE.append(function)
    return function


@whole
def closures(n):
    total = 0

    def add(step=n, *, twice=False):
        nonlocal total
        total += step * (1 + twice)
        return total

    return add(), add(2, twice=True), [f() for f in [lambda: k for k in range(3)]], total


@whole
def calls_and_unpacking(n):
    def take(a, /, b, *rest, c=1, **named):
        return a, b, rest, c, named

    first, *middle, (x, y) = n, 1, 2, (3, 4)
    return take(*middle, first, **{"c": x, "a": y}), [*middle, *"ab"], {**{n: 1}, 2: 3}


@whole
def comprehensions(n):
    k = "outer"
    nested = [(k, m) for k in range(n) if k != 1 for m in "ab"]
    return nested, {k: k for k in range(n)}, {k % 2 for k in range(n)}, sum(k for k in (n, 1)), k


@whole
def deletion(n):
    items, table, local = [1, 2, 3, n], {"a": 1, "b": n}, n
    del items[0], items[1:2], table["a"], local
    return items, table


@whole
def formatting(n):
    return f"{n} {n!r:>4} {n:0{n + 1}d} {'é'!a} {n = } {n / 3:.2f}"


@whole
def imports(n):
    import collections.abc as abstract
    import os.path
    from math import gcd as divisor

    return divisor(n, 6), os.path.sep, abstract.Sized


@whole
def patterns(n):
    results = []
    for subject in (n, [n, 1, 2], {"k": n, "j": 0}, "text", KeyError(n), None):
        match subject:
            case 0 | None:
                results.append("nothing")
            case int(found) if found > 1:
                results.append(found)
            case [head, *tail]:
                results.append((head, tail))
            case {"k": value, **others}:
                results.append((value, others))
            case KeyError(args=(key,)):
                results.append(key)
            case _:
                results.append("other")
    return results


@whole
def raise_from(n):
    try:
        [0][n]
    except IndexError as error:
        raise ValueError(n) from (error if n > 1 else None)
    finally:
        n = sys.exc_info()[0]
    return n


@whole
def current_exception(n):
    seen = [sys.exception()]
    try:
        raise KeyError(n)
    except KeyError:
        try:
            raise ValueError
        except ValueError as inner:
            seen += sys.exc_info()[0], inner.__context__.args
        seen.append(sys.exc_info()[0])
    return seen, sys.exc_info()


@whole
def generator_protocol(n):
    log = []

    def inner():
        try:
            log.append((yield n))
            yield "unreached"
        except KeyError:
            yield "caught"
        return "done"

    def outer():
        try:
            log.append((yield from inner()))
            yield "after"
        finally:
            log.append("closed")

    it = outer()
    seen = [next(it), it.send(5), it.throw(KeyError()), next(it), it.close(), next(it, "end")]
    return seen, log


@whole
def dropped_delegation(n):
    def outer(inner):
        yield from inner

    kept = (k for k in range(n + 2))
    return next(outer(outer(kept))), next(outer([n, 1])), next(kept, "closed")


@whole
def stop_thrown_into_a_new_generator(n):
    return (k for k in range(n)).throw(StopIteration(n))


@whole
def context_managers(n):
    log = []

    @contextlib.contextmanager
    def scope(tag):
        log.append(tag)
        try:
            yield tag
        except ZeroDivisionError:
            log.append("swallowed")

    with scope("a") as a, scope("b"):
        log.append((a, 1 // n))
    return log


@whole
def groups_caught(n):
    seen = []
    try:
        raise ExceptionGroup("all", [KeyError(n), ExceptionGroup("some", [ValueError(n)])])
    except* KeyError as caught:
        seen += caught.message, caught.exceptions[0].args, sys.exception() is caught
    except* ValueError as caught:
        seen.append(caught.exceptions[0].message)
    return seen


@whole
def groups_raised(n):
    try:
        if n == 3:
            raise KeyError("bare")
        raise ExceptionGroup("all", [KeyError(n), ValueError(n), OSError()])
    except* ValueError:
        if n:
            raise
    except* KeyError as caught:
        if n > 1:
            raise TypeError(n) from caught


@whole
def groups_divided(n):
    group = BaseExceptionGroup("all", [KeyError(n), ValueError(n)])
    caught, rest = group.split(lambda error: isinstance(error, KeyError))
    return type(group), len(caught.exceptions), rest.args[0], group.subgroup(OSError)


class Base:
    gain = 2

    def __init__(self, value):
        self.value = value

    def scaled(self):
        return self.value * self.gain


@whole
def class_statement(n):
    class Local(Base):
        """Its text."""

        gain = n + Base.gain
        spare: int = gain * 2
        del spare

        def scaled(self):
            return super().scaled() + n

        @property
        def twice(self):
            return 2 * self.scaled()

        @classmethod
        def make(cls):
            return cls(4)

    class Inner(Local):
        def __eq__(self, other):
            return True

    Local.extra = 1
    made = Inner.make()
    names = Local.__name__, Local.__qualname__, Inner.__hash__
    return made.twice, made.extra, isinstance(made, Local), made == 0, names


@whole
def class_statement_that_raises(n):
    class Failure(Exception):
        size = 1 // n

    raise Failure(Failure.size)


@pytest.mark.parametrize("function", WHOLE, ids=lambda function: function.__name__)
def test_is_captured_whole(function):
    settles(function, 0, 1, 2, 3)


def test_a_class_is_new_on_each_call():
    def make(value):
        class Local(Base):
            held = [value]

            def scaled(self):
                return super().scaled(), __class__

        return Local, Local(value), Local | None

    compiled = graphlift.compile(make, fullgraph=True)
    results = [compiled(value) for value in (1, 2, 3)]
    assert len({cls for cls, _, _ in results}) == 3
    for value, (cls, instance, optional) in enumerate(results, start=1):
        assert type(instance) is cls and optional == cls | None
        assert (cls.held, instance.scaled()) == ([value], (2 * value, cls))
        assert list(vars(cls)) == list(vars(make(0)[0]))
    assert graphlift.stats(compiled).hits == 2


def test_a_class_sees_later_changes_to_its_base(monkeypatch):
    def function(n):
        class Local(Base):
            pass

        return Local(n).scaled()

    compiled = settles(function, 5).compiled
    monkeypatch.setattr(Base, "gain", 3)
    assert compiled(5) == 15
    seen = []
    monkeypatch.setattr(Base, "__init_subclass__", classmethod(seen.append), raising=False)
    assert [compiled(5), compiled(5)] == [15, 15] and len(seen) == 2


@pytest.mark.parametrize("interrupt", [graphlift.graph_break, locals])
def test_a_class_body_can_be_interrupted(interrupt):
    def function(n):
        class Local:
            first = n
            interrupt()
            second = first + n

            def method(self):
                return __class__.second

        return Local().method()

    settles(function, 2, breaks=1, fallbacks=interrupt is locals)


def test_a_class_with_hooks_runs_plainly():
    class Named:
        def __set_name__(self, owner, name):
            self.name = name

    def with_set_name(n):
        class Local:
            field = Named()

        return Local.field.name * n

    def with_slots(n):
        class Local:
            __slots__ = ("a",)

        Local().b = n

    def with_metaclass(n):
        class Local(metaclass=type("Meta", (type,), {"n": n})):
            pass

        return Local.n

    settles(with_set_name, 2, breaks=1, fallbacks=1)
    settles(with_slots, 2, breaks=1, fallbacks=1)
    compiled = graphlift.compile(with_metaclass)
    assert [compiled(n) for n in range(3)] == [0, 1, 2]


def test_a_break_inside_except_star_keeps_what_is_handled():
    def function(n):
        try:
            raise ExceptionGroup("all", [KeyError(n), ValueError(n)])
        except* KeyError:
            graphlift.graph_break()
            raise TypeError(sys.exception().exceptions[0].args)

    settles(function, 1, 2, breaks=1)


def test_an_error_is_chained_to_what_the_caller_handles():
    def function():
        raise KeyError

    def in_a_handler(function):
        try:
            raise ValueError
        except ValueError:
            with pytest.raises(KeyError) as raised:
                function()
        return raised.value

    like_plain(function, drive=in_a_handler, compiled_calls=2)


@pytest.mark.parametrize(
    "walk",
    [dict.items, dict.values, iter, enumerate, lambda table: (key for key in table)],
    ids=["items", "values", "keys", "enumerate", "generator"],
)
def test_a_break_in_a_loop_is_one_break(walk):
    def function(n):
        seen = {}
        for item in walk({"a": n, "b": 2, "c": 3}):
            graphlift.graph_break()
            seen["last"] = item
        return seen

    settles(function, 1, breaks=1)


def test_a_loop_over_a_dict_sees_writes_to_it_after_a_break():
    def function(n):
        table, seen = {"a": 1, "b": 2, "c": 3}, []
        for value in table.values():
            graphlift.graph_break()
            table["c"] = n
            seen.append(value)
        return seen

    compiled = graphlift.compile(function)
    assert [compiled(n) for n in (7, 8, 9)] == [[1, 2, 7], [1, 2, 8], [1, 2, 9]]
    assert graphlift.stats(compiled).hits


def test_an_iterator_keeps_its_place_in_a_list_that_shrinks_and_grows():
    def function(n):
        items = [1, 2, 3]
        iterator = iter(items)
        next(iterator), next(iterator)
        items.clear()
        graphlift.graph_break()
        items += 4, 5, n
        return next(iterator, "exhausted")

    compiled = graphlift.compile(function)
    assert [compiled(6) for _ in range(3)] == [6, 6, 6]
    assert graphlift.stats(compiled).hits
