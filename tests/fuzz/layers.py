"""Generated models whose layers are almost equal, compared with plain Python.

    python tests/fuzz/layers.py LIBRARY [COUNT [SEED]]

A model is one random `forward` and a stack of layers, a few of which deviate. Between two calls,
one more does.
"""

import importlib
import linecache
import os
import random
import sys
import types
from pathlib import Path
from unittest.mock import ANY

sys.path.insert(0, str(Path(__file__).parents[2] / "packages" / "capture" / "tests"))

import internals
import pytest
from harness import Fresh, like_plain

LAYERS, CALLS = 7, 7
PRELUDES = {
    "numpy": """
import numpy as xp
Base, weight, copy = object, lambda array: array, xp.copy
def noise(x): return xp.random.random(3)
def stack(layers): return layers
def call(layer, *args, **kwargs):
    x = layer.forward(*args, **kwargs)
    for hook in layer.hooks:
        x = hook(layer, args, x)
    return x
def add_hook(layer, hook): layer.hooks.append(hook)
""",
    "torch": """
import torch as xp
Base, weight, copy, stack = xp.nn.Module, xp.nn.Parameter, xp.clone, xp.nn.ModuleList
def noise(x): return xp.nn.functional.dropout(xp.ones_like(x), 0.5)
def call(layer, *args, **kwargs): return layer(*args, **kwargs)
def add_hook(layer, hook): layer.register_forward_hook(hook)
""",
}
COMMON = """
import contextvars, types
CONFIG = types.SimpleNamespace(gain=0.5, active=None, busy=False, count=0)
LEVEL = contextvars.ContextVar("level", default=1.0)
def filled(value, *shape): return xp.full(shape, float(value))
def scaled(x): return x * LEVEL.get() * (1 if CONFIG.active is None else CONFIG.active["by"])
def halves(x): return x[:1] * 2, [x[1:], x]
def doubled(layer, args, result): return (result[0] * 2, *result[1:])

class Layer(Base):
    gain = 1.5
    def __init__(self, index):
        super().__init__()
        self.w, self.b = weight(filled(0.1 + index / 50, 3, 3)), weight(filled(index, 3))
        self.rows, self.floor, self.last = xp.arange(2), filled(1, 3), filled(0, 3)
        self.index, self.flag, self.scale, self.sizes, self.hooks = index, False, 0.9, (1, 2), []
    def part(self, x): return x - self.b
    def forward(self, x, state, *rest, skip=None, **options):
        kept = None
{body}
        return {result}

class Other(Layer):
    def part(self, x): return x + self.b

LAYERS = stack([Layer(index) for index in range({layers})])

def model(x, state):
    seen = []
    for at, layer in enumerate(LAYERS):
{between}
        try:
            x, *more = call(layer, x, {arguments})
        except {caught} as error:
            seen.append((at, str(error), CONFIG.active, CONFIG.busy, LEVEL.get()))
        else:
            seen += more
    return x, seen, CONFIG.active, CONFIG.busy, CONFIG.count
"""
PURE = [
    "x = xp.tanh(x @ self.w + self.b)",
    "x = x * self.scale * self.gain + CONFIG.gain",
    "if self.flag: x = -x",
    "x = self.part(x)",
    "x = x[self.rows] + 1",
    "x = x + xp.log(self.floor)",
    "x = x + LAYERS[1].b + LAYERS[2].b",
    "if self is LAYERS[2] or LAYERS[1].flag: x = x + 1",
    "if self.w is LAYERS[0].w: x = x - 1",
    "x = x + getattr(self, 'extra', 0)",
    "y = copy(x); y += 1; y[0] = 2; x = x + y",
    "x = x * noise(x)",
    "x = sum(x * size for size in self.sizes)",
    "x = xp.stack([row * self.scale for row in x])",
    "top, (bottom, same) = halves(x); x = xp.concatenate([top, bottom]) + (same is x)",
    "kept = x",
    "kept = {'sum': x.sum(), 'size': x.shape[0]}",
    "if skip is not None: x = x + skip",
    "if skip is x: x = x * 3",
    "x = x + options.pop('shift', 0) + len(rest)",
    "x = x + state['bias']",
    "x = scaled(x)",
    "x = x + id(self) % 1 + len({id(self): 1, id(LAYERS[3]): 2})",
    "try:\n    y = x * 2\n    x = y[self.rows]\nexcept IndexError:\n    x = y + len(options)",
    "try:\n    x = x + self.missing\nexcept AttributeError:\n    x = x - 1",
    "old, CONFIG.active, CONFIG.busy = CONFIG.active, {'by': 2, 'x': x}, True\n"
    "try:\n    x = scaled(x)[self.rows]\n"
    "finally:\n    CONFIG.active, CONFIG.busy = old, False",
    "CONFIG.busy = True; x = x[self.rows] * 2; CONFIG.busy = False",
    "token = LEVEL.set(3.0)\ntry:\n    x = scaled(x)[self.rows]\nfinally:\n    LEVEL.reset(token)",
]
STORING = [
    "self.last = x",
    "self.before, self.last = self.last, x * 2; x = x + self.before",
    "self.last = (x, (self.b, 1000)); x = x[self.rows]",
    "slot = state['slots'][self.index]; slot.keys = slot.keys + x; x = slot.keys[self.rows]",
    "state['slots'][self.index].seen = True; x = x[self.rows] + state['slots'][0].seen",
    "try:\n    x = x[self.rows]\nfinally:\n    state['slots'][self.index].keys = x",
    "x = x + state['slots'][self.index - 1].keys + state['slots'][self.index].keys",
    "state['slots'][self.index].given = skip; self.calls = getattr(self, 'calls', 0) + 1",
]
OTHERS = [
    "x = x + self.index",
    "state['cache'][self.index] = x",
    "x = x + state['cache'][self.index]",
    "state['log'].append(x.sum())",
    "CONFIG.count += 1",
    "x += 1",
    "options.get('box', []).append(1)",
    "if x.sum() > 3: x = x / 2",
]
RESULTS = ["x,", "x, kept", "x, skip, self.b", "x, options", "x, [x, kept], rest"]
BETWEEN = [
    *["pass"] * 4,
    "if at == 4: CONFIG.gain = CONFIG.gain + 1",
    "if at == 4: layer.flag = not layer.flag",
    "if at == 3: LAYERS[5].scale = 0.25",
    "if at == 4: state['bias'] = x.sum()",
    "if at == 4: LEVEL.set(2.0)",
    "if at == 5: x = x[[1, 0]] * 1",
    "if at == 4: x = xp.asarray(x, dtype=xp.float32) if xp.__name__ == 'numpy' else x.T.T",
    "CONFIG.busy = at == 5",
    "state['log'].append(at)",
    "if at == 3: state['slots'][5].keys = x",
    "if at == 4: seen.append(state['slots'][3].keys)",
    "if at == 3: state['slots'].reverse()",
]
ARGUMENTS = [
    *["state"] * 2,
    "state, skip=x",
    "state, skip=x if at == 4 else x + 1",
    "state, 1, (x, layer.b), shift=2",
    "state, shift=at // 4",
    "state, box=seen",
    "{'bias': x.sum(), 'log': seen, 'cache': state['cache'], 'slots': state['slots']}",
]
DEVIATIONS = [
    "pass",
    "layer.flag = not layer.flag",
    "layer.scale = 0.7",
    "layer.gain = 2",
    "layer.extra = 4",
    "layer.index = 2",
    "layer.index = -1",
    "layer.index = 9",
    "layer.index = True",
    "layer.sizes = (1, 2, 3)",
    "layer.w = LAYERS[0].w",
    "layer.b = weight(filled(1, 1, 3))",
    "layer.rows = xp.arange(2) * 5",
    "layer.rows = xp.arange(2) * 5",
    "layer.rows = xp.arange(2)",
    "layer.floor = filled(0, 3)",
    "layer.__class__ = Other",
    "layer.part = lambda x: x * 0.5",
    "layer.missing = 1",
    "layer.__dict__ = LAYERS[3].__dict__",
    "add_hook(layer, doubled)",
    "LAYERS[at] = LAYERS[1]",
    "CONFIG.gain = 0.25",
    "CONFIG.busy = not CONFIG.busy",
    "Layer.gain = 0.5",
]


