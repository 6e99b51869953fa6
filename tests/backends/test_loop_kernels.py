"""Loop nests as kernels: what they compute, how they are left, and when they aren't used."""

import contextlib
import dataclasses
import math
import os
import random
import signal
import sys
import threading
import warnings
import weakref
from unittest.mock import ANY

import pytest
from harness import Fresh, Tolerance, assert_same, copies, like_plain

import graphlift

np = pytest.importorskip("numpy")
pytest.importorskip("numba")

ROUNDING = Tolerance(1e-10, 1e-12)
SCALE = 2.0
TOTAL = 0


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAPHLIFT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("graphlift.limits.COMPILING_WORK", 0)


def with_kernels(program, arguments, calls=4, **options):
    """Every call must enter a kernel, the first too."""
    options = {"compiled_calls": ANY, "tolerance": ROUNDING, **options}
    ran = like_plain(program, arguments, calls, backend="numba", **options)
    runs = [stats.kernel_runs for stats in ran.history]
    assert runs == sorted(set(runs)), graphlift.explain(ran.compiled)
    return ran


def loops_of(ran):
    return graphlift.explain(ran.compiled).loops


def data(call, *shape):
    return np.random.default_rng(call).random([size + call for size in shape])


def test_one_numba_kernel_serves_all_sizes_and_trip_counts():
    def smooth(x, times):
        for _ in range(times):
            for i in range(1, len(x) - 1):
                x[i] = max(x[i - 1], 0.5) / 2 + x[i + 1] / 2
        return x[-2]

    ran = with_kernels(smooth, lambda call: (data(call, 20), 100 + call), calls=12)
    assert ran.backend.regions == 1 and ran.compiled_calls >= 8 and ran.stats.breaks == 0
    assert [(loop.is_compiled, loop.obstacles) for loop in loops_of(ran)] == [(True, [])]


def test_numba_takes_a_short_loop_that_decides_on_data():
    def newton(x):
        guess = x[0]
        while abs(guess * guess - x[0]) > 1e-12:
            guess = (guess + x[0] / guess) / 2
        return guess

    with_kernels(newton, lambda call: (data(call, 3) + 50,))


def test_numba_takes_a_short_loop_whose_count_keeps_changing():
    def total(x, count):
        result = 0.0
        for i in range(count):
            result += x[i]
        return result

    calls = [(np.arange(40.0), count) for count in range(2, 30)]
    ran = like_plain(total, calls, backend="numba", plain_calls=ANY)
    assert ran.stats.kernel_runs > 15 and ran.history[-10].captures == ran.stats.captures


@pytest.mark.needs_no_backend("it tests that no kernel is compiled")
def test_a_short_loop_is_unrolled_with_numba_too():
    def twice(x):
        for _ in range(2):
            x = x * x + 1
        return x

    ran = like_plain(twice, [(np.ones(4),)] * 3, backend="numba", backend_runs=ANY)
    (loop,) = loops_of(ran)
    assert not loop.is_compiled and "unrolled" in loop.reason and ran.stats.graphs == 1


def test_numba_leaves_a_heavy_loop_to_graphs():
    def relax(x):
        while (x := np.sqrt(x + 1)).max() > 1.6181:
            pass
        for _ in range(70):
            x = x * 0.5 + 1
        return x

    ran = like_plain(relax, [(np.full(90_000, 9.0),)] * 3, backend="numba", tolerance=ROUNDING)
    assert ran.stats.kernel_runs == 0 and ran.stats.compiled_operations > 0


def test_numba_takes_a_heavy_loop_whose_sizes_move():
    def shrink(a):
        for k in range(len(a) - 1):
            a[k:, k:] *= math.cos(a[k, k])
        return a

    with_kernels(shrink, lambda call: (data(call, 400, 400),))


