"""Call summaries: a call that the program repeats is interpreted once, and then replayed.

Most of a model's capture is layers that equal the one before. When a function that does array work
is called again, that call is interpreted in a trace of its own, as if the function had been
compiled and its arguments were the entry's slots (`isolation.py`). What comes out is a *summary*
(`summary.py`): guards on sources that start at the arguments, nodes, and the result.

A later call whose arguments have the same structure (`arguments.py`) runs those guards. If they
hold, it would do just what the summarised call did, for the reason that a warm call does. So it is
*replayed* (`replay.py`): its sources are *rebased* onto the new arguments, its guards and nodes are
added to the caller's trace, and only the array operations run.

A trace of its own is what makes the guards complete. In the caller's trace, a fact that was guarded
before the call would leave no mark, and a path through an argument couldn't be told from the same
path through a global.

The summary knows the heap only as it was on entry. So it is used only if the caller has written
nothing that it reads. It is made only of a call that writes to no older array, and whose changes to
older objects can be made again (`stores.py`). Such a call can also be given up at any point, and
interpreted in the caller's trace as any other.

Layers often differ in just an index into a list. So a summary doesn't fix an int that is only used
as one, and each replay fixes its own.
"""
