"""A loaded program does what the exported one did, and a bad file is refused."""

import collections
import dataclasses
import inspect
import json
import os
import pickle
import sys
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphlift
from graphlift import ConstraintError, Dim, LoadError, SaveError, export, load, save

SAMPLE = Path(__file__).parent / "saved" / "numpy_v1.graphlift"
N = {"x": {0: Dim("n", 1, 9)}}
reads_a_file = pytest.mark.needs_no_capture("it only loads a file")


def ramp(*shape):
    return np.arange(1.0, 1 + np.prod(shape)).reshape(shape)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.graphlift"


@pytest.fixture
def reloaded(path):
    def through_a_file(*args, **kwargs):
        save(export(*args, **kwargs), path)
        first = path.read_bytes()
        save(load(path), path)
        assert path.read_bytes() == first
        return load(path)

    return through_a_file


Pair = collections.namedtuple("Pair", "low high")


class Sample:
    """The program in SAMPLE. That file stays as it is, whatever later versions would write."""

    def __init__(self):
        self.weight = ramp(2, 3).T
        self.row, self.calls, self.rate = self.weight[::-1, 0], np.zeros(1, int), np.float32(0.5)

    def __call__(self, x, scale=2, *, shift):
        self.calls += 1
        y = np.tanh(x * self.row) @ self.weight * self.rate + shift["by"]
        y = graphlift.cond(y.sum() > 0, lambda v: v * scale, lambda v: -v, (y,))
        (y,) = graphlift.while_loop(lambda v: v.max() > 1, lambda v: (v / 2,), (y,))
        return {"y": y, "range": Pair(y.min(), y.max()), "rows": len(x), "calls": self.calls + 0}


def export_sample():
    return export(Sample(), (ramp(4, 3),), {"shift": {"by": ramp(2)}}, dims=N)


def assert_is_the_sample(program):
    model = Sample()
    model.calls += 1  # Exporting is a call.
    for x in (ramp(1, 3), -ramp(9, 3)):
        got = program(x, shift={"by": ramp(2)})
        np.testing.assert_equal(got, model(x, shift={"by": ramp(2)}))
        assert got["range"].high == got["y"].max()
    assert str(inspect.signature(program)) == "(x, scale=2, *, shift)"
    assert program.ranges == {"n": (1, 9)} and "float64[n, 3]" in str(program)
    assert np.shares_memory(program.weights["row"], program.weights["weight"])
    assert program.weights["row"].strides == model.row.strides
    for x, text in [(ramp(10, 3), r"x.shape\[0\] <= 9"), (ramp(2, 4), r"x is ndarray float64")]:
        with pytest.raises(ConstraintError, match=text):
            program(x, shift={"by": ramp(2)})


def test_a_program_comes_back(path):
    exported = export_sample()
    save(exported, path)
    program = load(str(path))
    assert_is_the_sample(program)
    assert isinstance(program, graphlift.Exported)
    assert (list(program.inputs), list(program.parameters)) == (
        list(exported.inputs),
        list(exported.parameters),
    )
    assert program.output_structure["y"] in program.graph.parts()[2]
    assert program.output_structure["rows"] == exported.output_structure["rows"]
    save(program, path)
    assert load(path).weights["calls"] == 3


@reads_a_file
def test_a_file_of_format_1_opens():
    assert_is_the_sample(load(SAMPLE))


RECORD = np.array([(1, 2.5)], [("a", ">i2"), ("b", "f4")])
EMPTY, FROZEN, DAY = np.zeros((0, 2)), np.broadcast_to(ramp(2), (3, 2)), np.datetime64("2020-02-03")
TEXT = "'\"\n\\{0}\ud800); import os #"


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (x.T[..., None, 1:], x.astype(np.float32), x.view("i8"), x.shape, x.dtype),
        lambda x: [np.add.reduce(x), np.einsum("i->", x), np.r_[x, 1], np.mgrid[0:2] + x[0]],
        lambda x: (x[x > 1].shape[0] + 1, x.sum().item() ** 0.5, x.tolist(), np.linalg.qr(x[None])),
        lambda x: x * (1 + 2j) + np.where(x > 1, float("-inf"), -0.0) + float(2**70),
        lambda x: (RECORD["b"] + x, RECORD, EMPTY + 1, FROZEN * x[0], DAY + x.astype("m8[D]")),
        lambda x: np.pad(x, (0, 0 if len(x) % 4 == 0 else 4 - len(x) % 4)) / max(len(x), 2) ** 0.5,
        lambda x: {TEXT: x, (1, None): {b"\0", 2**80}, 3: collections.OrderedDict(b=x, a=TEXT)},
        lambda x: None,
    ],
)
def test_operations_and_constants(fn, reloaded):
    program = reloaded(fn, (ramp(3),), dims=N)
    for x in (ramp(2), ramp(8)):
        got, wanted = program(x), fn(x)
        np.testing.assert_equal(got, wanted)
        assert repr(got) == repr(wanted) or TEXT in wanted


