"""Living beside Dynamo: its markers and its patches. This is loaded once Dynamo has been.

A user's marker is honoured. One in torch's own code works around Dynamo, and is looked through.
"""

from __future__ import annotations

from types import CodeType

from graphlift.adapters.torch import private
from graphlift.adapters.torch.state import caller_is_torch, is_compiling
from graphlift.adapters.torch.tensors import WRAPPERS
from graphlift.interp.registry import rule
from graphlift.reasons import Break, Reason
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Value

_IS_COMPILING, _GRAPH_BREAK = private.dynamo_markers()

_PATCHERS = "mutation_guard.install_generation_tagging_init eval_frame.DisableContext.__call__"
# They tell Dynamo which modules are new, and switch its hook off, as it is while graphlift runs.
_BOOKKEEPING = (
    "mutation_guard.GenerationTracker.tag.__func__ eval_frame.set_eval_frame "
    "eval_frame._maybe_set_eval_frame eval_frame._callback_from_stance"
)

rule(_IS_COMPILING)(is_compiling)
for _patcher in filter(None, private.find_all(_PATCHERS, "_dynamo.")):
    WRAPPERS.update(one for one in _patcher.__code__.co_consts if type(one) is CodeType)


@rule(*private.find_all(_BOOKKEEPING, "_dynamo."))
def keep_books(trace: Trace, *args: Value) -> Value | None:
    return NONE if trace.frame.real in WRAPPERS else None


@rule(_GRAPH_BREAK, keywords=True)
def graph_break(trace: Trace, msg: Value = NONE) -> Value:
    if not caller_is_torch(trace):
        raise Break(Reason.REQUESTED)
    return NONE
