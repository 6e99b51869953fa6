"""A decision on a changing int whose arms only compute ints is one expression, with no guard."""

import random
import types
from unittest.mock import ANY

import numpy as np
import pytest
from harness import Fresh, assert_whole, like_plain

import graphlift

LAYER = types.SimpleNamespace(stride=(2, 3), kernel=5)
LEAST = 2


def same_padding(x):
    for stride in (2, 3, 2):
        if len(x) % stride == 0:
            pad = max(3 - stride, 0)
        else:
            pad = max(3 - len(x) % stride, 0)
        x = np.pad(x, (pad // 2, pad - pad // 2))[::stride]
    return x


def expression(x):
    return np.pad(x, 4 - len(x) % 4 if len(x) % 4 else 0)


def one_arm(x):
    size = len(x)
    if size % 3:
        size += 3 - size % 3
    return np.resize(x, 1) + size


def chain(x):
    n = len(x)
    if n % 4 == 0 and n > 12:
        left, right = 1, 2
    elif not n % 3 or 8 < n < 12:
        left, right = n % 5, LEAST
    else:
        left = right = min(n % 7, 3)
    return np.pad(x, (left, right))


def tuples(x):
    widths = (0, 1) if len(x) % 2 else (len(x) % 3, 0)
    return np.pad(x, widths), widths


def settings(x):
    if x.shape[0] % LAYER.stride[1] == 0:
        pad = LAYER.kernel - LAYER.stride[1]
    else:
        pad = LAYER.kernel - x.shape[0] % LAYER.stride[1]
    return np.pad(x, pad)


def _rounded(size, step):
    if size % step == 0:
        return 0
    return step - size % step


def returns(x):
    return np.pad(x, (_rounded(len(x), 4), len(x) % 3 or 3))


def end_of_loop(x):
    total, n = 0, len(x)
    for step in (2, 3, 5):
        if n % step:
            total += 1
        else:
            total -= step
    return x * total


def short_tail(x):
    if len(x) % 2:
        gain = 2
    else:
        gain = 3
    return x * gain


SIZES = [(np.arange(float(size)),) for size in range(7, 31)]
PROGRAMS = same_padding, expression, one_arm, chain, tuples, settings, returns, end_of_loop


@pytest.mark.parametrize("program", [*PROGRAMS, short_tail])
def test_every_size_shares_one_capture(program):
    ran = like_plain(program, SIZES)
    assert_whole(ran)
    assert ran.stats.captures == 2


def test_an_int_that_is_no_size_is_selected_too():
    def decay(x, step):
        return x * (step % 7 if step % 3 else -step)

    steps = [*range(1, 12), -4, 0, 2**70]
    assert like_plain(decay, [(np.ones(2), step) for step in steps]).stats.captures <= 3


def test_what_either_arm_read_is_guarded():
    def arguments(call):
        LAYER.kernel = 5 + call // 6
        return (np.ones(7 + call),)

    try:
        assert like_plain(settings, arguments, calls=24).stats.captures == 3
    finally:
        LAYER.kernel = 5


def divides(x, n):
    return x * (12 // n if n else 7)


def raises_in_one_arm(x, n):
    return x * (12 // (n % 2) if n > 3 else 1)


def unbound_in_one_arm(x, n):
    if n % 2:
        gain = 2
    return x * gain


def missing_in_one_arm(x, n):
    return x * (LAYER.absent if n % 3 == 0 else LAYER.stride[2] if n % 3 == 1 else 4)


def mixed_types(x, n):
    return (1 if n % 2 else 1.0), (True if n % 3 else 1), x * 2


def needs_the_value(x, n):
    return [x * step for step in range(2 if n % 2 else 3)]


@pytest.mark.parametrize(
    "program",
    [
        divides,
        raises_in_one_arm,
        unbound_in_one_arm,
        missing_in_one_arm,
        mixed_types,
        needs_the_value,
    ],
)
def test_arms_that_are_more_than_int_arithmetic_keep_their_guard(program):
    calls = [(np.ones(2), n) for n in (1, 2, 5, 0, 3, 4, 6, 8) * 2]
    like_plain(program, calls, may_raise=True, plain_calls=ANY)


def test_the_arm_that_is_not_taken_runs_no_code():
    def make():
        class Layer:
            reads = 0

            @property
            def width(self):
                self.reads += 1
                return 3

        layer = Layer()
        return lambda x: (x * (layer.width if len(x) % 2 else 1), layer.reads)

    like_plain(Fresh(make), SIZES)


def test_a_replaced_builtin_is_noticed(monkeypatch):
    def arguments(call):
        if call == 5:
            monkeypatch.setitem(globals(), "min", lambda *pair: 4)
        return (np.ones(7 + call),)

    like_plain(chain, arguments, calls=20)


def test_a_marked_size_stays_free():
    n = graphlift.Dim("n", min=4)
    program = graphlift.export(expression, (np.ones(7),), dims={"x": {0: n}})
    for (x,) in SIZES:
        assert np.array_equal(program(x), expression(x))


def _term(draw, depth):
    if not depth or draw.random() < 0.2:
        return draw.choice(["n", "a", "b", "k", "1", "2", "3", "-2"])
    left, right = _term(draw, depth - 1), _term(draw, depth - 1)
    forms = ["({} + {})", "({} - {})", "({} % 3 * {})", "({} // 2)", "max({}, {})", "({} or {})"]
    forms += ["({} % 2 and {})", "({} if " + _test(draw, depth - 1) + " else {})", "({} % {})"]
    return draw.choice(forms).format(left, right)


def _test(draw, depth):
    forms = ["{} % 2", "{} < {}", "{} % 3 == {}", "not {}", "0 < {} <= {}", "{} % 2 or {} > 4"]
    return draw.choice(forms).format(_term(draw, depth), _term(draw, depth))


@pytest.mark.parametrize("seed", range(25))
def test_generated_branches(seed):
    draw = random.Random(seed)
    lines = ["def program(x, k):", " n = len(x); a = n % 4; b = 1"]
    for _ in range(2):
        lines += [f" if {_test(draw, 1)}:", f"  {draw.choice('ab')} = {_term(draw, 2)}"]
        lines += [" else:", f"  a, b = b, {_term(draw, 1)}"] * draw.randrange(2)
    lines += [" return np.pad(x, abs(a) % 3), a, b"]
    exec("\n".join(lines), space := {"np": np})
    calls = [(np.ones(draw.randrange(1, 12)), draw.randrange(-3, 6)) for _ in range(12)]
    like_plain(space["program"], calls * 2, may_raise=True, plain_calls=ANY)


LIMIT = 10**6


def is_the_limit(n):
    return (LIMIT if n > 3 else n) is LIMIT


def is_the_constant(n):
    zeros = (0, 0)
    return ((0, 0) if n > 3 else (1, 1)) is zeros


def is_one_tuple(n):
    if n > 3:
        first = second = n, 1
    else:
        first, second = (n, 2), (n, 3)
    return first is second


@pytest.mark.parametrize("program", [is_the_limit, is_the_constant, is_one_tuple])
def test_a_selected_value_is_the_object_of_its_arm(program):
    like_plain(program, [(n,) for n in (1, 2, 3, 4, 5, 0, 6)])
