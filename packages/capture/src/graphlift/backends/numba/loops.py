"""A fusion as a kernel, with all that its caller must pass, allocate and give back."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from graphlift.backends.numba import costs, machine, masks
from graphlift.backends.numba.fusion import Fusion
from graphlift.backends.numba.lowering import (
    COMBINERS,
    DOUBLE,
    INDEX,
    Ops,
    Value,
    identity,
    real_dtype,
)
from graphlift.backends.numba.program import Buffer, Kernel, Op, Write
from graphlift.backends.numba.schedule import layout_of
from graphlift.backends.numba.steps import (
    REDUCTIONS,
    Axes,
    Operand,
    Step,
    Store,
    array_of,
    integer_range,
    long_axes,
)
from graphlift.extend import ArraySpec, Liveness, Node, element_type, nodes_in

_WIDEST_RECORD = 32  # elements, of which a kernel may load all and then pick some


class Output(NamedTuple):
    """An array that the caller allocates."""

    name: str
    spec: ArraySpec
    axes: Axes
    start: float | None = None  # that it is filled with
    widths: Any = None  # of the zeros around the part that the kernel writes


class Loops(NamedTuple):
    """The texts are Python, in which `args` are x0, x1... and the axes' lengths n0, n1..."""

    fusion: Fusion
    args: list[Any]  # what the caller is given: nodes, Python numbers, and the indices of stores
    results: list[Node]
    gain: float  # an estimate of the nanoseconds saved on each call
    share: int  # the elements that are worth a thread
    kernel: Kernel
    buffers: list[str]
    scalars: list[str]
    conditions: list[str]  # on the arguments
    views: dict[str, str]  # the targets, by name
    outputs: list[Output]
    counts: list[str]  # outputs that must not be zero
    finished: dict[str, str]  # the results, and what they are views of, by name
    returned: list[str]


def plan(fusion: Fusion, liveness: Liveness) -> Loops | None:
    if not (fusion.results or fusion.body.stores()):
        return None
    return _Planner(fusion).loops()


