"""A back end of torch's compiles once for all values of an int or a size."""

import pytest
from harness import like_plain, without_traceback

torch = pytest.importorskip("torch")

from torch.nn import functional as F  # noqa: E402
from torch_samples import ROUNDING  # noqa: E402

from graphlift.backends.fx import fx_backend  # noqa: E402

TABLE = torch.arange(1200.0).view(40, 30) / 100
CUBE = torch.arange(8000.0).view(20, 20, 20)
IMAGE = torch.arange(3200.0).view(1, 2, 40, 40).sin()
ROWS = torch.tensor([4, 0, 2])


def assigned(index, value):
    x = CUBE.clone()
    x[index] = value
    return x


def spied():
    """A back end that runs its modules as they are, and the targets in each of them."""
    seen = []

    def compiler(module, examples):
        seen.append([getattr(node.target, "__name__", node.target) for node in module.graph.nodes])
        return module.forward

    return fx_backend(compiler), seen


def run(program, arguments, calls, **options):
    backend, seen = spied()
    ran = like_plain(lambda x: program(x).sin(), arguments, calls, backend=backend, **options)
    assert (ran.stats.graphs, ran.stats.breaks) == (2, 0)
    return seen[1:]


SYMBOLIC = {
    "row": lambda n: TABLE[n],
    "row from the end": lambda n: TABLE[-n],
    "two ints": lambda n: CUBE[n, 1:, n - 1],
    "around an ellipsis": lambda n: CUBE[None, n, ..., None, -n],
    "between index tensors": lambda n: CUBE[ROWS, n, ROWS],
    "before an index tensor": lambda n: CUBE[n, :, ROWS],
    "assignment": lambda n: assigned(n, 1.5),
    "assignment of the int": lambda n: assigned((slice(None), n), n),
    "assignment by an index tensor": lambda n: assigned((ROWS, n), CUBE[0, :3]),
    "slice": lambda n: TABLE[n : n + 2],
    "narrow": lambda n: TABLE.narrow(0, 1, n),
    "roll": lambda n: TABLE.roll(n, 0),
    "topk": lambda n: TABLE.topk(n)[0],
    "pad": lambda n: F.pad(TABLE, (n, 1)),
    "repeat": lambda n: TABLE.repeat(n, 1),
    "arange": lambda n: torch.arange(n),
    "full": lambda n: torch.full((n,), n),
}
LEFT_TO_TORCH = {
    "literal": lambda n: torch.tensor([n, 3]),
    "scalar literal": lambda n: TABLE.new_tensor(n),
    "list as an index": lambda n: TABLE[[n, 1]],
    "pooling": lambda n: F.max_pool2d(IMAGE, n),
    "channels last": lambda n: F.avg_pool2d(IMAGE.to(memory_format=torch.channels_last), n),
    "linspace": lambda n: torch.linspace(0, 1, n),
    "value of a padding": lambda n: F.pad(TABLE, (1, 1), value=n),
}
WITHOUT_A_SHAPE = {
    "one_hot": lambda n: F.one_hot(ROWS, n),
    "diagonal": lambda n: TABLE.diagonal(n),
    "rotation": lambda n: TABLE.rot90(n),
    "indices of a pooling": lambda n: F.adaptive_max_pool2d(IMAGE, n),
}
OF_A_SIZE = {
    "halving": lambda x: F.interpolate(x, scale_factor=0.5),
    "scaling": lambda x: F.interpolate(x, scale_factor=0.7, recompute_scale_factor=True),
    "middle": lambda x: x[..., x.shape[-1] // 2],
    "chunks": lambda x: x.chunk(2, -1)[1],
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_a_changing_int_stays_inside_the_piece(name):
    (targets,) = run(SYMBOLIC[name], lambda n: (n,), range(8, 14))
    assert targets[0] == "size" and "sin" in targets and targets.index("sin") > 1


@pytest.mark.parametrize("name", LEFT_TO_TORCH)
def test_compiled_code_goes_on_after_an_operation_that_needs_the_value(name):
    assert "sin" in run(LEFT_TO_TORCH[name], lambda n: (n,), range(8, 14))[-1]


@pytest.mark.parametrize("name", WITHOUT_A_SHAPE)
def test_an_operation_whose_shape_needs_the_value_is_captured_once(name):
    run(lambda n: WITHOUT_A_SHAPE[name](n) * ROWS.max(), lambda n: (n,), range(8, 14))


@pytest.mark.parametrize("name", OF_A_SIZE)
def test_a_changing_size_stays_inside_the_piece(name):
    (targets,) = run(OF_A_SIZE[name], lambda n: (torch.rand(1, 1, n, n),), range(8, 14))
    assert "sin" in targets


@pytest.mark.parametrize(
    "program",
    [
        lambda n: TABLE[n] * 2,
        lambda n: torch.tensor([n, 3]) * 2,
        lambda n: F.interpolate(IMAGE[..., :n, :n], scale_factor=0.5) * 2,
    ],
    ids=["index", "literal", "interpolation"],
)
def test_aot_eager_compiles_twice(program):
    ran = like_plain(program, lambda n: (n,), range(8, 20), backend="aot_eager")
    assert (ran.stats.graphs, ran.backend.runs) == (2, 10)


def test_an_index_out_of_range_raises_and_writes_as_in_plain_torch():
    def program(cache, n):
        cache[:, n] = 1.0
        cache[1, n] += 2
        return cache[:, -n]

    values = (2, 3, 4, 1, 0, -1, -5, 5, -6, 3, 2**70, 4)
    options = {"backend": "aot_eager", "drive": without_traceback, "plain_calls": 4}
    like_plain(program, lambda n: (torch.zeros(2, 5), n), values, **options)


def test_gradients_pass_through_an_index_and_an_operation_that_torch_runs():
    def program(x, n):
        return F.max_pool1d(x[n] * 2, n).relu_().sin().sum()

    def differentiate(function, x, n):
        return torch.autograd.grad(function(x, n), x)

    def arguments(n):
        return torch.randn(8, 2, 30, requires_grad=True), n

    options = {"backend": "aot_eager", "drive": differentiate, "tolerance": ROUNDING}
    assert like_plain(program, arguments, range(2, 8), **options).stats.graphs == 2


def test_a_write_through_a_view_that_torch_makes_is_seen():
    def program(x, n):
        y = x + 1
        y.diagonal(n).mul_(2)
        return y.sin()

    ran = like_plain(program, lambda n: (torch.rand(9, 9), n), range(2, 8), backend="aot_eager")
    assert ran.stats.graphs == 2


def test_an_int_that_never_changes_leaves_the_graph_whole():
    backend, seen = spied()
    calls = [(torch.rand(1, 1, n, n), 2) for n in range(8, 12)]
    like_plain(lambda x, k: F.max_pool2d(x * 2, k) + 1, calls, backend=backend, dynamic=True)
    assert len(seen) == 1
