"""Compiling the C++ kernels of a piece together, while Inductor goes on to the next piece.

Inductor would wait for each piece's kernels, and compile each alone. Most of that time goes into
loading torch's headers, so one file for all of them costs little more than one kernel does.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import re
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from torch._inductor.async_compile import AsyncCompile
from torch._inductor.codecache import CppPythonBindingsCodeCache as Bindings
from torch._inductor.exc import CppCompileError

from graphlift.backends.fx.artifacts import Libraries
from graphlift.backends.fx.inductor import unprobed

Source = tuple[tuple[str, ...], str]  # the types of a kernel's arguments, and its C++
_INCLUDE = re.compile(r"^\s*#\s*include .*$", re.MULTILINE)
_ENTRY = Bindings.entry_function


class Deferred:
    """Stands for a kernel in a generated module. Whoever calls it there has it compiled alone."""

    def __init__(self, types: Sequence[str], text: str) -> None:
        self.source: Source = tuple(types), text

    @functools.cached_property
    def _function(self) -> Any:
        return Bindings.load_pybinding(*self.source)

    def __call__(self, *args: object) -> Any:
        return self._function(*args)


@contextlib.contextmanager
def deferring() -> Iterator[None]:
    with mock.patch.object(AsyncCompile, "cpp_pybinding", Deferred):
        yield


@functools.cache
def precompile_header() -> None:
    """Start a thread on the header of all kernels, which takes longer than they do."""

    def compile() -> None:
        with contextlib.suppress(Exception), unprobed():  # A real kernel will show the error.
            Bindings.load_pybinding_async([], "", submit_fn=lambda build: None)

    threading.Thread(target=contextvars.copy_context().run, args=[compile], daemon=True).start()


def libraries_of(sources: Sequence[Source]) -> Libraries:
    names = [_ENTRY, *[f"{_ENTRY}_{at}" for at in range(1, len(sources))]]
    with unprobed():
        try:
            module = Bindings.load(_together(names, sources))
        except CppCompileError:  # Those made from templates may define the same macros.
            modules = [Bindings.load_pybinding(*source).__self__ for source in sources]
            return [(Path(one.__file__).read_bytes(), [_ENTRY]) for one in modules]
    return [(Path(module.__file__).read_bytes(), names)]


def _together(names: Sequence[str], sources: Sequence[Source]) -> str:
    """Each is an extension module of its own, in a namespace of its own."""
    parts = []
    for name, (types, text) in zip(names, sources, strict=True):
        parsed = [f"parse_arg<{x.replace('const ', '')}>(args, {at})" for at, x in enumerate(types)]
        call = f"{name}({', '.join(parsed)}); Py_RETURN_NONE;"
        binding = Bindings.suffix_template.format(
            arg_len=len(types), call_entry_func=call, entry_func=name, extra_parse_arg=""
        )
        renamed = f"#define {_ENTRY} {name}\n{text}\n#undef {_ENTRY}"
        parts.append(f"namespace of_{name} {{\n{renamed}\n{binding}\n}}")
    whole = "\n".join(parts)
    includes = dict.fromkeys(map(str.strip, _INCLUDE.findall(whole)))
    return "\n".join([*includes, _INCLUDE.sub("", whole)])
