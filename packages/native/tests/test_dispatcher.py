import gc
import itertools
import operator
import signal
import sys
import threading
import weakref

import pytest

from graphlift_native import Dispatcher, Entry, Exit, Segment, Site


class Thing:
    pass


class Handler:
    """Ends the call, with a description of why it was asked."""

    def missed(self, entry, slots):
        return None, ("missed", entry, slots)

    def failed(self, segment, slots, error):
        return None, ("failed", segment, slots, error, sys.exception())

    def raised(self, exit, slots, error):
        return None, ("raised", exit, slots, error, sys.exception())

    def code_changed(self):
        return Entry()


def always(*slots):
    return slots


def entry_of(*segments):
    entry = Entry()
    for segment in segments:
        entry.add(segment)
    return entry


def dispatcher_of(*segments, function=lambda x: ("plain", x), handler=None):
    return Dispatcher(function, (), entry_of(*segments), handler or Handler())


def breaking(fn, site=None, then=always):
    """A segment that breaks for fn(x) and keeps x, then returns then(x, result)."""
    after = entry_of(Segment(always, then, None))
    return Segment(always, lambda x: (fn, (x,), None, (x,)), Exit(after, site))


def test_each_segment_counts_its_own_runs():
    even = Segment(lambda x: None if x % 2 else (x,), always, None)
    odd = breaking(abs)
    odd.__init__(lambda x: (x,) if x % 2 else None, odd.runner, odd.exit)
    fast = dispatcher_of(even, odd)
    for x in range(5):
        fast(x)
    (after,) = odd.exit.entry.segments
    assert (even.hits, odd.hits, after.hits, fast.hits) == (3, 2, 2, 7)


SIGNATURES = [
    lambda: (),
    lambda a, b: (a, b),
    lambda a, b=20, c=30: (a, b, c),
    lambda a, /, b, *, c: (a, b, c),
    lambda a=10, /, *rest, c=30, **options: (a, c, rest, options),
    lambda *rest: (rest,),
    lambda a, **options: (a, options),
]


@pytest.mark.parametrize("function", SIGNATURES)
@pytest.mark.parametrize("prefix", [(), ("self",)])
def test_binding_is_cpythons(function, prefix):
    def result(call, *args, **kwargs):
        try:
            return call(*args, **kwargs)
        except TypeError as error:
            return str(error)

    fast = Dispatcher(function, prefix, entry_of(Segment(always, always, None)), Handler())
    bound = 0
    for count, size in itertools.product(range(5), range(4)):
        for names in itertools.permutations(["a", "b", "c", "rest"], size):
            args, kwargs = range(count), {name: name.upper() for name in names}
            expected = result(function, *prefix, *args, **kwargs)
            assert result(fast, *args, **kwargs) == expected
            bound += isinstance(expected, tuple)
    assert (fast.hits, fast.fallbacks) == (bound, 0)


def test_defaults_are_read_at_call_time_and_cells_follow():
    free = 0

    def function(first=1, *, second=2):
        return free

    fast = dispatcher_of(Segment(always, always, None), function=function)
    function.__defaults__ = ("unused", 3)
    function.__kwdefaults__["second"] = 4
    assert fast() == (3, 4, function.__closure__[0])
    assert fast(**{"".join(["sec", "ond"]): 5})[:2] == (3, 5)


def test_many_slots():
    function = eval(f"lambda {', '.join(f'a{i}' for i in range(100))}: None")
    after = entry_of(Segment(always, always, None))
    segment = Segment(always, lambda *s: (len, (s,), None, s * 3), Exit(after, None))
    assert dispatcher_of(segment, function=function)(*range(100)) == (*[*range(100)] * 3, 100)


def test_the_last_hit_is_tried_first():
    tried = []

    def segment(key):
        return Segment(lambda x: tried.append(key) or (() if x == key else None), lambda: key, None)

    segments = tuple(segment(key) for key in "abc")
    fast = dispatcher_of(*segments)
    assert fast("b") == "b"
    tried.clear()
    assert (fast("b"), tried) == ("b", ["b"])
    assert fast("z") == ("missed", fast.entry, ["z"])
    assert sorted(tried[1:]) == ["a", "b", "c"]
    assert (fast.hits, fast.entry.segments) == (2, segments)


