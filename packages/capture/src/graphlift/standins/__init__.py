"""Python that is interpreted in place of C code that calls back into the program.

A break inside a callback must be able to resume its caller, and a C frame can't be resumed. So
`sorted(items, key=f)` is traced as the Python function here that does the same. Its frame is hidden
from tracebacks and reports.

These functions take real objects, and know nothing of the trace: after a break or a handover
CPython runs the rest of them. So they must match the C code exactly, in the order of their calls
and in their errors. A rule for one of them is only a shortcut. Their globals are read without
guards, while an attribute of a module costs one, so they import each other's functions by name.
"""
