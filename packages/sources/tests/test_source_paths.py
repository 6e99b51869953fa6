"""What each root and step fetches, and how sources are interned."""

import collections
import copy
import dataclasses
import enum
import gc
import operator
import os
import sys
import threading
import types
import weakref

import pytest

import graphlift_sources as s
from graphlift_sources import Guarding, RootKind

X = s.local("x", 0)
Point = collections.namedtuple("Point", "x y")
Colour = enum.Enum("Colour", "RED GREEN")
ANSWER = 42


def refuse(*args):
    raise AssertionError("the object's own code ran")


def hostile(base):
    names = "__getitem__ __missing__ __iter__ __len__ __getattribute__ __contains__".split()
    return type("Hostile", (base,), {**dict.fromkeys(names, refuse), "__dict__": property(refuse)})


@dataclasses.dataclass(slots=True)
class Slotted:
    value: int


class Base:
    shared = 1


class Derived(Base):
    own = 2


def sample(a=1, *, b=2):
    return lambda: a


def holding(cls, **attributes):
    instance = cls()
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance


def moved():
    mapping = hostile(collections.OrderedDict)(a=0, b=1)
    collections.OrderedDict.move_to_end(mapping, "a")
    return mapping


def advanced(items):
    iterator = iter(items)
    next(iterator)
    return iterator


# source, the value of x, what it fetches, how it prints
CASES = [
    (X, 1, 1, "x"),
    (s.temporary("<stack 0>", 0), 1, 1, "<stack 0>"),
    (s.cell("x", 0), types.CellType(3), 3, "x"),
    (s.global_variable(globals(), "ANSWER"), None, 42, "ANSWER"),
    (s.builtin("len"), None, len, "len"),
    (s.imported_module("os.path"), None, os.path, "os.path"),
    (s.constant((1, "a")), None, (1, "a"), "(1, 'a')"),
    (s.weak(Base), None, Base, "Base"),
    (s.ambient(divmod, 7, 2), None, (3, 1), "divmod(7, 2)"),
    (s.attribute(X, "real"), 2j + 1, 1.0, "x.real"),
    (s.attribute(X, "a b"), holding(Base, **{"a b": 1}), 1, "getattr(x, 'a b')"),
    (s.generic_attribute(X, "a"), holding(hostile(object), a=1), 1, "x.a"),
    (s.dict_item(s.instance_dict(X), "a"), holding(hostile(object), a=1), 1, "x.a"),
    (s.field(X, vars(Slotted)["value"]), Slotted(4), 4, "x.value"),
    (s.field(X, vars(Point)["y"]), Point(1, 2), 2, "x[1]"),
    (s.type_of(X), 1, int, "type(x)"),
    (s.type_lookup(X, "shared"), Derived, 1, "x.shared"),
    (s.class_item(X, "own"), Derived, 2, "x.__dict__['own']"),
    (s.item(s.type_dict(X), "own"), Derived, 2, "x.__dict__['own']"),
    (s.type_mro(X), Derived, (Derived, Base, object), "x.__mro__"),
    (s.function_code(X), sample, sample.__code__, "x.__code__"),
    (s.function_defaults(X), sample, (1,), "x.__defaults__"),
    (s.function_kwdefaults(X), sample, {"b": 2}, "x.__kwdefaults__"),
    (
        s.cell_contents(s.tuple_item(s.function_closure(X), 0)),
        sample(5),
        5,
        "x.__closure__[0].cell_contents",
    ),
    (s.item(X, slice(1, None)), "abc", "bc", "x[1:]"),
    (s.item(X, slice(None, None, -1)), "abc", "cba", "x[::-1]"),
    (s.dict_item(X, Colour.RED), hostile(dict)({Colour.RED: 1}), 1, "x[Colour.RED]"),
    (s.dict_item(X, s.weak(Base)), {Base: 1}, 1, "x[Base]"),
    (s.list_item(X, -1), hostile(list)([1, 2]), 2, "x[-1]"),
    (s.list_item(X, slice(1)), hostile(list)([1, 2]), [1], "x[:1]"),
    (s.tuple_item(X, s.tuple_item(X, 0)), hostile(tuple)([1, 7]), 7, "x[x[0]]"),
    (s.dict_key(X, 1), hostile(dict)(a=0, b=1), "b", "tuple(x)[1]"),
    (s.dict_key(X, 1), moved(), "a", "tuple(x)[1]"),
    (s.set_item(X, 0), hostile(set)([5]), 5, "tuple(x)[0]"),
    (s.iterator_item(X, 1), advanced([1, 2, 3]), 3, "iterator_item(x, 1)"),
    (s.iterator_item(X, 0), advanced(range(5, 9)), 6, "iterator_item(x, 0)"),
    (s.referent(X), weakref.ref(Base), Base, "x()"),
    (s.call(X), list, [], "x()"),
    (s.computed(int, X), 2.5, 2, "int(x)"),
    (s.computed(operator.neg, X), 2, -2, "(-x)"),
    (s.computed(operator.add, X, s.constant(1)), 2, 3, "(x + 1)"),
    (s.computed(operator.pow, s.constant(-1), X), 2, 1, "((-1) ** x)"),
    (s.unguarded(s.attribute(X, "real")), 1, 1, "x.real"),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[3])
