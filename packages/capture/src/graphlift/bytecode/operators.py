"""Python's operators, by the stem of their methods' names."""

import operator

BINARY = {  # with its symbol. Both tables are in the order of the instructions' arguments.
    **{"add": "+", "and": "&", "floordiv": "//", "lshift": "<<", "matmul": "@", "mul": "*"},
    **{"mod": "%", "or": "|", "pow": "**", "rshift": ">>", "sub": "-", "truediv": "/", "xor": "^"},
}
RELATIONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
MIRRORS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
FUNCTIONS = {name: getattr(operator, f"__{name}__") for name in BINARY | RELATIONS}
IN_PLACE = {name: getattr(operator, f"__i{name}__") for name in BINARY}
COMPARISONS = tuple(FUNCTIONS[name] for name in RELATIONS)
