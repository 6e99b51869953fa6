"""Deoptimisation: from a snapshot back to real objects, and to frames that CPython runs.

A *snapshot* (`trace/frames.py`) is the stack of frames at one moment, with a ref in each slot: a
source, a node, a constant, or the recipe of a virtual object. It goes with a *time*, the number of
operations recorded before it, which selects the effects that have happened by then.

Every way out of a trace takes the same three steps:

1. `entries.py` splits the snapshot into places, which are static, and a flat list of slots.
2. `materialise.py` applies the effects up to that time, and makes a real object of each slot.
3. The dispatcher goes on at the entry with those places, or `resume.py` has CPython run them.

A segment's exit uses the snapshot at its end. An error in a graph (`recovery.py`) uses that of the
node which raised, and a fault in a capture that of the last impure operation.
"""