def test_fetch_name_and_text(case):
    source, value, result, text = case
    assert source.fetch([value]) == result
    assert eval(source.name, s.namespace(source, [value])) == result
    assert str(source) == text


@pytest.mark.parametrize(
    ("source", "value", "error"),
    [
        (s.local("y", 1), 0, IndexError),
        (s.dict_item(X, "a"), collections.defaultdict(int), KeyError),
        (s.dict_item(X, 0), [1], TypeError),
        (s.list_item(X, 0), (1,), TypeError),
        (s.cell("x", 0), types.CellType(), ValueError),
        (s.instance_dict(X), 1, AttributeError),
        (s.instance_dict(X), Base, TypeError),
        (s.class_item(X, "shared"), Derived, KeyError),
        (s.type_lookup(X, "mro"), Derived, AttributeError),
        (s.iterator_item(X, 0), advanced([1]), IndexError),
        (s.iterator_item(X, 0), (n for n in [1]), TypeError),
    ],
)
def test_a_missing_path_raises(source, value, error):
    with pytest.raises(error):
        source.fetch([value])


def test_equal_paths_are_one_object():
    assert s.dict_item(s.attribute(X, "a"), (1, 2.0)) is s.dict_item(s.attribute(X, "a"), (1, 2.0))
    assert s.constant(float("nan")) is s.constant(float("nan"))
    assert copy.deepcopy(X) is X
    literals = [1, True, 1.0, 0.0, -0.0, 1 + 0j, "1", b"1", (1,), (True,), (), None]
    assert len({s.constant(value) for value in literals}) == len(literals)
    assert len({s.dict_item(X, value) for value in literals}) == len(literals)
    assert s.constant([]) is not s.constant([])


