"""The functions that users call."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

import graphlift.regions.control_flow
import graphlift.rules  # noqa: F401 (importing these two registers every rule)
from graphlift import backends
from graphlift.backends import Backend, store
from graphlift.compiled import all_caches, compile_in_place, compiled_part, wrap
from graphlift.diagnostics.logs import follow_environment
from graphlift.runtime.background import QUEUE
from graphlift.runtime.cache import Cache, Options
from graphlift.runtime.forbidding import forbid_capture as forbid_capture
from graphlift.runtime.publishing import skip_shared_guards
from graphlift.runtime.stats import Stats, stats_of
from graphlift_guards import LoadError as LoadError
from graphlift_guards import SaveError as SaveError
from graphlift_sources import label

if TYPE_CHECKING:
    from graphlift.exporting import Exported
    from graphlift.guarding.call_guards import CallGuards
    from graphlift.report import Report

F = TypeVar("F", bound=Callable[..., Any])
_NOT_GIVEN: Any = object()
_STANDING_IN = contextvars.ContextVar("graphlift stands in for torch.compile", default=False)
Dynamic = bool | Sequence[str] | None


class Observer(Protocol):
    """How `python -m graphlift explain` learns of what would be gone by the end of the script."""

    def compiled(self, cache: Cache) -> None: ...
    def resetting(self) -> None: ...


OBSERVERS: list[Observer] = []


@overload
def compile(
    fn: F,
    backend: str | Backend = ...,
    fullgraph: bool = ...,
    dynamic: Dynamic = ...,
    *,
    mode: str | None = ...,
    options: Mapping[str, Any] | None = ...,
    disable: bool = ...,
    inplace: bool = ...,
    background: bool = ...,
    is_compiling: bool = ...,
    verify: bool = ...,
) -> F: ...
@overload
def compile(
    *,
    backend: str | Backend = ...,
    fullgraph: bool = ...,
    dynamic: Dynamic = ...,
    mode: str | None = ...,
    options: Mapping[str, Any] | None = ...,
    disable: bool = ...,
    inplace: bool = ...,
    background: bool = ...,
    is_compiling: bool = ...,
    verify: bool = ...,
) -> Callable[[F], F]: ...
def compile(
    fn: Any = _NOT_GIVEN,
    backend: str | Backend = "eager",
    fullgraph: bool = False,
    dynamic: Dynamic = None,
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    disable: bool = False,
    inplace: bool = False,
    background: bool = False,
    is_compiling: bool = True,
    verify: bool = False,
    **unknown: Any,
) -> Any:
    """Compile a function, a method or a callable object such as a `torch.nn.Module`.

    The result behaves as `fn` does. Its first call records; later calls check guards and run the
    graphs. Without `fn`, this returns a decorator.

    backend: "eager", which replays the operations; "auto", for the best installed compiler, in the
        background; "numba" for NumPy; "xla" for NumPy and JAX; "inductor", or another of
        `torch.compiler.list_backends()`, for torch; the name of one that an installed package
        registers; or a callable `backend(graph, input_specs)` that returns a callable.
    fullgraph: raise `GraphCaptureError` in place of a break.
    dynamic: whether sizes, ints and floats are run-time values: True from the start, None once they
        have changed, False never. A list of names, such as ["x", "self.step"], is as None, but
        those start dynamic.
    mode, options: for the back end, as in `torch.compile`.
    disable: return `fn` itself.
    inplace: compile a module's own call, and return that same module.
    background: run on eager while the back end compiles, and switch between two calls.
    is_compiling: with False, `torch.compiler.is_compiling()` answers as in plain Python, so that a
        library takes its ordinary path.
    verify: run the library beside compiled code, and warn of a difference beyond rounding.
    """
    if unknown:
        names = ", ".join(map(repr, unknown))
        known = ", ".join(map(repr, list(inspect.signature(compile).parameters)[1:-1]))
        raise TypeError(f"unknown option {names}; choose from {known}")
    switches = {"fullgraph": fullgraph, "disable": disable, "inplace": inplace, "verify": verify}
    switches |= {"background": background, "is_compiling": is_compiling}
    for option, value in switches.items():
        if type(value) is not bool:
            raise TypeError(f"{option} must be True or False, not {value!r}")
    if disable:
        return (lambda fn: fn) if fn is _NOT_GIVEN else fn
    follow_environment()
    store.size_limit()  # A bad setting is refused here, and not by each back end.
    resolved = backends.configure(backends.resolve(backend), mode, options)
    how = _checked_dynamic(dynamic), _backend_name(backend), is_compiling, verify
    chosen = Options(resolved, fullgraph, *how, background or backend == "auto", _STANDING_IN.get())
    compile_one = functools.partial(_compile, chosen, inplace)
    return compile_one if fn is _NOT_GIVEN else compile_one(fn)


def replace_torch_compile() -> contextlib.AbstractContextManager[None]:
    """From now on, `torch.compile` and `Module.compile` are graphlift's. It imports torch.

    They keep torch's defaults, and take its kind of back end. As a context manager, it puts torch's
    own back at the end of the block.
    """
    from graphlift.adapters.torch.replacement import Replacement

    def standing_in(*args: Any, **kwargs: Any) -> Any:
        context = contextvars.copy_context()
        context.run(_STANDING_IN.set, True)
        return context.run(compile, *args, **kwargs)

    return Replacement(standing_in, fx_backend)


def _backend_name(backend: Any) -> str:
    if isinstance(backend, str):
        return backend
    inner = getattr(backend, "compiler", backend)  # what `fx_backend` wraps
    return label(inner.func if type(inner) is functools.partial else inner).strip("<>")


def _checked_dynamic(dynamic: Any) -> bool | frozenset[str] | None:
    if dynamic is None or type(dynamic) is bool:
        return dynamic
    if isinstance(dynamic, list | tuple | set) and all(type(name) is str for name in dynamic):
        return frozenset(dynamic)
    raise TypeError(f"dynamic must be None, True, False or a list of names, not {dynamic!r}")


def _compile(options: Options, inplace: bool, fn: Any) -> Any:
    if type(fn) in (staticmethod, classmethod):
        return type(fn)(_compile(options, inplace, fn.__func__))
    if not callable(fn):
        raise TypeError(
            "compile() needs a function, a method, a module or another callable, "
            f"not {type(fn).__name__}"
        )
    compiled = (compile_in_place if inplace else wrap)(fn, options)
    for observer in OBSERVERS:
        observer.compiled(_cache_of(compiled))
    return fn if inplace else compiled


def _cache_of(given: Any) -> Cache:
    if (compiled := compiled_part(given)) is None:
        raise TypeError(f"expected what graphlift.compile returned, not {type(given).__name__}")
    return compiled._graphlift_cache


def stats(compiled: Callable[..., Any]) -> Stats:
    """Its captures, hits, graphs, breaks and fallbacks so far."""
    return stats_of(_cache_of(compiled))


def wait(fast: Callable[..., Any] | None = None, timeout: float | None = None) -> bool:
    """Wait until nothing is left to compile in the background: for `fast`, or for any function.

    It gives False if `timeout` seconds pass first. On a terminal it shows its progress.
    """
    caches = all_caches() if fast is None else [_cache_of(fast)]
    if timeout is not None and not isinstance(timeout, int | float):
        raise TypeError(f"timeout must be a number of seconds or None, not {timeout!r}")
    if timeout is not None and not timeout >= 0:
        raise ValueError(f"timeout must not be negative, and is {timeout!r}")
    is_done = QUEUE.wait(None if fast is None else caches[0].history, timeout)
    for cache in caches:
        if cache.history.unraised:
            raise cache.history.unraised.pop(0)
    return is_done


def explain(compiled: Callable[..., Any]) -> Report:
    """Its graphs and guards, each break, recapture and fallback with a remedy, and its time."""
    from graphlift.report.whole import report_of

    return report_of(_cache_of(compiled))


def guards_of(
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    all_paths: bool = False,
) -> CallGuards:
    """A `GuardSet` of all that this call reads. Its `holds(*args, **kwargs)` checks a later one.

    The call's effects don't happen. Where capture can't follow it to the end, the set covers all
    that any path through the code could read; if that can't be told, it raises `GraphCaptureError`.

    all_paths: always cover every path, as a compiler of whole functions needs. Numbers that are
        passed as arguments may then have any value, and arrays any sizes.
    """
    from graphlift.guarding.call_guards import guard_call

    if not callable(fn):
        raise TypeError(f"guards_of() needs a callable, not {type(fn).__name__}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of arguments, not {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None) or any(type(key) is not str for key in kwargs or ()):
        raise TypeError("kwargs must be None, or a dict with strings as its keys")
    if type(all_paths) is not bool:
        raise TypeError(f"all_paths must be True or False, not {all_paths!r}")
    return guard_call(fn, args, kwargs or {}, all_paths)


def save(program: Exported, path: str | os.PathLike[str]) -> None:
    """Write an exported program to one file, with its weights as they are now.

    It raises `SaveError` for what can't be saved. If it fails, an older file stays as it was.
    """
    from graphlift.exporting import Exported
    from graphlift.saving import programs

    if not isinstance(program, Exported):
        raise TypeError(f"save() needs what export() returned, not {type(program).__name__}")
    programs.save(program, Path(path))


def load(path: str | os.PathLike[str]) -> Exported:
    """The program that `save` wrote. It needs its array library, and none of the model's code.

    It runs no code from the file, and raises `LoadError` if that is damaged or of a newer format.
    """
    from graphlift.saving import programs

    return programs.load(Path(path))


def unsafe_skip_shared_guards(compiled: Callable[..., Any]) -> None:
    """From now on, check only the guards that tell the cached segments apart.

    UNSAFE: a call that breaks an assumption which they all share gets a wrong result, silently. It
    is for serving, after a warm-up that has seen every kind of call. `reset` ends it.
    """
    cache = _cache_of(compiled)
    for entry in (cache.root, *list(cache.entries.values())):
        skip_shared_guards(entry)


def fx_backend(compiler: Callable[..., Any]) -> Backend:
    """A back end from one that was written for `torch.compile`. It imports torch."""
    from graphlift.backends import fx

    return fx.fx_backend(compiler)


def reset() -> None:
    """Forget every captured segment, and set every count to zero."""
    for observer in OBSERVERS:
        observer.resetting()
    for cache in all_caches():
        cache.reset()
