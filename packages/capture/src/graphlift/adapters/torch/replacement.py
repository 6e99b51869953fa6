"""graphlift in the place of `torch.compile` and `Module.compile`."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

_DISABLING = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
_PASSING_ON = ("torch.compiler", "torch.nn.modules.module")  # They call it for the program.
# These tune Dynamo, and change no result.
_OF_DYNAMO = ("name", "recompile_limit", "isolate_recompiles", "shapes_spec")
_OPTIONS_OF_DYNAMO = ("guard_filter_fn",)


class Replacement:
    """It is in force from when it is made. As a context manager, it ends with the block.

    `compile` takes graphlift's keywords, and `wrap` makes a back end of one of torch's.
    """

    def __init__(self, compile: Callable[..., Any], wrap: Callable[[Any], Any]) -> None:
        self.compile, self.wrap = compile, wrap
        self.before = original, _ = torch.compile, torch.nn.Module.compile

        @functools.wraps(original)
        def compile_function(model: Any = None, **options: Any) -> Any:
            frame: Any = inspect.currentframe()
            caller, frame = str(frame.f_back.f_globals.get("__name__")), None
            if caller.partition(".")[0] == "torch" and caller not in _PASSING_ON:
                return original(model, **options)  # `torch.cond` and its like need Dynamo itself.
            return self.compiled(*[model] * (model is not None), **options)

        @functools.wraps(self.before[1])
        def compile_method(module: Any, **options: Any) -> None:
            self.compiled(module, inplace=True, **options)

        torch.compile, torch.nn.Module.compile = compile_function, compile_method

    def compiled(
        self, *model: Any, backend: Any = None, fullgraph: Any = False, **keywords: Any
    ) -> Any:
        for name in _OF_DYNAMO:
            keywords.pop(name, None)
        if options := keywords.get("options"):
            keywords["options"] = {k: v for k, v in options.items() if k not in _OPTIONS_OF_DYNAMO}
        is_disabled = any(os.environ.get(name) == "1" for name in _DISABLING)
        keywords["disable"] = bool(keywords.get("disable")) or is_disabled
        if backend is None:
            registry = sys.modules.get("torch._dynamo.backends.registry")
            backend = getattr(registry, "get_default_backend", lambda: "inductor")()
        backend = str.__str__(backend) if isinstance(backend, str) else self.wrap(backend)
        return self.compile(*model, backend=backend, fullgraph=bool(fullgraph), **keywords)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        torch.compile, torch.nn.Module.compile = self.before
