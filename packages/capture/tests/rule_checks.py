"""Compares callables that have rules with plain Python, on arguments of every kind.

Many calls are tried plainly, which is cheap. Those that do something new are compiled.
With GRAPHLIFT_STRESS=full, many more are.
"""

import contextlib
import functools
import inspect
import itertools
import os
import random
import re
import traceback
import types
import warnings
import weakref
from collections import OrderedDict
from typing import NamedTuple
from unittest.mock import ANY

import library_oddities
from harness import like_plain, outcome
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from library_oddities import BREAKS, HUGE, LOG, SHARED

from graphlift.interp.registry import RULES

FULL = os.environ.get("GRAPHLIFT_STRESS") == "full"
EXAMPLES = 3
TRIED, COMPILED = (300, 6) if FULL else (12, 1)  # calls of each callable, in each example
_ATOMS = st.one_of(st.integers(-99, 99), st.floats(), st.text("a1 %{}s", max_size=4))


def drawn(test):
    """Hypothesis gives the test a seed, and some numbers and strings.

    Its draws depend on the constants in whatever has been imported, so a quick run has fixed ones.
    """
    drawing = given(seed=st.integers(), atoms=st.lists(_ATOMS, min_size=5, max_size=9).filter(any))
    fixed = example(seed=0, atoms=[-14, 37, 2.75e16, -1e-23, "", "a%}"])
    phases = [Phase.explicit, *[Phase.generate] * FULL]
    return settings(max_examples=EXAMPLES, phases=phases)(fixed(drawing(test)))


def home_of(function):
    """The name of the module that defines a callable."""
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    return getattr(owner if isinstance(owner, type) else function, "__module__", "") or "builtins"


def title_of(function):
    return re.sub(r" at 0x\w+", "", repr(function))


def _said(error):
    """It copes with an argument whose own `repr` fails."""
    return "".join(traceback.format_exception_only(error))


class Pool:
    """Expressions for arguments. Each evaluation makes the argument anew."""

    def __init__(self, namespace, common=(), others=()):
        self.namespace = namespace
        self.common = [*common, *library_oddities.COMMON]
        self.all = [*self.common, *others, *library_oddities.OTHERS, *SHARED, *HUGE]
        self.makers = functools.cache(lambda text: eval(f"lambda: {text}", namespace))
        self.instances = functools.cache(self._instances)

    def make(self, expressions):
        return [self.makers(text)() for text in expressions]

    def _instances(self, cls):
        return [text for text in self.all if issubclass(type(self.makers(text)()), cls)]

    def subclasses(self, cls):
        return [text for text in self.instances(type) if issubclass(self.makers(text)(), cls)]


class Call(NamedTuple):
    function: object
    pool: Pool
    expressions: tuple
    keywords: tuple  # the names of the last arguments

    def behaviour(self):
        """Roughly what plain Python does with it."""
        args, count = self.pool.make(self.expressions), len(self.expressions) - len(self.keywords)
        LOG.clear()
        try:
            ending = type(self.function(*args[:count], **dict(zip(self.keywords, args[count:]))))
        except (Exception, SystemExit) as error:
            return re.sub(r"'[^']*'|\d+|(not|type|found|got) \S+", "", _said(error)), *LOG
        return ending, *map(type, args), *self.keywords, *LOG

    def source(self, inside):
        """A program that makes the arguments at the positions `inside`, and takes the others."""
        names = [f"a{at}" for at in range(len(self.expressions))]
        count = len(names) - len(self.keywords)
        given = [*names[:count], *map("{}={}".format, self.keywords, names[count:])]
        return "\n    ".join(
            [
                f"def program({', '.join(n for at, n in enumerate(names) if at not in inside)}):",
                *[f"a{at} = {self.expressions[at]}" for at in inside],
                f"try: result = function({', '.join(given)})",
                "except (Exception, SystemExit) as error: result = error",
                f"return [result, {', '.join(names)}]",
            ]
        )


def _keywords(function):
    """Those of the callable, and those that its rule would take by mistake."""
    names = ["a"]
    for one in (function, RULES[id(function)].apply):
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            names += inspect.signature(one).parameters
    return names


def _shapes(function, rng):
    """Counts of arguments, with the keywords among them. A statement has only its own."""
    keywords = _keywords(function) if id(function) in RULES else None
    while keywords is None:
        yield function.__code__.co_argcount, ()
    while True:
        named = tuple(dict.fromkeys(rng.choices(keywords, k=rng.choice([0] * 7 + [1, 1, 2]))))
        yield rng.choice([0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 5]) + len(named), named


