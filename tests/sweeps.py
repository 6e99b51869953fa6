"""Holds what a compiled function reads of a result's metadata to what plain Python reads.

A case is a program and the arguments of a series of calls, whose sizes and numbers change. Reading
a shape installs guards that would hide a wrong rank or dtype, so each reader is compiled apart.

Absurd ints make a library crash, hang or ask for all memory. So each operation is swept in a forked
process with limits, and a call that the plain library doesn't survive is left out.
"""

import collections
import contextlib
import gc
import mmap
import os
import pickle
import random
import signal
import subprocess
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import NamedTuple

import pytest

import graphlift

SIZES = (0, 1, 1, 2, 2, 3, 3, 4, 6)
SMALL_INTS = (2, 3, 1, 0, -1, -2, 4)
BIG_INTS = (2**31, 2**63 - 1, 2**63, 2**64, -(2**63) - 1)
FLOATS = (0.25, 0.75, 0.0, 1.0, 2.0, -1.0, 0.5)
SPARE_MEMORY = 2**29
PLAIN_SECONDS = 0.1  # of processor time, for one call of the library

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it limits the memory of a fork")


def each(read):
    def reader(result):
        if isinstance(result, (tuple, list)):
            return type(result), [reader(part) for part in result]
        return read(result) if hasattr(result, "dtype") else type(result)

    return reader


kinds = each(lambda array: (type(array), array.dtype))
ranks = each(lambda array: (type(array), array.dtype, array.ndim))
shapes = each(lambda array: (tuple(array.shape), len(array) if array.ndim else None))


class Case(NamedTuple):
    label: str
    program: Callable  # takes a reader and the arguments
    calls: list  # for each call, a function that makes its arguments
    readers: tuple = (ranks, shapes)


def ints(rng):
    """Two ordinary values, which make the int dynamic, and then the others in any order."""
    rest = [*SMALL_INTS[2:], *BIG_INTS]
    rng.shuffle(rest)
    return [*SMALL_INTS[:2], *rest, *SMALL_INTS[:2]]


def _accepted(case, number, banned, running, seconds):
    """The calls that the library takes. `running` tells the parent which one it died in."""
    accepted = []
    for at, make in enumerate(case.calls):
        if (number, at) not in banned:
            running[:] = pickle.dumps((number, at)).ljust(len(running))
            signal.setitimer(signal.ITIMER_PROF, seconds)
            with contextlib.suppress(Exception):
                case.program(ranks, *make())
                accepted.append(make)
            signal.setitimer(signal.ITIMER_PROF, 0)
    running[:] = pickle.dumps(None).ljust(len(running))
    return accepted


def _outcome(program, reader, make):
    try:
        return program(reader, *make())
    except Exception as error:
        return type(error), str(error)


def _sweep(cases, banned, running, seconds=PLAIN_SECONDS):
    counts, faults, rng = collections.Counter(), [], random.Random(len(cases))
    accepted = [_accepted(case, at, banned, running, seconds) for at, case in enumerate(cases)]
    signal.setitimer(signal.ITIMER_PROF, 600 * seconds)
    for case, calls in zip(cases, accepted):
        for turn, reader in enumerate(case.readers if len(calls) > 2 else ()):
            # Mostly, all is dynamic from the start. Each reader has another call recorded first.
            compiled = graphlift.compile(case.program, dynamic=rng.random() < 0.8 or None)
            first = rng.randrange(len(calls)) if turn else 0
            for make in calls[first:] + calls[:first]:
                want, got = (_outcome(side, reader, make) for side in (case.program, compiled))
                counts["calls"] += 1
                if got != want and not _is_out_of_memory(got, want):
                    given = [getattr(part, "shape", part) for part in _leaves(make())]
                    faults.append(f"{case.label} on {given}: {got}, not {want}")
                    break
            counts["hits"] += graphlift.stats(compiled).hits
    counts["operations"] = int(counts["calls"] > 0)
    return counts, faults


def _is_out_of_memory(*outcomes):
    return any("allocate" in str(outcome) or "MemoryError" in str(outcome) for outcome in outcomes)


def _leaves(part):
    if isinstance(part, tuple | list | dict):
        return [
            leaf for one in (part.values() if type(part) is dict else part) for leaf in _leaves(one)
        ]
    return [part]


def _forked(function, *args):
    """What it returns in a process of its own, or None if that dies."""
    import resource  # Windows lacks it.

    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with open("/proc/self/statm") as memory:
                limit = int(memory.read().split()[0]) * mmap.PAGESIZE + SPARE_MEMORY
            resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with open(writing, "wb") as pipe:
                pickle.dump(function(*args), pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    return pickle.loads(answer) if answer else None


def _sweep_apart(name, cases, running):
    banned = set()
    while True:
        running[:] = pickle.dumps(None).ljust(len(running))
        found = _forked(_sweep, cases, banned, running)
        if found is not None or (fatal := pickle.loads(running[:])) is None:
            return found or ({}, [f"{name} died under graphlift"])
        banned.add(fatal)


def sweep(operations, cases_of, harmless, count):
    """Sweep `count` of the operations, or those that GRAPHLIFT_SWEEP names, which may be "all".

    Those that are `harmless` go first and in this process, so that each fork finds caches warm.
    """
    warnings.simplefilter("ignore")
    names = os.environ.get("GRAPHLIFT_SWEEP", "").split()
    if names in ([], ["all"]):
        names = sorted(operations) if names else random.Random(0).sample(sorted(operations), count)
    names = [name for name in names if name in operations]
    totals, faults, running = collections.Counter(), [], mmap.mmap(-1, 64)
    for name in dict.fromkeys([*harmless, *names]):
        cases = list(cases_of(name, operations[name], random.Random(name)))
        if name in harmless:
            counts, new = _sweep(cases, (), running, seconds=0)
            gc.freeze()
        else:
            counts, new = _sweep_apart(name, cases, running)
        totals.update(counts)
        faults += new
        print(f"{name}: {counts.get('calls', 0)} calls", *new, sep="\n  ", flush=True)
    print(dict(totals), len(faults), "differ")
    assert not faults, faults[:20]
    assert totals["hits"] > totals["calls"] / 4


def run_script(path):
    """For a test: sweeps fork, and torch's database of operators changes its settings."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, path], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    print(done.stdout)
