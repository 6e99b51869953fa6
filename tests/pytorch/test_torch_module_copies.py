"""Copies of a compiled module whose `__getstate__` keeps all of its attributes."""

import copy
import pickle

import pytest

import graphlift

torch = pytest.importorskip("torch")
COPIERS = [copy.deepcopy, lambda module: pickle.loads(pickle.dumps(module))]


class Keeping(torch.nn.Linear):
    def __getstate__(self):
        return dict(vars(self))

    def copied(self, copier):
        return copier(self)


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("inplace", [False, True])
def test_a_copy_uses_its_own_weights(copier, inplace):
    fast, x = graphlift.compile(Keeping(2, 2, bias=False), inplace=inplace), torch.ones(2)
    other = fast.copied(copier)
    torch.nn.init.ones_(other.weight)
    assert other(x).tolist() == [2, 2]
    assert fast(x).equal(fast(x)) and graphlift.stats(fast).hits == 1
