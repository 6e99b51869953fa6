"""A set from `guards_of` holds until something changes that the call reads."""

import collections
import functools
import os
import runpy
import time
from pathlib import Path

import numpy as np
import pytest

from graphlift import GraphCaptureError, guards_of
from graphlift_guards import GuardSet

pytestmark = pytest.mark.needs_no_capture("guards_of traces by itself, with no cache to switch off")

WORLD = """
import collections, dataclasses, enum, functools, math, types
import numpy as np

SCALE, NAME, UNREAD = 2.0, "a", 0
TABLE = np.arange(3.0)
ITEMS = {"k": [1, (2, 3)]}
QUEUE, MEMBERS = collections.deque([1]), {1}
settings = types.ModuleType("settings")
settings.rate = 3

class Base:
    shift = 1
    def get(self):
        return self.shift
    @property
    def twice(self):
        return 2 * self.size

@dataclasses.dataclass
class Config(Base):
    size: int = 4

class Slotted:
    __slots__ = ("a",)

class Mode(enum.Enum):
    FAST, SLOW = 1, 2

config, slotted, MODE, THING = Config(), Slotted(), Mode.FAST, object()
slotted.a = 1
pair = collections.namedtuple("Pair", "low high")(1, 2)

def helper(y, by=1, *, more=0):
    return y * by + more + SCALE

def make(k):
    return lambda y: y * k

closure, partial = make(2), functools.partial(helper, by=3)
"""
READS = [
    ("x * SCALE", "SCALE = 3.0"),
    ("x * SCALE", "SCALE = 2"),
    ("x * SCALE", "del SCALE"),
    ("SCALE", "SCALE = 3.0"),
    ("NAME", "NAME = 'b'"),
    ("THING is None", "THING = None"),
    ("config if isinstance(config, Base) else 0", "config = Config()"),
    ("x + TABLE", "TABLE = TABLE + 1"),
    ("x + TABLE", "TABLE[1] = 7"),
    ("TABLE", "TABLE[1] = 7"),
    ("ITEMS['k'][1][0]", "ITEMS['k'][1] = (5, 3)"),
    ("len(ITEMS['k'])", "ITEMS['k'].append(0)"),
    ("ITEMS.get('other')", "ITEMS['other'] = 1"),
    ("QUEUE[0]", "QUEUE.appendleft(2)"),
    ("2 in MEMBERS", "MEMBERS.add(2)"),
    ("abs(x)", "abs = np.negative"),
    ("settings.rate", "settings.rate = 4"),
    ("(lambda m: m.rate)(settings)", "settings.rate = 4"),
    ("config.size", "config.size = 5"),
    ("config.twice", "config.size = 5"),
    ("config.get()", "Base.shift = 2"),
    ("config.get()", "Config.shift = 2"),
    ("config.get()", "config.shift = 2"),
    ("config.get()", "Base.get = lambda self: 0"),
    ("getattr(config, 'ex' + NAME, 0)", "config.exa = 1"),
    ("getattr(config, 'shi' + 'ft'[:len(NAME) + 1])", "Base.shift = 2"),
    ("'{0.shift}'.format(config)", "Base.shift = 2"),
    ("pair._replace(low=0).high", "pair = pair._replace(high=3)"),
    ("slotted.a", "slotted.a = 2"),
    ("MODE is Mode.FAST", "MODE = Mode.SLOW"),
    ("helper(x)", "SCALE = 3.0"),
    ("helper(x)", "helper = closure"),
    ("helper(x)", "helper.__code__ = (lambda y, by=1, *, more=0: y).__code__"),
    ("helper(x)", "helper.__defaults__ = (2,)"),
    ("helper(x)", "helper.__kwdefaults__['more'] = 1"),
    ("closure(x)", "closure.__closure__[0].cell_contents = 3"),
    ("closure(x)", "closure = make(3)"),
    ("partial(x)", "partial.keywords['by'] = 4"),
    ("[helper(v) for v in x]", "SCALE = 3.0"),
    ("np.linalg.norm(x) + math.sqrt(2)", "math = np"),
]
BEFORE = {
    "straight": "pass",
    "branch on data": "if x.sum() < 0: return None",
    "long loop": "for _ in range(10**9): x = x + 0",
    "write": "x[0] = 5",
    "print": "print(end='')",
    "handled error": "try: x[9]\n    except IndexError: pass",
}


def world(body):
    scope = {}  # Its classes then claim to be builtins.
    exec(WORLD + body, scope)
    return scope


@pytest.fixture(autouse=True)
def short_loops(monkeypatch):
    monkeypatch.setattr("graphlift.limits.REHEARSED_ITERATIONS", 20)


@pytest.mark.parametrize("before", BEFORE)
def test_a_change_to_what_is_read_is_noticed(before):
    for read, change in READS:
        scope = world(f"def f(x):\n    {BEFORE[before]}\n    return {read}")
        x = np.ones(3)
        guards = guards_of(scope["f"], (x,))
        exec("UNREAD = 1", scope)
        assert guards.holds(np.zeros(3)) and x.tolist() == [1, 1, 1], read
        assert not guards.holds(np.ones(3, "f4")) and not guards.holds(np.ones(4)), read
        exec(change, scope)
        assert not guards.holds(x) and guards.failures_of(x), (read, change)


