"""Programs that are written on one line, and the order in which they meet their worlds."""

import functools
import re

from harness import like_plain

# Each world is seen twice in a row at some point, and the first comes back after others.
STEPS = (0, 0, 0, 1, 1, 0, 2, 2, 2)
in_worlds = functools.partial(like_plain, calls=STEPS, may_raise=True)


def program(text, namespace, names):
    """Statements joined by ` ; `, the last an expression. It takes those `names` that it uses."""
    *statements, last = text.split(" ; ")
    parameters = [name for name in names if re.search(rf"(?<![\w.'\"]){name}\b(?!['\"])", text)]
    lines = "".join(f"    {line}\n" for line in (*statements, f"return {last}"))
    made = {}
    exec(f"def program({', '.join(parameters)}):\n{lines}", namespace, made)
    return made["program"], parameters
