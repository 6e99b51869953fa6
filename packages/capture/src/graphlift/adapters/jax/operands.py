"""Between the trace's values and the real pytrees that a higher-order call is given."""

from __future__ import annotations

import collections
import operator
from collections.abc import Collection, Sequence
from typing import Any

from graphlift import limits
from graphlift.adapters.jax import skeletons
from graphlift.adapters.jax.arrays import JAX, is_numpy
from graphlift.adapters.jax.replay import Tree
from graphlift.interp.functions import run
from graphlift.interp.machine import Machine
from graphlift.interp.registry import Result
from graphlift.introspection import dict_offset
from graphlift.recorder.operands import array_adapter, guard_metadata
from graphlift.recorder.scalars import pure
from graphlift.regions.speculation import refusal, scratch, speculate
from graphlift.trace.concrete import peek_type
from graphlift.trace.keys import is_literal, is_value_type
from graphlift.trace.mappings import entries_of, new_dict
from graphlift.trace.sequences import items_of, new_list, tuple_items
from graphlift.trace.trace import Trace
from graphlift.trace.values import NUMBERS, Constant, Output, Sourced, Value, Virtual, new_tuple

_TOO_WIDE = Constant(2**31)


def constant_of(trace: Trace, value: Value, copies: bool = True, depth: int = 0) -> Any:
    """What a node can hold in the value's place: an equal object, or the same older one.

    `copies` tells whether a copy will do for a list or a dict that was there on entry.
    """
    cls = peek_type(value)
    if type(value) is Output or (type(value) is not Virtual and is_value_type(cls)):
        return trace.guard_value(value)
    if depth > 2 * limits.NESTING:  # A skeleton has two tuples for each level.
        raise refusal("it is given a deeply nested pytree")

    def each(parts: Any) -> list[Any]:
        return [constant_of(trace, part, copies, depth + 1) for part in parts]

    if issubclass(cls, tuple) and not dict_offset(cls):
        return tuple.__new__(trace.guard_type(value), each(tuple_items(trace, value)))
    if cls is not list and cls is not dict and type(value) is not Virtual:
        return trace.guard_identity(value)
    if copies or type(value) is Virtual:
        if trace.guard_type(value) is list:
            return each(items_of(trace, value).whole(trace))
        if cls is dict and all(map(is_literal, entries := entries_of(trace, value).whole(trace))):
            return dict(zip(entries, each(entries.values()), strict=True))
    raise refusal("an option, or a pytree's auxiliary data, is an object that can change")


def value_of(trace: Trace, real: Any) -> Value:
    """The way back from `constant_of`."""
    cls = type(real)
    if is_value_type(cls):
        return Constant(real)
    if cls is tuple or cls is list:
        return (new_tuple if cls is tuple else new_list)([value_of(trace, part) for part in real])
    if cls is dict and all(map(is_literal, real)):
        return new_dict(trace, {key: value_of(trace, part) for key, part in real.items()})
    return trace.class_value(real) if issubclass(cls, type) else trace.embed(real)


def is_changing_number(value: Value) -> bool:
    is_changing = type(value) is Output or (type(value) is Sourced and value.dynamic)
    return is_changing and peek_type(value) in NUMBERS and not getattr(value, "polymorphic", False)


def _is_builtin(skeleton: skeletons.Skeleton) -> bool:
    if skeleton is None:
        return True
    if skeleton[0] not in (tuple, list, dict, type(None)):
        return False
    return all(map(_is_builtin, skeleton[2]))


def there_and_back(tree: Any) -> tuple[Any, ...]:
    """The tree's skeleton and leaves, and the leaves of the tree that these make."""
    leaves: list[Any] = []
    skeleton, again = skeletons.take_apart(tree, leaves), leaves
    if not _is_builtin(skeleton):
        again = []
        skeletons.take_apart(skeletons.from_leaves(skeleton, leaves), again)
    return skeleton, tuple(leaves), tuple(again)


