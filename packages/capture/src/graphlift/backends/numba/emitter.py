"""A kernel as LLVM IR, with explicit vectors.

The outer loops come first. Within them each row is passed over once or more, `lanes` elements at a
time and then once under a mask. Every op is emitted once for each index of its unrolled loops.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import operator
from collections.abc import Iterator

from llvmlite import ir

from graphlift.backends.numba import expressions
from graphlift.backends.numba.entry import Entry
from graphlift.backends.numba.expressions import OPERATIONS, register_type
from graphlift.backends.numba.lowering import DOUBLE, real_dtype
from graphlift.backends.numba.memory import Field, Lanes, from_memory, stored_type, to_memory
from graphlift.backends.numba.numbers import WORD, Number, constant
from graphlift.backends.numba.passes import Pass, Work, passes_of, scratch_bytes
from graphlift.backends.numba.program import Kernel, Op, Write

Copy = tuple[tuple[int, int], ...]  # unrolled loops, each with an index
Key = tuple[int, Copy]  # an op, and which copy of it
_BLOCK = 128  # iterations


def emit(kernel: Kernel) -> ir.Module:
    entry = Entry(kernel)
    emitter = _Emitter(kernel, entry)
    with entry.running():
        emitter.nest()
    return entry.module


class _Total:
    """A running reduction for each lane."""

    def __init__(self, entry: Entry, op: Op, width: int) -> None:
        self.entry, self.kind = entry, ir.VectorType(register_type(op.dtype), width)
        self.combine, self.start = OPERATIONS[op.dtype.kind][op.detail[0]], op.detail[1]
        self.variable = entry.variable(self.kind)
        self.reset()

    def reset(self) -> None:
        self.entry.builder.store(constant(self.kind, self.start), self.variable)

    def read(self) -> Number:
        builder = self.entry.builder
        return Number(builder, builder.load(self.variable, typ=self.kind))

    def add(self, term: Number, mask: Number | None = None) -> None:
        old = self.read()
        new = self.combine(term, old)
        self.entry.builder.store((old.where(mask, new) if mask else new).value, self.variable)

    def add_exactly(self, term: Number) -> Number:
        """Add to a sum. It gives what was rounded away, by Knuth's two-sum, or 0 on an overflow."""
        old = self.read()
        self.add(term)
        new = self.read()
        added = new - old
        error = (old - (new - added)) + (term - added)
        return error.like(0).where(abs(error) < math.inf, error)

    def across_lanes(self) -> Number:
        builder, total = self.entry.builder, self.read()
        while half := total.lanes // 2:
            total = self.combine(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
        return Number(builder, builder.extract_element(total.value, WORD(0)))


class _Emitter:
    def __init__(self, kernel: Kernel, entry: Entry) -> None:
        self.kernel, self.entry, self.builder = kernel, entry, entry.builder
        self.schedule, self.vector = kernel.schedule, kernel.schedule.vector
        self.passes = passes_of(kernel)
        self.values: dict[Key, Number] = {}
        self.rows = list(entry.starts)  # for each buffer, where its current row starts
        self.lanes: Lanes | None = None  # within the vector loop
        self.index = entry.word(0)  # of its first lane
        self.wraps: dict[int, Number] = {}  # for a buffer rolled along the row, what to add to that
        self.records: dict[tuple[int, Copy], Number] = {}  # as loaded in this iteration
        # By rolled buffer and loop, the position in the buffer that the first iteration reads.
        self.origins: dict[tuple[int, int], Number] = {}
        self.saved = self._scratch()

    def _scratch(self) -> dict[Key, ir.Value]:
        entry, kernel, places = self.entry, self.kernel, {}
        if self.passes.saved:
            room = entry.lengths[self.vector] + kernel.lanes
            place = entry.offset(
                entry.scratch(), entry.part * room * scratch_bytes(kernel, self.passes)
            )
            for key in self._keys(self.passes.saved):
                places[key] = place
                place = entry.offset(place, room * kernel.ops[key[0]].dtype.itemsize)
        return places

    def _copies(self, loops: tuple[int, ...]) -> Iterator[Copy]:
        lengths = self.schedule.unrolled
        return itertools.product(
            *[[(k, at) for at in range(lengths[k])] for k in loops if lengths[k]]
        )

    def _keys(self, ops: list[int]) -> list[Key]:
        return [(at, copy) for at in ops for copy in self._copies(self.kernel.ops[at].loops)]

    def _value(self, at: int, copy: Copy, lanes: int) -> Number:
        loops = self.kernel.ops[at].loops
        return self.values[at, tuple(sorted(one for one in copy if one[0] in loops))].spread(lanes)

    # Loops

    def _bounds(self, loop: int) -> tuple[Number, Number]:
        entry, length = self.entry, self.entry.lengths[loop]
        if loop != self.schedule.unrolled.index(0):
            return entry.word(0), length
        return length * entry.part / entry.parts, length * (entry.part + 1) / entry.parts

    def nest(self) -> None:
        entry = self.entry
        for at, buffer in enumerate(self.kernel.buffers):
            for loop, scalar in buffer.shifts:
                length = entry.lengths[loop]
                rest = entry.scalars[scalar].signed_remainder(length)
                self.origins[at, loop] = (-rest).where(
                    entry.word(0).signed_less(rest), length - rest
                )
        with contextlib.ExitStack() as stack:
            for loop in self.schedule.outer:
                index = stack.enter_context(entry.loop(*self._bounds(loop)))
                for at, strides in enumerate(entry.strides):
                    if loop in strides:
                        position = index + self._wrap(at, loop, index)
                        self.rows[at] = entry.offset(self.rows[at], position * strides[loop])
            for each in self.passes.each:
                self._compute(each.before)
                self._pass(each)
            self._compute(self.passes.after)
            for write in self.passes.writes:
                self._write(write)

    def _wrap(self, buffer: int, loop: int, index: Number) -> Number:
        """What a rolled buffer adds to the loop's index."""
        if (origin := self.origins.get((buffer, loop))) is None:
            return self.entry.word(0)
        length = self.entry.lengths[loop]
        return (origin - length).where(index + origin < length, origin)

    @contextlib.contextmanager
    def _stretches(self) -> Iterator[tuple[Number, Number]]:
        """The parts of the row within which no rolled buffer wraps round."""
        entry, builder, (start, stop) = self.entry, self.builder, self._bounds(self.vector)
        rolled = [at for at, loop in self.origins if loop == self.vector]
        if not rolled:
            yield start, stop
            return
        before, body = builder.block, builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        first, last = Number(builder, builder.phi(WORD)), stop
        for at in rolled:
            self.wraps[at] = self._wrap(at, self.vector, first)
            last = last.call("umin", entry.lengths[self.vector] - self.wraps[at])
        yield first, last
        first.value.add_incoming(start.value, before)
        first.value.add_incoming(last.value, builder.block)
        builder.cbranch((last < stop).value, body, end := builder.append_basic_block())
        builder.position_at_end(end)

    def _pass(self, each: Pass) -> None:
        entry, builder, ops, width = self.entry, self.builder, self.kernel.ops, self.kernel.lanes
        keys = self._keys(each.always.reductions + each.selected.reductions)
        totals = {key: _Total(entry, ops[key[0]], width) for key in keys}
        # Doubles are summed in blocks, and those with compensation, to be as accurate as pairwise.
        blocked = {
            key: _Total(entry, op, width)
            for key in totals
            if (op := ops[key[0]]).detail[0] == "add" and ops[op.operands[0]].dtype == DOUBLE
        }
        errors = {key: _Total(entry, ops[key[0]], width) for key in blocked}
        may_skip_row = each.masks and not any(each.always)
        skipping = self._if_any(each.masks) if may_skip_row else contextlib.nullcontext()
        with skipping, self._stretches() as (start, stop):
            rest = (stop - start) & (width - 1)
            end = stop - rest
            with contextlib.ExitStack() as stack:
                first, last = start, end
                if blocked:
                    first = stack.enter_context(entry.loop(start, end, width * _BLOCK))
                    last = end.call("umin", first + width * _BLOCK)
                with entry.loop(first, last, width) as index:
                    self._iteration(each, index, None, totals | blocked)
                for key, block in blocked.items():
                    errors[key].add(totals[key].add_exactly(block.read()))
                    block.reset()
            with builder.if_then(rest.differs(0).value):
                self._iteration(each, end, rest, totals)
        for key, error in errors.items():
            totals[key].add(error.read(), error.read().differs(0))  # A zero keeps its sign.
        self.values |= {key: total.across_lanes() for key, total in totals.items()}

    def _iteration(
        self, each: Pass, index: Number, count: Number | None, totals: dict[Key, _Total]
    ) -> None:
        entry, builder, ops, width = self.entry, self.builder, self.kernel.ops, self.kernel.lanes
        self.lanes = lanes = Lanes(entry, self.kernel.machine, width, count)
        self.index, self.records = index, {}
        for key in self._keys(each.restored):
            dtype = ops[key[0]].dtype
            kind = ir.VectorType(register_type(dtype), width)
            self.values[key] = entry.read(self.saved[key], index * dtype.itemsize, kind)
        self._compute(each.always.computed)
        for key in self._keys([at for at in each.always.computed if at in self.passes.saved]):
            place = entry.offset(self.saved[key], index * ops[key[0]].dtype.itemsize)
            builder.store(self.values[key].value, place, align=1)
        if each.masks:  # It comes first, since it may load what the other writes replace.
            with self._if_any(each.masks):
                self._compute(each.selected.computed)
                self._deliver(each.selected, totals, lanes)
        self._deliver(each.always, totals, lanes)
        self.lanes = None

    @contextlib.contextmanager
    def _if_any(self, masks: list[int]) -> Iterator[None]:
        found = [self.values[key].any() for key in self._keys(masks)]
        with self.builder.if_then(functools.reduce(operator.or_, found).value):
            yield

    def _deliver(self, work: Work, totals: dict[Key, _Total], lanes: Lanes) -> None:
        ops = self.kernel.ops
        for at, copy in self._keys(work.reductions):
            operand = ops[at].operands[0]
            term, dtype = self._value(operand, copy, lanes.width), ops[operand].dtype
            term = term if dtype == ops[at].dtype else expressions.cast(term, dtype, ops[at].dtype)
            totals[at, copy].add(term, lanes.count and lanes.mask())
        for write in work.writes:
            self._write(write)

    # Ops

    def _compute(self, ops: list[int]) -> None:
        for at, copy in self._keys(ops):
            self.values[at, copy] = self._op(self.kernel.ops[at], copy)

    def _op(self, op: Op, copy: Copy) -> Number:
        entry, width = self.entry, self.lanes.width if self.lanes else 0
        match op.name:
            case "load":
                buffer, part = op.detail
                return self._load(buffer, part, copy)
            case "scalar":
                return entry.scalars[int(op.detail)]
            case "constant":
                value = float(op.detail) if op.dtype.kind == "f" else int(op.detail)
                return Number(self.builder, constant(register_type(op.dtype), value))
            case "count":
                return functools.reduce(
                    Number.__mul__, [entry.lengths[k] for k in op.detail], entry.word(1)
                )
            case "position" if self.lanes:
                return self.index.spread(width) + self.lanes.positions()
            case "position":
                return entry.word(dict(copy)[op.detail])
            case "fold":
                combiner, loops = op.detail
                terms = [
                    self._value(op.operands[0], copy + more, width) for more in self._copies(loops)
                ]
                return functools.reduce(OPERATIONS[op.dtype.kind][combiner], terms)
        operands = [self._value(at, copy, width) for at in op.operands]
        dtype = self.kernel.ops[op.operands[-1]].dtype
        if op.name == "cast":
            return expressions.cast(operands[0], dtype, op.dtype)
        return OPERATIONS[dtype.kind][op.name](*operands)

    # Memory. Unrolled loops with fixed steps, and the parts of a complex number, make a *record*.

    def _field(self, at: int, part: int, copy: Copy) -> tuple[Copy, int]:
        """Which record of an iteration holds this real number, and at which position."""
        buffer = self.kernel.buffers[at]
        field = sum(index * buffer.steps[loop] for loop, index in copy)
        record = tuple([(loop, index) for loop, index in copy if not buffer.steps[loop]])
        return record, field * (1 + (buffer.dtype.kind == "c")) + part

    def _place(self, at: int, record: Copy, field: int = 0) -> ir.Value:
        strides = self.entry.strides[at]
        offset = self.entry.word(field * real_dtype(self.kernel.buffers[at].dtype).itemsize)
        for loop, index in record:
            offset += strides[loop] * index
        if self.lanes:
            offset += (self.index + self.wraps.get(at, 0)) * strides[self.vector]
        return self.entry.offset(self.rows[at], offset)

    def _shape(self, at: int) -> tuple[int, int]:
        """In real numbers, the distance between records, or 0 if it isn't fixed; and their size."""
        buffer = self.kernel.buffers[at]
        pairs = zip(buffer.steps, self.schedule.unrolled, strict=True)
        last = sum(step * (length - 1) for step, length in pairs if length)
        parts = 1 + (buffer.dtype.kind == "c")
        return buffer.steps[self.vector] * parts, (last + 1) * parts

    def _load(self, at: int, part: int, copy: Copy) -> Number:
        dtype, lanes = real_dtype(self.kernel.buffers[at].dtype), self.lanes
        (record, field), (step, span) = self._field(at, part, copy), self._shape(at)
        if lanes is None:
            value = self.entry.read(self._place(at, record, field), 0, stored_type(dtype))
        elif step < span:
            stride = self.entry.strides[at][self.vector]
            value = lanes.gather(self._place(at, record, field), dtype, stride)
        else:
            if (at, record) not in self.records:
                self.records[at, record] = lanes.load(self._place(at, record), dtype, step, span)
            value = self.records[at, record]
            if step > 1:
                value = value.shuffle(range(field, lanes.width * step, step))
        return from_memory(value, dtype)

    def _write(self, write: Write) -> None:
        at, lanes, buffer = write.buffer, self.lanes, self.kernel.buffers[write.buffer]
        dtype, (step, _) = real_dtype(buffer.dtype), self._shape(at)
        width = lanes.width if lanes else 0
        records: dict[Copy, dict[int, Field]] = collections.defaultdict(dict)
        copies = self._copies(self.schedule.loops_of(buffer.axes))
        for copy, (part, op) in itertools.product(copies, enumerate(write.parts)):
            value = self._value(op, copy, width)
            if write.combine is not None:
                value = OPERATIONS[dtype.kind][write.combine](self._load(at, part, copy), value)
            is_masked = write.mask is not None and write.combine is None
            mask = self._value(write.operands[-1], copy, width) if is_masked else None
            record, position = self._field(at, part, copy)
            records[record][position] = Field(to_memory(value), mask)
        for record, fields in records.items():
            if lanes is not None and sorted(fields) == list(range(step)):
                lanes.store(self._place(at, record), dtype, [fields[k] for k in range(step)])
                continue
            for position, field in fields.items():
                place = self._place(at, record, position)
                if lanes is None:  # A masked store fills the space, so it has lanes.
                    self.builder.store(field.value.value, place, align=1)
                else:
                    lanes.scatter(place, self.entry.strides[at][self.vector], field)
