"""A wrapper's `__torch_dispatch__` is in a graph only if it is proved to do nothing but compute."""

import collections
import operator
from unittest.mock import ANY

import pytest
from harness import assert_whole, like_plain

torch = pytest.importorskip("torch")
pytree = pytest.importorskip("torch.utils._pytree")
LOG, COUNTS = [], collections.Counter()
NOTE = LOG.append


class Settings:
    dtype = torch.float32
    drawn = 0


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)

    def __init__(self, inner):
        self.inner = inner

    def __tensor_flatten__(self):
        return ["inner"], None

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        cls.first(function, args)
        result = function(*pytree.tree_map_only(cls, lambda one: one.inner, args), **kwargs)
        return cls(result) if function is torch.ops.aten.t.default else result.to(Settings.dtype)

    @staticmethod
    def first(function, args):
        pass


def note_if_negative(function, args):
    if args[0].inner.sum() < 0:
        NOTE(1)


def note_if_large(function, args):
    if args[1] > 4.5:
        NOTE(1)


def add_in_place(function, args):
    log = LOG
    log += [1]


class Counted:
    def __init__(self, *_):
        Settings.drawn += 1


WRITERS = {
    "by an alias": lambda *_: NOTE(1),
    "by an operator": add_in_place,
    "by a function": lambda *_: operator.setitem(COUNTS, 0, len(LOG) + COUNTS[0] + 1),
    "in a constructor": Counted,
    "for some elements": note_if_negative,
    "for some numbers": note_if_large,
}


def written():
    return len(LOG), COUNTS[0], Settings.drawn


def from_nothing(function, *args):
    LOG.clear(), COUNTS.clear()
    Settings.drawn = 0
    return function(*args), written()


@pytest.mark.parametrize("name", WRITERS)
def test_a_write_is_seen_by_what_follows(name, monkeypatch):
    monkeypatch.setattr(Wrapper, "first", WRITERS[name])

    def drive(function, call):
        return from_nothing(function, Wrapper(torch.full((2,), 3.5 - call)), min(call, 2) * 2.5)

    like_plain(lambda w, k: (w * k, written()), lambda call: (call,), calls=7, drive=drive)


def test_whatever_the_handler_reads_is_guarded(monkeypatch):
    def drive(function, dtype):
        monkeypatch.setattr(Settings, "dtype", dtype)
        return function(Wrapper(torch.ones(2)))

    calls = [(torch.float32,), (torch.float64,)] * 2
    assert_whole(like_plain(lambda w: (w + 1).dtype, calls, drive=drive))


def test_a_replaced_handler_is_proved_again(monkeypatch):
    def drive(function, writes):
        monkeypatch.setattr(Wrapper, "first", WRITERS["by an alias"] if writes else lambda *_: 0)
        return from_nothing(function, Wrapper(torch.ones(2)))

    like_plain(lambda w: (w + 1, written()), [(False,), (False,), (True,), (True,)], drive=drive)


def test_an_operation_that_is_given_up_half_way_draws_once(monkeypatch):
    def first(function, args):
        NOTE(torch.rand(())) if function is torch.ops.aten.mm.default else torch.rand(())

    def drive(function):
        LOG.clear()
        return function(torch.ones(2, 2), Wrapper(torch.ones(2, 2))), list(LOG)

    monkeypatch.setattr(Wrapper, "first", first)
    like_plain(lambda x, w: torch.nn.functional.linear(x + 1, w), drive=drive)


def test_a_shape_that_the_handler_takes_from_data(monkeypatch):
    def positive(cls, function, types, args=(), kwargs=None):
        return args[0].inner[args[0].inner > 0]

    def drive(function, call):
        return function(Wrapper(torch.arange(4.0) - call))

    monkeypatch.setattr(Wrapper, "__torch_dispatch__", classmethod(positive))
    like_plain(lambda w: w.relu().shape, lambda call: (call,), drive=drive, compiled_calls=ANY)


def test_the_handler_sees_an_earlier_write_to_a_class():
    def program(w):
        Settings.dtype = torch.float64
        result = w + 1
        Settings.dtype = torch.float32
        return result

    like_plain(program, drive=lambda function: function(Wrapper(torch.ones(2))))
