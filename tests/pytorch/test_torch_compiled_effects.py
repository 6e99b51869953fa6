"""Errors, aliases and numbers mean the same in a compiled piece as in torch."""

import os

import pytest
from harness import Fresh, Tolerance, like_plain, without_traceback

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch_samples import ROUNDING  # noqa: E402

import graphlift  # noqa: E402
from graphlift.backends.fx import fx_backend  # noqa: E402

compiling = pytest.mark.parametrize("backend", os.getenv("GRAPHLIFT_BACKENDS", "aot_eager").split())


def check(backend, program, arguments, calls=3, tolerance=ROUNDING, **options):
    return like_plain(program, arguments, calls, backend=backend, tolerance=tolerance, **options)


def stored(x, index):
    y = x * 3
    y[index] = 0.0


PROBES = {
    "index": lambda x, index: x[index],
    "part of one": lambda x, index: x[index][:0].sum(),
    "shape of one": lambda x, index: torch.zeros_like(x[index]),
    "store": stored,
    "assertion": lambda x, index: torch._assert_async((index < 3).all()),
    "division": lambda x, index: index // (9 - index),
}


@compiling
@pytest.mark.parametrize("name", PROBES)
def test_an_operation_that_may_raise_is_not_dropped(name, backend):
    def doubled_if_valid(x, index):
        try:
            PROBES[name](x, index)
        except (IndexError, RuntimeError):
            return x * 0
        return x * 2

    check(
        backend, doubled_if_valid, lambda at: (torch.ones(3), torch.tensor([0, at])), (0, 1, 2, 9)
    )


@compiling
def test_handlers_run_after_a_write_and_see_their_variables(backend):
    def make():
        norm = nn.BatchNorm1d(3)

        def loss_of(x, target, log):
            y = norm(x)
            z = y.sin()
            try:
                return F.cross_entropy(z * 2, target)
            except IndexError:
                return y.sum() + z.sum()
            finally:
                log += norm.running_mean.clone(), norm.num_batches_tracked.clone()

        return loss_of

    check(
        backend,
        Fresh(make),
        lambda at: (torch.randn(4, 3), torch.tensor([0, 1, 2, at]), []),
        (1, 2, 7, 1),
    )


@compiling
def test_an_error_finds_the_writes_before_it_and_none_after(backend):
    def update(before, after, index):
        before += 1
        after[index] = before[index].sin()
        after *= 2

    def arguments(at):
        return torch.zeros(3), torch.ones(3), torch.tensor([at])

    check(backend, update, arguments, (0, 1, 9, 2), drive=without_traceback)


def divides_inside_a_piece(count, weight, other):
    count += 1
    doubled = weight * 2
    weight.add_(1)
    try:
        other.add_(weight, alpha=1 / (count.item() - 3))
    except ZeroDivisionError as error:
        return doubled, error.__context__
    return None


def divides_after_a_piece(count, weight, other):
    doubled = weight * 2
    weight.add_(doubled)
    count.add_(1)
    try:
        return 1 / (count.item() - 3)
    except ZeroDivisionError:
        return doubled


@compiling
@pytest.mark.parametrize("program", [divides_inside_a_piece, divides_after_a_piece])
def test_an_error_of_python_s_arithmetic_finds_the_writes_and_values_before_it(program, backend):
    def arguments(call):
        return torch.tensor(float(call)), torch.ones(3), torch.ones(3)

    check(backend, program, arguments, 4)


@compiling
def test_a_write_through_detach(backend):
    def make():
        embedding = nn.Embedding(4, 2, max_norm=0.1)
        return lambda index: (embedding(index), embedding.weight)

    check(backend, Fresh(make), lambda call: (torch.tensor([call]),))


@compiling
def test_a_result_aliases_what_it_does_in_torch(backend):
    def results(x):
        hidden = x * 2
        same = F.dropout(hidden, 0.1, training=False)
        return hidden + same.relu_(), hidden, same, hidden[1:], x.contiguous(), x * 1, x * 2

    def then_written(function, x):
        found = function(x)
        for at, result in enumerate(found):
            result += at
        return found

    check(backend, results, lambda call: (torch.arange(3.0) - call,), drive=then_written)


@compiling
@pytest.mark.parametrize(
    "write", [lambda z: z.resolve_conj().mul_(2), lambda z: z.imag.add_(1), lambda z: z.conj()]
)
def test_a_lazily_conjugated_input(write, backend):
    def arguments(call):
        return torch.tensor([call + 2j, 3j]).conj(), torch.ones(2)

    check(backend, lambda z, x: (x.sin(), write(z)), arguments)


@compiling
def test_a_changing_float_means_what_a_python_float_does(backend):
    half, special = torch.tensor([0.25, 0.001]).half(), torch.tensor([-torch.inf, 4.0, -0.0])
    scales = [(2.0**power,) for power in range(12, 18)]
    check(
        backend,
        lambda k: (k * half, half / k, k / half, k - half),
        scales,
        tolerance=Tolerance(1e-3, 0),
    )
    check(backend, lambda k: special**k, [(1.5,), (2.5,), (3.5,), (0.5,), (-0.5,)])


