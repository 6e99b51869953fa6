"""The Python objects that an operation reads and writes when it warns.

Any operation may warn, on any call, in the middle of a graph. So a write that decides where
warnings go can't wait for the end of the segment, and a read of the recorded ones can't be made on
entry.
"""

from __future__ import annotations

import sys
import warnings

from graphlift.reasons import Break, Reason
from graphlift.trace.trace import Trace

_SETTINGS = vars(warnings)


def decides_on_warnings(owner: object, key: object) -> bool:
    return owner is _SETTINGS or (owner is vars(sys) and type(key) is str and key == "stderr")


def refuse_warning_log(trace: Trace, items: object) -> None:
    """`items` is an older list that is about to be used."""
    log = getattr(_SETTINGS.get("_showwarnmsg_impl"), "__self__", None)
    trace.is_self_contained &= items is not log
    if items is log and trace.time:
        raise Break(Reason.UNKNOWN_OPERAND, "the list in which warnings are recorded")
