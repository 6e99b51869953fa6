import dis
import gc
import sys
import traceback
import weakref

import pytest

from graphlift_native import NULL, InstructionIndex, reraise, resume


class Thing:
    pass


def offset_of(function, opname):
    return next(i.offset for i in dis.get_instructions(function) if i.opname == opname)


def start(function, slots, handled=None, **options):
    """Resume just after the function's first RESUME."""
    offsets = [i.offset for i in dis.get_instructions(function)]
    offset = offsets[offsets.index(offset_of(function, "RESUME")) + 1]
    return resume(function.__code__, function.__globals__, offset, slots, handled, **options)


def test_the_frame_is_the_plain_one():
    def look(a):
        frame = sys._getframe()
        return frame.f_code, frame.f_globals, frame.f_back, frame.f_locals["a"]

    offset = offset_of(look, "RESUME")
    found = resume(look.__code__, globals(), offset, [5, NULL], None)
    assert found == (look.__code__, globals(), sys._getframe(), 5)
    assert found[0] is look.__code__


def test_the_frame_alone_owns_its_slots():
    def drop(thing, reference):
        del thing
        return reference()

    slots = [Thing()]
    slots.append(weakref.ref(slots[0]))
    assert start(drop, slots) is None
    assert slots == []


def test_reference_counts_are_unchanged():
    def either(thing, fail):
        if fail:
            raise KeyError
        return thing

    thing, handled = Thing(), ValueError()
    watched = (thing, handled, either.__code__, globals())

    def rounds():
        for _ in range(20):
            start(either, [thing, False], handled)
            with pytest.raises(KeyError):
                start(either, [thing, True], handled)
            with pytest.raises(OSError, match="thrown"):
                start(either, [thing, False], handled, throw=OSError("thrown"))
        gc.collect()
        return [sys.getrefcount(each) for each in watched]

    assert rounds() == rounds()


def test_a_frame_outlives_its_run_and_is_collected():
    def escape(thing):
        thing.frame = sys._getframe()
        gc.collect()
        return thing

    thing = start(escape, [Thing()])
    assert thing.frame.f_locals == {"thing": thing}
    assert thing.frame.f_back.f_code is start.__code__
    reference = weakref.ref(thing)
    del thing
    gc.collect()
    assert reference() is None


def test_an_unbound_cell_is_an_empty_one():
    value = 1

    def read():
        return value

    with pytest.raises(NameError, match="value"):
        start(read, [NULL])


def test_the_prologue_is_not_run_again():
    def outer(a):
        return (lambda: a)()

    def cell_of(value):
        return (lambda: value).__closure__[0]

    assert resume(outer.__code__, globals(), 0, [cell_of(7)], None) == 7


def test_handled_exception_is_the_frames_own():
    def current():
        return sys.exception()

    own = KeyError()
    try:
        raise ValueError("caller's")
    except ValueError as callers:
        assert start(current, [], own) is own
        assert start(current, []) is callers
        assert sys.exception() is callers
    assert sys.exception() is None


def test_a_thrown_exception_keeps_its_context_and_traceback():
    def victim(a):
        return a

    def source():
        raise KeyError

    try:
        source()
    except KeyError as caught:
        error = caught
    with pytest.raises(KeyError) as raised:
        start(victim, [3], ValueError(), throw=error)
    assert raised.value is error
    assert error.__context__ is None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    assert [frame.f_code.co_name for frame in frames][-3::2] == ["victim", "source"]
    assert frames[-3].f_locals == {"a": 3}


def test_a_thrown_stop_iteration_stays_one():
    with pytest.raises(StopIteration):
        start(lambda: None, [], throw=StopIteration())


def test_a_class_body_runs_in_its_namespace():
    code = compile("b = a + 1", "<body>", "exec")
    namespace = {"a": 1}
    resume(code, {}, 0, [], None, namespace=namespace)
    assert namespace == {"a": 1, "b": 2}
    with pytest.raises(ValueError, match="pass its namespace"):
        resume(code, {}, 0, [], None)


