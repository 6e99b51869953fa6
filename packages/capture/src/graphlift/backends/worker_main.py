"""The worker process: it runs the steps that come through the socket which it was started with.

A second thread reads that socket, so it sees at once when the parent is gone. It then ends the
whole process group, with any compiler that is running. It also sends the heartbeat.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import selectors
import signal
import socket
import sys
import threading
import time
import traceback
from pathlib import Path

from graphlift import limits
from graphlift.backends import channel

_NICENESS = 7  # It yields to the program, and still gets a sixth of a core if that keeps all busy.


class _Server:
    def __init__(self, parent: socket.socket) -> None:
        self._parent, self._sending = parent, threading.Lock()
        self._requests = queue.SimpleQueue[bytes]()
        self._idle_since: float | None = time.monotonic()

    def listen(self) -> None:
        try:
            selector = selectors.DefaultSelector()
            selector.register(self._parent, selectors.EVENT_READ)
            while True:
                if selector.select(limits.HEARTBEAT_SECONDS):
                    self._idle_since = None
                    self._requests.put(channel.receive(self._parent))
                elif (since := self._idle_since) is None:
                    self._send(b"")
                elif time.monotonic() - since > limits.WORKER_IDLE_SECONDS:
                    break
        finally:
            os.killpg(os.getpid(), signal.SIGKILL)

    def serve(self) -> None:
        while True:
            request = self._requests.get()
            try:
                environment, step = pickle.loads(request)
                os.environ.update(environment)
                reply = step.run()
            except MemoryError:
                raise
            except Exception as error:
                reply = "".join(traceback.format_exception_only(error)).strip()
            self._idle_since = time.monotonic()
            self._send(pickle.dumps(reply))

    def _send(self, message: bytes) -> None:
        with self._sending:
            channel.send(self._parent, message)


def main() -> None:
    os.nice(_NICENESS)
    with contextlib.suppress(OSError):  # If memory runs out, Linux is to end this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    parent = socket.socket(fileno=int(sys.argv[1]))
    parent.set_inheritable(False)
    parent.setblocking(True)
    server = _Server(parent)
    threading.Thread(target=server.listen, daemon=True).start()
    try:
        server.serve()
    finally:
        os._exit(1)  # A compiler's threads could keep it.


if __name__ == "__main__":
    main()
