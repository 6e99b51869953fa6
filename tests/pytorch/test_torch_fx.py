"""The back ends of torch.compile, through the fx bridge."""

import contextlib
import pickle
import shutil
import warnings
from pathlib import Path

import pytest
from harness import Fresh, assert_same, like_plain, without_traceback

import graphlift

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch_samples import ROUNDING, matrix  # noqa: E402

from graphlift.backends.fx import fx_backend, named_backend, to_fx  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:.*back end failed")
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a compiler")


class Spy:
    """Passes each piece on to one of torch's back ends, and counts the runs."""

    def __init__(self, name="aot_eager"):
        self.compiler, self.modules, self.runs = named_backend(name).compiler, [], 0
        self.backend = fx_backend(self)

    def __call__(self, module, examples):
        self.modules.append(module)
        compiled = self.compiler(module, examples)

        def run(*inputs):
            self.runs += 1
            return compiled(*inputs)

        return run


def writes_input(x):
    x[0].mul_(2)
    return x.t(), x + 1


def without_grad(x):
    w = torch.ones(4, requires_grad=True)
    with torch.no_grad():
        y = x * w
    return y, (y * w).sum()


def under_autocast(x):
    with torch.autocast("cpu"):
        y = x @ x.T
    return y, x @ x.T


def break_under_autocast(x):
    with torch.autocast("cpu"), torch.no_grad():
        y = x @ x.T
        graphlift.graph_break()
        y = y @ x
    return y, x @ x.T, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")


def by_mask(x):
    y = x.sin()
    return y[y > 0].sum() + 1, y.cos()


def by_item(x):
    y = x * 2
    return y * y.sum().item() + y.argmax().item()


def complex_on_some_calls(x):
    y = x * (x[0, 0].item() ** 0.5)
    with torch.no_grad():
        return y + 1


def write_through_a_view_from_another_piece(x):
    y = x + 1
    row = y[0]
    with torch.no_grad():
        row.add_(1)
        return y * 2


def through_data(x):
    return x.data.mul_(2) + 1


def several_results(x):
    values, indices = x.max(1)
    first, second = x.chunk(2, 1)
    return values, indices, first * second, x.topk(2)


def old_spellings(x):
    return x + torch.Tensor([1, 2, 3, 4]) + x.new(x.size()).fill_(2) + torch.tensor([1.0])


@pytest.mark.parametrize(
    "program",
    [
        *(writes_input, without_grad, under_autocast, break_under_autocast, by_mask, by_item),
        *(complex_on_some_calls, write_through_a_view_from_another_piece, through_data),
        *(several_results, old_spellings),
    ],
)
def test_programs_agree_with_eager(program):
    spy = Spy()
    like_plain(program, matrix, calls=6, backend=spy.backend)
    assert spy.runs
    assert torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")


def training(make_optimizer):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(True), nn.Linear(8, 1))
    optimizer = make_optimizer(model.parameters())
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def step(x):
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        return loss.detach(), [value.clone() for value in model.state_dict().values()]

    return step


@pytest.mark.parametrize("kind", ["SGD", "AdamW"])
def test_training_under_a_schedule_stops_compiling(kind):
    spy = Spy()

    def make():
        return training(lambda weights: getattr(torch.optim, kind)(weights, lr=0.01, eps=1e-3))

    def make_sgd():
        return training(lambda weights: torch.optim.SGD(weights, lr=0.01, momentum=0.9))

    stats = like_plain(
        Fresh(make_sgd if kind == "SGD" else make),
        matrix,
        12,
        tolerance=ROUNDING,
        backend=spy.backend,
    ).stats
    assert stats.fallbacks == 0
    assert stats.captures == 3 and len(spy.modules) <= 8
    updates = [m for m in spy.modules if any(n.name == "floats" for n in m.graph.nodes)]
    assert updates and all(len(module.graph.nodes) > 20 for module in updates)


