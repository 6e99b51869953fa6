"""Random functions with loop nests, put together from the tables of `loop_grammar`.

A program has a few features, so that it is easy to read when it fails. Its outer loop runs cleanly
but for the iteration in which `i == late`, where it takes a side exit. Consecutive seeds take each
kind of exit in turn.
"""

import ast
import random
import re
import textwrap
from typing import NamedTuple

import loop_grammar as grammar
import numpy as np
from loop_arguments import PARAMETERS, edge_values

LINES = range(8, 26)  # Of the function itself, without its helpers.
DEEPEST_BLOCK = 2
WHOLE_DTYPES = "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()
DTYPES = [*WHOLE_DTYPES, "bool", "float32", "float32", "float64"]
GLOBALS, CELLS = ("TOTAL", "DRIFT"), ("tally", "stride")

_HOLE = re.compile(r"\{([A-Za-z])\}")
_BLOCK = re.compile(r"( *)\{block(.*)\}")


class Program(NamedTuple):
    seed: int
    source: str  # It defines `program`, and needs `math`, `np` and those of `make_globals`.
    parameters: tuple
    dtypes: tuple  # Of the arrays `u` and `v`.
    loop: grammar.Loop
    features: tuple
    exit: str


def indent(text, levels=1):
    return textwrap.indent(text, "    " * levels)


def names_in(text):
    return {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)}


class Writer:
    """Fills the holes of templates. `bound` holds the names that the enclosing loops bind."""

    def __init__(self, rng, features, dtypes):
        self.rng, self.features = rng, features
        u, v = (edge_values(np.random.default_rng(0), dtype, 8) for dtype in dtypes)
        self.samples = {"np": np, "u": u, "v": v, "p": u[0], "q": v[1], "i": 3, "n": 5}

    def fill(self, template, bound, depth, enclosing=None):
        def expand(match):
            kind = enclosing if match[1] == "S" else match[1].upper()
            return f"({self.expression(kind, bound, depth if match[1].isupper() else 0)})"

        return _HOLE.sub(expand, template)

    def expression(self, kind, bound, depth):
        if kind in "NWU":
            return self.numpy_scalar(kind, depth)
        if depth > 0 and kind in grammar.OPERATIONS and self.rng.random() < 0.75:
            return self.fill(self.rng.choice(grammar.OPERATIONS[kind]), bound, depth - 1, kind)
        near = [name for name in bound if grammar.BOUND_NAMES[name[0]] == kind]
        leaves = near if near and self.rng.random() < 0.5 else grammar.LEAVES[kind]
        return self.fill(self.rng.choice(leaves), bound, depth)

    def numpy_scalar(self, kind, depth):
        """Which operations are allowed, and what they give, is found by asking NumPy."""
        while True:
            is_leaf = depth <= 0 or self.rng.random() < 0.1
            table = grammar.LEAVES if is_leaf else grammar.OPERATIONS
            text = self.fill(self.rng.choice(table["N"]), (), depth - 1)
            try:
                with np.errstate(all="ignore"):
                    value = eval(text, self.samples)
            except TypeError:
                continue
            is_whole = value.dtype.kind in "biu"
            fits = np.can_cast(value.dtype, self.samples["p"].dtype)
            if {"N": True, "W": is_whole, "U": fits}[kind]:
                return text

    def statement(self, bound, level, templates=None):
        if templates is None:
            is_basic = level > 0 and self.rng.random() < 0.35
            feature = self.rng.choice(self.features)
            templates = grammar.BASICS if is_basic else grammar.FEATURES[feature]
        if level >= DEEPEST_BLOCK:
            templates = [one for one in templates if "{block" not in one] or grammar.BASICS
        lines = []
        for line in self.rng.choice(templates).replace("$", str(level + 1)).splitlines():
            if block := _BLOCK.fullmatch(line):
                inner = self.statement((*bound, *block[2].split()), level + 1)
                lines.append(textwrap.indent(inner, block[1]))
            else:
                lines.append(self.fill(line, bound, self.rng.choice([1, 1, 2])))
        return "\n".join(lines)


