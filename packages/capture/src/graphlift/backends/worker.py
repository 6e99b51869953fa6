"""Starting the worker process, and having it run a step.

It is a new Python that imports graphlift and the compiler, and nothing of the program's.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable

from graphlift import limits
from graphlift.backends import channel, store
from graphlift.backends.toolchain import Step

_LOOK_SECONDS = 0.1  # between two looks at whether the result is still wanted


class WorkerLost(BaseException):
    """The worker has crashed, hung or run out of memory, or it couldn't start."""


class Cancelled(BaseException):
    """Nobody wants the result any more."""


class StepFailed(Exception):
    """A step has raised in the worker. The message is that error's."""


class Worker:
    """It takes one step at a time."""

    def __init__(self) -> None:
        path = os.pathsep.join(os.path.abspath(one) for one in sys.path if type(one) is str)
        self._environment, self._used = os.environ | {"PYTHONPATH": path}, time.monotonic()
        try:
            self._socket, theirs = socket.socketpair()
            with theirs, contextlib.ExitStack() as on_failure:
                on_failure.enter_context(self._socket)
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", f"{__name__}_main", str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    env=self._environment,
                    process_group=0,  # Ctrl-C is for the program.
                )
                on_failure.pop_all()
        except (OSError, TypeError) as error:  # `sys.executable` may be None.
            raise WorkerLost(f"the worker process couldn't start ({error})") from None
        self._socket.settimeout(limits.WORKER_SILENT_SECONDS)

    def suits(self, step: Step) -> bool:
        """A compiler may read its environment variables only once."""
        is_fresh = time.monotonic() - self._used < limits.WORKER_IDLE_SECONDS / 2
        is_alike = step.toolchain.read(os.environ) == step.toolchain.read(self._environment)
        return is_fresh and is_alike and self._process.poll() is None

    def run(
        self,
        step: Step,
        is_wanted: Callable[[], bool],
        waiting: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> tuple[bytes, bool]:
        environment = {
            store.FOLDER_VARIABLE: str(store.root()),
            store.SIZE_VARIABLE: str(store.size_limit() >> 20),
        }
        request = pickle.dumps((environment, step))
        try:
            with waiting():
                channel.send(self._socket, request)
                reply = pickle.loads(self._reply(is_wanted))
        except TimeoutError:
            self.stop()
            raise WorkerLost("the worker process hung") from None
        except (OSError, EOFError):
            self.stop()
            raise WorkerLost(f"the worker process {_ending(self._process.returncode)}") from None
        except BaseException:
            self.stop()
            raise
        self._used = time.monotonic()
        if type(reply) is str:
            raise StepFailed(reply)
        return reply  # type: ignore[no-any-return]

    def _reply(self, is_wanted: Callable[[], bool]) -> bytes:
        """It counts looks and not the clock, which also runs while both processes are suspended."""
        silent = 0.0
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            for _ in range(int(limits.WORKER_STEP_SECONDS / _LOOK_SECONDS)):
                if not is_wanted():
                    raise Cancelled
                if not selector.select(_LOOK_SECONDS):
                    silent += _LOOK_SECONDS
                elif message := channel.receive(self._socket):
                    return message
                else:
                    silent = 0
                if silent > limits.WORKER_SILENT_SECONDS:
                    break
        raise TimeoutError

    def kill(self) -> None:
        if self._process.returncode is None:  # After that, its number may be another's.
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        self._process.wait()
        self._socket.close()

    def disown(self) -> None:
        """In the child of a fork, whose copy of the socket would hide the parent's end."""
        self._socket.close()
        self._process.returncode = 0


def _ending(status: int) -> str:
    if status < 0:
        return f"was ended by a signal ({signal.strsignal(-status)})"
    return f"exited with status {status}"
