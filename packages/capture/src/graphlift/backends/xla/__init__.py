"""backend="xla": runs of NumPy or JAX operations go through `jax.jit`."""

from __future__ import annotations

from graphlift.backends.xla.jax_runs import drop_decided_tests, jax_pieces
from graphlift.backends.xla.numpy_runs import numpy_pieces
from graphlift.extend import Compiler, Executable, Job, Liveness, splice


class Xla(Compiler):
    """What XLA can't express stays with its own library."""

    def compile(self, job: Job) -> Executable:
        drop_decided_tests(job.graph)
        liveness = Liveness(job.graph)
        pieces = [*jax_pieces(job, liveness), *numpy_pieces(job, liveness)]
        return Executable(splice(job.graph, pieces))


backend = Xla()