def test_threads_agree_on_each_source():
    results = []
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        make = lambda: results.append([s.list_item(X, n) for n in range(5000)])
        threads = [threading.Thread(target=make) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert results[0] == results[1] == results[2]


def test_interning_keeps_nothing_alive():
    owner = Base()
    owner.source = s.attribute(s.constant(owner), "source")
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None


def test_a_weak_source_is_not_reused_for_a_new_object_at_the_same_address():
    dead = [s.weak(Base()) for _ in range(20)]
    assert len(set(dead)) == 20
    with pytest.raises(ReferenceError, match="dead"):
        dead[0].fetch()


@pytest.mark.parametrize(
    ("root", "kind"),
    [
        (X, RootKind.LOCAL),
        (s.cell("x", 0), RootKind.CELL),
        (s.dict_item(s.constant(globals()), "os"), RootKind.GLOBAL),
        (s.builtin("len"), RootKind.BUILTIN),
        (s.imported_module("os"), RootKind.MODULE),
        (s.constant({}), RootKind.CONSTANT),
        (s.weak(Base), RootKind.WEAK),
        (s.ambient(list), RootKind.AMBIENT),
        (s.temporary("t", 0), RootKind.TEMPORARY),
    ],
)
def test_root_kind_and_depth(root, kind):
    source = s.dict_item(s.attribute(root, "a"), X)
    assert (source.root_kind, source.depth) == (kind, root.depth + 2)


def test_guarding_is_inherited_from_any_input():
    assert s.attribute(X, "a").guarding is Guarding.CHECKED
    assert s.attribute(s.unguarded(X), "a").guarding is Guarding.SKIPPED
    assert s.dict_item(s.unguarded(X), s.temporary("t", 1)).guarding is Guarding.REFUSED
    assert s.unguarded(s.attribute(X, "a")).name == "x.a"


@pytest.mark.parametrize("step", [s.item, s.dict_item, s.list_item, s.tuple_item])
@pytest.mark.parametrize("index", [Base(), [1], (1, Base), slice(Base)])
def test_other_indices_are_refused(step, index):
    with pytest.raises(ValueError, match="index"):
        step(X, index)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: s.attribute("x", "a"), "needs a Source, not str"),
        (lambda: s.computed(len, [1]), "needs a Source, not list"),
        (lambda: s.attribute(X, 1), "must be a str"),
        (lambda: s.field(X, property()), "descriptor, not property"),
        (lambda: s.computed(1, X), "callable"),
        (lambda: s.local(0, "x"), "str name"),
        (lambda: s.weak(1), "weak reference"),
        (lambda: s.Source(), "made by functions"),
        (lambda: s.apply_step(s.find_step("attribute"), X), "define_step"),
    ],
)
def test_misuse_is_a_type_error(misuse, message):
    with pytest.raises(TypeError, match=message):
        misuse()


def test_others_can_add_a_step():
    step = s.define_step("paths.word", lambda text, n: text.split()[n])
    source = s.apply_step(step, X, 1)
    assert source is s.apply_step(s.find_step("paths.word"), X, 1)
    assert source.fetch(["a b"]) == eval(source.name, s.namespace(source, ["a b"])) == "b"
    with pytest.raises(ValueError, match="already defined"):
        s.define_step("paths.word", len)
    with pytest.raises(TypeError, match="Sources, then constants"):
        s.apply_step(step, 1, X)


def test_fetch_all_takes_a_shared_step_once():
    calls = []
    shared = s.computed(lambda x: calls.append(x) or (1, 2), X)
    assert s.fetch_all([s.tuple_item(shared, 1), s.tuple_item(shared, 0)], [None]) == [2, 1]
    assert len(calls) == 1


def test_a_chain_100_000_deep():
    node = Base()
    node.next = node
    source = s.attribute(X, "next")
    first = weakref.ref(source)
    for _ in range(99_999):
        source = s.attribute(source, "next")
    assert source.depth == 100_000
    assert source.name == "x" + ".next" * 100_000
    assert source.name is source.name
    assert source.fetch([node]) is node
    del source
    assert first() is None


def test_numpy_steps():
    np = pytest.importorskip("numpy")
    view = np.arange(24, dtype=np.int32).reshape(4, 6)[1:, 2:]
    sources = [s.array_size(X, -1), s.array_stride(X, 0), s.array_offset(X)]
    assert s.fetch_all(sources, [view]) == [4, 24, 32]
    assert s.array_scalar(X).fetch([view[:1, :1]]) == 8


def test_torch_steps():
    torch = pytest.importorskip("torch")
    view = torch.arange(24).reshape(4, 6)[1:, 2:]
    sources = [s.array_size(X, -1), s.array_stride(X, 0), s.array_offset(X), s.array_grad(X)]
    assert s.fetch_all(sources, [view]) == [4, 6, 8, None]


def test_a_rebased_path_is_the_one_that_its_steps_would_make():
    def paths(root, other):
        item = s.dict_item(s.instance_dict(s.list_item(root, 1)), "key")
        cell = s.cell_contents(root)
        return [item, cell, s.unguarded(cell), s.computed(max, item, other), s.type_of(other)]

    old, other, new = s.local("old", 0), s.local("other", 1), s.attribute(s.constant(s), "new")
    moved = {old: new}
    s.rebase(s.walk(paths(old, other)), moved)
    rebased = [moved[source] for source in paths(old, other)]
    assert rebased == paths(new, other)
    assert rebased[1].root_kind is new.root_kind and rebased[2].guarding is s.Guarding.SKIPPED
