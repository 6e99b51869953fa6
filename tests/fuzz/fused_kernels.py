"""Compares the numba back end's kernels with NumPy, over dtypes, layouts, axes and processors.

python tests/fuzz/fused_kernels.py [COUNT [FIRST_SEED]]

A program grows one statement at a time, and keeps those that NumPy accepts. A value is *rough* if
a compiler may round it in its own way. All others must be NumPy's to the bit.
"""

import copy
import functools
import random
import re
import sys
import warnings
from pathlib import Path
from unittest.mock import ANY

sys.path.append(str(Path(__file__).parents[2] / "packages" / "capture" / "tests"))

import numpy as np
import pytest
from compilers import survey
from harness import Tolerance, like_plain
from internals import compile_tiny_arrays, narrow_vectors, share_tiny_arrays

ROUNDING = Tolerance(rtol=1e-4, atol=1e-3)
DTYPES = "f8 f8 f8 f8 f4 f4 f4 i8 i4 i2 i1 u1 u8 ? c16 c8".split()
LAYOUTS = "C C C C C F F permuted reversed stepped window unaligned".split()
LENGTHS = [1, 2, 3, 3, 4, 5, 8, 16, 17, 33, 70]
SPECIAL = [np.nan, np.inf, -np.inf, -0.0]
NUMBERS = "2 3 -1 0 0.5 -0.0 k k i True np.float32(2) np.int8(3)".split()
CALLS = 5

# x and y are exact, r and s may be rough, n is a number, m a mask, and X an axis.
EXACT = """
    x+y x-y x*y x+n n-x x*n x<y x>=n x==y x!=n x&y x|y x^y ~x -x x<<2 x>>y x**2 x.copy()
    np.maximum(x,y) np.minimum(x,n) np.clip(x,-1,2) np.where(x>y,x,n) np.where(m,x,y) np.sign(x)
    np.floor(x) np.rint(x) np.trunc(x) np.isnan(x) np.isfinite(x) np.logical_or(x,y) np.conj(x)
    x.astype('f4') x.astype('f8') x.astype('i2') x.astype('?') x.astype('c16') np.copysign(x,y)
    x[...] x[:,None] x[None] x[...,None] x.T x[::-1] x[1:] x[...,:-1] x[0] x.real abs(x.real)
    np.roll(x,i,X) np.roll(x,-1,X)+y np.roll(x,(1,2),(0,-1)) np.pad(x,1) np.pad(x*y,(0,2))
    x.sum(X) x.sum(X,keepdims=True) x.sum() x.sum((0,-1)) x-x.sum(X,keepdims=True) x[m].sum(0)
    x.any(X) x.all(X,keepdims=True) x.argmax(X) x.argmin(X) x.argmin() (x[m]*y[m]).sum() x@y
    x.max(X)+0 x.min()+0 x.min(X,keepdims=True)+0 x-(x.max(X,keepdims=True)+0) x[m].max(0)+0
""".split()
EXACT_ONLY_HERE = "x/y x/n n/x np.sqrt(x) x**-1 np.deg2rad(x)".split()  # Their sums are rough.
ROUGH = """
    np.exp(np.tanh(r)) np.tanh(r) np.arctan(r) np.log(x) np.log1p(x) np.sin(x) np.cos(x)
    np.arcsin(x) np.arccos(x) np.hypot(r,s) x**3 x**-2 x**1.5 x**-2.5 abs(r) r*0.5 r+s r-x
    r.mean(X) r.mean() r.sum(X) r.max(X,keepdims=True) r-r.mean(X,keepdims=True) r[m].mean(0)
    x.var(X) x.std(X,keepdims=True) np.linalg.norm(r,axis=X) np.linalg.norm(r)
    np.exp(np.tanh(r))/np.exp(np.tanh(r)).sum(X,keepdims=True) np.expm1(-abs(x))
""".split()
STORES = """
    x+=y x-=n x*=y x[...]=y+n x[1:]=x[:-1]+y[1:] x[::-1]=x-y x[...,1:]+=y[...,:-1]*2 x[0]=(x+y)[0]
    x[m]=n x[m]+=n x[m]=x[m]*y[m]+n np.add(x,y,out=x) np.negative(y,out=x) x-=x.sum(X,keepdims=True)
    x[...]=np.roll(x,1,X)+n x+=x.T x[:,None]+=n x[x>n]=n x[m]-=y[m] m=x>n m=x!=y m=x.sum(-1)>n
""".split()


