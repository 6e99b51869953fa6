"""`__torch_function__` of subclasses and modes, and the default device."""

import contextlib
from unittest.mock import ANY

import pytest
from harness import assert_whole, like_plain, without_traceback

import graphlift

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
SEEN = []


def note(who, function, types, args, kwargs):
    SEEN.append((who, function.__name__, types, len(args), list(kwargs or ())))


class Noting(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        note("mode", function, types, args, kwargs)
        return function(*args, **(kwargs or {}))


class Scaling(torch.overrides.TorchFunctionMode):
    def __init__(self, factor):
        self.factor = factor

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return result * self.factor if function is torch.sin else result


class Degrees(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        note(cls, function, types, args, kwargs)
        if function is torch.sin:
            args = (args[0] * (torch.pi / 180),)
        return super().__torch_function__(function, types, args, kwargs or {})


class Finer(Degrees):
    pass


class Stranger(torch.Tensor):
    pass


class Tagged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        if isinstance(result, cls):
            result.history = (*getattr(args[0], "history", ()), function.__name__)
        return result


class Picky(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.Tensor.mul:
            raise TypeError("no products")
        if function is torch.sin or function is torch.Tensor.add:
            return NotImplemented
        return super().__torch_function__(function, types, args, kwargs)


def state():
    stack = torch.overrides._get_current_function_mode_stack()
    return [type(mode) for mode in stack], torch._C._is_torch_function_enabled()


def under(make_mode=contextlib.nullcontext):
    """A `drive` whose result has what the overrides saw, and the state that was left."""

    def drive(function, *args):
        with make_mode():
            SEEN.clear()
            result = function(*args)
            return result, list(SEEN), state()

    return drive


def matrix(cls=torch.Tensor):
    return lambda call: (torch.randn(3, 4).as_subclass(cls),)


def operators(x):
    y = x.clone()
    y[0] = 1
    y += 2
    y.mul_(3)
    return y[1:], len(y), -y, 2 - y, 2 * y, y**2, y > 0, y @ y.T, 1 / y, abs(y)


def without_gradients(x):
    with torch.no_grad():
        return MODEL(x), torch.is_grad_enabled()


def in_a_mode(x):
    with Noting(), Scaling(3):
        y = torch.sin(x) * x.shape[0]
    return torch.sin(y)


def on_devices(x):
    with torch.device("meta"):
        hollow = torch.ones(4).device, torch.ones(4, device="cpu").device
        with torch.device("cpu"):
            shift = torch.arange(4)
    return x + shift, hollow, torch.get_default_device()


def switched_off(x):
    with torch._C.DisableTorchFunction():
        y = torch.sin(x)
    return torch.sin(y)


MODEL = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.ReLU())
PROGRAMS = {
    "sine": lambda x: torch.sin(x) * 2 + torch.ones(4),
    "module": lambda x: MODEL(x),
    "metadata": lambda x: torch.cat([x, x]).view(x.size(0), -1).sum(dim=x.ndim - 1).to(x.dtype),
    "sequences": lambda x: [(row.max(0), row.split(2)) for row in x],
    "attention": lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None]),
    "asking": lambda x: torch.overrides.has_torch_function([x]) and x + 1,
    **{one.__name__: one for one in (operators, without_gradients, in_a_mode)},
    **{one.__name__: one for one in (on_devices, switched_off)},
}
SETTINGS = {
    "plain": (contextlib.nullcontext, torch.Tensor),
    "device": (lambda: torch.device("cpu"), torch.Tensor),
    "mode": (Noting, torch.Tensor),
    "subclass": (contextlib.nullcontext, Degrees),
    "both": (Noting, Degrees),
}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_overrides_see_what_they_would_in_one_graph(name, setting):
    make_mode, cls = SETTINGS[setting]
    assert_whole(like_plain(PROGRAMS[name], matrix(cls), drive=under(make_mode)))


@pytest.mark.parametrize("setting", ["device", "mode", "both"])
def test_a_back_end_compiles_beneath_them(setting):
    make_mode, cls = SETTINGS[setting]

    def program(x, w):
        return (w.cos() * 2 + torch.ones(4)).relu() + torch.sin(x)

    def arguments(call):
        return *matrix(cls)(call), torch.randn(3, 4)

    assert_whole(like_plain(program, arguments, drive=under(make_mode), backend="aot_eager"))


def test_each_setting_gets_its_own_segment():
    def drive(function, setting):
        make_mode, cls = SETTINGS[setting]
        return under(make_mode)(function, *matrix(cls)(0))

    calls = [(name,) for name in SETTINGS] * 2
    like_plain(PROGRAMS["sine"], calls, drive=drive, compiled_calls=len(SETTINGS))


def test_a_mode_s_attributes_are_read_on_each_call():
    def drive(function, factor):
        with Scaling(factor):
            return function(torch.ones(2))

    like_plain(lambda x: torch.sin(x), [(2.0,), (3.0,), (4.0,), (2.0,)], drive=drive)


def test_the_default_device_can_change_between_calls():
    def drive(function, device, x):
        torch.set_default_device(device)
        try:
            return function(x)
        finally:
            torch.set_default_device(None)

    calls = [(device, torch.ones(2, 4)) for device in ("cpu", "meta", None) * 2]
    ran = like_plain(lambda x: (MODEL(x), torch.ones(2).device), calls, drive=drive)
    assert (ran.compiled_calls, ran.stats.breaks) == (3, 0)


def test_sizes_stay_dynamic_under_a_default_device():
    calls = [(torch.ones(n, 4),) for n in range(2, 9)]
    drive = under(lambda: torch.device("cpu"))
    ran = like_plain(lambda x: MODEL(x) + torch.ones(len(x), 1), calls, drive=drive)
    assert ran.stats.captures == 2


