"""State of torch and of its tensors that no argument's type, sizes or DLPack code shows."""

import contextlib
from unittest.mock import ANY

import pytest
from harness import assert_whole, like_plain

import graphlift

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf support")
DTYPES = sorted({one for one in vars(torch).values() if type(one) is torch.dtype}, key=str)


def under_default(function, dtype, *args):
    torch.set_default_dtype(dtype)
    try:
        return function(*args)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "program",
    [
        lambda x: torch.finfo().eps,
        lambda x: torch.finfo().bits,
        lambda x: torch.result_type(1.0, 1),
        lambda x: torch.result_type(x, 1.0),
        lambda x: torch.get_default_dtype(),
        lambda x: (x / 2).dtype,
        lambda x: torch.Tensor([1]).type(),
    ],
)
def test_what_follows_the_default_dtype_is_guarded_by_it(program):
    dtypes = torch.float32, torch.float32, torch.float64, torch.float32, torch.float64
    assert_whole(
        like_plain(program, [(one, torch.arange(2)) for one in dtypes], drive=under_default)
    )


class Noting(torch.overrides.TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function.__name__)
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: torch.device("cpu"),
        lambda x: torch.promote_types(torch.int8, torch.uint8),
        lambda x: torch.can_cast(torch.int8, torch.uint8),
        lambda x: torch.result_type(1, 1),
        lambda x: x.grad,
        lambda x: x.is_leaf,
    ],
)
def test_a_mode_sees_the_questions_that_need_no_node(program):
    def drive(function, x, is_on):
        mode = Noting()
        with mode if is_on else contextlib.nullcontext():
            return function(x), mode.seen

    calls = [(torch.ones(2), is_on) for is_on in (False, False, True, True, False)]
    like_plain(program, calls, drive=drive)


def test_no_dtype_passes_the_guard_of_another():
    dtypes = [one for one in DTYPES if not str(one).startswith(("torch.q", "torch.bits"))]
    fast = graphlift.compile(lambda x: x.dtype)
    for dtype in dtypes * 2:
        assert fast(torch.empty(2, dtype=dtype)) is dtype
    assert graphlift.stats(fast).hits == len(dtypes) > 30


def test_a_recapture_names_the_dtype_that_dlpack_cannot():
    fast = graphlift.compile(lambda x: x.dtype)
    fast(torch.empty(2, dtype=torch.uint8)), fast(torch.empty(2, dtype=torch.uint4))
    (change,) = graphlift.explain(fast).recaptures[0].changes
    assert "uint8[2]" in change.old and "uint4[2]" in change.new


def test_a_tensor_that_dlpack_cannot_describe_is_guarded_in_full(monkeypatch):
    """As on a device that it has no code for."""

    def refuse(*args):
        raise TypeError("no code for this device")

    monkeypatch.setattr("graphlift_guards.ArrayMatches.like", refuse)
    square = torch.ones(2, 2)
    inputs = square, square.t(), square.double(), square[:1], square.clone().requires_grad_()
    ran = like_plain(
        lambda x: (x.stride(), x.dtype, x.shape, (x + 1).requires_grad), [(x,) for x in inputs * 2]
    )
    assert ran.compiled_calls == len(inputs)


def add_in_place(x, weight):
    x += weight


def set_item(x, weight):
    x[0] = weight[0]


def halves(whole):
    return whole[:3], whole[3:]


WRITES = {
    "method": lambda x, weight: x.mul_(weight),
    "operator": add_in_place,
    "item": set_item,
    "view": lambda x, weight: x[1:].copy_(weight[1:]),
    "list": lambda x, weight: torch._foreach_mul_([x], [weight]),
}
SHARING = {
    "apart": lambda x: (x, torch.ones(3)),
    "view": lambda x: (x, x[:]),
    "base": lambda x: (x[:], x),
    "same": lambda x: (x, x),
    "detached": lambda x: (x, x.detach()),
    "disjoint": lambda x: halves(x.repeat(2)),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("reads_first", [False, True])
@pytest.mark.parametrize("order", [1, -1])
def test_a_write_makes_every_view_of_an_input_require_grad(write, reads_first, order):
    def program(x, other, weight):
        before = reads_first and other.requires_grad
        WRITES[write](x, weight)
        return before, x.requires_grad, other.requires_grad, (other * 2).requires_grad

    def arguments(sharing):
        return *SHARING[sharing](torch.ones(3)), torch.ones(3, requires_grad=True)

    like_plain(program, arguments, list(SHARING)[::order] * 2)


def test_a_write_to_an_input_that_shares_nothing_is_no_break():
    def arguments(call):
        return torch.ones(3), torch.ones(3, requires_grad=True)

    assert_whole(like_plain(lambda x, weight: x.mul_(weight).requires_grad, arguments))


@pytest.mark.parametrize("order", [1, -1])
def test_a_tensor_from_inference_mode_gives_results_that_need_no_gradient(order):
    with torch.inference_mode():
        frozen = torch.ones(2, requires_grad=True)
    inputs = torch.ones(2, requires_grad=True), frozen
    like_plain(lambda x: x.exp().requires_grad, [(x,) for x in inputs[::order] * 2])


@pytest.mark.parametrize("make", [torch.device, {"cpu": torch.device("cpu")}.get])
def test_a_block_with_a_default_device_is_captured_once(make):
    layer = torch.nn.Linear(4, 4)

    def shifted(x):
        with make("cpu"):
            shift = torch.ones(4)
        return layer(x + shift)

    ran = like_plain(shifted, lambda call: (torch.ones(2, 4),), calls=8, plain_calls=ANY)
    assert ran.compiled_calls >= 6, graphlift.explain(ran.compiled)


def test_a_default_device_ends_with_its_block():
    def placed(device):
        with device:
            inside = str(torch.ones(1).device)
        with device:
            pass
        return inside, str(torch.ones(1).device)

    calls = [(torch.device(name),) for name in ("meta", "cpu") * 3]
    like_plain(placed, calls, plain_calls=ANY)
