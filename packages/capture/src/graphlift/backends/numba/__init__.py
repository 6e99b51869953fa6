"""backend="numba": elementwise chains, with their stores and reductions, as vector loops.

`steps` and `masks` say what each node computes, `fusion` groups the nodes, and `schedule` orders a
group's loops. `loops` turns the group into a `program.Kernel`, `emitter` turns that into LLVM IR,
and `source` writes its caller. Of Numba it uses llvmlite and the number of threads.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from graphlift.backends.numba import kernels, nests
from graphlift.backends.numba.elementary import FUNCTIONS
from graphlift.backends.numba.fusion import fuse
from graphlift.backends.numba.loops import Loops, plan
from graphlift.backends.numba.source import Source, write
from graphlift.extend import Compiler, Executable, Job, Liveness, LoopJob, Piece, limits, splice

LEAST_GAIN = 0.0  # nanoseconds that a kernel must be expected to save


class Numba(Compiler):
    """It fuses where that wins, and leaves the rest to NumPy."""

    takes_loops = True
    loop_functions = frozenset(FUNCTIONS) - {"sin", "cos"}  # LLVM can't vectorise their branch.

    def compile_loop(self, job: LoopJob) -> Callable[..., object]:
        return nests.load(job)  # type: ignore[no-any-return]

    def compile(self, job: Job) -> Executable:
        liveness = Liveness(job.graph)
        users: dict[Source, list[Loops]] = {}  # Equal fusions share a kernel.
        for fusion in fuse(liveness):
            loops = plan(fusion, liveness)
            if loops is not None and loops.gain > LEAST_GAIN:
                users.setdefault(write(loops), []).append(loops)
        pieces, deadline = [], time.thread_time() + limits.NUMBA_SECONDS
        for source in sorted(users, key=lambda source: -sum(one.gain for one in users[source])):
            if time.thread_time() > deadline:
                break
            function = kernels.load(source)
            pieces += [
                Piece(list(loops.fusion.members), function, loops.args, loops.results)
                for loops in users[source]
            ]
        return Executable(splice(job.graph, pieces))


backend = Numba()
