"""Back ends by name."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphlift.adapters.discovery import entry_points
from graphlift.backends.auto import Auto
from graphlift.backends.contract import Backend as Backend
from graphlift.backends.contract import Compiler, OptionError
from graphlift.ir import Graph

_GROUP = "graphlift.backends"
# By name: the module whose `backend` it is, and the library that it needs.
_BUILT_IN = {
    "numba": ("graphlift.backends.numba", "numba"),
    "xla": ("graphlift.backends.xla", "jax"),
}
COMPILER_PACKAGES = frozenset(package for _, package in _BUILT_IN.values())


def eager(graph: Graph, input_specs: Sequence[Any]) -> Callable[..., Sequence[Any]]:
    """Run each operation with the library itself."""
    return graph.to_callable()


def resolve(backend: str | Backend) -> Backend:
    if not isinstance(backend, str):
        if not callable(backend):
            raise TypeError(f"backend can't be {type(backend).__name__}; {_choices()}")
        return backend
    found = eager if backend == "eager" else _load(backend)
    if found is None:
        raise ValueError(f"unknown backend {backend!r}; {_choices()}")
    return found


def configure(backend: Backend, mode: str | None, options: Mapping[str, Any] | None) -> Backend:
    """As in `torch.compile`, a callable gets them as keywords, unless they are the defaults."""
    if mode is not None and not isinstance(mode, str):
        raise TypeError(f"mode must be a str or None, not {mode!r}")
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"options must be a dict or None, not {options!r}")
    if mode is not None and options is not None:
        raise OptionError("give either mode or options, but not both")
    given = {"mode": mode != "default" and mode, "options": options and dict(options)}
    if not (keywords := {name: value for name, value in given.items() if value}):
        return backend
    if backend is eager or isinstance(backend, Compiler):
        configured = backend.configured(keywords) if isinstance(backend, Compiler) else None
        if configured is None:
            text = f"graphlift: this back end ignores {next(iter(keywords))}=; Inductor takes it"
            warnings.warn(text, stacklevel=3)
        return configured or backend
    return functools.partial(backend, **keywords)


def _load(name: str) -> Backend | None:
    found: Backend | None = None
    if name == "auto":
        found = Auto(_load)  # type: ignore[arg-type]
    elif name in _BUILT_IN:
        module, library = _BUILT_IN[name]
        if importlib.util.find_spec(library) is None:
            raise _missing(name, library)
        found = importlib.import_module(module).backend
    elif (point := entry_points(_GROUP).get(name)) is not None:
        try:
            found = point.load()
        except ModuleNotFoundError as error:
            raise _missing(name, str(error.name).partition(".")[0]) from error
        if not callable(found):
            raise TypeError(f"backend {name!r} is registered as {point.value}, not a callable")
    elif importlib.util.find_spec("torch") is not None:
        found = importlib.import_module("graphlift.backends.fx").named_backend(name)
    elif name == "inductor":
        raise _missing(name, "torch")
    return found


def _missing(name: str, library: str) -> ModuleNotFoundError:
    message = f"backend {name!r} needs {library}, which isn't installed: pip install {library}"
    return ModuleNotFoundError(message, name=library)


def _choices() -> str:
    names = ", ".join(
        map(repr, ["auto", "eager", *_BUILT_IN, "inductor", *sorted(entry_points(_GROUP))])
    )
    return (
        f"choose {names}, another of torch.compiler.list_backends(), "
        "or a callable backend(graph, input_specs)"
    )
