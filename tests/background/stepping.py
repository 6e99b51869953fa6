"""A back end whose slow step is whatever a test chooses. The worker imports this module too."""

import os
import resource
import signal
import time
from pathlib import Path

from graphlift import extend
from graphlift.backends import channel


class Stepping(extend.Compiler):
    """`step(*args)` gives bytes, which it keeps in `built`. `runs` counts the calls of its code."""

    def __init__(self, step, *args, key=None, versions=(1,)):
        self.step, self.args, self.built, self.runs = step, args, [], 0
        self.key = os.urandom(8) if key is None else key
        self.toolchain = extend.Toolchain("stepping", versions, "STEPPING_.*")

    def compile(self, job):
        self.built.append(self.toolchain.build(self.key, self.step, *self.args))
        function = job.graph.to_callable()

        def counted(*inputs):
            self.runs += 1
            return function(*inputs)

        return extend.Executable(counted)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def own_pid():
    return str(os.getpid()).encode()


def variable(name):
    return os.environ[name].encode()


def gated(folder):
    """It says in `started` who has begun, and goes on once `go` is there."""
    with open(Path(folder, "started"), "a") as file:
        print(os.getpid(), file=file)
    until(Path(folder, "go").exists)
    return own_pid()


def starters(folder):
    path = Path(folder, "started")
    return list(map(int, path.read_text().split())) if path.exists() else []


def die(*args):
    os.kill(os.getpid(), signal.SIGKILL)


class DeadlyToRead:
    def __reduce__(self):
        return die, ()


def crash():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def die_writing():
    os.replace = die
    return b"code"


def die_replying():
    channel.send = lambda socket, message: (socket.sendall((99).to_bytes(8) + b"half"), die())
    return b"code"


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


def exhaust_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))
    return bytes(2**34)


def fail():
    raise NotImplementedError("no such kernel")
