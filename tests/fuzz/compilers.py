"""Compares a compiling back end with its library, on generated programs.

python tests/fuzz/compilers.py BACKEND [COUNT [FIRST_SEED]]
"""

import functools
import itertools
import os
import random
import sys
import warnings
from pathlib import Path
from unittest.mock import ANY

sys.path.append(str(Path(__file__).parents[2] / "packages" / "capture" / "tests"))

import numpy as np
import pytest
from array_programs import array_program
from cancellation import WatchingSums
from harness import Tolerance, like_plain
from internals import compile_tiny_arrays

import graphlift

ROUNDING = Tolerance(rtol=1e-7, atol=1e-7)
SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.0, 49.0]
HUGE, LARGE = 1e200, 98.0
FLOATS = [0.5, 0.0, -0.0, -1.5, 3.0, np.inf]
CALLS = 6


def _values(rng, shape, is_special, largest):
    values = rng.integers(-6, 9, shape) / 2
    if is_special:
        values = np.where(rng.random(shape) < 0.25, rng.choice([*SPECIAL, largest], shape), values)
    return values


def _arguments(seed, xp, call, largest):
    """What changes does so from the second call on, so that the third is warm."""
    plan, rng = random.Random(seed), np.random.default_rng([seed, call])
    changes = {name: plan.random() < 0.3 and call > 0 for name in ("size", "k", "i")}
    rows, columns = 3 + changes["size"] * (1 + call % 3), 4
    a, b = (_values(rng, (rows, columns), call > 2, largest) for _ in range(2))
    a = np.asfortranarray(a) if plan.random() < 0.2 else a
    w, order = _values(rng, columns, call > 3, largest), rng.permutation(rows)
    order[-1] += 99 * (call == CALLS - 1)
    k = FLOATS[rng.integers(len(FLOATS))] if changes["k"] and call > 1 else 2.5 + changes["k"]
    i = [1, 2, -1, 0, 2, 77][call] if changes["i"] else 1
    if xp is not np:
        a, b, w, order = map(xp.from_numpy, (a, b, w, order))
        w.requires_grad_(plan.random() < 0.7)
        a = a.requires_grad_() * 1 if plan.random() < 0.3 else a
    return a, b, w, k, i, order, []


def _attempt(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except (RuntimeError, IndexError) as error:
        return type(error), str(error)[:30]


def arguments(program, seed, xp, call):
    """A compiler may add in any order, so a call has no huge elements if they'd cancel in a sum."""
    return _arguments(seed, xp, call, LARGE if _cancels(program.source, seed, xp, call) else HUGE)


@functools.lru_cache(1)
def _cancels(source, seed, xp, call):
    watching, args = WatchingSums(xp, ROUNDING), _arguments(seed, xp, call, HUGE)
    if not any((one == HUGE).any() for one in args[:3]):
        return False
    exec(source, space := {"xp": watching, "graphlift": graphlift})
    with watching.gradients():
        _drive(seed, xp, (), space["program"], *args)
    return watching.depends_on_order


def _differentiate(torch, rng, results, weight):
    """Several backward passes, with hooks, through each result in turn."""
    # A view's `grad_fn` is made when it is read. Torch crashes if `register_hook` is the first to.
    seen, tracked = [], [one for one in results if one.grad_fn or one.requires_grad]
    for at, result in enumerate(tracked):
        if rng.random() < 0.3:
            result.register_hook(lambda grad, at=at: seen.append((at, grad)))
    for result in rng.sample(tracked, len(tracked)):
        how, other = rng.randrange(4), rng.choice([weight, *tracked])
        if how < 2 or not other.requires_grad:
            seen.append(_attempt(result.sum().backward, retain_graph=True))
            continue
        options = {"retain_graph": True, "allow_unused": True, "create_graph": how == 3}
        seen.append(found := _attempt(torch.autograd.grad, result.sum(), other, **options))
        if getattr(found[0], "requires_grad", False):
            seen.append(_attempt((found[0] * result.sum()).sum().backward, retain_graph=True))
        if weight.grad is not None:
            seen.append(weight.grad.clone())
    hooks = sorted((one for one in seen if _is_hook(one)), key=lambda one: one[0])
    return [one for one in seen if not _is_hook(one)], hooks, weight.grad


def _is_hook(event):
    return type(event) is tuple and type(event[0]) is int


def _drive(seed, xp, exact, function, *args):
    results = _attempt(function, *args)
    if type(results) is not list:
        return results
    signs = [xp.signbit(one) & (one == 0) for one in itertools.compress(results, exact)]
    if xp is np:
        return results, signs
    tensors = [*results, *args[:3]]
    memory = [one.untyped_storage().data_ptr() for one in tensors]
    aliases = [one == other for one, other in itertools.combinations(memory, 2)]
    return results, signs, aliases, _differentiate(xp, random.Random(seed), results, args[2])


def check(backend, seed, xp=None):
    """Returns how often compiled code ran."""
    xp = xp or (np if backend in ("numba", "xla") else __import__("torch"))
    program = array_program(random.Random(seed), xp is not np)
    exec(program.source, space := {"xp": xp, "graphlift": graphlift})
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        if backend in ("numba", "xla"):
            compile_tiny_arrays(patch, backend)
        try:
            return like_plain(
                space["program"],
                functools.partial(arguments, program, seed, xp),
                CALLS,
                backend=backend,
                drive=functools.partial(_drive, seed, xp, program.exact),
                tolerance=ROUNDING,
                **dict.fromkeys(("compiled_calls", "plain_calls", "backend_runs"), ANY),
            ).backend.runs
        except Exception as error:
            error.add_note(f"seed {seed}:\n{program.source}")
            raise


def survey(check_seed, count=1000, first=0):
    os.environ["GRAPHLIFT_STRICT"] = "1"
    compiled = differed = 0
    for done, seed in enumerate(range(int(first), int(first) + int(count)), 1):
        try:
            compiled += check_seed(seed) > 0
        except Exception as error:
            differed += 1
            print(
                *error.__notes__, f"{type(error).__name__}: {error}"[:600], "", sep="\n", flush=True
            )
        if done % 250 == 0 or done == int(count):
            print(f"{done} programs, {compiled} ran compiled code, {differed} differ", flush=True)
    return bool(differed)


if __name__ == "__main__":
    sys.exit(survey(functools.partial(check, sys.argv[1]), *sys.argv[2:]))