@pytest.mark.parametrize("pick", [50, -51, 0], ids=["beyond", "before", "zero"])
def test_a_late_error_reaches_its_handler_from_a_numba_kernel(pick):
    def gather(table, picks, out):
        total = 0
        try:
            for at, one in enumerate(picks):
                out[at] = table[one] * 2
                total += 1000 // int(one)
        except (IndexError, ZeroDivisionError) as error:
            return at, total, error
        return None

    def arguments(call):
        picks = np.full(3000, 7)
        picks[2900 + call] = pick
        return np.arange(50.0), picks, np.zeros(3000)

    with_kernels(gather, arguments, plain_calls=ANY)


def test_an_error_in_an_inlined_call_has_its_traceback_with_numba():
    def root(x, shift):
        shifted = x - shift
        return math.sqrt(shifted)

    def roots(xs, out):
        for i in range(len(xs)):
            out[i] = 1
            out[i] += root(xs[i], shift=0.5)

    calls = [(np.linspace(9, 0, 500 + call), np.zeros(600)) for call in range(3)]
    with_kernels(roots, copies(calls), may_raise=True, plain_calls=ANY)


def test_a_handled_error_comes_back_into_the_numba_kernel():
    def lookups(table, picks):
        total, missed = 0.0, []
        for one in picks:
            try:
                total += table[one]
            except IndexError:
                missed.append(one)
        return total, missed

    picks = np.arange(5000) % 10
    picks[1000::1000] = 99
    ran = with_kernels(lookups, lambda call: (data(call, 10), picks))
    assert ran.history[1].kernel_runs == 5 and ran.stats.fallbacks == 0
    assert [one.count for one in loops_of(ran)[0].obstacles] == [16]


def test_an_int_outgrows_a_numba_kernel_and_comes_back():
    def spike(count, late):
        x = total = 1
        for i in range(count):
            x = x * 2**62 if i == late else x % 1000 + 3
            total += x % 7
        return x, total

    calls = [(3000, 2999), (3001, 1500), (3002, -1), (3003, 20)]
    with_kernels(spike, calls)


def test_numba_gives_big_ints_to_python_for_good():
    def grow(count):
        product = 1
        for at in range(count):
            product = (product * 1_000_003 + at) % (2**89 - 1)
        return product

    calls = [(6000 + call,) for call in range(5)]
    ran = like_plain(grow, calls, backend="numba", plain_calls=ANY, backend_runs=ANY)
    (loop,) = loops_of(ran)
    assert not loop.is_compiled and "product * 1_000_003" in loop.obstacles[0].place.source
    assert f":{loop.obstacles[0].place.line} " in str(graphlift.explain(ran.compiled))


def test_an_unknown_call_leaves_a_heavy_nest_its_numba_kernel():
    def epochs(x, log):
        for epoch in range(70):
            for i in range(len(x)):
                x[i] = x[i] * 0.5 + epoch
            log[f"epoch {epoch}"] = 1

    ran = with_kernels(epochs, lambda call: (data(call, 2000), {}), calls=2, plain_calls=ANY)
    assert ran.history[1].kernel_runs >= 60


def test_variables_change_type_in_a_numba_kernel():
    def mixed(xs):
        total, best, last = 0, None, ()
        for x in xs:
            total += x
            if best is None or x > best:
                best, last = x, (total, x > 0.5)
        return total, best, last, min(total, 3), max(total, 10**6)

    kinds = [np.float64, np.float32, np.int8, np.bool_]
    calls = [((data(at, 300) * 9).astype(one),) for at, one in enumerate(kinds)]
    with np.errstate(over="ignore"):
        with_kernels(mixed, calls, may_raise=True, plain_calls=ANY)


def test_numba_takes_a_loop_whose_first_iteration_sets_things_up():
    class Box:
        pass

    def total(xs, box):
        result = 0.0
        for x in xs:
            box.last = result = result + x
        return result

    with_kernels(total, lambda call: (data(call, 200), Box()))


