"""The disk cache: one file for each compiled region, shared by all back ends and processes.

An entry is code that will run, so only a folder that nobody else can write to is used. Whatever
goes wrong here is a miss, and costs only time.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from graphlift import limits

if sys.platform != "win32":  # There, nothing is cached.
    import fcntl

FOLDER_VARIABLE, SIZE_VARIABLE = "GRAPHLIFT_CACHE_DIR", "GRAPHLIFT_CACHE_MB"
_ENTRY, _LOCK, _DRAFT = _SUFFIXES = ".region", ".lock", ".draft"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LOCK_POLL_SECONDS = 0.02
_FILL = 0.8  # of the limit, after old entries have been removed


class Entry(NamedTuple):
    used: float  # when it was last read or written
    size: int
    path: Path

    @property
    def compiler(self) -> str:
        return self.path.name.partition("-")[0]


def root() -> Path:
    if chosen := os.environ.get(FOLDER_VARIABLE):
        return Path(chosen).absolute()
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches if os.path.isabs(caches) else tempfile.gettempdir(), "graphlift")


def size_limit() -> int:
    """In bytes."""
    text = os.environ.get(SIZE_VARIABLE) or str(limits.CACHE_MEGABYTES)
    if not text.isdecimal():
        raise ValueError(f"{SIZE_VARIABLE} must be a whole number of megabytes, not {text!r}")
    return int(text) << 20


class Store:
    def __init__(self) -> None:
        self.folder = root() / f"regions-{_user()}"

    def check(self) -> None:
        """Raise OSError unless the folder is there, and private."""
        status = self.folder.stat()
        if status.st_uid != _user() or status.st_mode & 0o022:
            raise PermissionError(f"others can write to {self.folder}")

    def read(self, name: str) -> bytes | None:
        path = self.folder / (name + _ENTRY)
        try:
            self.check()
            stored = path.read_bytes()
        except OSError:
            return None
        content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
        if checksum != _checksum(name, content):
            return None
        with contextlib.suppress(OSError):
            path.touch()
        return content

    def write(self, name: str, content: bytes) -> None:
        if len(content) > (limit := size_limit()):
            return
        with contextlib.suppress(OSError):
            self._make()
            handle, draft = tempfile.mkstemp(_DRAFT, dir=self.folder)
            try:
                with open(handle, "wb") as file:
                    file.write(content + _checksum(name, content))
                os.replace(draft, self.folder / (name + _ENTRY))
            finally:
                Path(draft).unlink(missing_ok=True)
            self._trim(name, len(content), limit)

    @contextlib.contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Wait while another process makes this entry. One that dies lets go of its lock."""
        with contextlib.ExitStack() as held:
            with contextlib.suppress(OSError):
                self._make()
                path = self.folder / (name + _LOCK)
                lock = held.enter_context(path.open("wb"))
                if _acquire(lock.fileno()):
                    held.callback(_release, lock.fileno(), path)
            yield

    def entries(self) -> list[Entry]:
        return self._files((_ENTRY,))

    def clear(self) -> None:
        for file in self._files((_ENTRY, _DRAFT)):
            file.path.unlink(missing_ok=True)

    def _make(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.check()

    def _files(self, suffixes: tuple[str, ...]) -> list[Entry]:
        """The least recently used first."""
        found = []
        for path in self.folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):  # Another process has removed it.
                if path.suffix in suffixes:
                    status = path.stat()
                    found.append(Entry(status.st_mtime, status.st_size, path))
        return sorted(found)

    def _trim(self, name: str, written: int, limit: int) -> None:
        """Listing a large folder takes longer than compiling a small kernel.

        So a write does it with a probability, drawn from its name, that grows with its size.
        """
        draw = int.from_bytes(_checksum(name, b"")[:4]) / 2**32
        if written * limits.CACHE_LISTINGS < limit * draw:
            return
        files = self._files(_SUFFIXES)
        if (total := sum(file.size for file in files)) > limit:
            for file in files:
                if total > limit * _FILL:
                    file.path.unlink(missing_ok=True)
                    total -= file.size


def _user() -> int:
    return -1 if sys.platform == "win32" else os.geteuid()


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def _acquire(lock: int) -> bool:
    """False if its holder takes too long."""
    deadline = time.monotonic() + limits.CACHE_LOCK_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(_LOCK_POLL_SECONDS)
        else:
            return True
    return False


def _release(lock: int, path: Path) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(lock, fcntl.LOCK_UN)  # Closing isn't enough once a fork has copied the file.
        path.unlink()
