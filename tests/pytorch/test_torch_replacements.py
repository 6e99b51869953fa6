"""Methods, operators and functions of torch that the program has replaced or wrapped."""

import contextlib
import functools
import operator
import types
from unittest import mock

import pytest
from harness import like_plain

import graphlift

torch = pytest.importorskip("torch")
Tensor, TensorBase = torch.Tensor, torch.Tensor.__base__

BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
PROGRAMS = {
    **{f"x {name} y": getattr(operator, f"__{name}__") for name in BINARY},
    **{f"x {name}= y": getattr(operator, f"__i{name}__") for name in BINARY},
    **{
        f"2 {name} x": functools.partial(
            lambda op, x, y: op(2, x), getattr(operator, f"__{name}__")
        )
        for name in (*BINARY, "lt", "eq")
    },
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne", "gt", "ge")},
    "unary": lambda x, y: (-x, +x, ~x, abs(x)),
    "items": lambda x, y: (x[0], operator.setitem(x, 0, y[1])),
    "len": lambda x, y: (len(x), len(x + y)),
    "iteration": lambda x, y: [row + 1 for row in x],
    "methods": lambda x, y: (x.add(y).t().type(), x.size(0), x.T, x.unflatten(0, (1, 2))),
    "unbound": lambda x, y: (TensorBase.neg(x), Tensor.abs(x), torch.autograd.Variable(x)),
    "out": lambda x, y: torch.add(x, y, out=y),
}


def ints(call=0):
    return torch.tensor([[1, 2], [3, 4]]) + call, torch.tensor([[2, 1], [1, 2]])


def replaceable():
    """Every method of a tensor, and every function of torch's that is written in C."""
    kinds = types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType
    for owner in (Tensor, TensorBase):
        yield from ((Tensor, name) for name, one in vars(owner).items() if type(one) in kinds)
    functions = vars(torch).items()
    yield from ((torch, name) for name, one in functions if type(one) is types.BuiltinFunctionType)


REPLACEABLE = sorted(set(replaceable()), key=lambda pair: (pair[0].__name__, pair[1]))


@contextlib.contextmanager
def logging_calls(places, log):
    """As a profiler wraps them."""

    def wrapper(name, original):
        @functools.wraps(original)
        def logged(*args, **kwargs):
            log.append(name)
            return original(*args, **kwargs)

        return logged

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in places:
            patch.setattr(owner, name, wrapper(name, getattr(owner, name)))
        yield


@functools.cache
def called_by_programs():
    """For each program, what it reaches when it runs plainly."""
    log, found = [], {}
    arguments = {name: ints() for name in PROGRAMS}
    with logging_calls(REPLACEABLE, log):
        for name, program in PROGRAMS.items():
            with contextlib.suppress(RuntimeError, TypeError):
                program(*arguments[name])
            found[name], log[:] = set(log), []
    return found


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name != "2 matmul x"])
def test_a_wrapper_runs_in_its_turn_once_for_each_use(name):
    """Each thing that the program reaches is wrapped by itself, between calls that hit."""
    places = [place for place in REPLACEABLE if place[1] in called_by_programs()[name]]
    program, log = PROGRAMS[name], []

    def noting(x, y):
        log.append("before")
        return program(x, y), log.append("after")

    def drive(function, x, y, wrapped):
        log.clear()
        with logging_calls(wrapped, log):
            result = function(x, y)
        return result, log.copy()

    def arguments(wrapped):
        x, y = ints()
        return (x.double() if name == "x truediv= y" else x), y, wrapped

    calls = [[], [], *[[place] for place in places for _ in range(2)], []]
    assert places
    like_plain(noting, arguments, calls, drive=drive)


def patched(function, patch, *args):
    with mock.patch.object(*patch) if patch else contextlib.nullcontext():
        return function(*args)


def in_turn(program, patch, *args, **options):
    """Without the patch, with it and without it; and then the other way round."""
    for order in ([None, None, patch, patch, None], [patch, patch, None, None, patch]):
        like_plain(program, [(one, *args) for one in order], drive=patched, **options)


def test_a_wrapped_method_is_applied_once():
    original = Tensor.exp
    in_turn(lambda x: x.exp(), (Tensor, "exp", lambda self: original(self) + 1), torch.zeros(2))


def test_a_replaced_operator_decides_the_dtype():
    patch = Tensor, "__matmul__", lambda a, b: torch.matmul(a.double(), b.double())
    in_turn(lambda x: str((x @ x).dtype), patch, torch.ones(2, 2))


@pytest.mark.parametrize(
    "name, other", [("__add__", "__matmul__"), ("__mul__", "lt"), ("sum", "neg"), ("neg", "sum")]
)
def test_a_method_may_be_replaced_by_another_of_torchs(name, other):
    def program(x):
        return [(y.shape, y.dtype, y) for y in (x + x, x * x, x.sum(), TensorBase.neg(x))]

    in_turn(program, (Tensor, name, getattr(Tensor, other)), torch.ones(2))


def test_a_parameters_own_reflected_operator_comes_first():
    weight = torch.nn.Parameter(torch.ones(2))
    patch = torch.nn.Parameter, "__radd__", lambda self, other: other.sum()
    in_turn(lambda x: (x + weight).shape, patch, torch.ones(2))


def test_an_attribute_of_one_tensor_hides_nothing_from_an_unbound_call():
    plain, odd = torch.zeros(2), torch.zeros(2)
    odd.exp = odd.sum
    like_plain(lambda x: (Tensor.exp(x), x.exp()), [(plain,), (plain,), (odd,), (odd,)])


def test_a_replaced_getattribute_is_asked():
    def swapping(self, name):
        return object.__getattribute__(self, "cos" if name == "sin" else name)

    in_turn(lambda x: x.sin().tolist(), (Tensor, "__getattribute__", swapping), torch.zeros(2))


@pytest.mark.parametrize("owner, name", [(Tensor, "__matmul__"), (torch, "floor_divide")])
def test_a_replacement_that_the_function_itself_makes_is_seen(owner, name):
    def program(x):
        before, original = (x @ x, x // x), getattr(owner, name)
        setattr(owner, name, lambda a, b: "replaced")
        during = x @ x, x // x
        setattr(owner, name, original)
        return before, during, x @ x, x // x

    with mock.patch.object(owner, name, getattr(owner, name)):
        like_plain(program, lambda call: (torch.ones(2),))


def test_a_break_names_the_replaced_operator():
    fast = graphlift.compile(lambda x: x + 1)
    with mock.patch.object(Tensor, "__add__", lambda self, other: other):
        assert fast(torch.ones(2)) == 1
    (found,) = graphlift.explain(fast).breaks
    assert "Tensor.__add__, which the program has replaced" in found.reason


def test_operators_cost_the_same_guards_however_often_they_are_used():
    def guards_for(count):
        def program(x):
            for _ in range(count):
                x = (x + x).exp() * 2
            return x

        fast = graphlift.compile(program)
        fast(torch.ones(2))
        return len(graphlift.explain(fast).segments[0].guards)

    assert guards_for(1) == guards_for(9)