def test_a_variable_stays_unbound_after_a_numba_kernel():
    def find(xs, wanted):
        for x in xs:
            if x == wanted:
                found = x
        return found

    calls = [(np.arange(200), wanted) for wanted in (5, -1, 7, -1)]
    with_kernels(find, calls, may_raise=True, plain_calls=ANY)


def test_a_numba_kernel_sees_a_changed_global_default_and_callee(monkeypatch):
    def weigh(x, bias=1.0):
        return SCALE * x + bias

    def total(xs):
        result = 0.0
        for x in xs:
            result += weigh(x)
        return result

    def arguments(call):
        monkeypatch.setitem(globals(), "SCALE", [2.0, 3.0, 4, 4, 4][call])
        weigh.__defaults__ = (1.0 if call < 3 else 5.0,)
        if call == 4:
            weigh.__code__ = (lambda x, bias: x - bias).__code__
        return (data(call, 100),)

    with_kernels(total, arguments, calls=5)


def test_a_numba_kernel_writes_globals_cells_and_attributes():
    @dataclasses.dataclass(slots=True)
    class Slots:
        count: int = 0

    class Box:
        def __init__(self):
            self.time, self.log, self.slots, self.table = 0, [], Slots(), {"sum": 0.0}

        @property
        def half(self):
            return self.time / 2

    def make():
        cell, box = 0, Box()

        def run(xs):
            global TOTAL
            nonlocal cell
            TOTAL, same = 0, box
            for x in xs:
                TOTAL += 1
                cell += TOTAL
                box.time += 0.5
                same.slots.count += same.time > 20
                box.table["sum"] += x
                box.log.append((same.half, x))
            return TOTAL, cell, box

        return run

    with_kernels(Fresh(make), lambda call: (data(call, 100),))


def test_arrays_keep_their_identity_and_memory_through_a_numba_kernel():
    def rotate(a, b, rows):
        kept, first = [], a
        for i in range(len(rows)):
            a, b = b, a
            new = a + rows[i]
            view = alias = new[1:]
            if i % 25 == 0:
                kept.append(new)
                kept.append(view)
            b += 1
        return a, b, first, kept, view, alias, view.base is new, new.base

    with_kernels(
        rotate, lambda call: (np.zeros(3), np.ones(3), data(call, 100)[:, None] + [1, 2, 3])
    )


def test_an_older_array_outlives_those_that_numba_makes_after_it():
    def delay(x):
        a = b = c = d = e = f = x
        for _ in range(200):
            a, b, c, d, e, f = b, c, d, e, f, (a + f)[::-1] / 2
        return a, b, c, d, e, f

    with_kernels(delay, lambda call: (data(call, 5),))


def test_an_array_outlives_the_tuple_that_numpy_gave_a_numba_kernel():
    def factor(a):
        older = old = a
        for i in range(100):
            q, r = np.linalg.qr(a + i)
            older, old = old, q + 0 if i % 2 else r
            del q, r
            last = np.linalg.eigh(a + a.T)
            a = a + older / 8 + last.eigenvalues[0] / 99
        return a, last

    with_kernels(factor, lambda call: (np.eye(3) + call,), tolerance=Tolerance(1e-6, 1e-6))


def test_numba_drops_an_assumption_that_fails():
    def shift(x, y):
        for _ in range(100):
            x = x * 0.5 + y
        return x

    shapes = [((4,), (4,)), ((4,), (1,)), ((1,), (4,)), ((3, 4), (3, 4))]
    calls = [(np.ones(one), np.ones(other)) for one, other in shapes]
    with_kernels(shift, [*calls, (np.ones((4, 3)).T, np.ones((4, 3)).T), calls[0]])


def test_a_numba_kernel_draws_numpys_own_stream():
    def draws(rng, count):
        out = np.zeros((count, 3))
        for i in range(count):
            out[i] = rng.normal(1, 2, 3) + rng.integers(i + 1) + rng.poisson(2.0)
            out[i, 0] += np.random.rand() + np.random.randn() + random.random()
        return out

    def arguments(call):
        return np.random.Generator([np.random.PCG64, np.random.MT19937][call % 2](call)), 100

    with_kernels(draws, arguments, tolerance=None)


