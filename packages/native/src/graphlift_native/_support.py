"""Refuse an interpreter that the extension modules don't know, before they are loaded."""

import sys

OLDEST = (3, 11)
NEWEST = (3, 15)


def check_interpreter() -> None:
    """Raise ImportError unless this is a supported CPython with the global interpreter lock."""
    name = sys.implementation.name
    major, minor = sys.version_info[:2]
    if name != "cpython" or not OLDEST <= (major, minor) <= NEWEST:
        raise ImportError(
            f"graphlift supports CPython {OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, "
            f"not {name} {major}.{minor}: it depends on each version's bytecode and frame layout."
        )
    if "t" in getattr(sys, "abiflags", ""):
        raise ImportError(
            "graphlift does not support free-threaded builds of CPython. "
            "Use a build that has the global interpreter lock."
        )


check_interpreter()
