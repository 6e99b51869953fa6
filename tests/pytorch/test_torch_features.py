"""Torch as people write it: each feature gives plain Python's answer, whole or by a break."""

import contextlib

import pytest
from harness import Fresh, Watch, assert_same, like_plain

import graphlift

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from torch import nn  # noqa: E402
from torch.autograd import Variable, forward_ad  # noqa: E402
from torch.overrides import TorchFunctionMode  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch_samples import ROUNDING, matrix  # noqa: E402

from graphlift.adapters.torch import private  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@torch.library.custom_op("graphlift_tests::twice", mutates_args=())
def twice(x: torch.Tensor, rows: int) -> torch.Tensor:
    return x.repeat(rows, 1) * 2


@torch.library.custom_op("graphlift_tests::positive", mutates_args=())
def positive(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


@torch.library.custom_op("graphlift_tests::negative", mutates_args=())
def negative(x: torch.Tensor) -> torch.Tensor:
    return x[x < 0]


@torch.library.custom_op("graphlift_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.add_(1)


twice.register_fake(lambda x, rows: x.new_empty(x.shape[0] * rows, x.shape[1]))
positive.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))
for operator in (torch.ops.graphlift_tests.twice, torch.ops.aten.add, torch.ops.aten.mul):
    operator.overloads(), operator.default  # Torch caches these when they are first looked up.
torch.ops.aten.mul.Tensor