def guard_inside(rng, text, errors):
    """The exit's statement, perhaps in an inner loop, and perhaps under a handler of its own."""
    if rng.random() < 0.25:
        text = f"for _ in range(2):\n{indent(text)}"
    if errors and rng.random() < 0.3:
        action = rng.choice(["log.append((i, str(error)))", "m += 1", "break", "continue"])
        text = f"try:\n{indent(text)}\nexcept {errors} as error:\n    {action}"
    return text


def guard_around(rng, text, errors):
    """The nest, perhaps under a handler that shows the variables as the exit left them."""
    caught = errors or "ArithmeticError"
    handlers = [
        f"except {caught} as error:\n    return i, RESULT, error",
        f"except {caught} as error:\n    log.append((i, type(error), str(error)))",
        "finally:\n    log.append(RESULT)",
        "except KeyError:\n    return None\nfinally:\n    log.append(RESULT)",
    ]
    if rng.random() < (0.7 if errors else 0.2):
        return f"try:\n{indent(text)}\n{rng.choices(handlers, [4, 2, 2, 1])[0]}"
    return text


def write_nest(rng, writer, loop, exit):
    tables = [grammar.FEATURES[feature] for feature in writer.features]
    tables += rng.choices([*tables, grammar.BASICS], k=rng.randint(1, 2))
    body = [writer.statement(loop.names, 0, table) for table in rng.sample(tables, len(tables))]
    # No `continue` may skip the exit.
    latest = next((at for at, one in enumerate(body) if "continue" in one), len(body))
    forced = guard_inside(rng, writer.statement(loop.names, 0, exit.statements), exit.errors)
    body.insert(rng.randint(0, latest), forced)
    nest = "\n".join([loop.header, *map(indent, body)])
    if rng.random() < 0.15:
        nest += "\nelse:\n    n = -n"
    return guard_around(rng, nest, exit.errors)


def write_function(rng, nest):
    """The function around a nest, which starts and returns the variables that the nest uses."""
    used = names_in(nest)
    variables = [name for name in grammar.VARIABLES if name in used]
    starts = [rng.choice(grammar.VARIABLES[name]) for name in variables]
    # The comparison allows NumPy's floats a rounding error, and Python's none.
    results = [{"acc": "type(acc), np.float64(acc)"}.get(name, name) for name in variables]
    results += [name for name in ("last", "i") if name in used and rng.random() < 0.5]
    lines = [f"global {name}" for name in GLOBALS if name in used]
    lines += [f"nonlocal {name}" for name in CELLS[:1] if name in used]
    lines += [f"{', '.join(variables)} = {', '.join(starts)}"] * bool(variables)
    body = "\n".join([*lines, nest, "return RESULT"]).replace("RESULT", f"({', '.join(results)})")
    parameters = tuple(name for name in PARAMETERS if name in names_in(body))
    return tidy(f"def program({', '.join(parameters)}):\n{indent(body)}"), parameters


def tidy(text):
    """Without needless brackets and blank lines."""
    return ast.unparse(ast.parse(text)).replace("\n\n", "\n")


def write_module(function):
    """The function with the helpers that it calls, and inside another if it uses cells."""
    used = names_in(function)
    if used & {*CELLS}:
        inner = indent(f"tally, stride = 0, 3\n{function}\nreturn program")
        function = f"def enclose():\n{inner}\n\nprogram = enclose()"
    used = used.union(*(names_in(grammar.HELPERS[name]) for name in used & {*grammar.HELPERS}))
    helpers = [text for name, text in grammar.HELPERS.items() if name in used]
    return "\n\n".join([*helpers, function]) + "\n"


def loop_program(seed):
    rng = random.Random(seed)
    exit = list(grammar.EXITS)[seed % len(grammar.EXITS)]
    dtypes = rng.choice(WHOLE_DTYPES), rng.choice(DTYPES)
    features = tuple(rng.sample(list(grammar.FEATURES), rng.choice([1, 2, 2, 3])))
    writer, loop = Writer(rng, features, dtypes), rng.choice(grammar.LOOPS)
    while True:
        nest = write_nest(rng, writer, loop, grammar.EXITS[exit])
        function, parameters = write_function(rng, nest)
        if len(function.splitlines()) in LINES:
            return Program(seed, write_module(function), parameters, dtypes, loop, features, exit)