def array(rng, shape, dtype, layout, is_special):
    values = rng.integers(-2, 4, shape).astype(dtype)
    if values.dtype.kind == "c":
        values.imag = rng.integers(-2, 4, shape)
    if is_special and values.dtype.kind == "f":
        values = np.where(rng.random(shape) < 0.05, rng.choice(SPECIAL, shape), values)
    match layout:
        case "permuted":
            result = np.moveaxis(np.zeros((shape[-1], *shape[:-1]), dtype), 0, -1)
        case "reversed":
            result = np.flip(np.zeros(shape, dtype))
        case "stepped":
            result = np.zeros((*shape, 3), dtype)[..., 1]
        case "window":
            result = np.zeros((*shape[:-1], shape[-1] + 2), dtype)[..., 1:-1]
        case "unaligned":
            result = np.zeros(np.zeros(shape, dtype).nbytes + 1, "u1")[1:].view(dtype)
            result = result.reshape(shape)
        case _:
            result = np.zeros(shape, dtype, order=layout)
    result[...] = values
    return result


def arguments(seed, call):
    plan, rng = random.Random(seed), np.random.default_rng([seed, call])
    shape = plan.choices(LENGTHS, k=plan.choice([1, 2, 2, 2, 3, 3]))
    if plan.random() < 0.15:
        shape = [min(shape[0], 17)] * len(shape)
    if plan.random() < 0.3:
        shape[plan.randrange(len(shape))] += call * call
    arrays, kind = [], None
    for name in "abc":
        if kind is None or plan.random() < 0.4:
            kind = plan.choice(DTYPES), plan.choice(LAYOUTS)
        own = [n if plan.random() < 0.5 else 1 for n in shape][plan.randrange(len(shape)) :]
        arrays.append(array(rng, own if name == "c" else shape, *kind, call > 2))
    mask = rng.random(shape[: plan.choice([1, 3, 3])]) < (0.6 if call < CALLS - 1 else 0.02)
    step = call * (plan.random() < 0.5)
    return *arrays, mask, 1.5 - step, 2 - step


def program(seed):
    """Its source. It returns the exact values, and then the rough ones."""
    rng, lines = random.Random(seed), []
    names = "a b c m k i".split()
    scope = dict(zip(names, arguments(seed, 0), strict=True))
    exact, final, rough = names[:3], [], []
    wanted = rng.randint(2, 8)
    for _ in range(200):
        forms = rng.choices([EXACT, EXACT_ONLY_HERE, ROUGH, STORES], [10, 1, 4, 3])[0]
        fills = {name: rng.choice(exact + exact[-1:] * 3) for name in "xy"}
        fills |= {name: rng.choice(exact[-2:] + final + rough * 2) for name in "rs"}
        fills |= {"n": f"({rng.choice(NUMBERS)})", "X": str(rng.choice([0, 1, -1, -1]))}
        name = f"v{len(lines)}"
        line = re.sub(r"\b[xyrsnX]\b", lambda found: fills[found[0]], rng.choice(forms))
        line = line if forms is STORES else f"{name} = {line}"
        trial = copy.deepcopy(scope)
        try:
            exec(line, {"np": np}, trial)
        except (TypeError, ValueError, IndexError, OverflowError):
            continue
        if forms is not STORES and (np.size(trial[name]) > 10**5 or trial[name].dtype == "f2"):
            continue
        scope = trial
        lines.append(line)
        if forms is not STORES:
            (exact if forms is EXACT else rough if forms is ROUGH else final).append(name)
        if len(lines) == wanted:
            break
    if rng.random() < 0.15:
        lines = ["for _ in range(2):", *["    " + line for line in lines]]
    kept = [
        ", ".join(one for one in group if one == group[-1] or rng.random() < 0.3)
        for group in (exact + final, rough)
    ]
    lines.append(f"return [{kept[0]}], [{kept[1]}]")
    return "\n    ".join([f"def program({', '.join(names)}):", *lines])


def _drive(function, *args):
    try:
        exact, rough = function(*args)
    except (ValueError, IndexError, OverflowError) as error:
        return type(error), str(error)
    reals = [one for one in (*exact, *args[:3]) if one.dtype.kind == "f"]
    return exact, rough, [np.where(one != one, 7, one).view(f"i{one.itemsize}") for one in reals]


def check(seed):
    """Returns how often a kernel ran."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        exec(source := program(seed), scope := {"np": np})
        compile_tiny_arrays(patch, "numba")
        narrow_vectors(patch, (64, 64, 32, 16)[seed % 4])
        if seed % 3 == 0:
            share_tiny_arrays(patch, threads=3)
        try:
            return like_plain(
                scope["program"],
                functools.partial(arguments, seed),
                CALLS,
                backend="numba",
                drive=_drive,
                tolerance=ROUNDING,
                **dict.fromkeys(("compiled_calls", "plain_calls", "backend_runs"), ANY),
            ).backend.runs
        except Exception as error:
            kinds = [f"{one.dtype}{one.shape}{one.strides}" for one in arguments(seed, 0)[:4]]
            error.add_note(f"seed {seed}: {' '.join(kinds)}\n{source}")
            raise


if __name__ == "__main__":
    sys.exit(survey(check, *sys.argv[1:]))