def with_autocast(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        y = F.linear(x, x)
        with torch.autocast("cpu", enabled=False):
            z = x @ x.T
        return y, z, y.dtype, torch.is_autocast_enabled("cpu")


def with_grad_modes(x):
    w = torch.ones(4, requires_grad=True)
    with torch.no_grad():
        a = x * w
        with torch.enable_grad():
            b = x * w
    return a, b, a.requires_grad, b.requires_grad, torch.is_grad_enabled()


def with_a_scope(x):
    with torch.profiler.record_function("scope"):
        return x + 1


GENERATOR = torch.Generator()
WHOLE = {
    "data": lambda x: x.data.mul_(2) + x,
    "variable": lambda x: Variable(x) + isinstance(x, Variable),
    "tensor of a list": lambda x: x + torch.Tensor([1, 2, 3, 4]) + torch.FloatTensor([[1]]),
    "tensor of a size": lambda x: torch.Tensor(x.shape).zero_() + torch.LongTensor(3, 4).zero_(),
    "tensor of a tuple": lambda x: torch.Tensor((3, 4)) + x.new((3, 4)),
    "new": lambda x: x.new(x.size()).fill_(1) + x.new(3, 1).zero_() + x.new([2]),
    "type": lambda x: (x.type(torch.int32), x.type_as(x.double()), torch.result_type(x, 1)),
    "linalg": lambda x: (torch.linalg.svd(x).S, torch.linalg.qr(x).R.shape, torch.fft.rfft(x)),
    "ops": lambda x: torch.ops.aten.mul.Tensor(torch.ops.aten.add(x, x), x).shape,
    "custom": lambda x: twice(x, 2).reshape(twice(x, 2).shape[0], -1),
    "custom by name": lambda x: torch.ops.graphlift_tests.twice(x, 3).shape,
    "custom write": lambda x: (bump(x), x * 2),
    "random": lambda x: F.dropout(x) + torch.rand_like(x) + x.clone().uniform_(),
    "out": lambda x: torch.add(x, 1, out=torch.empty(3, 4)),
    "iteration": lambda x: [row.sum() for row in x] + [len(x)],
    "einsum": lambda x: torch.einsum("ij,kj->ik", x, x).norm(dim=0),
    "autocast": with_autocast,
    "grad modes": with_grad_modes,
    "scope": with_a_scope,
    "settings": lambda x: x + torch.backends.cudnn.enabled + torch.cuda.is_available(),
}


@pytest.mark.parametrize("name", WHOLE)
def test_captured_whole(name):
    assert like_plain(WHOLE[name], matrix, fullgraph=True).stats.graphs == 1


def gradient_of(function):
    def program(x):
        x = x.clone().requires_grad_()
        function(x).sum().backward()
        return x.grad

    return program


def hooked(x):
    y = x * 2
    y.register_hook(lambda grad: grad + 1)
    return y


def changes_metadata(x):
    before = x.shape
    x.unsqueeze_(0).transpose_(1, 2)
    y = x.clone()
    y.resize_(2, 2)
    out = torch.empty(0)
    torch.mul(x, 2, out=out)
    x.data = torch.ones(5)
    return before, x.shape, y.shape, out.shape


def in_inference_mode(x):
    with torch.inference_mode():
        y = x * torch.ones(4, requires_grad=True)
    return y, y.is_inference(), (x + 1).is_inference()


def with_dual_numbers(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(x, x).sin()).tangent


def with_a_seed(x):
    GENERATOR.manual_seed(int(x.argmax()))
    return torch.randn(2, generator=GENERATOR) + torch.rand(2, generator=GENERATOR)


def with_another_default(x):
    torch.set_default_dtype(torch.float64)
    try:
        return torch.ones(2), torch.ones(2).dtype
    finally:
        torch.set_default_dtype(torch.float32)


def with_a_default_device(x):
    with torch.device("meta"):
        return torch.ones(2).device, x + 1


def with_a_break_in_a_scope(x):
    with torch.profiler.record_function("scope"):
        return x + len(locals())


class Loud(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        function = torch.cos if function is torch.sin else function
        return super().__torch_function__(function, types, args, kwargs)


BROKEN = {
    "reentrant": gradient_of(lambda x: checkpoint(torch.sin, x, use_reentrant=True)),
    "tensor hook": gradient_of(hooked),
    "metadata": changes_metadata,
    "inference": in_inference_mode,
    "dual": with_dual_numbers,
    "seed": with_a_seed,
    "default dtype": with_another_default,
    "default device": with_a_default_device,
    "scope": with_a_break_in_a_scope,
    "subclass": lambda x: torch.Tensor(F.relu(torch.sin(x.as_subclass(Loud)) + x).tolist()),
    "sparse": lambda x: (x.relu().to_sparse().values().shape, x.to_sparse().mm(x.T)),
    "meta": lambda x: (x.to("meta") @ x.to("meta").T).shape,
    "quantized": lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize(),
    "nested": lambda x: torch.nested.nested_tensor([x[0], x[1, :2]]).to_padded_tensor(0),
    "vmap": lambda x: torch.vmap(lambda row: row.sum() * row.shape[0])(x),
    "grad": lambda x: torch.func.grad(lambda y: y.sin().sum())(x),
    "sizes by data": lambda x: (positive(x).shape, negative(x).shape, x.round().unique().shape),
    "split by data": lambda x: x.tensor_split(x[0].argsort()[:1])[0].shape,
    "where": lambda x: torch.where(x > 0)[0].shape,
    "list as mask": lambda x: x[[x[0, 0].item() > 0, True, x[0, 1].item() > 0]].shape,
    "variable": lambda x: Variable(x, requires_grad=True) * 2,
    "numpy": lambda x: torch.from_numpy(x.numpy() * 2) + 1,
}


# Plain Python finishes each call of these.
HANDED_OVER = {
    "dual": dict(plain_calls=5),
    "scope": dict(plain_calls=5),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", BROKEN)
def test_right_by_a_break(name):
    assert like_plain(BROKEN[name], matrix, calls=5, **HANDED_OVER.get(name, {})).stats.captures


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.to_sparse(),
        lambda x: x.to_sparse_csr(),
        lambda x: x.to("meta"),
        lambda x: x.as_subclass(Loud),
        lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
        lambda x: x.to(torch.float8_e4m3fn),
        lambda x: x.to(torch.uint8).view(torch.bits8),
        lambda x: x.cfloat().conj(),
        nn.Parameter,
    ],
)
def test_other_kinds_of_tensor_in_a_plain_one_s_place(convert):
    def program(x):
        y = x.clone()
        return type(y), y.shape, y.layout, y.dtype, y.device, y.requires_grad

    compiled = graphlift.compile(program)
    for x in [torch.ones(2, 2), convert(torch.ones(2, 2))] * 2:
        assert compiled(x) == program(x)
    assert graphlift.stats(compiled).hits


def tied():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight = model[0].weight
    return model


def with_hooks():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    model[0].register_forward_pre_hook(lambda module, args: (args[0] * 2,))
    model[1].register_forward_hook(lambda module, args, kwargs, out: out + 1, with_kwargs=True)
    return model


class Containers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4) for _ in range(3)])
        self.heads = nn.ModuleDict({"a": nn.Tanh(), "b": nn.Linear(4, 4)})
        self.scales = nn.ParameterList([torch.rand(4), torch.rand(4)])
        self.shifts = nn.ParameterDict({"a": torch.rand(4), "b": torch.rand(4)})
        self.register_buffer("seen", torch.zeros(4))

    def forward(self, x):
        for layer, scale in zip(self.layers[1:], self.scales):
            x = layer(x) * scale
        self.seen += x.detach().sum(0)
        weight = next(self.parameters())
        return [head(x) + self.shifts[key] for key, head in self.heads.items()], self.seen * weight


