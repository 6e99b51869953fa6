"""`logging`: a disabled level costs a guard, and a record that is logged is a break."""

from __future__ import annotations

import logging

from graphlift.interp.functions import interpret_as
from graphlift.interp.registry import rule
from graphlift.reasons import Break, Reason
from graphlift.standins import logging as standins
from graphlift.trace.trace import Trace
from graphlift.trace.values import Value

interpret_as(logging.Logger.isEnabledFor, standins.is_enabled_for)


@rule(*[vars(logging.Logger)[name] for name in ("_log", "handle")], keywords=True)
def log(trace: Trace, /, *args: Value, **kwargs: Value) -> Value:
    raise Break(Reason.UNKNOWN_CALL, "a record is logged")
