"""Sources and steps as data: interning, traversal and fetching. Nothing here recurses."""

from __future__ import annotations

import enum
import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from .naming import Piece, render, sketch


class RootKind(enum.Enum):
    """Where a path starts. A source with several inputs has the kind of its first."""

    LOCAL = enum.auto()
    CELL = enum.auto()
    GLOBAL = enum.auto()
    BUILTIN = enum.auto()
    MODULE = enum.auto()
    CONSTANT = enum.auto()
    WEAK = enum.auto()
    AMBIENT = enum.auto()
    TEMPORARY = enum.auto()


class Guarding(enum.IntEnum):
    """What becomes of a guard on a source. A source inherits the highest of its inputs'."""

    CHECKED = 0
    SKIPPED = 1
    REFUSED = 2


class Step:
    """One way to get a value from others: `fetch(*input values, *constants)`.

    A source of this step is named by `spell(source)`, which must be an exact expression, and
    printed by `sketch(source)`, which need only be readable.
    """

    __slots__ = ("fetch", "name", "reads_slots", "sketch", "spell")

    def __init__(
        self,
        name: str,
        fetch: Callable[..., Any],
        spell: Callable[[Source], Sequence[Piece]],
        sketch: Callable[[Source], Sequence[Piece]] | None = None,
        *,
        reads_slots: bool = False,
    ) -> None:
        self.name = name
        self.fetch = fetch
        self.spell = spell
        self.sketch = sketch or spell
        self.reads_slots = reads_slots  # Then the slots are its one input.

    def __repr__(self) -> str:
        return f"<step {self.name}>"


class Source:
    """A path to a value. Sources are interned, so equal paths are one object. Read-only."""

    __slots__ = (
        "__weakref__",
        "_identity",
        "_name",
        "constants",
        "depth",
        "guarding",
        "inputs",
        "root_kind",
        "step",
    )

    step: Step
    inputs: tuple[Source, ...]
    constants: tuple[Any, ...]
    depth: int
    root_kind: RootKind
    guarding: Guarding
    _identity: object
    _name: str

    def __init__(self) -> None:
        raise TypeError("sources are made by functions such as local() and attribute()")

    @property
    def name(self) -> str:
        """A Python expression that gives, in `namespace(source, slots)`, what `fetch` gives."""
        try:
            return self._name
        except AttributeError:
            self._name = render(self, exact=True)[0]
            return self._name

    def fetch(self, slots: Sequence[object] = ()) -> Any:
        """Follow the path. Where it is missing, raise whatever that step raises."""
        return fetch_all((self,), slots)[0]

    def __str__(self) -> str:
        return sketch(self)

    def __repr__(self) -> str:
        return f"<source {self}>"

    def __copy__(self) -> Source:
        return self

    def __deepcopy__(self, memo: object) -> Source:
        return self


# ---- Interning ---------------------------------------------------------------------------------


class _Entry(weakref.ref[Source]):
    __slots__ = ("key",)
    key: object


# Keys name objects by id(), so the table keeps nothing alive. An id can't be reused while its entry
# is live, because the source holds that object. Steps go by name, which lets the garbage collector
# stop tracking a key.
_interned: dict[object, _Entry] = {}
_allocate = object.__new__


def _forget(
    entry: _Entry,
    table: dict[object, _Entry] = _interned,  # Bound here to outlive the module at exit.
    remove_if_dead: Callable[[object, object], None] = _remove_dead_weakref,
) -> None:
    remove_if_dead(table, entry.key)


def _publish(key: object, source: Source) -> Source:
    entry = _Entry(source, _forget)
    entry.key = key
    while (winner := _interned.setdefault(key, entry)()) is None:
        _remove_dead_weakref(_interned, key)
    return winner


def intern_child(
    step: Step, base: Source, constants: tuple[Any, ...] = (), identity: object = None
) -> Source:
    """The source that applies `step` to `base`. `identity` stands for the constants."""
    key = (step.name, id(base), identity)
    entry = _interned.get(key)
    if entry is not None and (source := entry()) is not None:
        return source
    if type(base) is not Source:
        raise TypeError(f"{step.name} needs a Source, not {type(base).__name__}")
    source = _allocate(Source)
    source.step = step
    source.inputs = (base,)
    source.constants = constants
    source._identity = identity
    source.depth = base.depth + 1
    source.root_kind = base.root_kind
    source.guarding = base.guarding
    return _publish(key, source)


def intern(
    step: Step,
    inputs: tuple[Source, ...],
    constants: tuple[Any, ...] = (),
    identity: object = None,
    root_kind: RootKind | None = None,
    guarding: Guarding = Guarding.CHECKED,
) -> Source:
    """`intern_child` for any number of inputs. With none, `root_kind` is needed."""
    key = (step.name, *map(id, inputs), identity)
    entry = _interned.get(key)
    if entry is not None and (source := entry()) is not None:
        return source
    depth = 0
    for base in inputs:
        if type(base) is not Source:
            raise TypeError(f"{step.name} needs a Source, not {type(base).__name__}")
        depth = max(depth, base.depth + 1)
        guarding = max(guarding, base.guarding)
    source = _allocate(Source)
    source.step = step
    source.inputs = inputs
    source.constants = constants
    source._identity = identity
    source.depth = depth
    source.root_kind = root_kind or inputs[0].root_kind
    source.guarding = guarding
    return _publish(key, source)


# ---- Traversal ---------------------------------------------------------------------------------


def walk(sources: Iterable[Source], known: Container[Source] = ()) -> list[Source]:
    """The sources and all they depend on, once each, inputs first. It stops at `known` ones."""
    done: dict[Source, None] = {}
    pending = [source for source in sources if source not in known][::-1]
    while pending:
        source = pending[-1]
        waiting = [base for base in source.inputs if base not in done and base not in known]
        if waiting:
            pending += reversed(waiting)
        else:
            done[pending.pop()] = None
    return [*done]


def fetch_all(sources: Sequence[Source], slots: Sequence[object] = ()) -> list[Any]:
    """Fetch several sources, taking each step they share once."""
    values: dict[Source, Any] = {}
    for source in walk(sources):
        step = source.step
        inputs = [slots] if step.reads_slots else [values[base] for base in source.inputs]
        values[source] = step.fetch(*inputs, *source.constants)
    return [values[source] for source in sources]


def namespace(source: Source, slots: Sequence[object] = ()) -> dict[str, Any]:
    """The variables that `source.name` mentions, as globals for `eval`."""
    variables = render(source, exact=True)[1]
    return {
        identifier: variable.value.fetch(slots) if variable.fetched else variable.value
        for identifier, variable in variables.items()
    }