@pytest.mark.needs_no_backend("it tests that no kernel is compiled")
def test_numba_leaves_a_loop_to_numpy_if_that_must_raise():
    def shrink(x):
        with np.errstate(divide="raise"):
            for i in range(100):
                x = x / (90 - i)
        return x

    calls = [(np.ones(3),)] * 3
    options = {"may_raise": True, "plain_calls": ANY, "compiled_calls": ANY, "backend_runs": 0}
    ran = like_plain(shrink, calls, backend="numba", **options)
    assert "errstate" in loops_of(ran)[0].obstacles[0].what


@pytest.mark.needs_no_backend("it tests that no kernel is compiled")
def test_an_iterator_that_is_used_elsewhere_stays_itself_with_numba():
    def split(items):
        rest, total = iter(items), 0
        for item in enumerate(rest):
            total += item[1]
            if total > 9000:
                break
        return total, list(rest)

    calls = [(list(range(200 + call)),) for call in range(3)]
    options = {"plain_calls": ANY, "compiled_calls": ANY, "backend_runs": 0}
    ran = like_plain(split, calls, backend="numba", **options)
    assert "iterator" in loops_of(ran)[0].reason


def test_lists_change_under_a_numba_kernels_own_loop():
    def spread(queue, grid):
        push = queue.append
        for node in queue:
            if node < 300:
                push(node + 1)
                row = grid[node % 3]
                grid[node % 3] = [row[1], node / 2]
                row[0] = row.pop() if node % 2 else -1
        return row

    with_kernels(spread, lambda call: (list(range(230 - call, 300)), [[1, 2], [3, 4], [5, 6]]))


def test_a_strict_zip_raises_after_a_numba_kernel():
    def pairs(a, b, out):
        for i, (x, y) in enumerate(zip(reversed(a), b, strict=True), -3):
            out[i] = x * y

    calls = [(np.arange(200), [1.5] * size, np.zeros(300)) for size in (200, 199, 201)]
    with_kernels(pairs, copies(calls), may_raise=True, plain_calls=ANY)


def test_numba_takes_a_comprehension_and_a_loop_in_a_handler():
    def squares(xs):
        try:
            raise KeyError(1)
        except KeyError:
            total = 0
            for x in xs:
                total += x
            return [x * x for x in xs if x > 0.5], total, 1 / int(total > 1e9)

    with_kernels(squares, lambda call: (data(call, 200),), may_raise=True, plain_calls=ANY)


def test_numba_inlines_the_methods_of_a_few_objects():
    class Gain:
        def __init__(self, factor):
            self.factor, self.seen = factor, 0

        def apply(self, x):
            self.seen += 1
            return self.factor * x

    def chain(stages, xs):
        for i in range(len(xs)):
            for stage in stages:
                xs[i] = stage.apply(xs[i])

    def arguments(call):
        first = Gain(2.0)
        return [first, first if call == 2 else Gain(3), *[Gain(0.5)] * (call == 3)], data(call, 100)

    with_kernels(chain, arguments)


def test_a_numba_kernel_returns_from_a_test_at_its_header():
    def settle(a, x):
        while True:
            if np.linalg.norm(np.linalg.solve(a, x)) < 1e-9:
                return x
            x = x * 0.9

    ran = with_kernels(settle, lambda call: (np.eye(8) + call, np.ones(8)))
    assert ran.stats.kernel_runs < 20 and loops_of(ran)[0].is_compiled


def test_a_flag_can_make_a_call_in_a_numba_kernel_write():
    def count(rows, copies):
        total = 0.0
        for row in rows:
            total += (np.isnan(row) + np.nan_to_num(row, copy=copies)).sum()
        return total

    with_kernels(count, lambda call: (np.full((100, 2), np.nan), call % 2 == 0))