def test_a_ufunc_of_scipy(reloaded):
    special = pytest.importorskip("scipy.special")
    assert reloaded(lambda x: special.expit(x), (ramp(1),))(-ramp(1)) == special.expit(-1.0)


def test_random_draws(reloaded):
    fn = lambda x, rng: x + np.random.rand(2) + rng.normal(size=2)
    results = []
    for one in (reloaded(fn, (ramp(2), np.random.default_rng())), fn):
        np.random.seed(0)
        results.append(one(ramp(2), np.random.default_rng(1)))
    np.testing.assert_equal(*results)


@dataclasses.dataclass
class Options:
    gain: object
    power: int = 2


def test_arguments_are_checked_as_they_were(reloaded):
    def fn(x, pair, options, *rest, **named):
        x += pair.low
        return x * options.gain**options.power, rest[0], named["a"] - named["b"]

    call = lambda: (ramp(2), Pair(ramp(2), 0), Options(ramp(2)), "any")
    program = reloaded(fn, call(), {"a": ramp(1), "b": ramp(1)})
    ours, theirs = call(), call()
    np.testing.assert_equal(program(*ours, b=ramp(1), a=-ramp(1)), fn(*theirs, a=-1, b=1))
    np.testing.assert_equal(ours[0], theirs[0])
    for at, wrong in [(1, (ramp(2), 0)), (2, Options(ramp(2), 3)), (2, Pair(1, 2))]:
        with pytest.raises(ConstraintError):
            program(*ours[:at], wrong, *ours[at + 1 :], a=ramp(1), b=ramp(1))
    with pytest.raises(TypeError, match="pair"):
        program(ramp(2))


def test_errors_at_run_time_leave_numpys_state_alone(reloaded):
    def refuse(x):
        raise ValueError("negative")

    def fn(x):
        graphlift.check(x[0] < 5)
        with np.errstate(divide="raise"):
            y = 1 / x
        return graphlift.cond(x[0] < 0, refuse, lambda v: v + 1, (y,))

    program, before = reloaded(fn, (ramp(1),)), np.geterr()
    assert program(ramp(1)) == 2
    for value, error in [(0, FloatingPointError), (-1, ValueError), (9, RuntimeError)]:
        with pytest.raises(error):
            program(ramp(1) * value)
        assert np.geterr() == before


CLASSES = """
import collections, dataclasses
Pair = collections.namedtuple("Pair", "low high")
@dataclasses.dataclass
class Output(collections.OrderedDict):
    y: object
    unset: object = None
    def __post_init__(self):
        self["y"] = self.y
@dataclasses.dataclass(slots=True, frozen=True)
class Slotted:
    y: object
class Plain:
    pass
def fn(x):
    plain = Plain()
    plain.keys = x + 1
    return Pair(x, -x), Output(x * 2), Slotted(x * 3), plain
"""


def test_results_of_classes_that_are_absent(reloaded, monkeypatch):
    module = types.ModuleType("a_library")
    monkeypatch.setitem(sys.modules, "a_library", module)
    exec(CLASSES, vars(module))
    program = reloaded(module.fn, (ramp(1),))
    present, wanted = program(ramp(1)), module.fn(ramp(1))
    assert present[:3] == wanted[:3] and [*map(type, present[:3])] == [*map(type, wanted[:3])]
    monkeypatch.delitem(sys.modules, "a_library")
    absent = program(ramp(1))
    for pair, output, slotted, plain in (absent, pickle.loads(pickle.dumps(absent))):
        assert pair == (1, -1) and pair.high == -1 and pair._asdict() == {"low": 1, "high": -1}
        assert output.y == output["y"] == output[0] == output[-1] == output[:1][0] == 2
        assert list(output) == ["y"] and output.unset is None and not hasattr(output, "z")
        assert (slotted.y, plain.keys) == (3, 2)


def test_weights_are_saved_as_they_are_now_and_no_more(path):
    class Model:
        def __call__(self, x):
            return x * self.column * self.gain

    model, table = Model(), np.full((2, 2), 1234.5678)
    table[:, 0], model.column, model.gain = 1, table[:, 0], 2
    exported = export(model, (ramp(2),))
    table[:, 0] = 3
    save(exported, path)
    table[:, 0] = 4
    assert load(path)(ramp(2)).tolist() == [6, 12]
    assert table[0, 1].tobytes() not in path.read_bytes()
    model.gain = 3
    with pytest.raises(SaveError, match="changed since it was exported.*gain == 2"):
        save(exported, path)


def test_a_write_that_is_taken_back_can_be_exported(reloaded):
    state = types.SimpleNamespace(busy=False, owner=ramp(1))

    def fn(x):
        owner, state.owner, state.busy, state.extra = state.owner, x, True, 1
        y = state.owner * 2
        state.owner, state.busy = owner, False
        del state.extra
        return y

    exported = export(fn, (ramp(1),))
    assert reloaded(fn, (ramp(1),))(-ramp(1)) == exported(-ramp(1)) == -2
    state.busy = True
    with pytest.raises(ConstraintError, match="busy"):
        exported(ramp(1))
    with pytest.raises(graphlift.GraphCaptureError, match="outside the function"):
        export(fn, (ramp(1),))


