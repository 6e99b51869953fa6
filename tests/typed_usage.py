"""What a type checker makes of the public interface. `nox -s types` checks it; nothing runs it.

Strict mode refuses an ignore comment that isn't needed, so each one asserts an error.
"""

from typing import assert_type

import graphlift


@graphlift.compile
def bare(count: int, *, label: str = "") -> float:
    return count / 2


@graphlift.compile(fullgraph=True, dynamic=["count"])
def with_options(count: int) -> list[int]:
    return [count]


class Model:
    @graphlift.compile
    def method(self, rate: float) -> str:
        return str(rate)

    def __call__(self, rate: float) -> bytes:
        return b""


assert_type(bare(1, label="x"), float)
assert_type(with_options(1), list[int])
assert_type(Model().method(0.5), str)
assert_type(graphlift.compile(Model(), backend="eager"), Model)
assert_type(graphlift.disable(bare)(1), float)
assert_type(graphlift.stats(bare).hits, int)
assert_type(graphlift.explain(bare).breaks[0].place.line, int)

bare("one")  # type: ignore[arg-type]
with_options(1, 2)  # type: ignore[call-arg]
graphlift.compile(bare, speed="fast")  # type: ignore[call-overload]
graphlift.complie(bare)  # type: ignore[attr-defined]
assert_type(graphlift.stats(bare), graphlift.Stats)
assert_type(graphlift.explain(bare), graphlift.Report)
assert_type(graphlift.export(bare, (1,)), graphlift.Exported)
assert_type(graphlift.fx_backend(print), graphlift.Backend)