MODULES = {
    "rnn": lambda: nn.RNN(4, 3, 2, dropout=0.5),
    "gru": lambda: nn.GRU(4, 3, bidirectional=True),
    "lstm": lambda: nn.LSTM(4, 3, 2),
    "cell": lambda: nn.LSTMCell(4, 3),
    "batch norm": lambda: nn.BatchNorm1d(4),
    "tied": tied,
    "hooks": with_hooks,
    "containers": Containers,
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)),
    "old weight norm": lambda: nn.utils.weight_norm(nn.Linear(4, 3)),
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8),
    "fx": lambda: torch.fx.symbolic_trace(tied()),
}


@pytest.mark.parametrize("name", MODULES)
def test_modules_are_one_graph(name):
    assert like_plain(Fresh(MODULES[name]), matrix, calls=4, fullgraph=True).stats.hits >= 2


def packed():
    lstm = nn.LSTM(1, 2)

    def program(x):
        lengths = x[:2].T.argmax(1) + 1
        sequences = nn.utils.rnn.pack_padded_sequence(x[..., None], lengths, enforce_sorted=False)
        padded, _ = nn.utils.rnn.pad_packed_sequence(lstm(sequences)[0])
        return padded, padded.shape

    return program


SCRIPTED = [
    lambda: nn.Sequential(torch.jit.script(nn.Linear(4, 2)), nn.ReLU()),
    lambda: torch.jit.trace(nn.Linear(4, 2), torch.ones(3, 4)),
]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()),
        *(SCRIPTED if hasattr(torch.jit, "trace") else ()),  # Later versions have no TorchScript.
        lambda: nn.BatchNorm1d(4, momentum=None),
        lambda: nn.DataParallel(nn.Linear(4, 2)),
        packed,
    ],
)
def test_other_modules(make):
    like_plain(Fresh(make), matrix, calls=5)


def test_changes_to_a_module_are_seen():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4))
    compiled, x = graphlift.compile(model), torch.randn(3, 4)
    shared = nn.modules.module.register_module_forward_hook
    with contextlib.ExitStack() as undo:
        for change in (
            model.eval,
            lambda: model[0].register_forward_hook(lambda module, args, out: -out),
            lambda: undo.callback(shared(lambda module, args, out: out + 1).remove),
            lambda: setattr(model[2], "weight", model[0].weight),
            lambda: setattr(model[2], "bias", None),
            lambda: model.requires_grad_(False),
            lambda: model.append(nn.Tanh()),
            lambda: setattr(model[0], "forward", torch.sin),
            lambda: nn.utils.parametrizations.orthogonal(model[2]),
            lambda: undo.enter_context(torch.autocast("cpu")),
            lambda: undo.enter_context(torch.autocast("cpu", torch.float16)),
            lambda: undo.enter_context(torch.inference_mode()),
        ):
            change()
            for _ in range(2):
                assert_same(compiled(x), model(x))
    assert graphlift.stats(compiled).hits >= 12


def test_a_backward_hook_runs():
    model, seen = nn.Linear(4, 2), []
    model.register_full_backward_hook(lambda module, grads, outputs: seen.append(grads[0].shape))
    compiled = graphlift.compile(model)
    for _ in range(3):
        compiled(torch.ones(3, 4, requires_grad=True)).sum().backward()
    assert seen == [(3, 4)] * 3
    assert graphlift.stats(compiled).hits


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **kwargs or {})


class Dispatches(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **kwargs or {})


