"""`graphlift.testing` passes our back ends and adapters, and catches wrong ones."""

import copy
import random
import types

import pytest
from harness import like_plain
from stress.effort import FULL

from graphlift import extend
from graphlift.arrays.adapter import ADAPTERS
from graphlift.testing import check_adapter, check_backend, checks

np = pytest.importorskip("numpy")
slow = pytest.mark.skipif(not FULL, reason="it is slow; GRAPHLIFT_STRESS=full runs it")


@pytest.mark.parametrize(
    "backend, library",
    [
        ("eager", "numpy"),
        pytest.param("eager", "array_api_strict", marks=slow),
        ("numba", "numpy"),
        pytest.param("xla", "numpy", marks=slow),
        pytest.param("eager", "torch", marks=slow),
        pytest.param("auto", "numpy", marks=slow),
        pytest.param("xla", "jax", marks=slow),
        pytest.param("aot_eager", "torch", marks=slow),
        pytest.param("inductor", "torch", marks=slow),
    ],
)
def test_our_back_ends_pass(backend, library):
    pytest.importorskip({"numba": "numba", "xla": "jax"}.get(backend, library))
    summary = check_backend(backend, pytest.importorskip(library))
    assert len(summary.passed) > 30 and summary.compiled_operations > 40


@pytest.mark.parametrize(
    "library", ["numpy", "torch", "array_api_strict", "mlx.core", pytest.param("jax", marks=slow)]
)
def test_our_adapters_pass(library):
    pytest.importorskip(library)
    summary = check_adapter(library)
    assert len(summary.passed) > 60 and summary.operations > 200


def test_xla_keeps_jaxs_zeros_and_infinities():
    jnp = pytest.importorskip("jax.numpy")
    program = lambda x: (x + 0.0, x + jnp.zeros(2), jnp.log(jnp.exp(x)))
    like_plain(program, lambda call: (jnp.array([-0.0, 200.0]),), backend="xla")


# Wrong back ends


def changing(change):
    """It runs the graph, and then has `change(result, inputs)` stand for each array."""

    def backend(graph, specs):
        run = graph.to_callable()
        return lambda *inputs: [
            change(one, inputs) if type(one) is np.ndarray else one for one in run(*inputs)
        ]

    return backend


def drops_writes(graph, specs):
    run = graph.to_callable()
    return lambda *inputs: run(*copy.deepcopy(inputs))


def bakes_in(is_baked):
    def backend(graph, specs):
        run = graph.to_callable()
        return lambda *inputs: run(
            *[spec.example if is_baked(spec) else one for spec, one in zip(specs, inputs)]
        )

    return backend


def swallows_errors(graph, specs):
    run, outputs = graph.to_callable(), graph.parts()[2]

    def swallowing(*inputs):
        try:
            return run(*inputs)
        except IndexError:
            return [np.zeros(2, np.float32)] * len(outputs)

    return swallowing


def drops_dead_code(graph, specs):
    for node in reversed(graph.parts()[1]):
        if node.is_pure and not node.users:
            graph.erase_node(node)
    return graph.to_callable()


def reuses_buffers(graph, specs):
    run, buffers = graph.to_callable(), {}

    def reusing(*inputs):
        results = list(run(*inputs))
        for at, one in enumerate(results):
            if type(one) is np.ndarray and one.base is None:
                results[at] = buffers.setdefault((at, one.shape), one)
                results[at][...] = one
        return results

    return reusing


def raising(error):
    def run(*inputs):
        raise error

    return run


def an_equal_input(result, inputs):
    return next((one for one in inputs if np.array_equal(one, result)), result)


_SIZES = bakes_in(lambda spec: getattr(spec, "size", None) is not None)
_WIDE = changing(lambda one, _: one.astype(float))
_FINITE = changing(lambda one, _: np.nan_to_num(one, copy=False))
_UNSIGNED = changing(lambda one, _: np.add(one, False, out=one))
_SUMS, _ODD = "sums and products", "arithmetic on odd values"
# For each, a case that must fail, and how.
WRONG_BACK_ENDS = {
    "drops a write": (drops_writes, "a store that nothing reads", "of argument 1"),
    "bakes in a float": (bakes_in(lambda spec: spec.type is float), "a changing float", "element"),
    "bakes in a size": (_SIZES, "a changing batch", "cannot reshape"),
    "copies a view": (changing(lambda one, _: one.copy("K")), "views of an input", "a write to"),
    "gives an alias": (changing(an_equal_input), "results that are equal but apart", "is argument"),
    "reuses a buffer": (reuses_buffers, _SUMS, "of the call before"),
    "swallows an error": (swallows_errors, "an index out of range", "None, but .IndexError"),
    "drops an error": (drops_dead_code, "an error in a result that is not used", "IndexError"),
    "widens a dtype": (_WIDE, _SUMS, "the dtype of result is 'float64'"),
    "drops NaN": (_FINITE, _ODD, "but nan in plain"),
    "loses a sign": (_UNSIGNED, _ODD, "is 0.0, but -0.0"),
    "can't compile": (lambda graph, specs: 1 / 0, _SUMS, "ZeroDivisionError"),
    "can't run": (lambda graph, specs: raising(KeyError("lost")), _SUMS, "lost"),
    "always exits": (lambda graph, specs: raising(extend.SideExit), _SUMS, "never ran to the end"),
}