def test_a_traced_call_guards_only_the_path_that_it_takes():
    scope = world("def f(x, on):\n    return x * (SCALE if on else config.size)")
    x = np.ones(2)
    traced, every = [guards_of(scope["f"], (x, True), all_paths=all) for all in (False, True)]
    assert not traced.holds(x, False)
    assert every.holds(np.ones(9), False) and not every.holds(x, 1.5)
    scope["config"].size = 5
    assert traced.holds(x, True) and not every.holds(x, True)


def test_it_is_a_guard_set_whose_slots_are_the_arguments():
    guards = guards_of(lambda x, *rest, **named: x * named["a'\n"], (np.ones(2), 1), {"a'\n": 2})
    assert isinstance(guards, GuardSet) and guards.lower()(np.ones(2), 5, 2) == ()
    (failure,) = guards.failures([np.ones(3), 1, 2])
    assert "x is ndarray float64[2]" in str(failure)
    assert guards.holds(np.ones(2), 1, **{"a'\n": 2}) and not guards.holds(np.ones(2), 1, 2)
    with pytest.raises(TypeError, match="2 arguments by position"):
        guards.failures_of(np.ones(2))


@pytest.mark.parametrize("all_paths", [False, True])
def test_methods_and_objects_among_the_arguments(all_paths):
    scope = world("")
    config, Config = scope["config"], scope["Config"]
    guards = guards_of(config.get, (), all_paths=all_paths)
    by_argument = guards_of(lambda c: c.get() + 1, (config,), all_paths=all_paths)
    identical = guards_of(lambda a, b: a is b, ([], []), all_paths=all_paths)
    assert guards.holds() and by_argument.holds(Config()) and identical.holds([], [])
    config.shift = 2
    assert not guards.holds() and not by_argument.holds(config)
    assert not identical.holds(*[[]] * 2)


def test_the_calls_effects_dont_happen(capsys):
    log, generator = [], np.random.default_rng(0)

    def noisy(x):
        log.append(generator.random())
        np.random.seed(1)
        with np.errstate(all="raise"):
            x += np.random.rand()
            print("done")

    x, states = np.ones(2), lambda: (np.geterr(), str(np.random.get_state()))
    before = states()
    assert guards_of(noisy, (x,)).holds(x)
    assert (log, x.tolist(), states(), capsys.readouterr().out) == ([], [1, 1], before, "")
    assert generator.random() == np.random.default_rng(0).random()


def test_the_calls_own_error_comes_through():
    with pytest.raises(IndexError):
        guards_of(lambda x: x[5], (np.ones(2),))
    with pytest.raises(KeyError, match="k"):
        guards_of(lambda: {}["k"], ())
    with pytest.raises(TypeError, match="missing"):
        guards_of(lambda x: x, ())


STREAM = iter(range(9))
cached = functools.cache(lambda: [1])


@pytest.mark.parametrize(
    "read",
    [
        lambda: time.time(),
        lambda: os.environ.get("HOME"),
        lambda: globals()["STREAM"],
        lambda: eval("1"),
        lambda: open("x"),
        lambda: next(STREAM),
        lambda: np.load("x"),
        lambda: cached(),
        lambda: getattr(collections, "de" + "que".lower()),
    ],
)
def test_what_cant_be_guarded_is_refused(read):
    with pytest.raises(GraphCaptureError, match="no guard can cover.*at .*test_guards_of.py"):
        guards_of(lambda x: read() if x[0] else 0, (np.ones(1),))


def test_a_torch_module():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout())
    x, state = torch.ones(1, 2), torch.get_rng_state()
    held, passed = guards_of(model, (x,)), guards_of(lambda m, x: m(x), (model, x))
    assert held.holds(x) and torch.equal(state, torch.get_rng_state())
    model[0].weight.data += 1
    assert not held.holds(x) and passed.holds(model, x)
    with torch.no_grad():
        assert not passed.holds(model, x)
    assert not passed.holds(model.eval(), x)


@pytest.mark.needs_no_backend("it calls Numba itself")
def test_njit_behind_guards_notices_a_global_a_closure_and_a_callee():
    numba = pytest.importorskip("numba")
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "guarded_njit.py"))
    scope = {"numba": numba, "np": np, "RARE": 10.0, "step": numba.njit(lambda v: v + 1)}
    source = """
def make(weight):
    def kernel(x):
        out = np.zeros(1)
        for i in numba.prange(len(x)):
            out[0] += numba.float64(weight) * step(x[i]) if x[i] > 0 else RARE
            x[i] += 1
        return out[0]
    return kernel
"""
    exec(source, scope)
    plain = scope["make"](2.0)
    fast = example["guarded_njit"](plain)
    assert guards_of(lambda: numba.typed.List(), (), all_paths=True).holds()
    changes = [
        lambda: None,
        lambda: scope.update(RARE=20.0),
        lambda: setattr(plain.__closure__[0], "cell_contents", 3.0),
        lambda: scope.update(step=numba.njit(lambda v: v - 1)),
    ]
    for count, change in enumerate(changes, 1):
        change()
        for data in ([1.0, 2.0], [-1.0, 2.0, 3.0]):
            ours, theirs = np.array(data), np.array(data)
            assert fast(ours) == plain(theirs) and ours.tolist() == theirs.tolist()
        assert len(fast.cache) == count