@compiling
def test_a_number_on_the_left_of_an_in_place_operator(backend):
    def total(x):
        result = 0
        result += x.sin()
        return result

    check(backend, total, lambda call: (torch.ones(2) * call,))


@pytest.mark.parametrize(
    ("read", "write", "value"),
    [
        (torch.get_num_threads, torch.set_num_threads, 7),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"),
    ],
)
def test_what_a_compiler_builds_in_is_guarded(read, write, value):
    before = read()

    def arguments(setting):
        write(setting)
        return (torch.ones(2, 2),)

    try:
        ran = check("aot_eager", lambda x: x @ x, arguments, (before, before, value, value, before))
    finally:
        write(before)
    assert ran.backend.regions == 2


def test_the_settings_of_a_module_stay_constants_until_they_change():
    model = nn.Sequential(nn.Dropout(0.1), nn.LayerNorm(8), nn.Linear(8, 8)).eval()
    ran = check("aot_eager", model, lambda call: (torch.randn(call + 2, 8),), dynamic=True)
    assert (ran.stats.captures, ran.stats.compiled_operations) == (1, ran.stats.operations)
    model[1].eps = 0.5
    x = torch.randn(3, 8)
    torch.testing.assert_close(ran.compiled(x), model(x))


def test_aot_autograd_knows_which_inputs_are_weights():
    from torch._dynamo.backends.common import aot_autograd

    changing = []

    def compiler(module, inputs):
        static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        changing.extend(tuple(x.shape) for at, x in enumerate(inputs) if at not in static)
        return module.forward

    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()
    with torch.no_grad():
        check(fx_backend(aot_autograd(fw_compiler=compiler)), model, [(torch.ones(2, 4),)] * 3)
    assert changing == [(2, 4)]


def test_the_report_says_what_the_back_end_left_and_why():
    ran = check("aot_eager", lambda x: x.sin().cos().nonzero() + 1, [(torch.ones(3),)] * 3)
    assert (ran.stats.compiled_operations, ran.stats.operations) == (2, 4)
    report = graphlift.explain(ran.compiled)
    assert [one.count for one in report.uncompiled] == [1, 1]
    assert "2 of 4 operations run compiled (50%)" in str(report)
    assert "Its shape depends on data" in str(report)


@pytest.mark.needs_no_backend("it has one of its own")
def test_a_piece_that_raises_after_a_write_is_reported_and_replaced(lenient):
    def compiler(module, examples):
        is_check = "getitem" in module.code
        return (lambda *inputs: 1 / 0) if is_check else module.forward

    def update(x, index):
        x += 1
        return x[index] * 2

    with pytest.warns(RuntimeWarning, match="ZeroDivisionError") as caught:
        ran = check(
            fx_backend(compiler), update, lambda call: (torch.ones(2), torch.tensor([1])), 4
        )
    assert (len(caught), ran.stats.compiled_operations) == (1, 0)


@pytest.mark.needs_no_backend("it is about capture")
@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_frame_hook_that_was_left_on_is_reported(fullgraph):
    hooks = pytest.importorskip("_testinternalcapi")
    fast, x = graphlift.compile(lambda x: x + 1, fullgraph=fullgraph), torch.ones(1)
    telling = (
        pytest.raises(graphlift.GraphCaptureError) if fullgraph else pytest.warns(RuntimeWarning)
    )
    with telling as told:
        hooks.set_eval_frame_record([])
        try:
            fast(x), fast(x)
        finally:
            hooks.set_eval_frame_default()
    assert ["hook" in str(one) for one in ([told.value] if fullgraph else told)] == [True]
    like = [fast(x).item() for _ in range(2)]
    assert (like, graphlift.stats(fast).hits) == ([2, 2], 1)


def test_inductor_keeps_nans_infinities_and_errors():
    table, special = torch.randn(50, 64), torch.tensor([torch.nan, torch.inf, -1.0, 300.0])
    threads = torch.get_num_threads()

    def program(index):
        half = special.half()
        signs = (special * -0.0).clamp(0.0, 1.0)[2:].signbit()
        return (table[index] * 2).sum(1), signs, special * 0, special // 49, half * half / half

    def arguments(last):
        return (torch.tensor([0] * 100_000 + [last]),)

    torch.set_num_threads(2)
    try:
        check("inductor", program, arguments, (0, 1, 99, 2), drive=without_traceback)
    finally:
        torch.set_num_threads(threads)


def test_verifying_repeats_no_effect_and_leaves_no_state():
    def make():
        layer = nn.Linear(2, 2)

        def step(x, index):
            with torch.autocast("cpu"):
                y = layer(x)[index]
            with torch.no_grad():
                layer.weight += 1
            return y, layer.weight

        return step

    def arguments(at):
        return torch.ones(2, 2), torch.tensor([at])

    options = {"verify": True, "drive": without_traceback}
    check("aot_eager", Fresh(make), arguments, (0, 1, 9, 0, 1), **options)