def test_a_checkpoint_under_a_default_device():
    def program(x):
        body = lambda y: F.relu(y) * torch.ones(4)  # noqa: E731
        return torch.utils.checkpoint.checkpoint(body, x, use_reentrant=False)

    def drive(function, x):
        with torch.device("cpu"):
            return torch.autograd.grad(function(x.requires_grad_()).sum(), x)

    assert_whole(like_plain(program, matrix(), drive=drive))


def test_the_most_derived_class_goes_first():
    def arguments(call):
        return torch.ones(2).as_subclass(Degrees), torch.ones(2).as_subclass(Finer)

    assert_whole(like_plain(lambda x, y: (x + y, torch.stack([x, y])), arguments, drive=under()))


@pytest.mark.parametrize(
    "program",
    [
        lambda x, y: torch.sin(x),
        lambda x, y: x + 1,
        lambda x, y: x * 2,
        lambda x, y: x.mul(2),
        lambda x, y: torch.maximum(x, y),
    ],
)
def test_a_handler_that_declines_gives_torch_s_error(program):
    def arguments(call):
        return torch.ones(2).as_subclass(Picky), torch.ones(2).as_subclass(Stranger)

    assert without_traceback(program, *arguments(0))[0] is TypeError
    like_plain(program, arguments, drive=without_traceback, plain_calls=ANY)


@pytest.mark.parametrize("setting", SETTINGS)
def test_an_error_on_a_warm_call_leaves_the_state_as_it_would(setting):
    make_mode, cls = SETTINGS[setting]

    def program(x, index):
        with Noting():
            try:
                return x[index] * 2
            except IndexError:
                return state(), x + 1

    def arguments(at):
        return *matrix(cls)(0), torch.tensor([at])

    like_plain(program, arguments, [0, 1, 7, 2], drive=under(make_mode), plain_calls=ANY)


def test_a_break_inside_a_mode_or_a_handler():
    class Checking(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            return result.neg() if result.sum() < 0 else result

    def program(x):
        with Noting():
            graphlift.graph_break()
            with Checking():
                return x.sin().mul(-1)

    like_plain(program, matrix(Degrees), calls=6, drive=under())


def test_a_mode_that_is_left_open_stays_open():
    def drive(function, x):
        try:
            return function(x), state()
        finally:
            torch._C._pop_torch_function_stack()

    def program(x):
        Scaling(2).__enter__()
        return torch.sin(x)

    assert_whole(like_plain(program, matrix(), drive=drive))


def test_results_carry_the_attributes_that_a_handler_gives_them():
    def drive(function, x):
        return [(one, vars(one)) if torch.is_tensor(one) else one for one in function(x)]

    def program(x):
        y = x.sin() + 1
        return y, y.history, y.cos().history, y.contiguous().mul_(2), hasattr(y, "other")

    assert_whole(like_plain(program, matrix(Tagged), drive=drive))


def test_a_subclass_s_own_methods_are_called():
    class Odd(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __add__(self, other):
            return "sum"

        def __getitem__(self, index):
            return "item"

        def __len__(self):
            return 9

        def __iter__(self):
            return iter("ab")

        def sin(self):
            return "sine"

    class Odder(Odd):
        @property
        def shape(self):
            return "shape"

    def program(x):
        return x + 1, x[0], len(x), list(x), x.sin(), x.shape, x.cos()

    for cls in (Odd, Odder):
        like_plain(program, matrix(cls), plain_calls=ANY)


def test_gradients_pass_through_a_subclass():
    def drive(function, x):
        leaf = x.requires_grad_()
        return torch.autograd.grad(function(leaf.as_subclass(Degrees)).sum(), leaf)

    assert_whole(like_plain(PROGRAMS["sine"], matrix(), drive=drive))


def test_guards_on_autograd_s_state_are_not_seen():
    def program(x):
        x.grad = None
        return x.grad, x.is_leaf, (x * 2).requires_grad

    for make_mode, cls in SETTINGS.values():
        like_plain(program, matrix(cls), drive=under(make_mode), plain_calls=ANY)


def test_a_custom_operator_s_kernel_still_reaches_overrides():
    angle = torch.full((4,), 90.0).as_subclass(Degrees)

    @torch.library.custom_op("test_overrides::shift", mutates_args=())
    def shift(x: torch.Tensor) -> torch.Tensor:
        return x + torch.sin(angle).as_subclass(torch.Tensor)

    def program(x):
        return torch.ops.test_overrides.shift(torch.sin(x).as_subclass(torch.Tensor))

    like_plain(program, matrix(Degrees), calls=5)


def test_export_refuses_a_graph_that_a_subclass_would_override_again():
    with pytest.raises(graphlift.GraphCaptureError, match="override"):
        graphlift.export(lambda x: torch.sin(x), matrix(Degrees)(0))


@pytest.mark.parametrize(
    ("home", "name"), [(torch, "sin"), (torch._C._nn, "gelu"), (torch._C._special, "special_erf")]
)
def test_a_mode_gets_the_function_that_is_in_the_module_now(home, name, monkeypatch):
    original = getattr(home, name)

    def program(x):
        with Noting():
            return original(x)

    def wrapper(x):
        with torch._C.DisableTorchFunction():
            return original(x) + 1

    def arguments(call):
        monkeypatch.setattr(home, name, wrapper if call in (2, 3) else original)
        return (torch.ones(2),)

    like_plain(program, arguments, calls=6, plain_calls=ANY)