class Saves(torch.autograd.graph.saved_tensors_hooks):
    def __init__(self):
        super().__init__(lambda x: self.seen.append(x.shape) or x.detach(), lambda x: x)


@pytest.mark.parametrize("kind", [Functions, Dispatches, Saves])
def test_a_mode_sees_what_it_would_and_costs_no_break_for_each_operation(kind):
    model = nn.Sequential(*[nn.Linear(4, 4) for _ in range(20)])

    def program(x):
        return model(x * x.shape[0]).relu()

    def seen_in(function):
        mode = kind()
        mode.seen = []
        with mode:
            function(x)
        return mode.seen

    compiled, x = graphlift.compile(program), torch.ones(3, 4)
    compiled(x)
    for _ in range(2):
        assert seen_in(compiled) == seen_in(program) != []
    assert 1 <= graphlift.stats(compiled).captures <= 3


def test_compiled_code_under_a_transform():
    compiled, x = graphlift.compile(lambda x: x.sin().sum() * x.shape[0]), torch.randn(4, 4)
    compiled(x[0])
    for _ in range(2):
        assert_same(torch.vmap(compiled)(x), x.sin().sum(1) * 4, ROUNDING)
        assert_same(torch.func.grad(compiled)(x), x.cos() * 4)
    compiled(x[0])
    assert graphlift.stats(compiled).hits


def test_a_profiler_sees_scopes():
    compiled, x = graphlift.compile(with_a_scope), torch.ones(2)
    compiled(x)
    with torch.autograd.profiler.profile() as profile:
        compiled(x), compiled(x)
    assert [event.name for event in profile.function_events].count("scope") == 2
    assert graphlift.stats(compiled).hits


def test_the_user_s_markers_are_honoured():
    @torch.compiler.disable
    def hidden(x):
        return x + torch.compiler.is_compiling()

    def program(x):
        x = hidden(x + torch.compiler.is_compiling()) * 2
        torch._dynamo.graph_break()
        return x + 1

    compiled = graphlift.compile(program)
    assert [compiled(torch.zeros(())).item() for _ in range(3)] == [3, 3, 3]
    assert (graphlift.stats(compiled).graphs, graphlift.stats(compiled).breaks) == (3, 2)
    x = torch.ones(3)
    torch._dynamo.mark_dynamic(x, 0)
    compiled = graphlift.compile(lambda x: x * x.shape[0])
    assert [compiled(y)[0].item() for y in (x, torch.ones(5))] == [3, 5]
    assert graphlift.stats(compiled).captures == 1


def test_a_kernel_s_setting_is_guarded():
    def program(x):
        return F.scaled_dot_product_attention(x, x, x).stride()

    compiled, x = graphlift.compile(program), torch.randn(2, 5, 3, 8).transpose(1, 2)
    fused = compiled(x)
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        assert compiled(x) == program(x) != fused
    assert graphlift.stats(compiled).captures == 2


def test_the_device_and_the_stream_are_guarded(monkeypatch):
    """With stand-ins for CUDA's functions, so this shows only the guards."""
    now = {"device": 0, "stream": 7}
    monkeypatch.setattr(private, "has_cuda_started", lambda: True)
    monkeypatch.setattr(private, "STARTED_CUDA", [(now.get, ("device",)), (now.get, ("stream",))])
    compiled, captures = graphlift.compile(lambda x: x + 1), []
    for change in ({}, {}, {"stream": 8}, {"device": 1}, {}):
        now.update(change)
        compiled(torch.ones(2))
        captures.append(graphlift.stats(compiled).captures)
    assert captures == [1, 1, 2, 3, 3]


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: twice(x, 3),
        lambda x: twice(x, x.shape[1]),
        lambda x: torch.fft.rfft(x),
        lambda x: torch.linalg.qr(x).R,
        lambda x: x.unfold(1, 2, 2),
        lambda x: torch.diag_embed(x),
    ],
)
def test_fake_tensors_give_shapes_where_no_rule_does(operation):
    sizes = [(2, 4), (3, 6), (5, 8), (4, 7), (9, 3), (1, 2), (6, 11), (3, 9)]
    stats = like_plain(
        lambda x: tuple(operation(x).shape),
        lambda call: (torch.ones(sizes[call]),),
        calls=len(sizes),
        dynamic=True,
    ).stats
    assert stats.hits >= 4


