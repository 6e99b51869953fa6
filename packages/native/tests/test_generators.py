import gc
import inspect
import sys
import weakref

import pytest

from graphlift_native import (
    CREATED,
    FINISHED,
    NULL,
    RUNNING,
    SUSPENDED,
    generator_state,
    new_generator,
    resume,
    set_generator_state,
)


class Thing:
    pass


def moved(generator):
    """A new generator with the state of `generator`, which is left finished."""
    status, code, globals_, offset, slots, handled = generator_state(generator)
    copy = new_generator(code, globals_, generator.__name__, generator.__qualname__)
    set_generator_state(copy, status, offset, slots, handled)
    set_generator_state(generator, FINISHED)
    return copy


def send_by_resuming(generator, value, throw=None):
    _, code, globals_, offset, slots, handled = generator_state(generator)
    set_generator_state(generator, RUNNING)
    if throw is not None:
        offset -= 2  # The yield raises it.
    return resume(code, globals_, offset, [*slots, value], handled, throw, generator)


def inner(log):
    try:
        log.append((yield "inner 1"))
        yield "inner 2"
    except KeyError:
        yield "inner caught"
    finally:
        log.append("inner closed")
    return "inner result"


def outer(log):
    total = 0

    def read():
        return total

    try:
        for i in range(2):
            total += (yield i) or 1
        log.append((yield from inner(log)))
        try:
            raise ValueError("handled")
        except ValueError:
            yield repr(sys.exception())
            yield repr(sys.exception())
    finally:
        log.append(read())
    return "end"


ACTIONS = {
    "next": next,
    "send": lambda generator: generator.send(5),
    "throw": lambda generator: generator.throw(KeyError("thrown")),
    "close": lambda generator: generator.close(),
}


def observe(generator, action):
    seen = [inspect.getgeneratorstate(generator), type(generator.gi_yieldfrom)]
    if generator.gi_frame is not None:
        seen += [generator.gi_frame.f_lasti, sorted(generator.gi_frame.f_locals)]
    try:
        return [*seen, action(generator)]
    except Exception as error:
        return [*seen, repr(error), repr(error.__context__)]


@pytest.mark.parametrize("name", ACTIONS)
@pytest.mark.parametrize("steps", range(7))
def test_a_generator_moved_at_every_stop_behaves_like_the_original(steps, name):
    def history(move):
        log = []
        generator = outer(log)
        for action in [next] * steps + [ACTIONS[name]] + [next] * 7:
            if generator_state(generator)[0] != FINISHED:
                generator = move(generator)
            log.append(observe(generator, action))
        return log

    assert history(moved) == history(lambda generator: generator)


def test_resuming_in_a_generator_is_like_send():
    plain_log, log = [], []
    expected = [(True, value) for value in outer(plain_log)] + [(False, "end")]
    generator = outer(log)
    found = []
    for _ in expected:
        found.append(send_by_resuming(generator, None))
        assert generator_state(generator)[0] == (SUSPENDED if found[-1][0] else FINISHED)
        assert sys.exception() is None
    assert (found, log) == (expected, plain_log)
    assert generator.gi_frame is None


def test_cpython_carries_on_from_a_resumption():
    generator = outer([])
    assert send_by_resuming(generator, None) == (True, 0)
    assert list(generator) == list(outer([]))[1:]


def test_throwing_into_a_generator():
    log = []
    generator = inner(log)
    next(generator)
    assert send_by_resuming(generator, None, KeyError()) == (True, "inner caught")
    with pytest.raises(OSError, match="again") as raised:
        send_by_resuming(generator, None, OSError("again"))
    assert raised.value.__context__ is None
    assert (generator_state(generator)[0], log) == (FINISHED, ["inner closed"])


@pytest.mark.parametrize("throw", [None, StopIteration()])
def test_stop_iteration_becomes_runtime_error(throw):
    def stops():
        yield
        raise StopIteration

    generator = stops()
    next(generator)
    with pytest.raises(RuntimeError, match="generator raised StopIteration") as raised:
        send_by_resuming(generator, None, throw)
    assert isinstance(raised.value.__cause__, StopIteration)
    assert generator_state(generator) == (FINISHED, None, None, None, None, None)


