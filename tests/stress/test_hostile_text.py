"""No name or string of the user's becomes code in a runner, a graph or a kernel."""

import builtins
import collections
import enum
import keyword
import sys
import types

import numpy as np
import pytest
from effort import sized
from harness import like_plain
from internals import compile_tiny_arrays

import graphlift

TRAP = "__import__('builtins').sprung.append(1)"
TEXTS = [
    *(f"'+str({TRAP})+'", f'"+str({TRAP})+"', f"x\n{TRAP}\n#", f"x\r{TRAP}#", f"x={TRAP},y"),
    *(f'"""\n{TRAP}\n"""', f"x):\n  {TRAP}\ndef y(", f"{{{TRAP}}}", "(\n)", "\\", "\0", "", " "),
    *("\ud800", "変数", "ﬁ", "ℕone", "\u2028", "1x", "_0", "__debug__", "__builtins__", "x" * 5000),
    *("graph", "run", "made", "constant", "np", "torch", "inf", "self", "getattr", "kernel", "x0"),
    *keyword.kwlist[:: sized(9, 1)],
]


@pytest.fixture(autouse=True)
def trap(monkeypatch):
    monkeypatch.setattr(builtins, "sprung", [], raising=False)
    yield
    assert builtins.sprung == []


def renamed(function, text):
    """The function, with the text as its name, its file, and the name of its first parameter."""
    code = function.__code__
    names = (sys.intern(text), *code.co_varnames[1:])
    file = text.encode(errors="replace").decode().replace("\0", "")
    code = code.replace(co_name=text, co_qualname=text, co_filename=file, co_varnames=names)
    return types.FunctionType(code, function.__globals__, text, None, function.__closure__)


def check_and_explain(program, make_args, **options):
    ran = like_plain(program, [make_args] * 3, compiled_calls=2, **options)
    assert ran.stats.graphs and str(graphlift.explain(ran.compiled))


def passing(first, table, holder, text):
    named = (lambda **named: named)(**{text: first})
    setattr(holder, "new" + text, table[text] * getattr(holder, "old" + text))
    table[text + text + "!"] = text, f"{text}!", named[text] + 1
    graphlift.graph_break()
    return first * table[text] + np.sqrt(first), table, vars(holder)


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_as_a_key_an_attribute_a_keyword_a_constant_and_a_name_in_code(text):
    def make_args():
        holder = types.SimpleNamespace(**{"old" + text: np.full(2, 3.0)})
        return np.ones(2), {text: np.full(2, 2.0)}, holder, text

    check_and_explain(renamed(passing, text), make_args, dynamic=False)


FIELDS = [text for text in TEXTS if text and "\ud800" not in text][:: sized(2, 1)]


@pytest.mark.parametrize("text", FIELDS, ids=range(len(FIELDS)))
def test_as_an_argument_of_an_array_operation(text):
    program = lambda records, words: (records[text] * 2, words == text, np.char.add(words, text))
    check_and_explain(program, lambda: (np.ones(2, [(text, float)]), np.array([text, "a"])))


class Liar:
    def __repr__(self):
        return TRAP

    __str__ = __repr__
    __format__ = lambda self, _: TRAP


class Mute:
    def __repr__(self, *_):
        raise AssertionError("graphlift asked for a repr")

    __str__ = __format__ = __repr__


def impostors(manner):
    meta = type("Meta", (manner, type), {})
    bases = {int: (2,), float: (2.0,), str: ("f8",), tuple: ((2,),), object: ()}
    found = [meta(TRAP, (manner, base), {})(*args) for base, args in bases.items()]
    function = lambda: None
    function.__name__ = function.__qualname__ = function.__module__ = TRAP
    members = enum.IntEnum("Members", {"two": 2})
    members.__repr__ = manner.__repr__
    return [*found, type(found[-1]), members.two, function, collections.OrderedDict({found[0]: 1})]


@pytest.mark.parametrize("manner", [Liar, Mute])
def test_a_repr_that_lies_or_raises(manner):
    def program(x, thing):
        try:
            return x * thing + x, [thing], {0: thing}
        except (TypeError, AssertionError):  # NumPy asks for a text, to word its error.
            return x + 1, [thing], {0: thing}

    compiled = graphlift.compile(program)
    for thing in [one for one in impostors(manner) if not isinstance(one, dict | tuple)] * 3:
        (ours, *held), theirs = compiled(np.ones(1), thing), program(np.ones(1), thing)[0]
        assert ours == theirs and held[0][0] is held[1][0] is thing
    keyed = graphlift.compile(lambda table, key: table[key] + 1)
    for thing in [one for one in impostors(manner) if not isinstance(one, dict)] * 3:
        assert keyed({thing: np.ones(1)}, thing) == 2
    assert graphlift.stats(compiled).hits and graphlift.stats(keyed).hits
    assert str(graphlift.explain(compiled)) and str(graphlift.explain(keyed))


def test_a_back_ends_error_that_cannot_be_printed(lenient):
    def backend(graph, specs):
        raise type("Unspeakable", (Mute, Exception), {})

    compiled = graphlift.compile(lambda x: x + 1, backend=backend)
    with pytest.warns(RuntimeWarning, match="Unspeakable"):
        assert compiled(np.ones(1)) == compiled(np.ones(1)) == 2
    assert graphlift.stats(compiled).hits == 1


def arithmetic(first, table, text):
    return first * table[text] + first


@pytest.mark.parametrize("backend, library", [("numba", "numba"), *sized([], [("xla", "jax")])])
def test_in_a_kernel(backend, library, monkeypatch):
    pytest.importorskip(library)
    compile_tiny_arrays(monkeypatch, backend)
    for text in TEXTS[:: sized(4, 1)]:
        make_args = lambda: (np.ones(5000), {text: np.full(5000, 2.0)}, text)
        check_and_explain(renamed(arithmetic, text), make_args, backend=backend)


@pytest.mark.parametrize("backend", [None, *sized([], ["aot_eager", "inductor"])])
@pytest.mark.filterwarnings("error:graphlift")
def test_in_an_fx_graph(backend):
    torch = pytest.importorskip("torch")
    backend = backend or graphlift.fx_backend(lambda module, examples: module.forward)
    for text in TEXTS[:: sized(2, 1)]:
        make_args = lambda: (torch.ones(2), {text: torch.full((2,), 2.0)}, text)
        program = renamed(arithmetic, text)
        check_and_explain(program, make_args, backend=backend)