def as_a_leaf(x):
    y, z = x * 2, torch.zeros(4)
    z.requires_grad = True
    return y.requires_grad_().sin().requires_grad_() + z, y.requires_grad, z


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_new_tensor_may_come_to_require_a_gradient(backend):
    assert like_plain(as_a_leaf, matrix, fullgraph=True, backend=backend).stats.graphs == 1


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_numpy_scalars_are_numbers(backend):
    np = pytest.importorskip("numpy")

    def program(x, scale, count):
        y = (scale * x / np.sqrt(x.shape[1]) - count).view(np.prod(x.shape))
        y[count] = scale
        return y, count < x, (1 / np.sqrt(2.0)) ** x, F.leaky_relu(x, scale), x.long() // count

    def args(call):
        return torch.randn(3, 4), np.float64(call + 0.5), np.int64(1 + (call > 3))

    assert like_plain(program, args, calls=4, fullgraph=True, backend="eager").stats.captures == 2
    like_plain(program, args, calls=7, backend=backend)
    keeps_dtype = lambda x, scale, count: (torch.tensor(scale), torch.as_tensor([scale, count]))
    like_plain(keeps_dtype, args)


@torch.inference_mode()
def inferring(x, index):
    with torch.inference_mode(False):
        inner = torch.is_inference_mode_enabled(), torch.is_grad_enabled(), x * 2
    return inner, torch.is_inference_mode_enabled(), torch.is_grad_enabled(), x.sin()[index]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("breaks", [False, True])
def test_inference_mode(backend, breaks, monkeypatch):
    def program(x, index):
        with torch.inference_mode():
            y = x + 1
            if breaks:
                graphlift.graph_break()
        return inferring(x, index), y, x * 3

    watch = Watch().start(monkeypatch, backend)
    compiled = graphlift.compile(program, backend, fullgraph=not breaks)
    x = torch.ones(4, requires_grad=True)
    for at in (0, 1, 7, 2):
        index = torch.tensor([at])
        if at > 2:
            with pytest.raises(IndexError):
                compiled(x, index)
        else:
            assert_same(result := compiled(x, index), program(x, index))
            assert result[1].is_inference() and not result[-1].is_inference()
        assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
    assert graphlift.stats(compiled).hits >= 2
    assert bool(watch.runs) == (backend != "eager")


def reshaped_in_place(x):
    y = x + 1
    kept, before = [y], y.sum(0)
    y.unsqueeze_(0).transpose_(1, 2).squeeze_(dim=0).t_().unsqueeze_(-1)
    return (
        kept,
        kept[0].shape,
        y * 2,
        before,
        y.stride(),
        y.type(),
        isinstance(y, torch.FloatTensor),
    )


def reshaped_with_an_alias(x):
    y = x + 1
    same = y.contiguous()
    y.unsqueeze_(0)
    return same.shape, x.t_().shape


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_new_tensor_may_be_reshaped_in_place(backend):
    def args(call):
        return (torch.randn(3, 4, dtype=torch.float64 if call > 2 else torch.float32),)

    assert like_plain(reshaped_in_place, args, 5, fullgraph=True, backend=backend).stats.hits == 3
    assert like_plain(reshaped_with_an_alias, args, backend=backend).stats.breaks == 2


def test_torch_cond_is_a_subgraph():
    program = lambda x: torch.cond(x.sum() > 0, torch.sin, lambda y: y.cos() * 2, (x,))
    compiled = graphlift.compile(program, fullgraph=True)
    for x in (torch.ones(2), -torch.ones(2), torch.ones(2)):
        assert_same(compiled(x), x.sin() if x[0] > 0 else x.cos() * 2)
    assert graphlift.stats(compiled).hits == 2


def test_a_cast_or_a_copy_that_is_not_needed_gives_the_same_tensor():
    def program(x):
        y = torch.dropout((x + 1).to(torch.float32), 0.5, False)
        return y, y.contiguous(), y.t().contiguous(), x.float(), x.to(torch.float32, copy=True)

    def arguments(call):
        dtype = torch.float32 if call < 6 else torch.float64
        return (torch.ones(2 + call // 2, 1 + call // 2, dtype=dtype, requires_grad=True),)

    assert like_plain(program, arguments, calls=8).compiled_calls >= 4