def _calls(function, pool, rng, atoms):
    name = getattr(function, "__name__", "")
    banned = set(HUGE if re.search("pow|shift|factorial|comb|perm|round", name) else ())
    banned.update(SHARED if re.search("(set|del)attr|__set__|__delete__", name) else ())
    owner = getattr(function, "__objclass__", None) or getattr(function, "__self__", None)
    first = kin = pool.instances(owner) if isinstance(owner, type) else []
    if kin and (name == "__new__" or type(function) is types.ClassMethodDescriptorType):
        first = pool.subclasses(owner)
    kinds = [pool.common, pool.all, kin or pool.all, atoms]
    for count, named in _shapes(function, rng):
        choices = rng.choices(kinds, [6, 10, 3, 1], k=count)
        if first and choices and rng.random() < 0.9:
            choices[0] = first
        expressions = tuple(map(rng.choice, choices))
        calls_back_later = function is weakref.ref and count == 2 and expressions[1] != "None"
        corrupts = owner is dict and name in vars(OrderedDict) and "rdered" in str(expressions[:1])
        # Once it has specialised such a call, CPython itself reads a receiver that isn't there.
        corrupts |= type(function) is types.MethodDescriptorType and count == len(named)
        if banned.isdisjoint(expressions) and not calls_back_later and not corrupts:
            yield Call(function, pool, expressions, named)


def varied_calls(function, pool, rng, atoms):
    """One call for each behaviour. Those that succeed or run the program's code are preferred."""
    found = {}
    with warnings.catch_warnings(action="ignore"):
        for call in itertools.islice(_calls(function, pool, rng, atoms), TRIED):
            found[call.behaviour()] = call
    order = sorted(found, key=lambda seen: rng.random() * (2 if len(seen) == 1 else 1))
    return [found[seen] for seen in order[:COMPILED]]


def _opened(value):
    """An iterator as its items and errors, and an error as its type and its text."""
    if isinstance(value, BaseException):
        return type(value), _said(value), value.args, type(value.__context__), vars(value)
    if type(value) is type(int | None):  # Equal ones may be one object.
        return repr(value)
    if not hasattr(type(value), "__next__"):
        return value
    found = [type(value)]
    for _ in range(5):
        try:
            found.append(next(value))
        except Exception as error:
            found.append(_opened(error))
    return found


def _drive(kept, breaks, function, *args):
    LOG.clear()
    BREAKS[:] = breaks
    try:
        kept.append(values := function(*args))  # So that no address comes twice.
    finally:
        BREAKS.clear()
    return [*map(_opened, values)], LOG[:]


def check(call, rng):
    """Call it twice, and then with other arguments. Returns how many calls the cache served."""
    positions, pool = range(len(call.expressions)), call.pool
    share = rng.choice([0, 0.5, 1])
    inside = [at for at in positions if rng.random() < share]
    space = pool.namespace | {"function": call.function}
    exec(call.source(inside), space)
    passed = [call.expressions[at] for at in positions if at not in inside]
    changed = [rng.choice(pool.common) if rng.random() < 0.5 else one for one in passed]
    makers = [functools.partial(pool.make, given) for given in (passed, passed, changed)]
    breaks = [True] * (rng.random() < 0.25)  # in each method of the arguments
    how = {"drive": functools.partial(_drive, [], breaks), "warns": True}
    try:
        ran = like_plain(space["program"], makers, compiled_calls=ANY, plain_calls=ANY, **how)
    except AssertionError as error:
        plainly = functools.partial(outcome, space["program"], **how)
        if any(plainly(make) != plainly(make) for make in makers * 8):
            return 0  # It shows an address.
        details = f"with {passed}, then {changed}{', and breaks' * len(breaks)}"
        error.add_note(f"{call.function}\n{call.source(inside)}\n{details}")
        raise
    return ran.compiled_calls


def check_all(functions, pool, seed, atoms):
    rng = random.Random(seed)
    texts = [f"float('{atom}')" if type(atom) is float else repr(atom) for atom in atoms]
    calls = [call for one in functions for call in varied_calls(one, pool, rng, texts)]
    assert sum(check(call, rng) for call in calls) > 0
