"""Native guards, call dispatch and frame resumption for Python JIT compilers."""

from graphlift_native import _support  # noqa: F401  (first, to refuse an unknown interpreter)
from graphlift_native._program import Program, program_format
from graphlift_native._runtime import (
    CREATED,
    FINISHED,
    NULL,
    RUNNING,
    SUSPENDED,
    Dispatcher,
    Entry,
    Exit,
    InstructionIndex,
    Segment,
    Site,
    call_under,
    describe_frame_hook,
    generator_state,
    get_recursion_limit,
    is_traced,
    new_generator,
    recursion_scope,
    reraise,
    resume,
    set_generator_state,
    set_recursion_limit,
    stack_room,
    traceback_entry,
)
from graphlift_native._signals import is_from_signal

__version__ = "0.1.0"

__all__ = [
    "CREATED",
    "FINISHED",
    "NULL",
    "RUNNING",
    "SUSPENDED",
    "Dispatcher",
    "Entry",
    "Exit",
    "InstructionIndex",
    "Program",
    "Segment",
    "Site",
    "call_under",
    "describe_frame_hook",
    "generator_state",
    "get_recursion_limit",
    "is_from_signal",
    "is_traced",
    "new_generator",
    "program_format",
    "recursion_scope",
    "reraise",
    "resume",
    "set_generator_state",
    "set_recursion_limit",
    "stack_room",
    "traceback_entry",
]
