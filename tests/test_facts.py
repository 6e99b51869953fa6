"""What nodes say of themselves, and that NumPy bears it out."""

import operator
import warnings

import pytest
from harness import like_plain

import graphlift
from graphlift.extend import ArraySpec, ScalarSpec

np = pytest.importorskip("numpy")

from audit import auditing  # noqa: E402
from test_numpy_tables import ARGUMENTS, GENERAL, NAMES, fills  # noqa: E402


def operations(program, *args, read=lambda node: node, **options):
    """What `read` gives for each operation, while the back end has the graph."""
    found = []

    def backend(graph, specs):
        found.extend(map(read, graph.parts()[1]))
        return graph.to_callable()

    like_plain(program, lambda call: [np.copy(arg) for arg in args], backend=backend, **options)
    return found


M, V = np.arange(12.0).reshape(4, 3), np.arange(3.0)


@pytest.mark.parametrize(
    "program",
    [
        lambda x, y: x + y,
        lambda x, y: np.add(x, y),
        lambda x, y: operator.iadd(x, y),
        lambda x, y: np.add(x, y, out=x),
        lambda x, y: np.add(x, y, x),
    ],
)
def test_each_spelling_is_the_same_prim(program):
    [node] = operations(program, M, V.astype("f4"))
    assert node.prim.name == "add" and node.prim.dtypes == (np.dtype(float),) * 3
    assert {name: one.name for name, one in node.prim.operands.items()} == {"x": "x", "y": "y"}


def test_operands_are_bound_by_position_by_keyword_and_by_default():
    nodes = operations(lambda x: (x.sum(1), np.sum(a=x, axis=1), np.amax(x, keepdims=True)), M)
    assert [(node.prim.name, *list(node.prim.operands.values())[1:]) for node in nodes] == [
        ("sum", 1, False),
        ("sum", 1, False),
        ("max", None, True),
    ]


def test_a_name_that_means_something_else_does_not_get_that_prim():
    rng = np.random.default_rng(0)
    nodes = operations(lambda x: (np.emath.sqrt(x), np.add.accumulate(x), rng.power(2) * 0), V)
    assert [node.prim and node.prim.name for node in nodes[:3]] == [None, "typed", "typed"]


def test_effects():
    def program(x, index):
        view, fresh = x[1:], x * 2
        view += 1
        with np.errstate(all="raise"):
            return fresh / 2, x[index], np.random.rand()

    def read(node):
        effects = node.effects
        flags = [name for name in ("random", "traps", "may_raise") if getattr(effects, name)]
        return [n.name for n in effects.writes], [n.name for n in effects.aliases], *flags

    view, fresh, update, _, half, picked, draw, _ = operations(program, M, [0], read=read)
    assert (view, fresh, update) == (([], ["x"]), ([], []), (["getitem"], ["getitem"]))
    assert half == ([], [], "traps", "may_raise") and "may_raise" in picked and "random" in draw


def test_every_node_has_a_type():
    def program(x, weight):
        y = np.tanh(x @ weight)
        y += 1
        y[0] = 0
        return np.split(y, [1])[1], y[y > 0], np.emath.sqrt(y), y.sum().item()

    def read(node):
        return node.name, (node.type, [one.type for one in node.inputs], node.meta.get("spec"))

    found = dict(operations(program, M, M.T, read=read, dynamic=True))
    (rows, _), (_, columns) = [spec.shape for spec in found["matmul"][1]]
    assert type(rows) is not int and type(columns) is not int
    for name in ("matmul", "tanh", "iadd"):
        assert found[name][0].shape == found[name][2].shape == (rows, columns)
    assert found["setitem"][0] == ScalarSpec(type(None), None)
    assert [part.shape for part in found["split"][0]] == [(1, columns), (rows - 1, columns)]
    assert found["getitem_2"][0].shape == (None,) and found["getitem_2"][2] is None
    assert found["sqrt"][0].type is object and found["item"][0].type is float


def test_a_shape_is_inferred_only_on_request_and_then_guarded():
    def program(x, y):
        return x + y

    def captures(read):
        def backend(graph, specs):
            read(graph.nodes[2])
            return graph.to_callable()

        calls = [(np.ones(a), np.ones(b)) for a, b in [(3, 3), (4, 4), (5, 1), (6, 1)]]
        return like_plain(program, calls, backend=backend, dynamic=True).stats.captures

    assert captures(lambda node: (node.meta["line"], node.prim, node.effects)) == 1
    assert captures(lambda node: node.type) == 2


def test_asking_for_a_type_never_specialises_or_guards_too_late():
    [kron] = operations(lambda x: np.kron(x, x), M, read=lambda node: node.type, dynamic=True)
    assert type(kron) is ArraySpec and kron.shape == (None, None) and kron.example_shape == (16, 9)
    dims = {"x": {0: graphlift.Dim("n")}, "y": {0: graphlift.Dim("m")}}
    program = graphlift.export(lambda x, y: (x * 2, x + y), (V, V + 1), dims=dims)
    doubled, total = program.graph.parts()[1]
    assert str(doubled.type.shape) == "(n,)" and total.type.shape == (None,)
    assert program(np.ones(1), np.ones(5))[1].shape == (5,)


def test_regions_and_origins():
    def helper(x):
        return -x + 1

    def program(x):
        return graphlift.cond(x.sum() > 0, np.exp, lambda y: y * 2, (helper(x),))

    total, _, negative, plus, cond, part = operations(program, V)
    assert (cond.prim.name, part.prim.name) == ("cond", "part")
    assert [body.parts()[1][0].prim.name for body in cond.regions] == ["exp", "multiply"]
    assert cond.type == (part.type,) and part.type.shape == (3,)
    assert negative.origin.line.code is helper.__code__ and negative.origin.globals is globals()
    assert negative.origin.frame.parent is plus.origin.frame.parent is not total.origin.frame.parent


def test_meta_keeps_a_back_end_s_own_keys():
    [node] = operations(lambda x: x * 2, V)
    node.meta["mine"] = 1
    assert dict(node.meta).keys() == {"line", "example", "spec", "mine"}
    assert "impure" not in node.meta and node.meta.get("fixed") is None


METHODS = [name for name in NAMES if hasattr(np.ndarray, name) and name != "resize"]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.filterwarnings("ignore")
def test_numpy_does_what_its_nodes_say(dynamic):
    calls = [(f"np.{name}", text) for name in NAMES for text in ARGUMENTS.get(name, GENERAL)]
    calls += [(f"np.ndarray.{name}", text) for name in METHODS for text in GENERAL]
    ufuncs = [name for name, one in vars(np).items() if type(one) is np.ufunc]
    calls += [(f"np.{name}", text) for name in ufuncs for text in ("M,", "M, V", "V, 2, V.copy()")]
    complaints, audited = set(), set()
    for function, text in calls[:: 3 if dynamic else 1]:
        program = eval(f"lambda V, M, T, B, I: {function}({text})")
        compiled = graphlift.compile(program, auditing(complaints, audited), dynamic=dynamic)
        for names in [*fills("float64"), *fills("int32")][::2]:
            try:
                with warnings.catch_warnings(action="ignore"):
                    program(*[names[name].copy() for name in "VMTBI"])
            except Exception:
                continue
            compiled(*[names[name] for name in "VMTBI"])
    assert not complaints and len(audited) > 100