@pytest.mark.parametrize(("positions", "first"), [({1: 1}, 1), ({1: 9}, 0), ({1: -3}, 0), ({}, 2)])
def test_an_index_says_where_the_search_starts(positions, first):
    tried = []
    segments = [Segment(lambda x, n=n: tried.append(n), abs, None) for n in range(3)]
    dispatcher = dispatcher_of(*segments)
    dispatcher.entry.closed = True
    dispatcher.entry.set_index(lambda x: x, positions)
    assert dispatcher(1) == ("plain", 1)
    assert tried == [(first + step) % 3 for step in range(3)]
    with pytest.raises(TypeError, match="unhashable"):
        dispatcher([])


def test_editing_an_entry():
    first, second = Segment(always, id, None), Segment(always, id, None)
    entry = Entry()
    assert [entry.add(first), entry.add(second), entry.add(first)] == [True, True, False]
    assert [entry.remove(first), entry.remove(first)] == [True, False]
    assert entry.segments == (second,)
    entry.clear()
    assert entry.segments == ()


def test_only_a_closed_root_falls_back():
    after = Entry()
    fast = dispatcher_of(
        Segment(lambda x: () if x else None, lambda: (None, None, None, (7,)), Exit(after, None))
    )
    fast.entry.closed = after.closed = True
    assert fast(0) == ("plain", 0)
    assert fast(1) == ("missed", after, [7])
    assert (fast.hits, fast.fallbacks) == (1, 1)


def test_a_break_runs_under_its_site():
    site = Site([(always.__code__, globals(), 0)])
    fast = dispatcher_of(breaking(sys._getframe, site, lambda x, frame: (x, frame.f_code)))
    assert (fast(0), fast.hits) == ((0, always.__code__), 2)


def test_a_loop_of_segments():
    head = Entry()
    again = Exit(head, None)
    head.add(Segment(lambda n: (n,) if n else None, lambda n: (abs, (1 - n,), {}, ()), again))
    head.add(Segment(lambda n: None if n else (), lambda: "done", None))
    fast = Dispatcher(lambda n: None, (), head, Handler())
    assert (fast(10_000), fast.hits) == ("done", 10_001)


def test_errors_go_to_the_handler():
    def interrupt(x):
        raise KeyboardInterrupt

    segment = Segment(always, interrupt, None)
    kind, subject, slots, error, handling = dispatcher_of(segment)(1)
    assert (kind, subject, slots, handling) == ("failed", segment, [1], None)
    assert error.__traceback__.tb_frame.f_code is interrupt.__code__
    segment = breaking(int)
    kind, subject, slots, error, handling = dispatcher_of(segment)("x")
    assert (kind, subject, slots, handling) == ("raised", segment.exit, ["x"], None)
    assert isinstance(error, ValueError)


def test_a_handlers_step_is_followed_and_its_error_propagates():
    class Retrying(Handler):
        def missed(self, entry, slots):
            return breaking(None).exit, (int, tuple(slots), None, ())

        def raised(self, exit, slots, error):
            if isinstance(error, TypeError):
                raise LookupError("from the handler")
            return exit, (len, ("abc",), None, ("recovered",))

    fast = dispatcher_of(handler=Retrying())
    assert (fast("5"), fast("x")) == ((5,), ("recovered", 3))
    with pytest.raises(LookupError, match="from the handler"):
        fast(None)


def test_a_guards_error_propagates():
    with pytest.raises(ZeroDivisionError):
        dispatcher_of(Segment(lambda x: 1 / x, id, None))(0)


def test_values_are_released_before_the_next_step():
    references = []

    def made():
        thing = Thing()
        references.append(weakref.ref(thing))
        return thing

    def alive():
        return [reference() is not None for reference in references]

    class Emptying(Handler):
        def missed(self, entry, slots):
            during_break = slots[-1]
            before = alive()
            slots.clear()
            return None, (during_break, before, alive())

    def second(_):
        return lambda _: alive(), (made(),), None, (made(),)

    middle = entry_of(Segment(always, second, Exit(Entry(), None)))
    first = Segment(always, lambda _: (None, (), None, (made(),)), Exit(middle, None))
    assert dispatcher_of(first, handler=Emptying())(0) == (
        [False, True, True],
        [False, False, True],
        [False, False, False],
    )


