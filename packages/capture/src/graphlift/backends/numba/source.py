"""The Python function that allocates a kernel's results and calls it.

Neither holds a size or a constant, so equal fusions share both. A kernel checks every size and
stride that it relies on before it writes; if one differs, NumPy runs the fusion.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from graphlift.backends.numba.loops import Loops, Output
from graphlift.backends.numba.passes import passes_of, scratch_bytes
from graphlift.backends.numba.program import OVERLAP, Kernel


class Source(NamedTuple):
    kernel: Kernel
    caller: str  # defines `fused`


def write(loops: Loops) -> Source:
    head = f"def fused({', '.join(f'x{at}' for at in range(len(loops.args)))}):"
    return Source(loops.kernel, "\n    ".join([head, *_body(loops)]) + "\n")


def _body(loops: Loops) -> Iterator[str]:
    if loops.conditions:
        yield f"if not ({' and '.join(loops.conditions)}): raise SideExit"
    yield from (f"{name} = {text}" for name, text in loops.views.items())
    given = list(zip(loops.buffers, loops.kernel.buffers, strict=True))
    for axis in range(len(loops.fusion.body.space)):
        text, buffer = next(pair for pair in given if axis in pair[1].axes)
        yield f"n{axis} = {text}.shape[{buffer.axes.index(axis)}]"
    for output in loops.outputs:
        yield from _allocation(output)
    yield from _launch(loops)
    yield from (f"if not {count}: raise SideExit" for count in loops.counts)
    yield from (f"{name} = {text}" for name, text in loops.finished.items())
    yield f"return {_tuple(loops.returned)}"


def _tuple(texts: Iterable[str]) -> str:
    return f"({''.join(text + ', ' for text in texts)})"


def _allocation(output: Output) -> Iterator[str]:
    name, order, widths = output.name, output.spec.axis_order, output.widths
    lengths = ["1" if axis is None else f"n{axis}" for axis in output.axes]
    sizes = [f"{n} + {sum(widths[at])}" if widths else n for at, n in enumerate(lengths)]
    text = f"{_tuple(sizes)}, dtype{output.spec.dtype.num}"
    if list(order) == sorted(order):
        yield f"{name} = empty({text})"
    else:
        inner = [[f"({sizes[k]})" for k in order[order.index(at) + 1 :]] for at in sorted(order)]
        strides = [" * ".join([*factors, str(output.spec.dtype.itemsize)]) for factors in inner]
        yield f"{name} = ndarray({text}, strides={_tuple(strides)})"
    if output.start is not None:
        yield f"{name}.fill({output.start})"
    if widths:
        inside = []
        for at, (before, after) in enumerate(widths):
            inside.append(f"{before}:{-after or ''}")
            edges = [f":{before}"] * bool(before) + [f"{-after}:"] * bool(after)
            yield from (f"{name}[{':, ' * at}{edge}] = 0" for edge in edges)
        yield f"{name}_ = {name}[{', '.join(inside)}]"


def _size(axes: Iterable[int]) -> str:
    return " * ".join(f"n{axis}" for axis in axes)


def _launch(loops: Loops) -> Iterator[str]:
    """Threads share the outermost loop, unless that is reduced."""
    kernel, schedule = loops.kernel, loops.kernel.schedule
    outermost = schedule.unrolled.index(0)
    written = [kernel.buffers[write.buffer] for write in kernel.writes]
    is_shared = all(outermost in schedule.loops_of(buffer.axes) for buffer in written)
    is_shared &= bool(schedule.outer) or all(op.name != "reduce" for op in kernel.ops)
    arguments = ", ".join([*loops.buffers, *loops.scalars])
    if is_shared:
        yield f"size = {_size(range(len(loops.fusion.body.space)))}"
        yield f"parts = 1 if size < {2 * loops.share} else threads.count(size // {loops.share})"
    if each := scratch_bytes(kernel, passes_of(kernel)):
        room = f"({_size(schedule.nest[schedule.vector])} + {kernel.lanes}) * {each}"
        yield f"scratch = empty({'parts * ' * is_shared}{room}, 'u1')"
        arguments += ", scratch"
    call = f"kernel(0, 1, {arguments})"
    if is_shared:
        call = f"{call} if parts == 1 else threads.run(kernel, parts, {arguments})"
    yield f"status = {call}"
    is_masked = any(step.store and step.store.mask for step in loops.fusion.body.stores())
    if len(loops.views) == 1 and loops.fusion.overlaps and not is_masked:
        (target,) = loops.views
        yield f"if status == {OVERLAP}:  # NumPy reads everything before it writes."
        yield f"    real, {target} = {target}, empty_like({target})"
        yield f"    status = {call}"
        yield f"    if not status: real[...] = {target}"
    yield "if status: raise SideExit"
