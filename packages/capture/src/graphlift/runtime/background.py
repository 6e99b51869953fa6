"""Compiling in the background: a queue of tasks, and the one thread that runs them in turn.

The thread exists only while there are tasks. It runs a back end's own Python, and spends most of
its time waiting for the worker process, to which it hands each slow step.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import importlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import NamedTuple

from graphlift import limits
from graphlift.backends.toolchain import Step, Where, building, overall
from graphlift.backends.worker import Cancelled, Worker, WorkerLost
from graphlift.deopt.entries import Entry
from graphlift.diagnostics.history import History
from graphlift.diagnostics.progress import Progress
from graphlift.runtime.options import Shared
from graphlift.trace.threads import COMPILING_THREADS

_LOOK_SECONDS = 0.25  # between two looks at the queue by `wait`
_IMPORT_LOOK_SECONDS = 0.02


class Owner(NamedTuple):
    """Whose a task is. It is dropped once that function has been reset, or freed."""

    history: History
    entry: Entry
    shared: weakref.ref[Shared]

    def wants_it(self) -> bool:
        return self.shared() is not None and not self.history.has_lost_worker


def _nothing(where: Where | None) -> None:
    pass


class Task(NamedTuple):
    """`work` may be started again in the child of a fork. `finish` gets None if it has failed."""

    owner: Owner
    work: Callable[[], object]
    finish: Callable[[Where | None], object] = _nothing
    is_of_use: Callable[[], bool] = lambda: True

    def is_wanted(self) -> bool:
        return self.owner.wants_it() and self.is_of_use()


class _Queue:
    def __init__(self) -> None:
        self.tasks = collections.deque[Task]()  # The first is in progress.
        self._worker: Worker | None = None
        self._is_closed = False
        self._renew()

    def _renew(self) -> None:
        self.thread: threading.Thread | None = None
        self._changed = threading.Condition()
        self._busy = threading.RLock()  # held while the thread runs Python, which may import
        self.imports: list[str] = []  # that the thread waits for
        self._outlasted: Task | None = None  # the latest that a fork has given up waiting for

    def submit(self, task: Task) -> None:
        self.tasks.append(task)
        self._start()

    def resume(self) -> None:
        """For a thread of the program's: do what the tasks need in order to go on."""
        for name in self.imports.copy():
            with contextlib.suppress(Exception):  # The task meets the error itself.
                importlib.import_module(name)
            with contextlib.suppress(ValueError):  # Another thread has done it too.
                self.imports.remove(name)
        self._start()

    def _start(self) -> None:
        with self._changed:
            if not self.tasks or self.thread is not None or self._is_closed:
                return
            self.thread = threading.Thread(target=self._serve, name="graphlift", daemon=True)
            COMPILING_THREADS.add(self.thread)
            try:
                return self.thread.start()
            except RuntimeError:  # No thread can start, so the caller must wait after all.
                pass
        self._serve()

    def wait(self, history: History | None, timeout: float | None) -> bool:
        if threading.current_thread() is self.thread:
            raise RuntimeError("a back end can't wait for the background, in which it runs itself")
        deadline = None if timeout is None else time.monotonic() + timeout
        with Progress() as progress:
            while True:
                self.resume()
                with self._changed:
                    if not (left := self.left(history)):
                        return True
                    progress.show(left)
                    rest = _LOOK_SECONDS if deadline is None else deadline - time.monotonic()
                    if rest <= 0 or self._is_closed:
                        return False
                    if not self.imports:
                        self._changed.wait(min(rest, _LOOK_SECONDS))

    def left(self, history: History | None) -> int:
        """A task that has failed is left until that has been reported."""
        tasks = [task for task in self.tasks.copy() if history in (None, task.owner.history)]
        return sum(task.owner.shared() is not None and task.is_of_use() for task in tasks)

    def _serve(self) -> None:
        while True:
            with self._changed:
                if not self.tasks or self._is_closed:
                    self.thread = None
                    return
            with self._busy:
                self._run(self.tasks[0])
                with self._changed:
                    self.tasks.popleft()
                    self._changed.notify_all()

    def _run(self, task: Task) -> None:
        history, entry, _ = task.owner
        try:
            if not task.is_wanted():
                raise Cancelled
            is_aside = threading.current_thread() is self.thread
            importer = functools.partial(self._have_imported, task) if is_aside else None
            with building(functools.partial(self._delegate, task), importer) as log:
                task.work()
            task.finish(overall(log, Where.THREAD))
            return
        except Cancelled:
            pass
        except WorkerLost as error:
            history.worker_lost(error, entry)
        except BaseException as error:
            history.backend_failed_aside(error, entry)
        task.finish(None)

    def _delegate(self, task: Task, step: Step) -> tuple[bytes, bool]:
        if self._worker is not None and not self._worker.suits(step):
            self._worker.stop()
            self._worker = None
        worker = self._worker = self._worker or Worker()
        try:
            return worker.run(step, lambda: task.is_wanted() and not self._is_closed, self._idle)
        except WorkerLost:
            if self._is_closed:
                raise Cancelled from None
            raise

    def _have_imported(self, task: Task, name: str) -> None:
        with self._changed:
            self.imports.append(name)
            self._changed.notify_all()
        with self._idle():
            while name in self.imports:
                if not task.is_wanted() or self._is_closed:
                    self.imports = []
                    raise Cancelled
                time.sleep(_IMPORT_LOOK_SECONDS)

    @contextlib.contextmanager
    def _idle(self) -> Iterator[None]:
        self._busy.release()
        try:
            yield
        finally:
            self._busy.acquire()

    def close(self) -> None:
        """A thread that is still within a library's C++ as Python ends could crash the process."""
        self._is_closed, thread = True, self.thread
        if self._worker is not None:
            self._worker.kill()
        if thread is not None and thread.is_alive():
            thread.join(limits.EXIT_MILLISECONDS / 1000)

    def before_fork(self) -> None:
        """A module that the thread is importing would stay half done, and locked, in the child."""
        task = next(iter(self.tasks.copy()), None)
        if not self._busy.acquire(timeout=0 if task is self._outlasted else limits.FORK_SECONDS):
            self._outlasted = task

    def after_fork(self) -> None:
        with contextlib.suppress(RuntimeError):  # It wasn't acquired.
            self._busy.release()

    def in_child(self) -> None:
        """Its tasks start again when it needs one of them."""
        if self._worker is not None:
            self._worker.disown()
        self._worker = None
        self._renew()


def defer(owner: Owner, work: Callable[[], object]) -> None:
    QUEUE.submit(Task(owner, work))


QUEUE = _Queue()
atexit.register(QUEUE.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=QUEUE.before_fork, after_in_parent=QUEUE.after_fork, after_in_child=QUEUE.in_child
    )
