"""Making a plan that stays in this process, with any of torch's compilers."""

from __future__ import annotations

import contextlib
from typing import Any

from graphlift.backends.fx import inductor
from graphlift.backends.fx.ambient import Settings
from graphlift.backends.fx.blueprints import Advice, Plan
from graphlift.backends.fx.errors import explained
from graphlift.backends.fx.pieces import plan_of
from graphlift.backends.fx.sharing import FxCompiler, Modules, in_memory
from graphlift.extend import Job


def plan_here(job: Job, advice: Advice, settings: Settings, compiler: FxCompiler) -> Plan:
    is_inductor = inductor.is_inductor(compiler)

    def compile(module: Any, examples: list[Any]) -> Any:
        with (
            inductor.edited(module, settings) if is_inductor else contextlib.nullcontext(),
            explained(module),
        ):
            compiled = compiler(module, examples)
        if not callable(compiled):
            raise TypeError(f"it returned {type(compiled).__name__}, not a callable")
        return compiled

    memo = in_memory(job.shared, (id(compiler), repr(settings)))
    must_leave = inductor.must_leave if is_inductor else lambda node: None
    return plan_of(job, advice, Modules(compile, memo, is_lasting=False), must_leave)