@pytest.mark.parametrize("install", [sys.setprofile, sys.settrace])
def test_hooks_see_a_call_for_the_return(install):
    def watched(a):
        return a

    events = []

    def hook(frame, event, _):
        if frame.f_code is watched.__code__ and event != "line":
            events.append(event)
        return hook

    install(hook)
    try:
        start(watched, [1])
    finally:
        install(None)
    assert events == ["call", "return"]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_monitoring_is_switched_on_and_off_for_resumed_code():
    def watched(a):
        a += 1
        return a

    monitoring, tool, seen = sys.monitoring, 4, []

    def record(code, _, value):
        if code is watched.__code__:
            seen.append(value)

    monitoring.use_tool_id(tool, "test")
    try:
        monitoring.register_callback(tool, monitoring.events.PY_RETURN, record)
        monitoring.register_callback(tool, monitoring.events.PY_UNWIND, record)
        monitoring.set_events(tool, monitoring.events.PY_RETURN | monitoring.events.PY_UNWIND)
        assert start(watched, [1]) == 2
        monitoring.set_events(tool, 0)
        assert start(watched, [2]) == 3
    finally:
        monitoring.set_events(tool, 0)
        monitoring.free_tool_id(tool)
    assert seen == [2]


def test_reraise_changes_nothing():
    try:
        raise KeyError
    except KeyError as caught:
        error = caught
    original = error.__traceback__
    try:
        raise ValueError
    except ValueError:
        with pytest.raises(KeyError):
            reraise(error)
    assert error.__context__ is None
    assert error.__traceback__.tb_next is original
    with pytest.raises(TypeError, match="exception instance"):
        reraise(KeyError)


def sample(a, b):
    for _ in a:
        try:
            b = a + b
        except KeyError:
            return lambda: a
    return b


CODE = sample.__code__
ADD = offset_of(sample, "BINARY_OP")


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"code": sample}, TypeError, "code must be a code object"),
        ({"globals": []}, TypeError, "globals must be a dict"),
        ({"offset": 3}, ValueError, "not an even number"),
        ({"offset": -2}, ValueError, "not an even number"),
        ({"offset": len(CODE.co_code)}, ValueError, "the length of sample"),
        ({"offset": ADD + 2}, ValueError, "inline cache"),
        ({"slots": (NULL,) * 3}, TypeError, "slots must be a list"),
        ({"slots": [NULL]}, ValueError, "3 slots for its locals"),
        ({"slots": [NULL] * 99}, ValueError, "but got 99"),
        ({"slots": [NULL, InstructionIndex(0), NULL]}, ValueError, "must be on the stack"),
        ({"slots": [NULL] * 3 + [InstructionIndex(9999)]}, ValueError, "lie within sample"),
        ({"handled": KeyError}, TypeError, "handled must be an exception instance"),
        ({"throw": "error"}, TypeError, "throw must be an exception instance"),
        ({"offset": ADD, "throw": KeyError()}, ValueError, "needs [12] stack items, not 0"),
        ({"generator": 1}, TypeError, "generator must be a generator"),
    ],
)
def test_misuse_is_refused_and_leaves_the_slots(change, kind, message):
    arguments = {"code": CODE, "globals": {}, "offset": 0, "slots": [NULL] * 3, "handled": None}
    arguments |= change
    count = len(arguments["slots"])
    with pytest.raises(kind, match=message):
        resume(**arguments)
    assert len(arguments["slots"]) == count


def test_a_free_variable_needs_a_cell():
    value = 1
    with pytest.raises(TypeError, match=r"slot 0 \('value'\) .* must be a cell, not int"):
        start(lambda: value, [1])


def test_generators_and_coroutines_need_more_than_a_frame():
    def generator():
        yield

    async def coroutine():
        pass

    with pytest.raises(ValueError, match="pass the generator"):
        start(generator, [])
    with pytest.raises(ValueError, match="asynchronous"):
        start(coroutine, [])