def test_a_new_generator_is_running_and_can_be_dropped(monkeypatch):
    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    generator = new_generator(outer.__code__, globals(), "name", "qualified")
    assert (generator.__name__, generator.__qualname__) == ("name", "qualified")
    assert (generator.gi_code, generator.gi_running) == (outer.__code__, True)
    assert generator.gi_yieldfrom is None
    assert generator.gi_frame.f_locals == {}
    assert generator_state(generator) == (RUNNING, None, None, None, None, None)
    for action in ACTIONS.values():
        with pytest.raises(ValueError, match="already executing"):
            action(generator)
    reference = weakref.ref(generator)
    del generator
    gc.collect()
    assert (reference(), unraisable) == (None, [])


def test_a_created_generator_needs_no_offset():
    log = []
    generator = new_generator(inner.__code__, globals(), "inner", "inner")
    set_generator_state(generator, CREATED, slots=[log])
    assert generator_state(generator) == generator_state(inner(log))
    assert list(generator) == ["inner 1", "inner 2"]


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_dropping_a_moved_generator_closes_it_once(in_a_cycle):
    closed = []

    def holds(thing):
        try:
            yield
        finally:
            closed.append(True)

    thing = Thing()
    original = holds(thing)
    next(original)
    copy = moved(original)
    if in_a_cycle:
        thing.generator = copy
    reference = weakref.ref(thing)
    del original, thing
    assert closed == []
    del copy
    gc.collect()
    assert (closed, reference()) == ([True], None)


def test_reference_counts_are_unchanged():
    log = []

    def rounds():
        for _ in range(20):
            generator = moved(outer(log))
            while send_by_resuming(generator, None)[0]:
                assert generator.gi_frame is not None
                generator = moved(generator)
        del generator
        gc.collect()
        return [sys.getrefcount(each) for each in (log, outer.__code__, globals())]

    assert rounds() == rounds()


def test_a_generator_that_cpython_is_executing_is_refused():
    def overwrite():
        with pytest.raises(ValueError, match="CPython is executing"):
            set_generator_state(generator, FINISHED)
        return "refused"

    def direct():
        yield overwrite()

    def delegate():
        try:
            yield
        except KeyError:
            yield overwrite()

    def delegating():
        yield from delegate()

    generator = direct()
    assert next(generator) == "refused"
    generator = direct()
    assert send_by_resuming(generator, None) == (True, "refused")
    generator = delegating()
    next(generator)
    assert generator.throw(KeyError()) == "refused"


def test_misuse_is_refused_and_changes_nothing():
    generator = outer([])
    for _ in range(3):
        next(generator)
    state = _, code, _, offset, slots, _ = generator_state(generator)
    for arguments, message in [
        ((7,), "status must be"),
        ((SUSPENDED, offset + 2, slots), "does not follow a YIELD_VALUE"),
        ((CREATED, offset, slots), "does not follow a RETURN_GENERATOR"),
        ((SUSPENDED, offset, ()), "slots for its locals"),
        ((SUSPENDED, offset, slots[:4]), "needs its delegate"),
    ]:
        with pytest.raises(ValueError, match=message):
            set_generator_state(generator, *arguments)
    with pytest.raises(ValueError, match="status RUNNING"):
        resume(code, globals(), offset, [*slots, None], None, generator=generator)
    assert generator_state(generator) == state

    set_generator_state(generator, RUNNING)
    with pytest.raises(ValueError, match="other code or globals"):
        resume(inner.__code__, globals(), 2, [[], None], None, generator=generator)
    with pytest.raises(ValueError, match="after the RETURN_GENERATOR"):
        resume(code, globals(), 0, [NULL] * 4, None, generator=generator)
    set_generator_state(generator, FINISHED)
    with pytest.raises(ValueError, match="finished generator"):
        set_generator_state(generator, RUNNING)
    with pytest.raises(TypeError, match="must be a generator, not list"):
        generator_state([])
    with pytest.raises(ValueError, match="not the code of a generator"):
        new_generator(moved.__code__, {}, "moved", "moved")


@pytest.mark.parametrize("items", [[1, 2, 3], (1, 2, 3), "abc", b"abc"])
def test_a_loop_over_a_sequence_shows_the_same_iterator_each_time(items):
    generator = (item for item in items)
    next(generator)
    cls = type(iter(items))
    first, second = (
        [one for one in generator_state(generator)[4] if type(one) is cls] for _ in "12"
    )
    assert first == second and first[-1].__length_hint__() == 2
    assert list(moved(generator)) == list(items[1:])
