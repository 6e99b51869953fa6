"""The same paths from other roots."""

from __future__ import annotations

from collections.abc import Iterable

from .objects import CELL_CONTENTS, UNGUARDED, cell_contents, unguarded
from .source import Source, intern, intern_child

_OWN_KIND = {CELL_CONTENTS: cell_contents, UNGUARDED: unguarded}  # They don't just inherit one.


def rebase(sources: Iterable[Source], moved: dict[Source, Source]) -> None:
    """Add to `moved` what each source becomes when its inputs are replaced as `moved` says.

    A source must come after its inputs, as it does from `walk`.
    """
    for source in sources:
        step, inputs = source.step, source.inputs
        if not inputs:
            moved.setdefault(source, source)
        elif len(inputs) > 1:
            bases = tuple([moved.get(base, base) for base in inputs])
            moved[source] = intern(step, bases, source.constants, source._identity)
        elif step in _OWN_KIND:
            moved[source] = _OWN_KIND[step](moved.get(inputs[0], inputs[0]))
        else:
            base = moved.get(inputs[0], inputs[0])
            moved[source] = intern_child(step, base, source.constants, source._identity)
