"""A summarised call can't see its callers, and may be given up. Neither must show."""

import collections
import gc
import weakref
from types import SimpleNamespace

import internals
import numpy as np
import pytest
from harness import ANY, Fresh, like_plain

import graphlift

SUMMARISED = 2  # the layer whose call is the first to be interpreted in a trace of its own


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    return internals.count_replays(monkeypatch, eagerly=True)


def vector(call):
    return (np.arange(3.0) + call,)


def stack(forward, usual, **unusual):
    layers = [SimpleNamespace(**usual | (unusual if at == SUMMARISED else {})) for at in range(6)]

    def model(x):
        for layer in layers:
            x = forward(layer, x)
        return x

    return model


def test_a_warning_that_names_the_librarys_own_frame_shows_once():
    def forward(layer, x):
        x = x + np.nan_to_num(np.mean(layer.samples))
        if layer.breaks:
            graphlift.graph_break()
        return x

    usual = {"samples": np.ones(2), "breaks": False}
    like_plain(stack(forward, usual, samples=np.ones(0), breaks=True), vector, warns=True)


def test_such_a_warning_in_an_arm_shows_once_or_not_at_all():
    def program(x):
        return graphlift.cond(x[0] > 0, lambda x: x + np.mean(x[:0]), lambda x: x + 1, (x,))

    like_plain(program, vector, warns=True)


@pytest.mark.parametrize("failing", [SUMMARISED, 4])
@pytest.mark.needs_no_capture("plain Python keeps nothing either")
def test_an_error_leaves_no_cycle_that_holds_the_arguments(failing):
    def forward(layer, x):
        return (x * 2)[layer]

    @graphlift.compile
    def model(x, layers):
        for layer in layers:
            x = forward(layer, x)

    x, layers = np.ones(2), [np.array([0, 7 if at == failing else 1]) for at in range(6)]
    watched = weakref.ref(x)
    gc.disable()
    try:
        with pytest.raises(IndexError):
            model(x, layers)
        del x
        assert watched() is None
    finally:
        gc.enable()


def test_a_list_that_a_caller_is_describing_is_not_described_again():
    def describe(x, box):
        return x * 2, repr(box)

    class Item:
        def __init__(self):
            self.x, self.box = np.ones(2), [self]

        def __repr__(self):
            return describe(self.x, self.box)[1]

    items = [Item() for _ in range(5)]
    like_plain(lambda: [repr(item.box) for item in items])


def test_large_ints_keep_their_identity(replays):
    def give_back(x, size):
        return x * 2, size

    def compare(x, one, other):
        return x + (one is other)

    def model(x):
        same = []
        for at in range(6):
            size = len(x) * 1000
            x, found = give_back(x, size)
            x = compare(x, size, size if at < 5 else len(x) * 1000)
            same.append(found is size)
        return x, same

    like_plain(model, vector)
    assert replays


def test_a_restored_write_still_disturbs_a_callers_loop(replays):
    def make():
        table = collections.OrderedDict(a=1, b=2)

        def forward(x):
            table["busy"] = True
            x = x * 2
            del table["busy"]
            return x

        def model(x):
            for _ in range(5):
                x = forward(x)
            for _ in table:
                x = forward(x)
            return x

        return model

    like_plain(Fresh(make), vector, may_raise=True, plain_calls=ANY)
    assert replays


def test_a_caller_knows_what_a_callee_has_checked():
    def is_valid(x):
        valid = (x >= 0).all().item()
        graphlift.check(valid)
        return valid

    def model(x):
        return [at for at in range(6) if is_valid(x + at)]

    like_plain(model, vector, fullgraph=True)


def test_a_callee_sees_its_callers_error_state(replays):
    def forward(x):
        return x * 2 + (np.geterr()["divide"] == "ignore")

    def model(x):
        for mode in ("warn", "ignore", "warn"):
            with np.errstate(divide=mode):
                for _ in range(4):
                    x = forward(x)
        return x

    like_plain(model, vector)
    assert replays
