"""What CPython does in different ways from one version to the next."""

import collections
import sys
import types

import pytest
from harness import ANY, like_plain

since_3_15 = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")


def looping(items):
    for item in items:  # noqa: UP028
        yield item


def delegating(items):
    yield from items


def expression(items):
    return (item for item in items)


@pytest.mark.parametrize("make", [looping, delegating, expression])
@pytest.mark.parametrize("items", [[1, 2, 3, 4], (1, 2, 3, 4), "ab\u0100d", b"abcd", [*range(999)]])
def test_a_generator_that_cpython_began_goes_on_in_its_sequence(make, items):
    def drive(function, taken):
        generator = make(items)
        before = [next(generator) for _ in range(taken)]
        return before, function(generator), list(generator)

    counts = [(count,) for count in (0, 0, 1, 1, len(items) - 1, len(items) - 1, 1)]
    like_plain(lambda generator: next(generator), counts, drive=drive)


def test_a_generator_keeps_its_place_in_a_list_that_shrinks_and_grows():
    def refill(generator, items):
        items += "wxyz"
        return next(generator)

    def drive(function):
        generator = looping(items := [1, 2, 3, 4])
        next(generator), next(generator), items.clear()
        return function(generator, items), list(generator)

    like_plain(refill, drive=drive)


def test_a_factory_that_fills_in_its_own_key():
    def program():
        table = collections.defaultdict(lambda: table.update(key="inner") or "outer")
        return table["key"], dict(table)

    like_plain(program, fullgraph=True)


class Announcing:
    def __init__(self, log):
        self.log = log

    def __iter__(self):
        self.log.append(sys._getframe(1).f_code.co_name)
        if len(self.log) > 1:
            raise KeyError(len(self.log))
        return iter([1, 2])


def test_a_generator_expression_gets_its_iterator_at_once_and_only_once():
    def program(items, scale):
        generator = (item * scale for item in items)
        return len(items.log), list(generator), len(items.log)

    def arguments(call):
        return Announcing(["used"] * (call == 3)), call

    like_plain(program, arguments, calls=5, may_raise=True, plain_calls=ANY)


class Wrong:
    class Inner:
        __bool__ = __iter__ = __repr__ = __str__ = __format__ = __index__ = lambda *_: Wrong()

        def keys(self):
            return Wrong()


@pytest.mark.parametrize(
    "text",
    [
        *("bool(a)", "iter(a)", "repr(a)", "str(a)", "format(a)", "hex(a)", "dict(a)"),
        *("'%s %d' % (Wrong, None)", "'%(x)s %(y)d' % {'x': Wrong, 'y': None}"),
        "'%d' % [Wrong]",
    ],
)
def test_an_error_is_worded_as_this_version_words_it(text):
    space = {"Wrong": Wrong}
    body = f"try: {text}\n except TypeError as error: return str(error)"
    exec(f"def program():\n a = Wrong.Inner()\n {body}", space)
    assert space["program"]()
    like_plain(space["program"], plain_calls=ANY)


@since_3_15
@pytest.mark.parametrize(
    "text",
    [
        "[*row for row in rows]",
        "sorted({*row for row in rows})",
        "{**dict.fromkeys(row) for row in rows}",
        "list(*row for row in rows)",
    ],
)
def test_unpacking_in_a_comprehension_is_captured(text):
    rows = [([[1, 2], (3,)],)] * 2 + [([[4], (5, 6)],)] * 2
    like_plain(eval(f"lambda rows: {text}"), rows, fullgraph=True)


@since_3_15
@pytest.mark.parametrize("text", ["[tau]", "[module.tau]", "[getattr(module, 'tau', None)]"])
def test_a_lazy_import_is_resolved_by_its_first_use(text):
    module = types.ModuleType("module")
    module.module = module
    exec(f"def program(): return {text}", vars(module))

    def drive(function, is_lazy):
        if is_lazy:
            exec("lazy from math import tau", vars(module))
        return function(), type(vars(module)["tau"])

    calls = [(True,), (False,), (False,), (True,), (False,)]
    like_plain(module.program, calls, drive=drive, plain_calls=ANY)