def test_the_cache_may_change_while_it_is_in_use():
    def clearing(x):
        fast.entry.clear()
        fast.entry = Entry()
        gc.collect()

    def runner(x):
        clearing(x)
        return x + 1

    fast = dispatcher_of(Segment(always, runner, None), Segment(clearing, id, None))
    assert fast(1) == 2
    assert fast(1) == ("missed", fast.entry, [1])


def test_threads_share_a_dispatcher():
    fast = dispatcher_of(breaking(operator.neg))
    results = {}

    def work(key):
        spare = Segment(lambda x: None, id, None)
        results[key] = set()
        for _ in range(2000):
            fast.entry.add(spare)
            results[key].add(fast(key))
            fast.entry.remove(spare)

    threads = [threading.Thread(target=work, args=(key,)) for key in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert results == {key: {(key, -key)} for key in range(4)}
    assert (fast.hits, len(fast.entry.segments)) == (16_000, 1)


def test_new_code_gets_a_new_entry():
    def function(x):
        pass

    fast = dispatcher_of(Segment(always, always, None), function=function)
    old = fast.entry
    function.__code__ = (lambda x, y: None).__code__
    _, new, slots = fast(1, 2)
    assert (new is old, slots) == (False, [1, 2])
    assert fast(1, 2)[1] is fast.entry is new


@pytest.mark.parametrize(
    ("install", "expected"), [(sys.settrace, ("plain", 1)), (sys.setprofile, (1,))]
)
def test_only_a_trace_function_runs_the_plain_function(install, expected):
    fast = dispatcher_of(Segment(always, always, None))
    install(lambda *_: None)
    try:
        result = fast(1)
    finally:
        install(None)
    assert result == expected


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_a_signal_interrupts_a_loop_that_runs_no_python():
    head = Entry()
    step = (None, None, None, ())
    guard, runner = itertools.repeat(()).__next__, itertools.repeat(step).__next__
    head.add(Segment(guard, runner, Exit(head, None)))
    start = Segment(tuple, lambda: (signal.setitimer, timer, None, ()), Exit(Entry(), None))
    start.exit.entry.add(Segment(lambda _: (), runner, Exit(head, None)))
    timer = (signal.ITIMER_VIRTUAL, 0.02)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        kind, _, _, error, _ = dispatcher_of(start, function=lambda: None)()
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert (kind, type(error)) == ("failed", KeyboardInterrupt)


def test_subclasses_keep_vectorcall_unless_they_override_the_call():
    class Plain(Dispatcher):
        def __init__(self):
            super().__init__(lambda x: None, (), entry_of(Segment(always, always, None)), Handler())
            self.note = "kept"

    class Overriding(Plain):
        def __call__(self, x):
            return "wrapped", super().__call__(x)

    have_vectorcall = 1 << 11
    assert (Plain()(1), vars(Plain())) == ((1,), {"note": "kept"})
    assert Plain.__flags__ & have_vectorcall
    assert Overriding()(1) == ("wrapped", (1,))


@pytest.mark.parametrize("subclassed", [False, True])
def test_cycles_are_collected(subclassed):
    def kind(base):
        return type("Sub", (base,), {}) if subclassed else base

    entry, handler = kind(Entry)(), Handler()
    exit_ = kind(Exit)(entry, Site([]))
    segment = kind(Segment)(always, always, exit_)
    entry.add(segment)
    fast = handler.owner = kind(Dispatcher)(always, (handler,), entry, handler)
    fast.itself = fast
    references = [weakref.ref(each) for each in (entry, exit_, segment, fast, handler)]
    del entry, exit_, segment, fast, handler
    gc.collect()
    assert [reference() for reference in references] == [None] * 5


def test_a_long_chain_is_freed():
    entry = Entry()
    last = weakref.ref(entry)
    for _ in range(100_000):
        entry = entry_of(Segment(always, always, Exit(entry, None)))
    del entry
    assert last() is None


def test_reference_counts_are_unchanged():
    thing = Thing()
    calls = [
        dispatcher_of(breaking(id)),
        dispatcher_of(breaking(int)),
        dispatcher_of(Segment(always, int, None)),
        dispatcher_of(),
        Dispatcher(lambda *a, b=thing, **k: None, (thing,), Entry(), Handler()),
    ]

    def rounds():
        for call in calls * 20:
            call(thing)
            call(x=thing)
        gc.collect()
        return sys.getrefcount(thing)

    assert rounds() == rounds()


def answering(step):
    handler = Handler()
    handler.missed = lambda *_: step
    return dispatcher_of(handler=handler)(1)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Segment(1, id, None), "guard must be callable"),
        (lambda: Segment(id, id, Entry()), "exit must be an Exit or None"),
        (lambda: Exit(None, None), "entry must be an Entry"),
        (lambda: Exit(Entry(), id), "site must be a Site or None"),
        (lambda: Entry(1), "argument"),
        (lambda: Entry().add(1), "segment must be a Segment"),
        (lambda: Entry().add(Segment.__new__(Segment)), "not initialised"),
        (lambda: Dispatcher(len, (), Entry(), None), "function must be a Python function"),
        (lambda: Dispatcher(always, [], Entry(), None), "prefix must be a tuple"),
        (lambda: Dispatcher.__new__(Dispatcher)(), "not initialised"),
        (lambda: setattr(dispatcher_of(), "entry", None), "entry must be an Entry"),
        (lambda: dispatcher_of(Segment(bool, id, None))(1), "a guard's result must be a tuple"),
        (lambda: answering(None), r"missed\(\) must return a pair"),
        (lambda: answering((1, 2)), "must be an Exit or None"),
        (lambda: answering((Exit.__new__(Exit), ())), "not initialised"),
        (lambda: answering((Exit(Entry(), None), (id, [], None, ()))), "args tuple"),
    ],
)
def test_misuse_is_a_type_error(misuse, message):
    with pytest.raises(TypeError, match=message):
        misuse()


