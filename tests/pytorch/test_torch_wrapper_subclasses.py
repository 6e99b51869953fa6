"""Subclasses with `__torch_dispatch__`: the program's own, torchao's, and `DTensor`."""

from unittest.mock import ANY

import pytest
from harness import assert_whole, like_plain

torch = pytest.importorskip("torch")
nn, pytree = torch.nn, pytest.importorskip("torch.utils._pytree")
LOG = []
WIDENS = False


class Scaled(torch.Tensor):
    """It stands for `inner * scale`. A view keeps the class, and all else gives a plain tensor."""

    def __new__(cls, inner, scale):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=torch.float32)

    def __init__(self, inner, scale):
        self.inner, self.scale = inner, scale

    def __tensor_flatten__(self):
        return ["inner"], self.scale

    @classmethod
    def __tensor_unflatten__(cls, inner, scale, *_):
        return cls(inner["inner"], scale)

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        if function in (torch.ops.aten.t.default, torch.ops.aten.detach.default):
            return cls(function(args[0].inner), args[0].scale)
        result = function(*pytree.tree_map_only(cls, cls.whole, args), **(kwargs or {}))
        return result.double() if WIDENS else result

    def whole(self):
        return self.inner * self.scale


class Logged(Scaled):
    def whole(self):
        LOG.append("read")
        return super().whole()


def operands(cls=Scaled, dtype=torch.float32, scale=2.0):
    return torch.randn(3, 4), cls(torch.randn(4, 4).to(dtype), scale)


def linear(x, w):
    return (nn.functional.linear(x.sin(), w).relu() + 1).cos()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_wrapper_is_in_the_graph(backend):
    assert_whole(like_plain(linear, lambda call: operands(), backend=backend))


def test_it_is_guarded_through_its_inner_tensors_and_attributes():
    def arguments(call):
        return operands(Scaled, *call)

    calls = [(torch.float32, 2), (torch.float64, 2), (torch.int8, 2), (torch.int8, 2.5)]
    ran = like_plain(lambda x, w: str((w + 1).dtype), arguments, calls * 2)
    assert (ran.compiled_calls, ran.stats.breaks) == (4, 0)


def test_a_result_s_inner_tensor_can_be_read():
    def program(x, w):
        turned = w.t()
        return type(turned), turned.inner + w.inner, hasattr(turned, "other"), x @ turned

    assert_whole(like_plain(program, lambda call: operands()))


def test_a_wrapper_can_be_made_in_the_graph():
    def program(x):
        return Scaled(x.sin(), 3.0) + 1, Scaled(x.cos(), 2.0)

    def drive(function, x):
        total, kept = function(x)
        return total, type(kept), vars(kept)

    assert_whole(like_plain(program, lambda call: (torch.randn(3),), drive=drive))


def test_the_effects_of_dispatch_keep_their_place():
    def program(x, w):
        LOG.append("before")
        y = x @ w
        count = len(LOG)
        return y @ w, count, len(LOG)

    def drive(function, *args):
        LOG.clear()
        return function(*args), list(LOG)

    like_plain(program, lambda call: operands(Logged), calls=4, drive=drive)


def test_a_flag_that_dispatch_reads_is_guarded(monkeypatch):
    def drive(function, widens):
        monkeypatch.setitem(globals(), "WIDENS", widens)
        return function(*operands())

    like_plain(lambda x, w: (x @ w).dtype, [(False,), (True,)] * 2, drive=drive, compiled_calls=2)


def test_changing_sizes_beside_a_wrapper():
    def arguments(call):
        return torch.randn(2 + call % 3, 4), operands()[1]

    like_plain(lambda x, w: (x @ w).shape, arguments, calls=9, plain_calls=ANY)


def test_a_composite_operator_has_the_shapes_of_its_parts():
    library = torch.library.Library("test_wrappers", "FRAGMENT")

    def counted(x):
        LOG.append("ran")
        return x * 2

    kernels = {"twice": lambda x: x.repeat(2), "found": lambda x: x[x > 0], "counted": counted}
    for name, kernel in kernels.items():
        library.define(f"{name}(Tensor x) -> Tensor")
        library.impl(name, kernel, "CompositeImplicitAutograd")

    def drive(function, *args):
        LOG.clear()
        return function(*args), list(LOG)

    def program_for(operator):
        return lambda x: x + 1 if len(operator(x)) > 4 else x

    for name in kernels:
        program = program_for(getattr(torch.ops.test_wrappers, name))
        ran = like_plain(program, lambda call: (torch.randn(8),), calls=6, drive=drive)
        assert (ran.stats.breaks == 0) == (name == "twice")


@pytest.mark.parametrize("config", ["Int8WeightOnly", "Int8DynamicActivationIntxWeight"])
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_quantised_model_is_one_graph_for_all_sizes(config, backend):
    quantization = pytest.importorskip("torchao.quantization")
    model = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32)).requires_grad_(False)
    quantization.quantize_(model, getattr(quantization, f"{config}Config")())
    calls = [(torch.randn(size, 32),) for size in range(2, 7)]
    assert_whole(like_plain(lambda x: model(x), calls, backend=backend))


@pytest.fixture
def mesh(monkeypatch):
    distributed = pytest.importorskip("torch.distributed")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield distributed.init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_tensor_parallel_model_is_one_graph(mesh, backend):
    from torch.distributed.tensor import parallel

    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))
    plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, mesh, plan)

    def drive(function, x):
        loss = function(x)
        return loss, [one.full_tensor() for one in torch.autograd.grad(loss, model.parameters())]

    def program(x):
        return (model(x.sin() * 2) + x).square().mean()

    arguments = lambda call: (torch.randn(2, 4),)  # noqa: E731
    assert_whole(like_plain(program, arguments, drive=drive, backend=backend))


def test_a_dtensor_is_guarded_by_its_placements(mesh):
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    def drive(function, placement):
        return function(DTensor.from_local(torch.randn(2, 2), mesh, [placement]))

    def program(x):
        y = x.t()
        moved = y.redistribute(y.device_mesh, [Shard(0)])
        return y.placements[0] == Shard(1), moved.to_local(), y.full_tensor()

    calls = [(one,) for one in (Shard(0), Shard(1), Replicate(), Partial())]
    ran = like_plain(program, calls * 2, drive=drive, compiled_calls=4)
    assert ran.stats.breaks == 0


def test_functional_collectives_are_nodes(mesh):
    from torch.distributed import _functional_collectives as collectives

    def program(x):
        total = collectives.all_reduce(x * 2, "sum", mesh)
        return total + collectives.broadcast(x, 0, mesh.get_group()).wait() * mesh.size()

    assert_whole(like_plain(program, lambda call: (torch.randn(3),)))