GENERATOR, WEIGHT = np.random.default_rng(0), ramp(2)


@pytest.mark.parametrize(
    ("fn", "args", "text"),
    [
        (lambda x: x + GENERATOR.random(), (), "GENERATOR.*a Generator"),
        (lambda x: (x, lambda: x), (), "result has a function"),
        (lambda x: (x, ramp), (), "result.*a function"),
        (lambda x, act: act(x), (np.tanh,), "act is.*a ufunc"),
        (lambda x, w: x * w * WEIGHT, (WEIGHT,), "ties an argument to an object outside"),
    ],
)
def test_what_cant_be_saved_is_refused(fn, args, text, path):
    path.write_text("older")
    with pytest.raises(SaveError, match=text):
        save(export(fn, (ramp(2), *args)), path)
    assert path.read_text() == "older" and os.listdir(path.parent) == [path.name]


def test_a_library_without_a_serialiser_is_refused(path):
    xp = pytest.importorskip("array_api_strict")
    with pytest.raises(SaveError, match="adapter for array_api_strict can't save"):
        save(export(lambda x: xp.sin(x), (xp.ones(2),)), path)


@pytest.mark.parametrize("error", [OSError("the disk is full"), KeyboardInterrupt()])
def test_a_save_that_fails_leaves_the_older_file(error, path, monkeypatch):
    def fail(descriptor):
        raise error

    path.write_text("older")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        save(export_sample(), path)
    assert path.read_text() == "older" and os.listdir(path.parent) == [path.name]


def test_bad_arguments(path):
    with pytest.raises(TypeError, match="what export"):
        save(ramp, path)
    with pytest.raises(SaveError, match="not a regular file"):
        save(export_sample(), path.parent)
    for act in (lambda to: save(export_sample(), to), load):
        with pytest.raises(FileNotFoundError, match="absent.x"):
            act(path.parent / "absent" / "x")


@reads_a_file
@settings(max_examples=80)
@given(st.data())
def test_damage_is_refused_or_changes_nothing(tmp_path_factory, data):
    whole, path = bytearray(SAMPLE.read_bytes()), tmp_path_factory.getbasetemp() / "damaged"
    at = data.draw(st.integers(0, len(whole) - 1))
    path.write_bytes(whole[:at])
    with pytest.raises(LoadError, match="damaged or truncated"):
        load(path)
    whole[at] ^= 1 << data.draw(st.integers(0, 7))
    path.write_bytes(whole)
    try:
        program = load(path)
    except LoadError:
        return
    assert_is_the_sample(program)  # The bit was in a field such as a date.


def edited(path, old, new):
    with zipfile.ZipFile(SAMPLE) as original, zipfile.ZipFile(path, "w") as copy:
        text = original.read("program.json").decode()
        assert old in text
        copy.writestr("program.json", text.replace(old, new))
        for name in original.namelist()[1:]:
            copy.writestr(name, original.read(name))
    return path


@reads_a_file
@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        ('"version": 1', '"version": 2', "format version 2.*Upgrade"),
        ('"graphlift program"', '"other"', "no program from graphlift.save"),
        ('"libraries": {"numpy"', '"libraries": {"this"', "library 'this'"),
        *[
            ('"numpy.tanh"', f'"{name}"', f"calls '{name}'")
            for name in "builtins.eval builtins.getattr numpy.load numpy.ndarray this.s".split()
        ],
        ('"method": "sum"', '"method": "tofile"', "calls 'tofile'"),
        ('"method": "sum"', '"attribute": "__class__"', "calls '__class__'"),
        ('"attribute", "shape"', '"attribute", "ctypes"', "calls 'ctypes'"),
        ('"<f8"', '"|O"', "array of objects"),
        ('"offset": 0', '"offset": 64', "doesn't fit"),
        ('["node", 1]', '["spec", {}]', "unknown tag 'spec'"),
        ('["node", 1]', '["node", 99]', "damaged"),
        ('["graph", "true_fn"', '["class", "true_fn"', "damaged"),
    ],
)
def test_a_file_can_name_only_array_operations(old, new, text, path):
    with pytest.raises(LoadError, match=text):
        load(edited(path, old, new))
    assert "this" not in sys.modules


@reads_a_file
def test_text_from_a_file_stays_text(path):
    assert_is_the_sample(load(edited(path, '"self_weight"', json.dumps(TEXT))))
    program = load(
        edited(path, '"method": "sum"', f'"kwargs": {json.dumps({TEXT: 1})}, "method": "sum"')
    )
    with pytest.raises((TypeError, UnicodeError)):
        program(ramp(1, 3), shift={"by": ramp(2)})


@pytest.mark.needs_no_capture("it only imports")
def test_the_testing_module_loads_on_demand(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphlift.testing", module := types.ModuleType("testing"))
    monkeypatch.delitem(vars(graphlift), "testing", raising=False)
    assert graphlift.testing is module
