"""`math` and `cmath`."""

from __future__ import annotations

import cmath
import math
import operator
from types import BuiltinFunctionType

from graphlift.interp.functions import run
from graphlift.interp.iteration import listed
from graphlift.interp.registry import RULES, Result, rule, rule_for_each
from graphlift.recorder.scalars import pure
from graphlift.rules.folding import fold
from graphlift.rules.numbers import rounded
from graphlift.standins.functools import combine
from graphlift.trace.trace import Trace
from graphlift.trace.values import ONE, Constant, Value, new_tuple


@rule(math.prod, keywords=True)
def product(trace: Trace, items: Value, /, *, start: Value = ONE) -> Result:
    return run(trace, combine, Constant(operator.mul), items, start)


@rule(math.fsum)
def exact_sum(trace: Trace, items: Value) -> Value | None:
    values = listed(trace, items)
    return None if values is None else pure(trace, math.fsum, [new_tuple(values)])


rule_for_each(math.floor, math.ceil, math.trunc, keywords=True)(rounded)
for _function in (*vars(math).values(), *vars(cmath).values()):
    if type(_function) is BuiltinFunctionType and id(_function) not in RULES:
        fold(_function)
