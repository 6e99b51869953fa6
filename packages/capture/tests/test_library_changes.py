"""What a rule has read can change between calls, and the next call must see that."""

import abc
import builtins
import collections
import contextvars
import copy
import functools
import gc
import inspect
import logging
import os
import random
import time
import types
import weakref

import pytest
from harness import assert_whole, outcome

import graphlift

SETUP = """
class Meta(type): ...
class Base(metaclass=Meta):
    value = "base"
    def method(self, by=1): return by
class Other:
    value = "other"
    def method(self): return "other"
class Middle(Base): ...
class Child(Middle):
    def method(self): return super().method()
class Abstract(abc.ABC): ...
def function(a, b=1, *, c=2): return a, b, c
obj, twin = Child(), Child()
table, members = {obj: 1, id(obj): 2}, {obj}
ordered = collections.OrderedDict(a=1, b=2)
default = collections.defaultdict(int)
partial = functools.partial(function, 0, c=5)
dispatch = functools.singledispatch(lambda value: "object")
cached = functools.lru_cache(2)(lambda key: twin.value)
reference = weakref.ref(twin)
variable = contextvars.ContextVar("variable")
"""
# An expression, and changes that each give it another outcome.
CASES = {
    "obj.value": [
        "Base.value = 1",
        "Middle.value = 2",
        "obj.value = 3",
        "Middle.value = property(lambda self: 4)",
        "Child.__getattribute__ = lambda self, name: 5",
        "obj.__class__ = Other",
        "obj.__dict__ = {}",
    ],
    "obj.method()": [
        "Base.method.__defaults__ = (2,)",
        "Base.method.__code__ = (lambda self, by: -by).__code__",
        "Middle.method = classmethod(lambda cls: cls.__name__)",
        "Child.__name__ = 'Renamed'",
        "Child.__bases__ = (Other,)",
    ],
    "getattr(obj, 'late', None)": ["Base.__getattr__ = lambda self, name: 1", "obj.late = 2"],
    "obj.nothing": ["Child.__name__ = 'Renamed'"],
    "Child.value": ["Base.value = 1", "Meta.value = property(lambda cls: 2)"],
    "sorted(vars(Middle))": ["Middle.more = 1"],
    "isinstance(obj, (Other, Abstract))": ["Abstract.register(Base)"],
    "isinstance(obj, Other)": ["Middle.__bases__ = (Base, Other)"],
    "isinstance(1, Base)": ["Meta.__instancecheck__ = lambda cls, value: True"],
    "bool(obj)": ["Base.__len__ = lambda self: 0", "Base.__bool__ = lambda self: True"],
    "callable(obj)": ["Base.__call__ = print"],
    "1 + obj": ["Base.__radd__ = lambda self, other: 1", "Child.__radd__ = lambda self, other: 2"],
    "obj == twin": ["twin = obj", "Base.__eq__ = lambda self, other: 'equal'"],
    "f'{[obj]}'[:2]": ["Base.__repr__ = lambda self: 'x'"],
    "vars(Child())": ["Base.__init__ = lambda self: setattr(self, 'a', 1)"],
    "table.get(twin), twin in members": ["twin = obj", "members.clear()", "table[obj] = 3"],
    "table.get(id(twin))": ["twin = obj", "table[id(obj)] = 3"],
    "len({obj: 1, twin: 2}), len({id(obj), id(twin)})": ["twin = obj"],
    "list(ordered.values())": ["ordered.move_to_end('a')", "ordered['a'] = 0"],
    "default.copy()['k']": ["default.default_factory = str", "default.default_factory = None"],
    "partial()": ["partial.keywords['c'] = 6", "function.__defaults__ = (7,)"],
    "dispatch(obj)": ["dispatch.register(Base, lambda value: 'base')"],
    "cached(1)": ["twin.value = 1; cached.cache_clear()", "twin.value = 2; cached(2); cached(3)"],
    "reference() is None": ["del twin; gc.collect()"],
    "variable.get(0)": ["variable.set(1)", "variable.set(2)"],
    "vars(copy.deepcopy(obj))": ["obj.a = [1]", "Base.__getstate__ = lambda self: {'b': 1}"],
    "str(inspect.signature(function))": [
        "function.__kwdefaults__['c'] = 3",
        "function.__annotations__['a'] = int",
        "function.__wrapped__ = lambda z: z",
    ],
    "os.environ.get('GRAPHLIFT_TEST_VARIABLE')": ["patch.setenv('GRAPHLIFT_TEST_VARIABLE', 'a')"],
}


