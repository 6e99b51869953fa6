"""The slow step of a back end: a pure call, whose result is cached on disk.

A back end that compiles in the background runs on a thread, and that step in the worker process.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import hashlib
import importlib
import inspect
import os
import platform
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift.backends.store import Store

_SOURCES = [
    Path(__file__).parents[1],
    *[Path(inspect.getfile(one)).parent for one in (guards, sources)],
]
_PROCESSOR = re.compile(r"^(?:model name|flags|Features|CPU part|isa|cpu)\s*:.*", re.MULTILINE)


class Where(enum.StrEnum):
    """Where compiled code has come from."""

    CALLER = "compiled by the calling thread"
    THREAD = "compiled by a thread of this process"
    WORKER = "compiled by the worker process"
    DISK = "loaded from the disk cache"


class Step(NamedTuple):
    """`function(*args)` makes the cache's entry of this name."""

    name: str
    function: Callable[..., bytes]
    args: tuple[Any, ...]
    toolchain: Toolchain

    def run(self) -> tuple[bytes, bool]:
        """The entry, and whether it was made here. Processes that share the cache make it once."""
        store = Store()
        with store.locked(self.name):
            if (content := store.read(self.name)) is not None:
                return content, False
            store.write(self.name, content := self.function(*self.args))
            return content, True


Executor = Callable[[Step], tuple[bytes, bool]]


class _Current(threading.local):
    executor: Executor | None = None
    log: list[Where] | None = None
    importer: Callable[[str], object] | None = None


_current = _Current()


class Toolchain(NamedTuple):
    """A compiler, with all that decides its output apart from the input and the processor."""

    name: str
    versions: tuple[object, ...]
    variables: str = "(?!)"  # a pattern for the names of the environment variables that it reads

    def build(self, key: bytes, function: Callable[..., bytes], *args: Any) -> bytes:
        """`function(*args)`, which `key` must decide. They are pickled for the worker."""
        settings = self.versions, sorted(self.read(os.environ).items())
        digest = hashlib.sha256(_platform() + f"{settings!r}\0".encode() + key)
        step, where = Step(f"{self.name}-{digest.hexdigest()}", function, args, self), Where.DISK
        if (content := Store().read(step.name)) is None:
            content, is_new = (_current.executor or Step.run)(step)
            where = where if not is_new else Where.WORKER if _current.executor else Where.CALLER
        if _current.log is not None:
            _current.log.append(where)
        return content

    def read(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {k: environment[k] for k in list(environment) if re.fullmatch(self.variables, k)}


@contextlib.contextmanager
def building(
    executor: Executor | None, importer: Callable[[str], object] | None = None
) -> Iterator[list[Where]]:
    """In the block, `executor` runs this thread's steps. The list says where each came from."""
    before = _current.executor, _current.importer, _current.log
    log: list[Where] = []
    _current.executor, _current.importer, _current.log = executor, importer, log
    try:
        yield log
    finally:
        _current.executor, _current.importer, _current.log = before


def import_module(name: str) -> Any:
    """In the background a thread of the program's imports it, when it next calls or waits.

    Two threads that enter a cycle of imports at different modules would both fail.
    """
    if _current.importer is not None and name not in sys.modules:
        _current.importer(name)
    return importlib.import_module(name)


def overall(log: list[Where], otherwise: Where) -> Where:
    """The cache counts only if it had everything."""
    return min(log, key=lambda where: where is Where.DISK, default=otherwise)


@functools.cache
def _platform() -> bytes:
    """A digest of graphlift's own code, of Python and of the processor."""
    described = sys.version, object.__basicsize__, platform.machine(), _processor()
    digest = hashlib.sha256(repr(described).encode())
    for path in [path for folder in _SOURCES for path in sorted(folder.rglob("*.py"))]:
        digest.update(path.read_bytes())
    return digest.digest()


def _processor() -> object:
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
            return _PROCESSOR.findall("".join(iter(lambda: file.readline().lstrip("\n"), "")))
    except OSError:
        return platform.node()
