import functools
import itertools
import operator
import subprocess
import sys
from unittest import mock

import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from graphlift_guards import GuardSet, ShapeEnv, shapes
from graphlift_sources import local

OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
TREES = st.recursive(
    st.one_of(st.sampled_from("abc"), st.integers(-4, 6)),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=5,
)
VALUES = st.tuples(st.integers(0, 6), st.integers(0, 6), st.integers(-6, 6))


def fold(tree, leaves, combine):
    if type(tree) is tuple:
        return combine(tree[0], fold(tree[1], leaves, combine), fold(tree[2], leaves, combine))
    return leaves["abc".index(tree)] if type(tree) is str else tree


def environment(hints=(4, 6, -3)):
    env = ShapeEnv()
    lows = (0, 0, None)
    return env, [env.symbol(local("abc"[at], at), hints[at], lows[at]) for at in range(3)]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(COMPARISONS), TREES, TREES), min_size=1, max_size=3),
    TREES,
    VALUES,
    st.lists(VALUES, min_size=25, max_size=25),
    st.sampled_from([1, 2, shapes._EXPRESSION_SIZE]),
)
def test_whatever_passes_the_guards_gets_pythons_answers(questions, tree, hints, others, budget):
    with mock.patch.object(shapes, "_EXPRESSION_SIZE", budget):
        check_against_python(questions, tree, hints, others)


def check_against_python(questions, tree, hints, others):
    env, symbols = environment(hints)
    try:
        answers = [
            env.decide(compare, fold(left, symbols, env.apply), fold(right, symbols, env.apply))
            for compare, left, right in questions
        ]
        expression = fold(tree, symbols, env.apply)
    except ZeroDivisionError:
        return
    low, high = env.bounds(expression)
    program = GuardSet(env.guards).lower([env.source_of(expression)])
    assert program(*hints) == (env.hint(expression),)
    for values in (hints, *others):
        if (found := program(*values)) is not None:
            assert found == (fold(tree, values, operator.call),)
            assert (low is None or low <= found[0]) and (high is None or found[0] <= high)
            for answer, (compare, *sides) in zip(answers, questions):
                assert answer == compare(*[fold(side, values, operator.call) for side in sides])


def test_what_ranges_settle_needs_no_guard():
    env, (a, b, c) = environment()
    assert env.decide(operator.ge, a * b + 1, 1)
    assert not env.decide(operator.lt, env.apply(operator.mod, c, 3), 0)
    assert env.apply(operator.floordiv, 6 * a * b + 2, 3) == 2 * a * b
    assert env.guards == []


def test_guards_narrow_ranges_and_merge_symbols():
    env, (a, b, c) = environment((4, 4, 9))
    assert env.decide(operator.gt, a, 2) and env.decide(operator.le, 2 * a, 21)
    assert env.bounds(a) == (3, 10)
    assert env.decide(operator.eq, a, b) and env.simplify(a - b) == 0
    assert env.decide(operator.ge, b, 1)
    assert len(env.guards) == 3
    assert env.specialise(c) == 9 and env.simplify(c + a) == a + 9


def test_divisibility_cancels_a_division():
    env, (_, b, _) = environment()
    assert env.decide(operator.eq, env.apply(operator.mod, b, 3), 0)
    assert env.apply(operator.mul, env.apply(operator.floordiv, b, 3), 6) == 2 * b


def test_guards_never_wrap():
    env, (a, b, _) = environment()
    assert env.decide(operator.gt, a * b, 0)
    program = GuardSet(env.guards).lower()
    assert program(2**32, 2**32, 0) == () and program(2**32, 0, 0) is None


def test_require_takes_sympy_relations():
    env, (a, b, _) = environment()
    env.require(sympy.And(a >= 2, sympy.Ne(b, 1), sympy.Or(sympy.Eq(a, b), a < b)))
    program = GuardSet(env.guards).lower()
    passing = [program(*v, 0) is not None for v in ((2, 3), (1, 3), (3, 3))]
    assert passing == [True, False, False]
    with pytest.raises(ValueError, match="not a relation that holds"):
        env.require(a > b)