@pytest.mark.parametrize("expression", CASES)
def test_a_change_is_seen(expression, monkeypatch):
    modules = abc, collections, contextvars, copy, functools, gc, inspect, os, weakref
    namespace = {module.__name__: module for module in modules} | {"patch": monkeypatch}
    exec(SETUP, namespace)
    function = eval(f"lambda: ({expression})", namespace)
    compiled, outcomes = graphlift.compile(function), [None]
    for change in ["pass", *CASES[expression]]:
        exec(change, namespace)
        seen = [outcome(compiled) for _ in range(3)]
        hits = graphlift.stats(compiled).hits
        seen.append(outcome(compiled))
        assert graphlift.stats(compiled).hits > hits
        assert seen == [outcome(function)] * 4, change
        assert seen[0] != outcomes[-1], change
        outcomes.append(seen[0])


def test_new_objects_as_keys_share_one_segment():
    class Node: ...

    @graphlift.compile
    def visit(seen, ids, node):
        fresh = node not in seen and id(node) not in ids
        seen[node] = True
        ids.add(id(node))
        return fresh

    seen, ids, nodes = {}, set(), [Node() for _ in range(20)]
    assert all(visit(seen, ids, node) for node in nodes)
    assert (list(seen), ids) == (nodes, set(map(id, nodes)))
    assert graphlift.stats(visit).captures == 1
    assert not visit(seen, ids, nodes[0])


def test_an_id_meets_an_equal_int():
    function = lambda table, obj: id(obj) in dict(table)
    compiled, first, second = graphlift.compile(function), object(), object()
    for obj in (second, second, first, first, second):
        assert compiled({id(first): 1}, obj) is (obj is first)
    assert graphlift.stats(compiled).hits


def test_a_changing_key_shares_one_segment():
    table = {f"k{at}": at for at in range(20)}
    compiled = graphlift.compile(lambda key: table[key])
    assert [compiled(key) for key in table] == list(range(20))
    assert graphlift.stats(compiled).captures == 2
    assert_whole(compiled)


def test_a_cache_counts_its_hits():
    cached = functools.lru_cache(4)(abs)
    compiled = graphlift.compile(lambda: cached(-1) + cached(-1))
    assert [compiled() for _ in range(5)] == [2] * 5
    assert cached.cache_info()[:2] == (9, 1)
    assert graphlift.stats(compiled).hits


def test_a_logger_costs_a_break_only_while_it_is_enabled(caplog):
    logger = logging.getLogger("library.test")

    def work(n):
        logger.debug("n is %d", n)
        return n + 1

    compiled = graphlift.compile(work)
    assert [compiled(1) for _ in range(4)] == [2] * 4
    assert_whole(compiled)
    with caplog.at_level(logging.DEBUG, "library.test"):
        assert [use(n) for n in range(4) for use in (work, compiled)] == [1, 1, 2, 2, 3, 3, 4, 4]
    compiled(1)
    records = [(r.getMessage(), r.pathname, r.lineno, r.funcName, r.name) for r in caplog.records]
    assert len(records) == 8
    assert records[::2] == records[1::2]


def test_random_and_time_give_new_values_from_the_same_streams():
    def draw(state):
        items = [1, 2, 3, 4]
        random.shuffle(items)
        state.times.append(time.perf_counter_ns())
        return random.random(), random.randint(0, 9), state.own.gauss(0, 1), items

    runs = []
    for function in (draw, graphlift.compile(draw)):
        random.seed(1)
        state = types.SimpleNamespace(own=random.Random(2), times=[])
        runs.append(([function(state) for _ in range(10)], random.random()))
        assert state.times == sorted(set(state.times))
        assert len(state.times) == 10
    assert runs[0] == runs[1]
    assert graphlift.stats(function).hits > 0


def test_a_weak_reference_dies_with_the_last_variable():
    class Held: ...

    def function():
        held = Held()
        reference = weakref.ref(held)
        was_alive = reference() is held
        del held
        return was_alive, reference()

    compiled = graphlift.compile(function)
    assert [compiled() for _ in range(3)] == [(True, None)] * 3
    assert graphlift.stats(compiled).hits > 0


def test_a_program_may_replace_a_builtin_for_a_while():
    def function(items):
        original = len
        builtins.len = lambda _: 7
        try:
            graphlift.graph_break()
            inside = len(items)
        finally:
            builtins.len = original
        return inside, len(items)

    compiled = graphlift.compile(function)
    assert [compiled([1]) for _ in range(3)] == [(7, 1)] * 3
    assert graphlift.stats(compiled).hits > 0
