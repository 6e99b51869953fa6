"""Running a case plainly and compiled, and saying how the two differ."""

from __future__ import annotations

import contextlib
import itertools
import math
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from graphlift import api
from graphlift.reasons import Fallback, Reason
from graphlift.testing.cases import FILE, Array, Case
from graphlift.testing.library import Library, elements

_MARK = 77  # No case has such an element.
_FAULTS = (Fallback.BACK_END.name, Reason.INTERNAL.name)


class Skipped(Exception):
    """The library can't run the case as plain Python."""


class Elements(NamedTuple):
    items: list[Any]
    tolerance: float  # relative, for floats: compiled code may differ in the last digits


Facts = dict[str, Any]  # by what each is about, such as "the dtype of result[0]"


def first_difference(library: Library, case: Case, compiled: Callable[..., Any]) -> str | None:
    """`compiled` stands for the case's program."""
    if case.needs_bounds and not library.checks_bounds():
        raise Skipped("an index out of range is no error in it")
    earlier: list[tuple[str, Any, list[Any]]] = []
    for call in range(len(case.calls)):
        wanted, _ = _observe(library, case, call, case.program)
        if call == 0 and "the error" in wanted:
            raise Skipped(wanted["the error"])
        found, arrays = _observe(library, case, call, compiled)
        problems = [
            *_differences(found, wanted),
            *[
                f"it changed {name}"
                for name, array, old in earlier
                if not same(elements(array), old)
            ],
        ]
        if problems:
            return f"in call {call + 1}, with {_described(case.calls[call])}: {problems[0]}"
        earlier = [(f"{name} of the call before", one, elements(one)) for name, one in arrays]
    return next(iter(_faults(compiled)), None)


def _described(args: tuple[Any, ...]) -> str:
    texts = [f"{a.dtype}{list(a.shape)}" if type(a) is Array else repr(a) for a in args]
    return ", ".join(texts)


def _faults(compiled: Callable[..., Any]) -> list[str]:
    """Those that a fallback has hidden."""
    return [one.reason for one in api.explain(compiled).fallbacks if one.code in _FAULTS]


def _observe(
    library: Library, case: Case, call: int, function: Callable[..., Any]
) -> tuple[Facts, list[tuple[str, Any]]]:
    """All that the call did, and the arrays that it took and gave."""
    facts: Facts = {}
    values: list[tuple[str, Any]] = []
    with warnings.catch_warnings(action="ignore"):
        try:
            args = [
                library.array(one.elements(call + at), one.shape, one.dtype)
                if type(one) is Array
                else one
                for at, one in enumerate(case.calls[call])
            ]
            values += [(f"argument {at + 1}", one) for at, one in enumerate(args)]
            values += _parts("result", case.drive(function, library.namespace, *args))
        except Exception as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == FILE]
            facts["the error"] = f"{type(error).__name__}: {error}"
            facts["the line of the error"] = lines
        arrays = [(name, value) for name, value in values if library.is_array(value)]
        for name, value in values:
            facts |= _facts_of(library, name, value)
        facts |= _sharing(arrays, _MARK + call)
    return facts, arrays


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple | list):
        yield name, (type(value), len(value))
        for at, part in enumerate(value):
            yield from _parts(f"{name}[{at}]", part)
    else:
        yield name, value


def _facts_of(library: Library, name: str, value: Any) -> Facts:
    facts: Facts = {f"the type of {name}": type(value)}
    if not library.is_array(value):
        return facts | {name: Elements([value], 1e-5)}
    for field in ("dtype", "shape", "device"):
        facts[f"the {field} of {name}"] = str(getattr(value, field, None))
    return facts | {name: Elements(elements(value), 1e-10 if "64" in str(value.dtype) else 1e-4)}


def _sharing(arrays: list[tuple[str, Any]], mark: int) -> Facts:
    """Which are one object, and which change when another is written. It overwrites them."""
    facts: Facts = {}
    for (one, left), (other, right) in itertools.combinations(arrays, 2):
        facts[f"whether {other} is {one}"] = left is right
    for at, (name, array) in enumerate(arrays):
        before = [(other, one, elements(one)) for other, one in arrays if one is not array]
        changed = None
        with contextlib.suppress(Exception):  # It may be immutable.
            array[...] = mark + 16 * at
            changed = [other for other, one, old in before if not same(elements(one), old)]
        facts[f"what a write to {name} also changes"] = "an error" if changed is None else changed
    return facts


def _differences(found: Facts, wanted: Facts) -> Iterator[str]:
    for about in dict.fromkeys(["the error", *wanted, *found]):
        got, want = found.get(about), wanted.get(about)
        if type(got) is Elements and type(want) is Elements:
            if not same(got.items, want.items, want.tolerance):
                pairs = enumerate(itertools.zip_longest(got.items, want.items))
                at, (a, b) = next(p for p in pairs if not _is_close(*p[1], want.tolerance))
                yield f"element {at} of {about} is {a!r}, but {b!r} in plain Python"
        elif got != want:
            yield f"{about} is {got!r}, but {want!r} in plain Python"


def same(found: list[Any], wanted: list[Any], tolerance: float = 0) -> bool:
    if found == wanted and 0 not in wanted:
        return True
    return len(found) == len(wanted) and all(
        _is_close(got, want, tolerance) for got, want in zip(found, wanted, strict=True)
    )


def _is_close(got: Any, want: Any, tolerance: float) -> bool:
    if type(got) is not float or type(want) is not float:
        return type(got) is type(want) and bool(got == want)
    if got == want:
        return math.copysign(1, got) == math.copysign(1, want)
    if math.isnan(want):
        return math.isnan(got)
    return math.isclose(got, want, rel_tol=tolerance, abs_tol=tolerance / 10)