def test_a_site_shows_the_slots_as_locals():
    def caller(kept, unbound, beyond):
        pass

    site = Site([(caller.__code__, {}, 0, (0, None, 7))])
    fast = dispatcher_of(breaking(lambda x: dict(sys._getframe(1).f_locals), site))
    assert fast(5) == (5, {"kept": 5})
    assert site(lambda: dict(sys._getframe(1).f_locals)) == {}
    for positions in ((0, 0, 0, 0), ("0",), [0]):
        with pytest.raises(TypeError):
            Site([(caller.__code__, {}, 0, positions)])


def test_a_site_refuses_a_slot_that_is_no_cell():
    def caller():
        shared = 1  # From 3.12 on, a parameter's slot may hold a bare value.
        return lambda: shared

    fast = dispatcher_of(breaking(abs, Site([(caller.__code__, {}, 0, (0,))])))
    assert isinstance(fast(5)[3], TypeError)


class Reviewing(Handler):
    first_review = 2

    def __init__(self, *verdicts):
        self.verdicts, self.seconds = list(verdicts), []

    def review(self, seconds):
        self.seconds.append(seconds)
        return self.verdicts.pop(0)


def test_a_review_decides_how_the_calls_after_it_run():
    handler = Reviewing((True, 3), (False, 0), (True, 99))
    fast = dispatcher_of(Segment(always, lambda x: ("hit", x), None), handler=handler)
    ways = [fast(1)[0] for _ in range(8)]
    assert ways == ["hit"] * 2 + ["plain"] * 3 + ["hit"] + ["plain"] * 2
    assert (fast.hits, fast.fallbacks) == (3, 5)
    assert handler.seconds[0] == 0 < min(handler.seconds[1:])
    fast.entry = fast.entry
    assert fast(1)[0] == "hit"


@pytest.mark.parametrize("verdict", [None, (True,), (True, "soon")])
def test_a_review_must_give_a_verdict_and_a_count(verdict):
    fast = dispatcher_of(handler=Reviewing(verdict, (True, 9)))
    fast(1)
    with pytest.raises(TypeError):
        fast(1)
    assert fast(1) == ("plain", 1)
