"""Running a kernel's outermost loop in parts, on threads. Kernels release the GIL.

The workers are unknown to `threading`. A program that counts its threads finds no more than in
plain Python, and capture goes on treating it as having one.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import itertools
import os
import queue
from collections.abc import Callable, Iterator
from typing import Any

from numba import config

Lock = _thread.LockType


class _Pool:
    def __init__(self) -> None:
        self.tasks: queue.SimpleQueue[tuple[Iterator[None], Lock] | None] = queue.SimpleQueue()
        self.workers: list[Lock] = []  # each held for as long as its thread lives

    def grow(self, size: int) -> int:
        """How many of this many workers there are. The system may refuse to start them."""
        with contextlib.suppress(RuntimeError):
            while len(self.workers) < size:
                (alive := _thread.allocate_lock()).acquire()
                _thread.start_new_thread(self._serve, (alive,))
                self.workers.append(alive)
        return min(len(self.workers), size)

    def _serve(self, alive: Lock) -> None:
        try:
            for calls, busy in iter(self.tasks.get, None):
                with busy:
                    list(calls)
            self.tasks.put(None)  # for the next worker
        finally:
            alive.release()


_pool = functools.cache(_Pool)


def _retire() -> None:
    """Python warns of a fork in a process that has several threads."""
    pool = _pool()
    _pool.cache_clear()
    pool.tasks.put(None)
    _wait(pool.workers)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_retire, after_in_child=_pool.cache_clear)


def count(shares: int) -> int:
    """The parts into which to cut work that would be worth this many threads."""
    return max(1, min(shares, int(config.NUMBA_NUM_THREADS)))


def run(kernel: Callable[..., int], parts: int, *args: Any) -> int:
    """Whichever thread is free takes the next part, so none waits for a worker to wake.

    Every part makes the same checks, so they all give the same status.
    """
    statuses: list[int] = []
    calls = itertools.starmap(kernel, [(part, parts, *args) for part in range(parts)])
    noted = map(statuses.append, calls)
    pool = _pool()
    locks = [_thread.allocate_lock() for _ in range(pool.grow(parts - 1))]
    try:
        for busy in locks:
            pool.tasks.put((noted, busy))
    finally:
        _finish(noted, locks)
    return statuses[0]


def _finish(calls: Iterator[None], locks: list[Lock]) -> None:
    """An interrupt must not find an array half written, or a worker still writing."""
    try:
        list(calls)
        _wait(locks)
    except BaseException:
        _finish(calls, locks)
        raise


def _wait(locks: list[Lock]) -> None:
    for lock in locks:
        with lock:
            pass