def test_a_run_time_symbol_can_be_assumed_but_not_guarded():
    env, _ = environment()
    count = env.symbol(None, 0, low=0)
    assert env.known(operator.gt, count, 0) is None
    env.assume(operator.ge, count, 2)
    assert env.known(operator.gt, count, 0) is True
    with pytest.raises(ValueError, match="only at run time"):
        env.source_of(count)


def long_sum(apply, decide, sizes):
    total = 0
    for size in sizes:
        before, total = total, apply(operator.add, total, size)
        decide(operator.lt, before, total)
    return total


def deep_nest(apply, decide, sizes):
    n = sizes[0]
    for _ in sizes:
        n = apply(operator.add, apply(operator.floordiv, n, 2), apply(operator.mod, n, 3))
        n = apply(operator.add, n, sizes[1])
        decide(operator.gt, n, 1)
    return n


def product_of_sums(apply, decide, sizes):
    return functools.reduce(lambda p, n: apply(operator.mul, p, apply(operator.add, n, 1)), sizes)


def repeated_squares(apply, decide, sizes):
    n = apply(operator.mod, sizes[0], 3)  # It is 1, and may be 2.
    for _ in sizes:
        n = apply(operator.mul, n, n)
        decide(operator.gt, n, 0)
    return n


def equalities(apply, decide, sizes):
    for older, newer in itertools.pairwise(sizes):
        decide(operator.eq, apply(operator.add, older, 3), newer)
    return sizes[-1]


def equalities_from_the_end(apply, decide, sizes):
    for newer, older in itertools.pairwise(sizes[::-1]):
        decide(operator.eq, apply(operator.add, older, 3), newer)
    return sizes[-1]


def remainders(apply, decide, sizes):
    for size in sizes:
        decide(operator.eq, apply(operator.mod, apply(operator.sub, size, 1), 3), 0)
    return apply(operator.floordiv, sizes[-1], 3)


@pytest.mark.parametrize(
    "program",
    [
        *(long_sum, deep_nest, product_of_sums, repeated_squares),
        *(equalities, equalities_from_the_end, remainders),
    ],
)
def test_the_work_is_linear_in_the_program(program):
    def calls_made(count):
        env, hints, calls = ShapeEnv(), range(4, 4 + 3 * count, 3), itertools.count()
        sizes = [env.symbol(local(f"n{at}", at), hint, low=0) for at, hint in enumerate(hints)]
        sympy.core.cache.clear_cache()
        profile = sys.getprofile()
        sys.setprofile(lambda *_: next(calls))
        try:
            result = program(env.apply, env.decide, sizes)
        finally:
            sys.setprofile(profile)
        check = GuardSet(env.guards).lower([env.source_of(result)])
        for values in (hints, [hint + 3 for hint in hints]):
            assert check(*values) == (program(operator.call, operator.call, values),)
        return next(calls)

    assert calls_made(150) < 4.5 * calls_made(50)


def test_a_large_power_is_not_expanded():
    env, (a, b, _) = environment((4, 6, 0))
    assert env.decide(operator.gt, (a + b + 1) ** 500, 2**1000)
    program = GuardSet(env.guards).lower()
    assert program(9, 1, 0) == () and program(1, 1, 0) is None
    assert env.bounds(a * 10**400 + b) == (0, None)


def test_a_symbol_that_an_equality_ties_to_a_fixed_one_is_fixed():
    fixed = []
    env, (a, b, c) = environment((4, 5, 9))
    env.on_fixed = fixed.append
    assert env.decide(operator.eq, a + b, c) and env.decide(operator.eq, a + 1, b)
    assert fixed == [] and env.specialise(a) == 4
    assert set(fixed) == {a, b, c}


def test_bad_hint_is_refused():
    with pytest.raises(ValueError, match="hint of n"):
        ShapeEnv().symbol(local("n", 0), -1, low=0)


def test_sympy_is_imported_only_when_asked_for():
    script = "import sys, graphlift_guards; assert 'sympy' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
