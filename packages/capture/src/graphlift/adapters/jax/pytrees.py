"""Pytrees. `jax.tree` is interpreted, and these rules stand in for the C code under it."""

from __future__ import annotations

import operator
from typing import Any

from jax._src import tree_util
from jax.tree_util import DictKey, GetAttrKey, PyTreeDef, SequenceKey, default_registry

from graphlift.adapters.jax import skeletons
from graphlift.interp.attributes import descriptor_getter
from graphlift.interp.calls import bound_method
from graphlift.interp.functions import interpret_as, run
from graphlift.interp.registry import RULES, Result, rule, rule_for_each
from graphlift.interruptions import failures
from graphlift.reasons import Break, Reason
from graphlift.recorder.operands import array_adapter
from graphlift.trace.concrete import concrete, lift
from graphlift.trace.identity import is_none
from graphlift.trace.keys import token_of
from graphlift.trace.mappings import entries_of
from graphlift.trace.members import is_subclass, lookup
from graphlift.trace.recipes import Recipe
from graphlift.trace.trace import Trace
from graphlift.trace.values import NONE, Constant, Output, Sourced, Value, Virtual

_REGISTRY, _TREEDEF = vars(type(default_registry)), vars(PyTreeDef)
_KEYS = {DictKey: "key", SequenceKey: "idx", GetAttrKey: "name"}

interpret_as(_REGISTRY["flatten"], skeletons.flatten)
interpret_as(_REGISTRY["flatten_with_path"], skeletons.flatten_with_path)
interpret_as(_TREEDEF["flatten_up_to"], skeletons.flatten_up_to)
interpret_as(_TREEDEF["unflatten"], skeletons.unflatten)
interpret_as(_TREEDEF["num_leaves"].fget, skeletons.num_leaves)
interpret_as(_TREEDEF["__eq__"], skeletons.equal)
interpret_as(_TREEDEF["__ne__"], skeletons.not_equal)


@descriptor_getter(type(_TREEDEF["unflatten"]))
def bind_method(trace: Trace, method: Value, instance: Value, _: Value) -> Value | None:
    """The methods of jaxlib's classes have a type of their own."""
    if id(method.real) not in RULES:
        return None
    return method if is_none(trace, instance) else bound_method(method, instance)


@rule_for_each(tree_util.safe_zip)
def zip_equally(function: Any, trace: Trace, *sequences: Value) -> Result:
    return run(trace, skeletons.zip_equally, Constant(function), *sequences)


@rule(skeletons.for_real)
def for_real(trace: Trace, *_: Value) -> None:
    raise Break(Reason.UNKNOWN_OPERAND, "a pytree that only JAX can judge")


@rule(skeletons.node_class)
def node_class(trace: Trace, tree: Value) -> Value:
    if type(tree) is Output and tree.adapter is not None:
        return NONE
    cls = trace.guard_type(tree)
    if array_adapter(tree) is not None:
        return NONE
    found = trace.class_value(cls)
    if cls in (tuple, list, dict, type(None)):
        return found
    if entries_of(trace, trace.embed(skeletons.REGISTERED)).get(trace, token_of(trace, found)):
        return found
    return found if is_subclass(trace, cls, tuple) and lookup(trace, cls, "_fields") else NONE


@rule(skeletons.method_called)
def method_called(trace: Trace, function: Value) -> Value:
    if trace.guard_type(function) is not operator.methodcaller:
        return NONE
    return Constant(skeletons.method_called(trace.guard_identity(function)))


@rule(skeletons.treedef_of)
def new_treedef(trace: Trace, skeleton: Value) -> Value:
    recipe = Recipe(skeletons.treedef_of, (skeleton.ref,), late=True)
    return Virtual(PyTreeDef, recipe, (skeleton,))


@rule(skeletons.skeleton_of)
def skeleton_of(trace: Trace, treedef: Value) -> Value | None:
    if trace.guard_type(treedef) is not PyTreeDef:
        return None
    if type(treedef) is Virtual:
        return treedef.parts[0]
    return trace.computed(skeletons.skeleton_of, treedef)


@rule_for_each(*_KEYS)
def new_key(cls: Any, trace: Trace, part: Value) -> Value | None:
    """A step of a path. One that holds a string or an int is a constant."""
    if trace.guard_type(part) not in (str, int):
        return None
    try:
        return Constant(cls(trace.guard_value(part)))
    except failures():
        return None


@rule_for_each(
    *[vars(cls)[field].fget for cls, field in _KEYS.items()],
    *[vars(cls)[name] for cls in _KEYS for name in ("__eq__", "__repr__", "__str__")],
)
def about_key(method: Any, trace: Trace, *args: Value) -> Value | None:
    if any(type(value) is Sourced and type(value.real) in _KEYS for value in args):
        return None
    reals = [value.real if value.cls in _KEYS else concrete(trace, value) for value in args]
    try:
        return lift(trace, method(*reals))
    except failures():
        return None
