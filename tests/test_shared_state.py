"""What is safe between threads in plain Python is safe when it is compiled."""

import collections
import concurrent.futures
import functools
import heapq
import threading
import types

import pytest
from harness import Fresh, like_plain

import graphlift

np = pytest.importorskip("numpy")

X, LARGE = np.ones((2, 2)), np.ones((150, 150))
served = 0


@pytest.fixture
def other_thread():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    yield
    done.set()
    thread.join()


def meddling(meddle):
    """A back end whose graphs let `meddle` run, as they would another thread."""

    def backend(graph, specs):
        function = graph.to_callable()
        return lambda *args: (meddle(), function(*args))[1]

    return backend


def from_four_threads(function, calls=25):
    """The results. No call comes before, so the threads also capture at the same time."""
    fast = graphlift.compile(function)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: fast(), range(4 * calls)))
    return results, graphlift.stats(fast)


def reasons_of(compiled):
    return {found.code for found in graphlift.explain(compiled).breaks}


def take_by_loop(jobs):
    for job in jobs:
        return job


TAKES = {
    "popleft": (collections.deque, lambda jobs: jobs.popleft()),
    "pop": (list, lambda jobs: jobs.pop()),
    "pop(0)": (list, lambda jobs: jobs.pop(0)),
    "heappop": (list, heapq.heappop),
    "popitem": (dict.fromkeys, lambda jobs: jobs.popitem()[0]),
    "set.pop": (set, lambda jobs: jobs.pop()),
    "next": (lambda jobs: iter(list(jobs)), next),
    "for": (iter, take_by_loop),
}


@pytest.mark.parametrize("name", TAKES)
def test_each_job_is_taken_once(name):
    make, take = TAKES[name]
    jobs = make(range(100))

    def work():
        LARGE @ LARGE
        job = take(jobs)
        LARGE @ LARGE
        return job

    taken, stats = from_four_threads(work)
    assert sorted(taken) == list(range(100)) and stats.hits > 0


def test_threads_agree_on_a_default():
    groups, keys = collections.defaultdict(list), collections.deque(sorted([*range(25)] * 4))

    def work():
        groups[keys.popleft()].append((LARGE @ LARGE).shape)

    assert from_four_threads(work)[1].hits > 0
    assert list(map(len, groups.values())) == [4] * 25


class Slotted:
    __slots__ = ("count",)


def counters():
    """By name, a function that counts and one that reads the count."""
    space, slotted, cell = types.SimpleNamespace(count=0), Slotted(), 0
    table, tally, row, cls = {"n": 0.0}, collections.Counter(n=0), [0, 0], type("C", (), {"n": 0})
    slotted.count = globals()["served"] = 0

    def in_global():
        global served
        served += 1

    def in_cell():
        nonlocal cell
        cell = cell + 1

    def in_attribute():
        space.count += 1

    def in_slot():
        slotted.count += 1

    def in_class():
        cls.n += 1

    def in_item(owner, key):
        owner[key] += 1

    def twice():
        in_attribute()
        in_attribute()

    return {
        "global": (in_global, lambda: served),
        "cell": (in_cell, lambda: cell),
        "attribute": (in_attribute, lambda: space.count),
        "slot": (in_slot, lambda: slotted.count),
        "class": (in_class, lambda: cls.n),
        "dict": (functools.partial(in_item, table, "n"), lambda: table["n"]),
        "Counter": (functools.partial(in_item, tally, "n"), lambda: tally["n"]),
        "list": (functools.partial(in_item, row, -1), lambda: row[1]),
        "twice": (twice, lambda: space.count / 2),
    }


@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("name", counters())
def test_no_increment_is_lost_and_the_graph_stays_whole(name, fullgraph, other_thread):
    count, read = counters()[name]

    def serve(x):
        x = x @ x
        count()
        return x @ x

    fast = graphlift.compile(serve, meddling(count), fullgraph)
    for _ in range(6):
        fast(X)
    stats = graphlift.stats(fast)
    assert (stats.breaks, read()) == (0, 6 + stats.hits) and stats.hits > 2


def test_a_segment_for_one_thread_is_not_used_once_there_are_more():
    space = types.SimpleNamespace(count=0)

    def serve():
        space.count += 1
        return LARGE @ LARGE

    fast = graphlift.compile(serve)
    for _ in range(3):
        fast()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: fast(), range(100)))
    assert space.count == 103 and graphlift.stats(fast).hits > 50


def ticket_before(desk):
    number = desk.next
    desk.next = number + 1
    return number


def ticket_after(desk):
    desk.next += 1
    return desk.next - 1


@pytest.mark.parametrize("ticket", [ticket_before, ticket_after])
def test_no_ticket_is_given_twice(ticket):
    desk = types.SimpleNamespace(next=0)

    def serve():
        LARGE @ LARGE
        return ticket(desk), LARGE @ LARGE

    results, stats = from_four_threads(serve)
    assert sorted(number for number, _ in results) == list(range(100)) and stats.hits > 0


def test_a_write_to_an_array_is_made_once_when_its_frame_is_left_to_python():
    def make():
        desk, total = types.SimpleNamespace(next=0), np.zeros(1)

        def serve():
            np.add(total, 1, out=total)
            return ticket_before(desk), total.copy()

        return serve

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        ran = pool.submit(like_plain, Fresh(make), calls=5, plain_calls=1).result()
    assert reasons_of(ran.compiled) == {"SHARED_STATE"}


def test_a_swap_loses_no_item_that_comes_during_the_graph(other_thread):
    inbox, sent, received = types.SimpleNamespace(items=[]), iter(range(99)), []

    def consume(x):
        batch, inbox.items = inbox.items, []
        return x * 2, list(batch)

    fast = graphlift.compile(consume, meddling(lambda: inbox.items.append(next(sent))))
    for _ in range(8):
        received += fast(X)[1]
    assert received + inbox.items == list(range(next(sent))) and received


EDITS = {
    "popleft": (collections.deque, lambda jobs: jobs.popleft()),
    "window": (collections.deque, lambda jobs: (jobs.popleft(), jobs.appendleft(X + 1))),
    "pop": (list, lambda jobs: jobs.pop(0)),
    "del": (list, lambda jobs: jobs.__delitem__(slice(0, 2))),
    "insert": (list, lambda jobs: jobs.insert(0, X + 1)),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_leaves_the_items_that_come_during_the_graph(name):
    cls, edit = EDITS[name]
    jobs = cls()
    backend = meddling(lambda: jobs.append("late"))
    fast = graphlift.compile(lambda x: (edit(jobs), x + 1), backend, fullgraph=True)
    for _ in range(3):
        jobs.clear()
        jobs.extend("abc")
        fast(X)
    assert jobs[-1] == "late"


def test_keywords_are_no_other_thread_s(other_thread):
    def scale(x, **options):
        return x * options.pop("by") + options.setdefault("plus", 1)

    ran = like_plain(scale, [(X,)] * 3, drive=lambda function, x: function(x, by=2))
    assert ran.stats.breaks == 0


def test_a_loop_goes_on_after_a_break(other_thread):
    def total(rows, y):
        for row in rows:
            graphlift.graph_break()
            y = y + row
        return y

    ran = like_plain(total, [([X + 1, X + 2, X + 3], X)] * 3)
    assert reasons_of(ran.compiled) == {"REQUESTED"}