@pytest.fixture
def only(monkeypatch, lenient):
    """To save time, run just the case with this name."""

    def choose(name):
        monkeypatch.setattr(checks, "CASES", [one for one in checks.CASES if one.name == name])
        monkeypatch.setattr(checks, "LARGE_CASES", [])

    return choose


@pytest.mark.parametrize("fault", WRONG_BACK_ENDS)
def test_a_wrong_back_end_fails(fault, only):
    backend, case, message = WRONG_BACK_ENDS[fault]
    only(case)
    with pytest.raises(AssertionError, match=f"- ({case}|every case): .*{message}"):
        check_backend(backend, np)


def test_a_back_end_that_drops_gradients_fails(only):
    def backend(graph, specs):
        run = graph.to_callable()
        return lambda *args: run(*[a.detach() if hasattr(a, "detach") else a for a in args])

    only("a gradient")
    with pytest.raises(AssertionError, match="a gradient: .*does not require grad"):
        check_backend(backend, pytest.importorskip("torch"))


@pytest.mark.needs_no_capture("the arguments are refused before any call")
def test_bad_arguments_name_their_cause():
    with pytest.raises(TypeError, match="a module or its name"):
        check_adapter(3)
    with pytest.raises(TypeError, match="backend can't be int"):
        check_backend(3, np)
    with pytest.raises(AssertionError, match="can't capture the arrays of json"):
        check_adapter("json")


# Wrong adapters


def small_library():
    """A new one for each test, since a class keeps its adapter."""
    library = types.ModuleType("small")

    class Vector:
        dtype = "float32"

        def __init__(self, items):
            self.data = np.asarray(items, np.float32)

        shape = property(lambda self: self.data.shape)
        tolist = lambda self: self.data.tolist()
        __add__ = lambda self, other: Vector(self.data + getattr(other, "data", other))
        __mul__ = lambda self, other: Vector(self.data * getattr(other, "data", other))
        __getitem__ = lambda self, index: Vector(self.data[index])

        def __setitem__(self, index, value):
            self.data[index] = getattr(value, "data", value)

        def __iadd__(self, other):
            self.data += getattr(other, "data", other)
            return self

    library.Vector = Vector
    library.positives = lambda x: Vector(x.data[x.data > 0])
    library.rand_like = lambda x: Vector([random.random() for _ in x.data])
    return library


class Small(extend.Adapter):
    name = "small"

    def __init__(self, library):
        self.library = library

    def is_array_type(self, cls):
        return cls is self.library.Vector

    def is_value_type(self, cls):
        return False

    def is_own(self, cls, name, member):
        return True

    def spec(self, array):
        return extend.ArraySpec(self.name, type(array), array.dtype, array.shape, ())

    def claims(self, function):
        library = self.library
        return function in (library.positives, library.rand_like, library.Vector.shape.fget)

    def describe(self, function, args, kwargs):
        if extend.is_operator(function):
            return extend.describe_operator(function, args, lambda index: False, lambda x: True)
        is_draw = function is self.library.rand_like
        return extend.Operation(static=is_draw, stateful=is_draw, data=(0,))

    def metadata_kind(self, name):
        return "shape" if name == "shape" else None

    def memory(self, array):
        return id(array.data if array.data.base is None else array.data.base)


def promising(**fields):
    return {"describe": lambda *args: Small.describe(*args)._replace(**fields)}


def as_products(self, node):
    prim = Small.prim(self, node)
    return prim._replace(name="multiply") if prim and prim.name == "add" else prim


WRONG_ADAPTERS = {
    "hides a write": (promising(writes=()), "in place: .* `writes`"),
    "hides a size": (promising(static=True), "the function positives: .* `static`"),
    "hides a draw": (promising(stateful=False), "the function rand_like: .* `stateful`"),
    "hides a view": ({"memory": lambda self, array: id(array)}, "memory gives different keys"),
    "guards too little": ({"guard": lambda *args: []}, r"float32\[4\] hold for float32\[5\]"),
    "gives a wrong spec": ({"spec": lambda *a: Small.spec(*a)._replace(dtype="int")}, "spec gives"),
    "copies nothing": ({"copy": lambda self, array: copy.copy(array)}, "memory of its own"),
    "names a wrong prim": ({"prim": as_products}, "isn't the prim multiply"),
    "describes nothing": ({"describe": lambda *args: None}, "no operation was recorded"),
    "raises": ({"describe": lambda *args: 1 / 0}, "sums and products: .*ZeroDivisionError"),
}


@pytest.fixture
def library():
    before = list(ADAPTERS)
    yield small_library()
    ADAPTERS[:] = [one for one in ADAPTERS if one in before or not isinstance(one, Small)]


def test_a_small_adapter_passes_the_cases_that_its_library_can_run(library):
    extend.register(Small(library))
    summary = check_adapter(library)
    assert "the function positives" in summary.passed and "a layer" in summary.skipped


_DIRECT = pytest.mark.needs_no_capture("the fault shows without a recorded operation")
_RECORDED = "hides a write", "hides a size", "hides a draw", "names a wrong prim", "raises"


@pytest.mark.parametrize(
    "fault",
    [one if one in _RECORDED else pytest.param(one, marks=_DIRECT) for one in WRONG_ADAPTERS],
)
def test_a_wrong_adapter_fails(fault, library, lenient):
    members, message = WRONG_ADAPTERS[fault]
    extend.register(type("Wrong", (Small,), members)(library))
    with pytest.raises(AssertionError, match=message):
        check_adapter(library)
