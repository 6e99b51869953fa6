"""Telling a person at a terminal that a slow back end is still at work."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from time import perf_counter

from graphlift import limits


@contextlib.contextmanager
def announced(activity: Callable[[], str]) -> Iterator[None]:
    """If the block is slow, and standard error is a terminal, say `activity()` and then the end."""
    if not _is_terminal():
        yield
        return
    text, start, said = activity(), perf_counter(), threading.Event()

    def speak() -> None:
        said.set()
        _say(f"{text} ...")

    timer = threading.Timer(limits.SILENT_SECONDS, speak)
    timer.daemon = True
    with contextlib.suppress(RuntimeError):  # No thread can start, so there is no notice.
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()
        if said.is_set():
            _say(f"that took {perf_counter() - start:.1f} s")


class Progress:
    """One line on a terminal, kept up to date while the program waits for the background."""

    def __enter__(self) -> Progress:
        self._start, self._most, self._shown = perf_counter(), 0, ""
        return self

    def show(self, left: int) -> None:
        self._most, seconds = max(self._most, left), int(perf_counter() - self._start)
        text = f"compiling, {self._most - left} of {self._most} done after {seconds} s"
        if seconds and text != self._shown and _is_terminal():
            _say(text, end="\r")
            self._shown = text

    def __exit__(self, *_: object) -> None:
        if self._shown:
            _say(f"waited {perf_counter() - self._start:.1f} s".ljust(len(self._shown)))


def _is_terminal() -> bool:
    with contextlib.suppress(AttributeError, ValueError):  # There is no stream, or it is closed.
        return sys.stderr.isatty()
    return False


def _say(text: str, end: str = "\n") -> None:
    with contextlib.suppress(OSError, ValueError):
        print(f"graphlift: {text}", end=end, file=sys.stderr, flush=True)