def treedef_and_leaves(trace: Trace, found: Value | None) -> tuple[Any, Sequence[Value]]:
    """From the result of `there_and_back`. JAX may rebuild a tree any number of times."""
    if found is None:
        raise refusal("it raises")
    skeleton, leaves, again = tuple_items(trace, found)
    values = tuple_items(trace, leaves)
    if list(values) != list(tuple_items(trace, again)):
        raise refusal("a pytree's class changes the leaves that it is made from")
    return skeletons.treedef_of(constant_of(trace, skeleton, copies=False)), values


def tree_value(trace: Trace, treedef: Any, leaves: Sequence[Value]) -> Result:
    skeleton = value_of(trace, skeletons.skeleton_of(treedef))
    return run(trace, skeletons.from_leaves, skeleton, new_tuple(leaves))


class _Opaque:
    """Stands for an object that JAX can only pass on, or refuse."""


class Operands:
    """A tuple of a call's operands, as a real tree with holes for arrays and changing numbers.

    Those at the positions `whole` aren't pytrees to JAX, and are only passed on. `static` ones are
    constants that JAX looks at. A call that `converts` makes JAX's arrays of NumPy's.
    """

    def __init__(
        self,
        trace: Machine,
        values: Sequence[Value],
        whole: Collection[int] = (),
        static: dict[int, Any] | None = None,
        converts: bool = False,
    ) -> None:
        self.values, static = values, static or {}
        self.inputs: list[Value] = []  # what fills the holes
        self._trace, self._converts = trace, converts
        self._passed: dict[int, Value] = {}  # by the id of the leaf that JAX is given
        trees = [Constant(0) if at in whole or at in static else v for at, v in enumerate(values)]
        with scratch(trace, values):
            traced = speculate(trace, Constant(there_and_back), [new_tuple(trees)])
            treedef, leaves = treedef_and_leaves(trace, traced.result)
            if any(type(leaf) is Output and leaf.ref in traced.nodes for leaf in leaves):
                raise refusal("a pytree's class computes its leaves")
        self._counts = collections.Counter(id(leaf.real) for leaf in set(leaves))
        self._counts.update(map(id, static.values()))
        positions = [at for at, one in enumerate(treedef.children()) for _ in range(one.num_leaves)]
        reals, places = [], []
        for at, leaf in zip(positions, leaves, strict=True):
            if at in whole or at in static:
                reals.append(self._pass(static.get(at, _Opaque()), values[at]))
            elif self._is_input(leaf):
                places.append(len(reals))
                reals.append(None)
                self.inputs.append(leaf)
            elif type(leaf) is not Virtual and peek_type(leaf) in (*NUMBERS, complex):
                reals.append(trace.guard_value(leaf))
            else:
                reals.append(self._pass(_Opaque(), leaf))
        self.tree = Tree(treedef, reals, places)

    def _pass(self, real: Any, value: Value) -> Any:
        self._passed[id(real)] = value
        return real

    def _is_input(self, leaf: Value) -> bool:
        """A changing number must be known by its id, if JAX passes it on as it is."""
        adapter = array_adapter(leaf)
        if adapter is JAX or (adapter and self._converts and is_numpy(leaf.real)):
            guard_metadata(self._trace, leaf, adapter)
            return True
        if is_changing_number(leaf) and self._counts[id(leaf.real)] == 1:
            if type(leaf) is Sourced and type(leaf.real) is int:  # JAX words an overflow itself.
                size = pure(self._trace, abs, [leaf])
                self._trace.guard_value(pure(self._trace, operator.lt, [size, _TOO_WIDE]))
            self._pass(leaf.real, leaf)
            return True
        return False

    def passed(self, leaf: Any) -> Value:
        """The value of a leaf that JAX has passed on to a function."""
        return self._passed.get(id(leaf)) or value_of(self._trace, leaf)
