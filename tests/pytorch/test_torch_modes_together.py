"""Function modes and subclasses, together with back ends and with each other."""

import contextlib

import pytest
from harness import like_plain

import graphlift

torch = pytest.importorskip("torch")


class Noting(torch.overrides.TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function.__name__)
        return function(*args, **kwargs or {})


def test_a_mode_that_is_open_at_a_break_sees_nothing_of_the_compiler():
    def program(x):
        y = x.sin() + 1
        with Noting() as mode:
            graphlift.graph_break()
            return y * 2, mode.seen

    like_plain(program, lambda call: (torch.randn(3),), backend="aot_eager")


class Noted(torch.Tensor):
    seen = []  # noqa: RUF012

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        cls.seen.append(function.__name__)
        return super().__torch_function__(function, types, args, kwargs)


@pytest.mark.parametrize("options", [{}, {"dynamic": True}, {"backend": "aot_eager"}])
def test_no_override_sees_a_miss_being_explained(options):
    def program(x, total):
        total.add_(1)
        return x.sin() * 2 + total

    def drive(function, call):
        x, mode = torch.randn(2 + call // 3 % 2, 3), Noting()
        args = x.as_subclass(Noted) if call % 3 == 1 else x, torch.zeros(x.shape)
        Noted.seen.clear()
        with mode if call % 3 == 2 else contextlib.nullcontext():
            result = function(*args)
        return list(Noted.seen), mode.seen, result.as_subclass(torch.Tensor)

    like_plain(program, lambda call: (call,), calls=12, drive=drive, **options)