class _Planner:
    def __init__(self, fusion: Fusion) -> None:
        self.fusion, self.steps, self.schedule = fusion, fusion.body.steps, fusion.body.schedule
        self.ops = Ops(self.schedule)
        self.args: list[Any] = []
        self.names: dict[Node, str] = {}
        self.buffers: dict[tuple[str, Buffer], int] = {}
        self.scalars: dict[tuple[str, Any], int] = {}
        self.conditions: dict[str, None] = {}
        self.views: dict[str, str] = {}
        self.outputs: list[Output] = []
        self.counts: list[str] = []
        self.finished: dict[str, str] = {}
        self.values: dict[Node, Value] = {}  # of members, and of arrays that have been stored to
        self.writes: dict[int, Write] = {}
        self.spare = [] if fusion.body.may_exit_late else list(fusion.spent)

    def loops(self) -> Loops:
        for node, step in self.steps.items():
            self._step(node, step)
        returned = [self._result(node) for node in self.fusion.results]
        kernel = Kernel(
            self.schedule,
            tuple([buffer for _, buffer in self.buffers]),
            tuple([dtype for _, dtype in self.scalars]),
            *_pruned(self.ops.all, list(self.writes.values())),
            lanes=0,
            machine=machine.host(),
        )
        space = self.fusion.body.space
        kernel = kernel._replace(lanes=costs.lanes(kernel, space))
        return Loops(
            self.fusion,
            self.args,
            self.fusion.results,
            costs.gain(self.steps, kernel, space),
            costs.share(kernel, space),
            kernel,
            [text for text, _ in self.buffers],
            [text for text, _ in self.scalars],
            list(self.conditions),
            self.views,
            self.outputs,
            self.counts,
            self.finished,
            returned,
        )

    # Operands

    def _name(self, value: Any) -> str:
        if type(value) is Node and value in self.names:
            return self.names[value]
        name = f"x{len(self.args)}"
        self.args.append(value)
        if type(value) is Node:
            self.names[value] = name
        return name

    def _buffer(self, text: str, role: str, spec: ArraySpec, axes: Axes, shifts: Any = ()) -> int:
        schedule, size = self.schedule, spec.dtype.itemsize
        layout = layout_of(spec, axes, len(self.fusion.body.space))
        strides = [layout[group[-1]] or 0 for group in schedule.nest]
        steps = [0 if stride % size else max(stride // size, 0) for stride in strides]
        record = steps[schedule.vector]
        for loop, step in enumerate(steps):  # Only steps within a record are worth a constant.
            if loop == schedule.vector:
                within = [
                    k for k, one in enumerate(steps) if schedule.unrolled[k] and 0 < one < step
                ]
                is_fixed = step <= (_WIDEST_RECORD if within else 4)
            else:
                is_fixed = bool(schedule.unrolled[loop]) and step < record <= _WIDEST_RECORD
            strides[loop] = step if is_fixed else 0
        buffer = Buffer(role, spec.dtype, axes, tuple(strides), shifts)
        return self.buffers.setdefault((text, buffer), len(self.buffers))

    def _load(self, operand: Operand, shifts: Any = ()) -> Value:
        spec, loops = array_of(operand.value), self.schedule.loops_of(operand.axes)
        at = self._buffer(self._name(operand.value), "input", spec, operand.axes, shifts)
        parts = range(1 + (spec.dtype.kind == "c"))
        dtype = real_dtype(spec.dtype)
        return tuple([self.ops.add(Op("load", dtype, (), loops, (at, part))) for part in parts])

    def _scalar(self, value: Any, wanted: Any) -> Value:
        name, element = self._name(value), element_type(value)
        if element is int and type(value) is Node:
            self.conditions["{} <= {name} <= {}".format(*integer_range(wanted), name=name)] = None
        own = np.dtype(element)
        if element is int:  # NumPy turns it into a double before a float32, too.
            own = wanted if wanted.kind in "iu" else DOUBLE
        dtype = own if own.kind == "b" else np.dtype(f"{real_dtype(own).kind}8")
        texts = [f"{name}.real", f"{name}.imag"] if own.kind == "c" else [name]
        slots = [self.scalars.setdefault((text, dtype), len(self.scalars)) for text in texts]
        return tuple([self.ops.add(Op("scalar", dtype, detail=slot)) for slot in slots])

    def _value(self, operand: Operand) -> Value:
        value, spec = operand.value, array_of(operand.value)
        if spec is not None and value in self.values:
            found = self.values[value]
        elif spec is not None and spec.type is np.ndarray:
            found = self._load(operand)
        else:
            found = self._scalar(value, operand.dtype)
        return self.ops.cast(found, operand.dtype)

    # Steps

    def _step(self, node: Node, step: Step) -> None:
        if step.name in REDUCTIONS:
            self._reduce(node, step)
            return
        if step.name == "roll":
            value = self._rolled(step)
        elif step.name in ("view", "pad"):
            value = self._value(step.operands[0])
        else:
            step = _as_product(step)
            values = list(map(self._value, step.operands))
            value = self.ops.elementwise(step.name, values, step.dtype, step.detail)
        if step.store is None:
            self.values[node] = value
        else:
            self._store(step.store, value)

    def _store(self, store: Store, value: Value) -> None:
        array, spec, index, mask = store
        value = self.ops.cast(value, spec.dtype)
        chosen = None
        if mask is not None:
            values = [self._value(mask), value, self._value(array)]
            (chosen,) = values[0]
            value = self.ops.elementwise("where", values, spec.dtype, None)
        if index is None:
            self.values[array.value] = value
        if array.value not in self.steps:
            text = self._name(array.value)
            name = f"t{len(self.views)}" if index is not None else f"t{text}"
            for part in nodes_in(index):
                self._name(part)
            self.views[name] = text if index is None else f"{text}[{self._name(index)}]"
            at = self._buffer(name, "target", spec, array.axes)
            if chosen is not None and at in self.writes:
                earlier = self.writes[at].mask
                chosen = None if earlier is None else self.ops.apply("bitwise_or", earlier, chosen)
            self.writes[at] = Write(at, value, mask=chosen)

    def _rolled(self, step: Step) -> Value:
        shifts = []
        for axis, shift in step.detail.items():
            (at,) = self._scalar(shift, INDEX)
            if step.axes[axis] is not None:
                (loop,) = self.schedule.loops_of((step.axes[axis],))
                shifts.append((loop, self.ops.all[at].detail))
        return self._load(step.operands[0], tuple(shifts))

    def _reduce(self, node: Node, step: Step) -> None:
        ops, loops, combiner = self.ops, self.schedule.loops_of(step.reduced), COMBINERS[step.name]
        terms = ops.terms(step.name, [self._value(one)[0] for one in step.operands], loops)
        if step.mask is None and self.schedule.ends_with_a_row(step.reduced):
            self.values[node] = ops.cast((ops.whole(step.name, terms, loops),), step.dtype)
            return
        if step.mask is None and node not in self.fusion.results:
            return
        count = " * ".join(f"n{axis}" for axis in step.reduced) or "1"
        if step.mask is not None:
            (mask,), dtype = self._value(step.mask), ops.all[terms].dtype
            terms = ops.apply("where", mask, terms, ops.constant(identity(combiner, dtype), dtype))
            if step.name in masks.NEED_AN_ELEMENT:
                counted, _ = self._total(node, step, "add", ops.convert(mask, INDEX))
                count = f"{counted}.item(0)"
                self.counts.append(count)
        text, dtype = self._total(node, step, combiner, terms)
        if dtype != step.dtype:
            text = f"{text}.astype({step.dtype.char!r})"
        text = text if step.axes else f"{text}[()]"
        forms = {"mean": f"{text} / ({count})", "norm": f"sqrt({text})"}
        if node in self.fusion.results:
            self.finished[self._result_name(node)] = forms.get(step.name, text)

    def _total(self, node: Node, step: Step, combiner: str, terms: int) -> tuple[str, Any]:
        """An output to which each row adds its share: the text that gives it, and its dtype."""
        ops, spec = self.ops, array_of(node)
        loops, mask = self.schedule.loops_of(step.reduced), step.mask and self._value(step.mask)[0]
        share = ops.partial(combiner, terms, loops, mask)
        dtype = ops.all[share].dtype
        is_pairwise = combiner == "add" and dtype.kind == "f" and _is_pairwise(step)
        dtype = DOUBLE if is_pairwise else dtype
        name, at = self._accumulator(spec, dtype, step.axes, combiner)
        share, is_row_reduced = ops.convert(share, dtype), self.schedule.vector in loops
        self.writes[at] = Write(at, (share,), combiner, None if is_row_reduced else mask)
        spans_rows = is_row_reduced and not self.schedule.ends_with_a_row(step.reduced)
        if not (is_pairwise and spans_rows and dtype == step.dtype):
            return name, dtype
        # No float is wider, so what each addition rounds off is summed apart.
        errors, errors_at = self._accumulator(spec, dtype, step.axes, combiner)
        old = ops.add(Op("load", dtype, (), self.schedule.loops_of(step.axes), (at, 0)))
        self.writes[errors_at] = Write(errors_at, (ops.rounding_error(old, share),), combiner)
        return f"({name} + {errors})", dtype

    def _accumulator(
        self, like: ArraySpec, dtype: Any, axes: Axes, combiner: str
    ) -> tuple[str, int]:
        """A new output's name, and its position among the buffers."""
        strides = tuple([one // like.dtype.itemsize * dtype.itemsize for one in like.strides])
        spec, name = like._replace(dtype=dtype, strides=strides), f"y{len(self.outputs)}"
        self.outputs.append(Output(name, spec, axes, identity(combiner, dtype)))
        return name, self._buffer(name, "output", spec, axes)

    # Results

    def _result_name(self, node: Node) -> str:
        return f"r{list(self.steps).index(node)}"

    def _result(self, node: Node) -> str:
        name, step, spec = self._result_name(node), self.steps[node], array_of(node)
        if name in self.finished:
            return name
        if step.name == "view":
            base = self._result(step.operands[0].value)
            self.finished[name] = f"{base}[{self._name(step.detail)}]"
            return name
        text = inside = self._reusable(node, step)
        if text is None:
            text = f"y{len(self.outputs)}"
            widths = step.detail if step.name == "pad" else None
            self.outputs.append(Output(text, spec, step.axes, widths=widths))
            inside = text if widths is None else f"{text}_"
        at = self._buffer(str(inside), "output", spec, step.axes)
        self.writes[at] = Write(at, self.values[node])
        self.finished[name] = text if spec.type is np.ndarray else f"{text}[()]"
        return name

    def _reusable(self, node: Node, step: Step) -> str | None:
        """A spent temporary that is read only where this result is written."""
        if step.name == "pad" or len(long_axes(step.axes)) < len(step.space):
            return None
        written = [one.store.array.value for one in self.steps.values() if one.store]
        for other in self.spare:
            is_moved = (other, False) in self.fusion.body.reads
            is_read = other in self.names and other not in written
            if other.example == node.example and is_read and not is_moved:
                self.spare.remove(other)
                return self.names[other]
        return None


def _is_pairwise(step: Step) -> bool:
    """Whether NumPy may sum pairwise, or in BLAS. Down the columns, it adds one row at a time."""
    operand = step.operands[0]
    spec = array_of(operand.value)
    if step.mask is not None or step.name == "matmul":
        return True
    return long_axes(tuple([operand.axes[at] for at in spec.axis_order]))[-1] in step.reduced


def _as_product(step: Step) -> Step:
    """A division by a power of two is exactly a multiplication."""
    divisor = step.operands[-1].value
    if step.name != "divide" or type(divisor) not in (int, float):
        return step
    if not 2**-100 < abs(divisor) < 2**100 or abs(math.frexp(divisor)[0]) != 0.5:
        return step
    factor = step.operands[1]._replace(value=1 / divisor)
    return step._replace(name="multiply", operands=(step.operands[0], factor))


def _pruned(ops: list[Op], writes: list[Write]) -> tuple[tuple[Op, ...], tuple[Write, ...]]:
    """Without the ops that nothing writes."""
    needed = {part for write in writes for part in write.operands}
    for at in reversed(range(len(ops))):
        if at in needed:
            needed.update(ops[at].operands)
    moved = {at: new for new, at in enumerate(sorted(needed))}
    kept = [ops[at]._replace(operands=tuple([moved[k] for k in ops[at].operands])) for at in moved]
    writes = [
        Write(buffer, tuple([moved[k] for k in parts]), combine, mask and moved[mask])
        for buffer, parts, combine, mask in writes
    ]
    return tuple(kept), tuple(writes)