SIZES = [(2, 4), (3, 6), (5, 8), (1, 4), (7, 2), (4, 4), (0, 2), (6, 10), (3, 5)]


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.reshape(x.shape[0] * x.shape[1]).cumsum(0) / x.size(1),
        lambda x: torch.cat([x, x[:, 1:3]], 1) + torch.arange(x.shape[0])[:, None],
        lambda x: x.T.contiguous().view(-1)[: x.shape[1] // 2] * 2,
    ],
)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.repeat(1, 2)[:, ::2]])
def test_what_the_back_end_assumes_of_sizes_is_guarded(program, view):
    spy = Spy()
    stats = like_plain(
        program, lambda n: (view(torch.randn(SIZES[n])),), 9, backend=spy.backend
    ).stats
    assert stats.hits >= 3 and spy.runs >= 3


def test_a_guard_that_only_the_back_end_makes_comes_back():
    def compiler(module, examples):
        is_long = bool(examples[0] > 4)
        return lambda *inputs: (torch.tensor(is_long),)

    compiled = graphlift.compile(lambda x: x + 1, backend=fx_backend(compiler), dynamic=True)
    for size in (3, 7):
        compiled(torch.ones(size))
    assert [bool(compiled(torch.ones(size))) for size in (2, 4, 5, 9)] == [False, False, True, True]


def test_an_error_in_a_piece_leaves_the_state_as_plain_python_does():
    def program(x, index):
        with torch.no_grad():
            return x[index] * 2

    calls = [(torch.ones(3), torch.tensor([at])) for at in (1, 1, 5)]
    like_plain(program, calls, backend="aot_eager", may_raise=True, backend_runs=1)
    assert torch.is_grad_enabled()


@pytest.mark.needs_no_backend("the back end is meant to fail")
def test_a_failing_back_end_warns_once_and_shows_the_node(lenient):
    class Picky(torch.fx.Interpreter):
        def call_method(self, target, args, kwargs):
            if target == "cos":
                raise NotImplementedError("no cosine")
            return super().call_method(target, args, kwargs)

    def program(x):
        with torch.no_grad():
            return x.sin().cos().tan()

    backend = fx_backend(lambda module, examples: Picky(module).run(*examples))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        like_plain(
            program, lambda n: (torch.ones(n // 2 + 2),), calls=5, backend=backend, backend_runs=0
        )
    [text] = [str(warning.message) for warning in caught]
    assert "no cosine" in text and "\n  %sin" in text and "\n> %cos" in text and "%tan" in text
    assert torch.is_grad_enabled()


@pytest.mark.needs_no_capture("it compiles nothing")
@pytest.mark.needs_no_backend("it compiles nothing")
def test_names_and_bad_arguments():
    assert named_backend("no such thing") is None
    assert type(pickle.loads(pickle.dumps(named_backend("inductor")))) is type(Spy().backend)
    with pytest.raises(TypeError, match="needs a callable"):
        fx_backend("inductor")
    with pytest.raises(TypeError, match="needs a graphlift graph"):
        to_fx(print)


def test_a_graph_converts_to_a_module():
    modules = []

    def backend(graph, specs):
        modules.append(to_fx(graph))
        return modules[-1]

    like_plain(nn.Sequential(nn.Linear(4, 2), nn.GELU()), matrix, backend=backend)
    [module] = modules
    assert isinstance(module, torch.fx.GraphModule)
    assert [node.op for node in module.graph.nodes].count("placeholder") == 3


@pytest.fixture
def quick_inductor():
    """Probing for vector instructions and precompiling headers take longer than a tiny kernel."""
    settings = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}
    from torch._inductor.cpu_vec_isa import valid_vec_isa_list

    valid_vec_isa_list.cache_clear()  # Torch keeps its first answer, whatever the settings are.
    with torch._inductor.config.patch({**settings, "compile_threads": 1}):
        yield
    valid_vec_isa_list.cache_clear()


@needs_compiler
def test_inductor_with_gradients_and_changing_sizes(quick_inductor):
    torch.manual_seed(0)
    layer, spy = nn.Linear(4, 3), Spy("inductor")

    def program(x):
        return layer(x).relu().sum() / x.shape[0]

    compiled = graphlift.compile(program, backend=spy.backend, dynamic=True)
    for rows in (2, 3, 5, 9):
        x = torch.randn(rows, 4)
        got, want = (torch.autograd.grad(f(x), layer.weight) for f in (compiled, program))
        assert_same(got, want, ROUNDING)
    assert (len(spy.modules), spy.runs) == (1, 3)


@pytest.mark.needs_no_backend("the back end is meant to fail")
def test_a_missing_compiler_gives_eager_and_one_warning(quick_inductor, lenient):
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "fx_graph_cache": False}):
        with pytest.warns(Warning, match="C\\+\\+ compiler") as caught:
            like_plain(lambda x: x.sin() * 17, matrix, backend="inductor", backend_runs=0)
    assert sum("back end failed" in str(warning.message) for warning in caught) == 1