def _indented(statements):
    return "\n".join(" " * 8 + line for line in "\n".join(statements).splitlines())


def generate(library, seed):
    """The model's source, and the deviations to make before each call."""
    draw = random.Random(seed)
    body = draw.choices(PURE, k=draw.randint(2, 6)) + draw.choices(OTHERS, k=draw.random() < 0.25)
    body += draw.sample(STORING, draw.choice([0, 0, 1, 1, 2]))
    draw.shuffle(body)
    parts = {
        "body": _indented(body),
        "result": draw.choice(RESULTS),
        "between": _indented([draw.choice(BETWEEN)]),
        "arguments": draw.choice(ARGUMENTS),
        "caught": draw.choice(["IndexError", "KeyError"]),
        "layers": LAYERS,
    }
    counts = [draw.randint(0, 2), *[call % 2 for call in range(CALLS - 1)]]
    deviations = [
        [(draw.choice(DEVIATIONS), draw.randrange(LAYERS)) for _ in range(count)]
        for count in counts
    ]
    source = COMMON.format_map(parts)
    return PRELUDES[library] + source, deviations


def check(library, seed, **options):
    """Raise AssertionError if the compiled model differs. Gives the number of replayed calls."""
    source, deviations = generate(library, seed)
    file, xp = f"<layers {library} {seed}>", importlib.import_module(library)
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    code, spaces = compile(source, file, "exec"), []

    def make():
        spaces.append({"__name__": "layers"})
        exec(code, spaces[-1])
        return spaces[-1]["model"]

    def drive(function, call, *args):
        space = spaces[function is not spaces[0]["model"]]
        for statement, at in deviations[call]:
            exec(statement, space | {"layer": space["LAYERS"][at], "at": at})
        try:
            return function(*args)
        finally:
            args[1]["config"] = vars(space["CONFIG"]).copy(), space["LEVEL"].get()
            args[1]["stored"] = [(one.last, getattr(one, "calls", 0)) for one in space["LAYERS"]]

    def arguments(call):
        x = xp.arange(6).reshape(2, 3) / (5.0 + call)
        cache = [x * at for at in range(LAYERS)]
        slots = [types.SimpleNamespace(keys=one + 1, seen=False) for one in cache]
        if (seed + call) % 5 == 0:
            slots[4] = slots[seed % LAYERS]
        return call, x, {"bias": 0.5, "log": [], "cache": cache, "slots": slots}

    how = {"may_raise": True, "warns": True, "compiled_calls": ANY, "plain_calls": ANY}
    with pytest.MonkeyPatch.context() as patch:
        replays = internals.count_replays(patch, eagerly=True)
        try:
            like_plain(Fresh(make), arguments, CALLS, drive=drive, **how, **options)
        except AssertionError as error:
            raise AssertionError(f"{file}, with {deviations}:\n{source}\n{error}") from None
    return len(replays)


def main(library, count="1000", seed="0"):
    os.environ["GRAPHLIFT_STRICT"] = "1"
    replays = [check(library, at) for at in range(int(seed), int(seed) + int(count))]
    print(f"{count} models agree. {sum(map(bool, replays))} replayed {sum(replays)} calls.")


if __name__ == "__main__":
    main(*sys.argv[1:])
