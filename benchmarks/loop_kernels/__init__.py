"""Loops as textbooks and numerical libraries have them, tuned for no compiler.

`KERNELS` maps a name to `make(seed)`, which returns a function and its arguments. The seed changes
the data and the sizes, but not the function. A call takes plain Python about 20 to 100 ms.
"""

from . import discrete, grids, learning, linear_algebra, signals, simulation, solvers, tables
from .registry import KERNELS

SUBJECTS = (linear_algebra, solvers, grids, signals, tables, discrete, simulation, learning)

__all__ = ["KERNELS", "SUBJECTS"]
