"""The C code behind JAX's pytrees, written in Python so that it can be interpreted.

A *skeleton* is a `PyTreeDef` as plain data: None for a leaf, and for a node its class, its
auxiliary data and a tuple of its children's skeletons. These functions take real objects, since
CPython goes on with them after a break. Whatever is wrong with a tree is left to JAX to word.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jax._src.tree_util import _registry
from jax.tree_util import DictKey, GetAttrKey, PyTreeDef, SequenceKey, default_registry

Skeleton = Any
REGISTERED: dict[type, Any] = _registry
_NONE, _END = type(None), object()
_LEAF = default_registry.flatten(0)[1]


# Each of these five has a rule.


def for_real(function: Callable[..., Any], *args: Any) -> Any:
    """A break."""
    return function(*args)


def node_class(tree: Any) -> type | None:
    """None for a leaf."""
    cls = type(tree)
    return (
        cls if cls in REGISTERED or (issubclass(cls, tuple) and hasattr(cls, "_fields")) else None
    )


def method_called(function: Any) -> str | None:
    """The name of the method, if the function is a `methodcaller` with no arguments."""
    if type(function) is not operator.methodcaller:
        return None
    make, args = tuple[Any, ...](function.__reduce__())[:2]
    return args[0] if make is operator.methodcaller and len(args) == 1 else None


def treedef_of(skeleton: Skeleton) -> Any:
    if skeleton is None:
        return _LEAF
    cls, aux, children = skeleton
    data = cls, list(aux) if cls is dict else aux
    return PyTreeDef.from_node_data_and_children(default_registry, data, map(treedef_of, children))


def skeleton_of(treedef: Any) -> Skeleton:
    if (data := treedef.node_data()) is None:
        return None
    cls, aux = data
    return cls, tuple(aux) if cls is dict else aux, tuple(map(skeleton_of, treedef.children()))


# Taking a tree apart


def _open(tree: Any, cls: Any) -> tuple[Iterable[Any], Any]:
    """A node's children and auxiliary data."""
    if cls is dict:
        keys = _sorted_keys(tree)
        return [tree[key] for key in keys], keys
    if cls is _NONE:
        return (), None
    if cls is tuple or cls is list or cls not in REGISTERED:
        return tree, None
    split = REGISTERED[cls].to_iter
    parts = getattr(tree, name)() if (name := method_called(split)) else split(tree)
    if type(parts) is tuple and len(parts) == 2:
        return parts
    return for_real(default_registry.flatten_one_level, tree)  # type: ignore[no-any-return]


def _sorted_keys(tree: dict[Any, Any]) -> tuple[Any, ...]:
    try:
        return tuple(sorted(tree))
    except Exception:
        pass
    return tuple(for_real(default_registry.flatten, dict.fromkeys(tree))[1].node_data()[1])


def _holds(verdict: Any) -> bool:
    """What JAX makes of the result of an `is_leaf`."""
    if type(verdict) is bool:
        return verdict
    return bool(for_real(default_registry.flatten, (), lambda _: verdict)[0])


def take_apart(tree: Any, leaves: list[Any], is_leaf: Any = None) -> Skeleton:
    """Append the tree's leaves."""
    cls = None if is_leaf is not None and _holds(is_leaf(tree)) else node_class(tree)
    if cls is None:
        leaves.append(tree)
        return None
    children, aux = _open(tree, cls)
    return cls, aux, tuple([take_apart(child, leaves, is_leaf) for child in children])


def flatten(registry: Any, tree: Any, is_leaf: Any = None) -> Any:
    if registry is not default_registry or not (is_leaf is None or callable(is_leaf)):
        return for_real(registry.flatten, tree, is_leaf)
    leaves: list[Any] = []
    return leaves, treedef_of(take_apart(tree, leaves, is_leaf))


def _take_apart_with_path(tree: Any, path: Any, pairs: list[Any], is_leaf: Any) -> Skeleton:
    cls = None if is_leaf is not None and _holds(is_leaf(path, tree)) else node_class(tree)
    if cls is None:
        pairs.append((path, tree))
        return None
    keyed: Any
    if cls is dict:
        children, aux = _open(tree, cls)
        keyed = zip([DictKey(key) for key in aux], children, strict=True)
    elif cls is tuple or cls is list or cls is _NONE:
        keyed, aux = [(SequenceKey(at), child) for at, child in enumerate(tree or ())], None
    elif cls not in REGISTERED and len(tree._fields) == len(tree):
        keyed, aux = zip([GetAttrKey(name) for name in tree._fields], tree, strict=True), None
    else:  # Only the registry in C knows a registered class's keys.
        keyed, aux = for_real(default_registry.flatten_one_level_with_keys, tree)
    parts = [_take_apart_with_path(child, (*path, key), pairs, is_leaf) for key, child in keyed]
    return cls, aux, tuple(parts)