def test_objects_that_pass_through_a_numba_kernel_stay_themselves():
    def choose(pairs, pivot, numbers, a):
        hits, out, views = 0, [], []
        for pair, number in zip(pairs, numbers):
            best = pair
            hits += pair is pivot
            out.append(number)
            out.append(math.nan)
            views.append(view := a[1:])
            np.sort(a)
        return hits, best is pairs[-1], out[::2] == numbers, out.count(math.nan), views[-1] is view

    def arguments(call):
        pairs = [(at, 0.5) for at in range(200)]
        return pairs, pairs[150], [1.0] * 180 + [float("nan")] * 20, np.ones(3)

    with_kernels(choose, arguments, plain_calls=ANY)


def test_odd_operands_are_side_exits_of_a_numba_kernel():
    class Real(float):
        pass

    def odd(x, items, classes):
        total = 0.0
        for i in range(900):
            total += 8.0 ** (i / 7 % 30)
            if i == 500:
                total += round(x)
            if i == 600:
                total += isinstance(x, classes) + isinstance(items.append, type(len))
            if i < 0:
                total += (1, 2, 3)[1.0:] + math.factorial(10**8)
        return total

    with_kernels(odd, lambda call: (Real(2.5), [], (int,) * 17), tolerance=None)


def spin(flags, state):
    count = 0
    try:
        while not flags[0]:
            count += 1
            state[0] = count
    except KeyboardInterrupt:
        return "interrupted", count - state[0] in (0, 1)
    return "stopped", count > 0


@contextlib.contextmanager
def once_spinning(state, act):
    def wait_and_act():
        while state[0] < 10**6:
            pass
        act()

    thread = threading.Thread(target=wait_and_act, daemon=True)
    thread.start()
    yield
    thread.join()


@pytest.mark.parametrize("how", ["interrupted", "stopped"])
def test_a_numba_kernel_that_never_ends_can_be(how):
    compiled = graphlift.compile(spin, backend="numba")
    for _ in range(2):
        flags, state = np.zeros(1, bool), np.zeros(1, int)
        acts = {"interrupted": (os.kill, os.getpid(), signal.SIGINT), "stopped": (flags.fill, True)}
        with once_spinning(state, lambda: acts[how][0](*acts[how][1:])):  # noqa: B023
            assert compiled(flags, state) == (how, True)
    assert graphlift.stats(compiled).kernel_runs >= 2


