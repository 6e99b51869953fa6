"""Compares `backend="numba"` with plain Python, on generated loop nests.

python tests/fuzz/loops.py COUNT [SEED] [--show]
"""

import argparse
import faulthandler
import functools
import linecache
import logging
import math
import os
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from unittest.mock import patch

sys.path.append(str(Path(__file__).parents[2] / "packages" / "capture" / "tests"))

import numpy as np
from loop_arguments import CALLS, change_surroundings, make_arguments, make_globals
from loop_programs import loop_program
from pictures import Picture, Tolerance

import graphlift

ROUNDING = Tolerance(rtol=1e-9, atol=1e-9)
PATIENCE_S = 300

with_numba = functools.partial(graphlift.compile, backend="numba")


class Difference(AssertionError):
    """The compiled program did something other than the plain one."""


def load(program):
    """A new copy of the program's function, with globals and cells of its own."""
    # A picture of an error holds the lines of its traceback in the files that are named as tests.
    filename = f"<test_loop_program {program.seed}>"
    linecache.cache[filename] = len(program.source), None, program.source.splitlines(True), filename
    space = {"math": math, "np": np, **make_globals()}
    exec(compile(program.source, filename, "exec"), space)
    return space["program"]


def surroundings(function):
    """The globals and the cells that the function may have changed."""
    state = {name: function.__globals__.get(name) for name in make_globals()}
    state["BUFFER"] = state["BUFFER"].getvalue()
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    return state | {name: cell.cell_contents for name, cell in cells}


def pictures(program, function, subject):
    """Call `subject`, which stands for `function`, and yield a picture of each call's outcome."""
    results = []
    for call in range(CALLS):
        change_surroundings(function, call)
        arguments = make_arguments(program, call)
        try:
            ending = {"result": subject(*arguments.values())}
        except Exception as error:
            ending = {"exception": error}
        results.append(ending.get("result"))
        yield f"in call {call}", Picture(ROUNDING, **ending, **arguments, **surroundings(function))
    # A later call must not write to, or return again, memory that an earlier one has returned.
    yield "after the last call", Picture(ROUNDING, results=results)


def summarise(value):
    if not isinstance(value, np.ndarray):
        return repr(value) if type(value) is int else type(value).__name__
    access = "" if value.flags.writeable else ", read-only"
    return f"{value.dtype}{list(value.shape)} (strides {value.strides}{access})"


def describe(program):
    """The program's text, and an outline of each call's arguments."""
    lines = [f"# Seed {program.seed}: {', '.join(program.features)}. Exit: {program.exit}."]
    lines.append(program.source)
    for call in range(CALLS):
        arguments = make_arguments(program, call)
        parts = [f"{name}={summarise(value)}" for name, value in arguments.items()]
        for name in "ag":
            if np.shares_memory(arguments.get(name, ()), arguments.get("b", ())):
                parts.append(f"b overlaps {name}")
        lines.append(f"# Call {call}: {', '.join(parts)}")
    return "\n".join(lines)


def check(seed, compiler=with_numba):
    """Assert that the seed's program does the same under `compiler`, and return what that made."""
    program = loop_program(seed)
    plain, target = load(program), load(program)
    try:
        with warnings.catch_warnings(action="ignore"), patch("graphlift.limits.COMPILING_WORK", 0):
            compiled = compiler(target)
            sides = zip(pictures(program, plain, plain), pictures(program, target, compiled))
            for (when, want), (_, got) in sides:
                if (difference := got.difference(want)) is not None:
                    raise Difference(f"{when}: {difference}")
    except Exception as error:
        error.add_note(describe(program))
        raise
    return compiled


def fuzz(seeds):
    differing, with_kernels = [], 0
    for done, seed in enumerate(seeds, 1):
        # After a hang or a crash, the traceback that is dumped has the seed in a file's name.
        faulthandler.dump_traceback_later(PATIENCE_S, exit=True)
        try:
            with_kernels += graphlift.stats(check(seed)).kernel_runs > 0
        except Exception as error:
            differing.append(seed)
            frames = 0 if type(error) is Difference else -5
            print("".join(traceback.format_exception(error, limit=frames)), flush=True)
        if done % 50 == 0 or done == len(seeds):
            print(
                f"{done} programs, {with_kernels} ran a kernel, {len(differing)} differ",
                *differing[:20],
                flush=True,
            )
    faulthandler.cancel_dump_traceback_later()
    return differing


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("count", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=0, help="the first seed")
    parser.add_argument("--show", action="store_true", help="print the programs, and run none")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.count)
    if options.show:
        print(*(describe(loop_program(seed)) for seed in seeds), sep="\n\n")
        return 0
    logging.getLogger("graphlift").setLevel(logging.ERROR)
    faulthandler.enable()
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(GRAPHLIFT_STRICT="1", GRAPHLIFT_CACHE_DIR=cache)
        return int(bool(fuzz(seeds)))


if __name__ == "__main__":
    sys.exit(main())
