import numpy as np
import pytest
from hypothesis import given, settings
from shape_checks import ASSIGNMENTS, SHARED, check_against_library, check_one_graph

CASES = (
    SHARED
    + """
ab: x[::-1, 4:0:-2]
ab: x[-2::-3, :-4:-1]
ab bc: xp.dot(x, y)
abc: x.transpose(2, 0, 1)
abc: xp.transpose(x)
ab: xp.expand_dims(x, (0, -1))
ab: xp.repeat(x, 2, axis=0)
ab: x.flatten()
ab: xp.cumsum(x)
ab: xp.sort(x, axis=None)
ab: xp.linalg.norm(x, axis=1)
ab: xp.array_split(x, 3)
ab: xp.split(x, [2, 5], axis=1)
ab cb: xp.vstack([x, y])
a b: xp.hstack([x, y])
ab: xp.pad(x, 1)
ab: xp.pad(x, ((1, 2), (0, 3)))
ab: xp.take(x, [0, 0], axis=1)
ab: xp.asarray([x, x])
ab: x.astype(xp.float32)
ab b: xp.isclose(x, y)
ab: x.sum(0, where=x > 1)
b ab: xp.add(x, 1, out=None, where=y > 1)
ab c: xp.add.outer(x, y)
""".strip().splitlines()
)


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=6)
@given(assignments=ASSIGNMENTS)
def test_rule_agrees_with_numpy(case, assignments):
    check_against_library(np, case, assignments)


@pytest.mark.parametrize("case", CASES)
def test_rule_serves_every_ordinary_size(case):
    check_one_graph(np, case)


@pytest.mark.parametrize("case", ["aa: xp.diag(x)", "ab ab: xp.kron(x, y)", "ab: xp.cov(x)"])
@settings(max_examples=6)
@given(assignments=ASSIGNMENTS)
def test_operation_without_a_rule_is_specialised(case, assignments):
    check_against_library(np, case, assignments)