def test_numba_kernels_in_threads_lose_no_update():
    class Counter:
        count = 0

    def add(counter, log, times):
        for i in range(times):
            counter.count += 1
            log.append(i)

    compiled, counter, log = graphlift.compile(add, backend="numba"), Counter(), []
    counter.count = 0
    for times in (100, 101, 102):
        compiled(counter, log, times)
    threads = [threading.Thread(target=compiled, args=(counter, log, 10**6)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert counter.count == len(log) == 3 * 10**6 + 303
    assert graphlift.stats(compiled).kernel_runs >= 6


def test_a_numba_kernel_goes_on_after_each_poll(monkeypatch):
    def inner(row):
        total = 0
        for x in row:
            total += x
        return total

    def sums(rows):
        out = []
        for at, row in enumerate(rows):
            out.append(inner(row) + at)
        return np.array(out)

    monkeypatch.setattr("graphlift.limits.SLICE_NANOSECONDS", 1)
    monkeypatch.setattr("graphlift.limits.SHORT_SLICE_NANOSECONDS", 1)
    ran = with_kernels(sums, lambda call: (data(call, 70, 9000),), calls=2)
    assert ran.stats.kernel_runs > 20


def test_a_numba_kernel_comes_from_the_disk_unless_it_is_damaged(tmp_path, monkeypatch):
    from graphlift.backends.numba import nests

    def total(xs):
        result = 0.0
        for x in xs:
            result += x
        return result

    assembled, assemble = [], nests._assemble
    monkeypatch.setattr(nests, "_assemble", lambda *args: assembled.append(1) or assemble(*args))

    def compilations():
        assert_same(graphlift.compile(total, backend="numba")(np.ones(99)), np.float64(99))
        return len(assembled)

    assert (compilations(), compilations()) == (1, 1)
    (file,) = tmp_path.rglob("*.region")
    file.write_bytes(file.read_bytes()[40:])
    assert compilations() == 2


def test_numba_compiles_in_the_first_call_only_what_repays_it(monkeypatch):
    def total(count):
        result = 0
        for i in range(count):
            result += i
        return result

    monkeypatch.setattr("graphlift.limits.COMPILING_WORK", 100_000)
    for count, runs in ((1000, [0, 0, 1, 2]), (100_000, [0, 1, 2, 3])):
        ran = like_plain(total, [(count,)] * 3, backend="numba", plain_calls=1 - runs[1])
        assert [stats.kernel_runs for stats in ran.history] == runs and ran.stats.breaks == 0


def test_a_write_that_raises_in_a_numba_kernel_is_made_once():
    def decay(x):
        errors = []
        try:
            raise KeyError
        except KeyError:
            for i in range(3000):
                x[0] = -1.0 if i % 1000 == 999 else 1.0
                x[1] = 9.0
                try:
                    x **= 0.3
                except RuntimeWarning as error:
                    errors.append((i, x[1], error))
        return errors

    with warnings.catch_warnings(action="error"):
        with_kernels(decay, lambda call: (np.ones(4),), plain_calls=ANY)


def test_numba_inlines_callable_objects_and_compiled_functions():
    class Line:
        def __call__(self, x, slope=2):
            return slope * x + 1

    halve = graphlift.compile(lambda x: x / 2)

    def apply(f, xs):
        for i in range(len(xs)):
            xs[i] = halve(f(xs[i], slope=3))

    ran = with_kernels(apply, lambda call: (Line(), data(call, 100)))
    assert loops_of(ran)[0].obstacles == []


def test_a_numba_kernel_sees_a_replaced_call_of_a_compiled_function(monkeypatch):
    def total(f):
        result = 0
        for i in range(100):
            result += f(i)
        return result

    step, compiled = graphlift.compile(lambda x: x + 1), graphlift.compile(total, backend="numba")
    assert [compiled(step) for _ in range(2)] == [5050] * 2
    assert graphlift.stats(compiled).kernel_runs == 2
    call = type(compiled).__call__
    monkeypatch.setattr(type(step), "__call__", lambda self, *args: 7, raising=False)
    # Before Python 3.12, CPython itself goes on using the class's vectorcall.
    if sys.version_info >= (3, 12):
        assert call(compiled, step) == total(step) == 700


def test_a_list_that_shrinks_and_grows_keeps_its_place_after_a_numba_kernel():
    def churn(items, seen):
        for item in items:
            seen.append(item)
            if item == 99:
                items.pop()
                items.extend([-1])

    with_kernels(churn, lambda call: (list(range(100)), []), plain_calls=ANY)


def test_a_numba_kernel_keeps_nothing_alive():
    def walk(x, held):
        for _ in range(100):
            x = np.sort(x) + 1
            held[0] = x[1:]
        return x

    compiled = graphlift.compile(walk, backend="numba")
    for _ in range(3):
        given, held = np.ones(4), [None]
        references = [weakref.ref(one) for one in (given, compiled(given, held))]
        del given, held
        assert [reference() for reference in references] == [None, None]
    assert graphlift.stats(compiled).kernel_runs >= 3


def test_numba_takes_the_loops_of_an_object_that_has_a_forward_method():
    class Layer:
        def __call__(self, x):
            return self.forward(x)

        def forward(self, x):
            total = 0.0
            for item in x:
                total += item * item
            return total

    fast = graphlift.compile(Layer(), backend="numba")
    assert [fast(np.ones(999)) for _ in range(3)] == [999] * 3
    assert graphlift.stats(fast).kernel_runs
