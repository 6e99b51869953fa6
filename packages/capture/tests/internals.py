"""All that the harness and the sabotage know of graphlift's internals.

A function that patches takes a `pytest.MonkeyPatch`. Each imports an array library only if the
back end that it is asked about needs one.
"""

import importlib
import threading

from graphlift.extend import SideExit
from graphlift.passes import splicing
from graphlift.runtime.cache import Cache
from graphlift.summaries.replay import Replay
from graphlift.trace import threads

# The back ends that replace regions of a graph, and the module that holds each one's LEAST_GAIN.
_SPLICING = {"numba": "graphlift.backends.numba", "xla": "graphlift.backends.xla.numpy_runs"}


def switch_capture_off(patch):
    """Every call runs as plain Python, and counts as a fallback."""

    def refuse(cache, entry):
        cache.history.fallbacks += 1
        return False

    patch.setattr(Cache, "_may_capture", refuse)


def compile_tiny_arrays(patch, backend):
    """Make "numba" or "xla" take regions that are too small to gain from it."""
    patch.setattr(f"{_SPLICING[backend]}.LEAST_GAIN", -float("inf"))


def share_tiny_arrays(patch, threads):
    """Make "numba" share every kernel that it can among this many threads."""
    patch.setattr("graphlift.backends.numba.costs.THREAD", 1e-9)
    patch.setattr("numba.config.NUMBA_NUM_THREADS", threads)


def narrow_vectors(patch, register):
    """Make "numba" compile for an older x86 processor, whose vectors have at most so many bytes."""
    machine = importlib.import_module("graphlift.backends.numba.machine")
    if register < machine.host().register:
        features = "+sse2,+avx2,+fma" if register == 32 else "+sse2"
        patch.setattr(machine, "host", lambda: machine.Machine("x86-64", features))


def intercept(patch, backend, compile_region, declined):
    """Stand between graphlift and a compiler: "numba", "xla", or else any back end of torch's.

    `compile_region(build)` is called for each region, and returns the function that runs it.
    `build()` gives the real one. `declined()` is called when a region's function hands a call back
    to the array library.
    """
    if backend in _SPLICING:
        _intercept_splices(patch, compile_region, declined)
        if backend == "numba":
            _intercept_loops(patch, compile_region)
    else:
        _intercept_fx(patch, compile_region)


def _intercept_splices(patch, compile_region, declined):
    add_piece = splicing._add_piece

    def add_watched(host, piece, *rest):
        function = compile_region(lambda: piece.function)

        def watched(*args):
            try:
                return function(*args)
            except SideExit:
                declined()
                raise

        add_piece(host, piece._replace(function=watched), *rest)

    patch.setattr(splicing, "_add_piece", add_watched)


def _intercept_loops(patch, compile_region):
    nests = importlib.import_module("graphlift.backends.numba.nests")
    load = nests.load
    patch.setattr(nests, "load", lambda job: compile_region(lambda: load(job)))


def _intercept_fx(patch, compile_region):
    bridge = importlib.import_module("graphlift.backends.fx")
    load = bridge.load
    patch.setattr(bridge, "load", lambda *args: compile_region(lambda: load(*args)))


def has_settled(compiled):
    """Whether the function has been through a trial of compiled against plain calls."""
    return compiled._graphlift_cache.trials.concluded > 0


def interpret_modules(is_wanted):
    """Have capture enter these modules of NumPy and SciPy, whose code it otherwise leaves alone."""
    adapter = type(importlib.import_module("graphlift.adapters.numpy.arrays").NUMPY)
    excludes = adapter.excludes
    adapter.excludes = lambda self, function, code: (
        not is_wanted(function.__globals__.get("__name__", "")) and excludes(self, function, code)
    )


def ignore_present_threads():
    """From now on, capture acts as if the other threads that are there now weren't."""
    threads.COMPILING_THREADS.update({*threading.enumerate()} - {threading.current_thread()})


def count_replays(patch, eagerly=False):
    """A list that gets the name of each call that is replayed without being interpreted.

    `eagerly` has even the smallest call summarised as soon as it is repeated.
    """
    names, run = [], Replay.run

    def counted(replay, computed=None):
        if computed is None:
            names.append(replay.trace.frame.real.co_qualname)
        return run(replay, computed)

    patch.setattr(Replay, "run", counted)
    if eagerly:
        patch.setattr("graphlift.limits.SUMMARY_NODES", 1)
    return names
