"""Arrays that are yet to be computed: a shape, and a way to get the element at an index.

Two things are assumed of a whole nest until a guard refutes them, since they make the loops much
faster: no size that is 1 only at run time is broadcast, and NumPy would give results in C order.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from graphlift.adapters.numpy.loops import elements, memory, objects
from graphlift.adapters.numpy.loops.objects import Array, Dtype, Scalar, View, new_scalar, view_of
from graphlift.loops import assembly as asm
from graphlift.loops.assembly import F64, I64, Word, Words
from graphlift.loops.numbers import BOOL, COMPLEX, FLOAT, INT, Number
from graphlift.loops.state import Lift
from graphlift.loops.values import Deferred, Value

Index = Sequence[Word]
_ALIKE, _C_ORDER = "no size is broadcast at run time", "results are in C order"
_NUMBERS = {BOOL: np.bool_, INT: np.int64, FLOAT: np.float64, COMPLEX: np.complex128}
CALL_WORK = 20  # of one operation on arrays, in instructions of plain Python
_LONGEST = 32  # operations in one loop


@dataclasses.dataclass(frozen=True, eq=False)
class Expression(Deferred):
    """With no axes it is a scalar, which has been computed already."""

    dtype: Dtype
    shape: Words
    element: Callable[[Index], Words]
    reads: tuple[View, ...] = ()  # at the element's own index, but for broadcasting
    gathers: tuple[View, ...] = ()  # anywhere
    operations: int = 0

    @property
    def cls(self) -> type:
        return np.ndarray  # type: ignore[no-any-return]

    def roots(self, words: Words) -> Sequence[Word]:
        return [view.owner for view in self.reads + self.gathers]

    def force(self, lift: Lift) -> Value:
        target = memory.allocate(lift, self.dtype, self.shape)
        fill(lift, target, self)
        return target.value()

    def value(self, lift: Lift) -> Value:
        if not self.shape:
            return new_scalar(self.dtype, self.element(()))
        return Value(self) if self.operations < _LONGEST else self.force(lift)

    def cast(self, dtype: Dtype) -> Expression:
        return combined(dtype, self.shape, lambda x: elements.cast(x, self.dtype, dtype), self)


def combined(
    dtype: Dtype, shape: Words, operation: Callable[..., Words], *operands: Expression
) -> Expression:
    """The operands have this shape, or none."""
    if not shape:
        return uniform(dtype, (), operation(*[one.element(()) for one in operands]))
    return Expression(
        dtype,
        shape,
        lambda index: operation(*[one.element(index) for one in operands]),
        tuple([view for one in operands for view in one.reads]),
        tuple([view for one in operands for view in one.gathers]),
        sum(one.operations for one in operands),
    )


def uniform(dtype: Dtype, shape: Words, words: Words) -> Expression:
    return Expression(dtype, shape, lambda _: words)


def reading(view: View) -> Expression:
    return Expression(view.dtype, view.shape, view.load, (view,))


def expression_of(value: Value) -> Expression | None:
    """A Python number has the dtype that NumPy gives it alone."""
    if type(value.type) is Expression:
        return value.type
    if type(value.type) is Array:
        return reading(view_of(value))
    if type(value.type) is Number:
        return uniform(np.dtype(_NUMBERS[value.type]), (), value.words)
    return uniform(value.type.dtype, (), value.words) if type(value.type) is Scalar else None


def is_numpy(value: Value) -> bool:
    return type(value.type) in (Expression, Array, Scalar)


def converted(lift: Lift, value: Value, dtype: Dtype) -> Expression | None:
    """As an element is assigned. An int or a float must be in the range of an integer dtype."""
    found = expression_of(value)
    if found is None or (found.dtype.kind == "c" and dtype.kind not in "cb"):
        return None
    if found.shape:
        return found.cast(dtype) if elements.can_cast(found.dtype, dtype) else None
    if value.type == INT and dtype.kind in "fc":
        return found.cast(objects.FLOAT64).cast(dtype)
    if dtype.kind not in "iu" or np.can_cast(found.dtype, dtype):
        return found.cast(dtype)
    word, limits = value.word, np.iinfo(dtype)
    if word.is_float:
        lift.guard(asm.intrinsic("fabs", word.cast("fpext", F64)) < 2.0**63)
        word = word.cast("fptosi", I64)
    else:
        word = word.resize(I64, signed=found.dtype.kind == "i")
    least = 0 if found.dtype.kind == "u" else int(limits.min)
    lift.guard((word >= least) & (word <= min(int(limits.max), 2**63 - 1)))
    return uniform(objects.INT64, (), (word,)).cast(dtype)


def stretched(lift: Lift, operand: Expression, shape: Words) -> Expression:
    """Broadcast to a shape of at least its rank."""
    if not operand.shape:
        return operand
    extra = len(shape) - len(operand.shape)
    if operand.operations and (extra or any(size.literal == 1 for size in operand.shape)):
        operand = reading(view_of(operand.force(lift)))  # Each element is used many times.
    masks = []
    for size, wanted in zip(operand.shape, shape[extra:], strict=True):
        if size.literal == 1 or size.text == wanted.text:
            masks.append(asm.literal(0 if size.literal == 1 else -1))
        elif lift.assumes(_ALIKE):
            lift.guard(size.eq(wanted) | size.eq(1))
            lift.guard(size.eq(wanted), _ALIKE)
            masks.append(asm.literal(-1))
        else:
            lift.guard(size.eq(wanted) | size.eq(1))
            masks.append(asm.select(size.eq(1), 0, -1))

    def element(index: Index) -> Words:
        pairs = zip(index[extra:], masks, strict=True)
        own = [
            at if mask.literal == -1 else mask if mask.literal == 0 else at & mask
            for at, mask in pairs
        ]
        return operand.element(own)

    return dataclasses.replace(operand, shape=shape, element=element)


def broadcast(lift: Lift, operands: Sequence[Expression]) -> tuple[Words, list[Expression]]:
    shape = [asm.ONE] * max(len(one.shape) for one in operands)
    for operand in operands:
        for at, size in enumerate(operand.shape, len(shape) - len(operand.shape)):
            if shape[at].literal == 1 or size.literal not in (None, 1):
                shape[at] = size
            elif size.literal != 1 and size.text != shape[at].text and not lift.assumes(_ALIKE):
                shape[at] = asm.select(shape[at].eq(1), size, shape[at])
            elif size.literal != 1:
                lift.guard(size.eq(shape[at]) | shape[at].ne(1), _ALIKE)
    return tuple(shape), [stretched(lift, one, tuple(shape)) for one in operands]


def gives_c_order(lift: Lift, operands: Sequence[Expression]) -> bool:
    """Check that a result which keeps the order of these operands is in C order."""
    rank = max(len(one.shape) for one in operands)
    votes = []
    for one in operands:
        is_plain = not one.operations and len(one.reads) == 1
        vote = memory.is_c_like(one.reads[0]) if is_plain else asm.TRUE
        is_whole = len(one.shape) == rank and all(size.literal != 1 for size in one.shape)
        if is_whole and not is_plain and lift.assumes(_ALIKE):
            return True  # It decides for every pair of axes.
        votes.append(vote)
    is_c = asm.every(votes)
    if is_c.literal is None and not lift.assumes(_C_ORDER):
        return False
    lift.guard(is_c, _C_ORDER)
    return True


def mapped(
    lift: Lift, dtype: Dtype, operation: Callable[..., Words], *operands: Expression
) -> Value | None:
    """One elementwise operation."""
    if not gives_c_order(lift, operands):
        return None
    shape, parts = broadcast(lift, operands)
    lift.path.cost += CALL_WORK if shape else 2
    result = combined(dtype, shape, operation, *parts)
    return dataclasses.replace(result, operations=result.operations + 1).value(lift)


def spend_on(lift: Lift, source: Expression) -> None:
    lift.path.cost += CALL_WORK
    lift.spend((memory.size_of(source.shape) * (source.operations + 1)).binary("lshr", 5))


def fill(lift: Lift, target: View, source: Expression) -> None:
    """Nothing that it reads may be overwritten before it is read."""
    spend_on(lift, dataclasses.replace(source, shape=target.shape))
    with memory.each(target.shape) as index:
        objects.store(source.element(index), target.address(index))


def write(lift: Lift, target: View, source: Expression) -> None:
    """Assign, as if all of the source were read first. It has the target's shape, or none."""
    is_safe = asm.every(memory.are_apart(target, view) for view in source.gathers)
    for view in {id(view): view for view in source.reads}.values():
        is_safe &= memory.are_same(target, view) | memory.are_apart(target, view)
    if is_safe.literal:
        lift.effect()
        fill(lift, target, source)
        return

    def words(view: View) -> Words:
        return view.data, *view.strides

    data, *strides = asm.choose(
        is_safe,
        lambda: words(target),
        lambda: words(memory.allocate(lift, target.dtype, target.shape)),
    )
    lift.effect()
    first = dataclasses.replace(target, data=data, strides=tuple(strides))
    fill(lift, first, source)
    with asm.when(~is_safe), memory.each(target.shape) as index:
        objects.store(first.load(index), target.address(index))
