"""Lifting a loop nest from bytecode to LLVM assembly, for back ends that take loops.

The lifter (`lifter.py`) is an abstract interpreter. It runs the neutral instructions on typed
values that stand for registers, follows both arms of every branch, inlines Python callees, and
repeats until the types of the variables reach a fixed point. What the loop reads from globals,
cells and attributes is found by the ordinary interpreter, under its guards (`heap.py`).

Whatever a kernel can't do is a *side exit* (`exits.py`): an unknown call, an index out of range, an
int that outgrows 64 bits. The kernel then hands back the frames as they were before the operation
acted, and Python goes on from there. So errors, handlers and big ints are CPython's own.

None of this is imported until a loop is hot. `kernel.py` is the way in.
"""