def test_an_exported_graph_converts_to_a_module():
    layer, x = nn.Linear(4, 2), torch.randn(3, 4)
    exported = graphlift.export(lambda x: layer(x).relu(), (x,))
    assert_same(to_fx(exported.graph)(x, layer.weight, layer.bias), (layer(x).relu(),))


def test_the_manual_s_example():
    manual = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text(encoding="utf-8")
    exec(manual.split("```python\n")[1].partition("```")[0], {})


def test_a_result_keeps_its_layout_under_inductor_s_decompositions():
    from torch._dynamo.backends.common import aot_autograd
    from torch._inductor.decomposition import select_decomp_table

    def program(x):
        return torch.cat([torch.tensor([]), x.transpose(1, 2)], -2)

    compiler = aot_autograd(
        fw_compiler=lambda module, examples: torch._functorch.aot_autograd.make_boxed_func(module),
        decompositions=select_decomp_table(),
    )
    strides, calls = lambda function, x: function(x).stride(), [(torch.ones(1, 5, 2, 8),)] * 2
    like_plain(program, calls, drive=strides, backend=fx_backend(compiler))


def test_an_error_before_any_write_to_an_input_reaches_its_handler():
    def program(x, index, log):
        y = (x * 2).add_(1)
        log.append("before")
        with torch.no_grad():
            try:
                return y[index]
            except IndexError:
                return y - 5

    def args(call):
        return torch.ones(3), torch.tensor([call]), []

    assert like_plain(program, args, calls=5, backend="aot_eager").stats.graphs == 1


@pytest.mark.parametrize("write", [torch.Tensor.add_, lambda mean, _: normalise(mean)])
def test_an_error_never_repeats_a_write_to_an_input(write):
    def program(mean, index):
        write(mean, 1)
        return mean.nonzero()[index]

    def call(function, mean, at):
        with pytest.raises(IndexError) if at else contextlib.nullcontext():
            function(mean, torch.tensor([at]))

    args, options = lambda at: (torch.ones(3), at), dict(backend="aot_eager", tolerance=ROUNDING)
    assert like_plain(program, args, (0, 0, 7), drive=call, **options).stats.captures == 1


def normalise(mean):
    return nn.functional.batch_norm(torch.zeros(2, 3), mean, torch.ones(3), training=True)


def test_a_graph_is_not_reused_in_another_grad_mode():
    def in_mode(function, enabled):
        with torch.set_grad_enabled(enabled):
            return function(torch.ones(3, requires_grad=True))

    calls = [(False,), (True,)] * 2
    ran = like_plain(lambda x: x.sin(), calls, drive=in_mode, backend="aot_eager", backend_runs=2)
    assert ran.stats.graphs == 2


def test_the_number_of_threads_is_guarded():
    def arguments(call):
        torch.set_num_threads(1 + call // 2)
        return (torch.ones(3),)

    before = torch.get_num_threads()
    try:
        assert like_plain(lambda x: x.sum(), arguments, 4, backend="aot_eager").stats.graphs == 2
    finally:
        torch.set_num_threads(before)


def test_an_error_after_a_write_reaches_the_handler_around_the_write():
    def program(x, mean, index):
        x = x / 255
        try:
            return (x + normalise(mean))[index]
        except IndexError:
            return "handled"

    def arguments(call):
        return torch.ones(2, 3), torch.zeros(3), torch.tensor([9 * (call == 2)])

    like_plain(program, arguments, 4, backend="aot_eager", tolerance=ROUNDING)


def test_a_write_does_not_move_ahead_of_an_operation_that_raises():
    def program(x, index, count):
        picked = x[index]
        count.add_(1)
        return picked, count.item()

    def arguments(call):
        return torch.ones(3), torch.tensor([9 * (call == 2)]), torch.zeros(())

    like_plain(program, arguments, 4, backend="aot_eager", may_raise=True, drive=without_traceback)