def flatten_with_path(registry: Any, tree: Any, is_leaf: Any = None) -> Any:
    if registry is not default_registry or not (is_leaf is None or callable(is_leaf)):
        return for_real(registry.flatten_with_path, tree, is_leaf)
    pairs: list[Any] = []
    return pairs, treedef_of(_take_apart_with_path(tree, (), pairs, is_leaf))


def _fits(skeleton: Skeleton, tree: Any, subtrees: list[Any]) -> bool:
    """Append what the tree has at the skeleton's leaves, last first as JAX goes."""
    if skeleton is None:
        subtrees.append(tree)
        return True
    cls, aux, parts = skeleton
    if node_class(tree) is not cls:
        return False
    found, other = _open(tree, cls)
    children = tuple(found)
    if len(children) != len(parts) or (aux is not other and aux != other):
        return False
    at = len(parts) - 1
    while at >= 0 and _fits(parts[at], children[at], subtrees):
        at -= 1
    return at < 0


def flatten_up_to(treedef: Any, tree: Any) -> Any:
    subtrees: list[Any] = []
    if _fits(skeleton_of(treedef), tree, subtrees):
        return subtrees[::-1]
    return for_real(treedef.flatten_up_to, tree)


# Putting one together


def _close(cls: Any, aux: Any, children: list[Any]) -> Any:
    if cls is dict:
        return dict(zip(aux, children, strict=True))
    if cls is tuple or cls is list:
        return cls(children)
    if cls is _NONE:
        return None
    return REGISTERED[cls].from_iter(aux, tuple(children)) if cls in REGISTERED else cls(*children)


def put_together(skeleton: Skeleton, take: Callable[[], Any]) -> Any:
    """`take()` gives each leaf."""
    if skeleton is None:
        return take()
    cls, aux, parts = skeleton
    return _close(cls, aux, [put_together(part, take) for part in parts])


def from_leaves(skeleton: Skeleton, leaves: Iterable[Any]) -> Any:
    return put_together(skeleton, iter(leaves).__next__)


def unflatten(treedef: Any, leaves: Any) -> Any:
    """JAX is always one leaf ahead of the nodes that it makes."""
    if not hasattr(type(leaves), "__iter__"):
        return for_real(treedef.unflatten, leaves)
    rest: Iterator[Any] = iter(leaves)
    ahead, count = next(rest, _END), 0

    def take() -> Any:
        nonlocal ahead, count
        if ahead is _END:
            for_real(_miscount, treedef, count)
        leaf, ahead, count = ahead, next(rest, _END), count + 1
        return leaf

    tree = put_together(skeleton_of(treedef), take)
    if ahead is not _END:
        for_real(_miscount, treedef, count + 1)
    return tree


def _miscount(treedef: Any, count: int) -> None:
    default_registry.flatten([0] * treedef.num_leaves)[1].unflatten([0] * count)


# Questions about a structure


def _count(skeleton: Skeleton) -> int:
    return 1 if skeleton is None else sum([_count(part) for part in skeleton[2]])


def num_leaves(treedef: Any) -> int:
    return _count(skeleton_of(treedef))


def equal(treedef: Any, other: Any) -> Any:
    if type(other) is not PyTreeDef:
        return for_real(treedef.__eq__, other)
    return skeleton_of(treedef) == skeleton_of(other)


def not_equal(treedef: Any, other: Any) -> Any:
    if type(other) is not PyTreeDef:
        return for_real(treedef.__ne__, other)
    return skeleton_of(treedef) != skeleton_of(other)


def zip_equally(function: Any, *sequences: Any) -> Any:
    """JAX's `safe_zip`."""
    are_plain = all(type(one) in (tuple, list) for one in sequences)
    if are_plain and len({len(one) for one in sequences}) == 1:
        return list(zip(*sequences, strict=True))
    return for_real(function, *sequences)
