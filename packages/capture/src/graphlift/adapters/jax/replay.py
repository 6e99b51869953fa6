"""What the node of a higher-order call runs: JAX's own function, on regions and real pytrees.

So JAX does all that depends on the transform: it maps axes, promotes carries, differentiates and
checks. It calls a `Slot` where the program gave a function, and the slot picks the region that was
traced for arguments of those types.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax._src.core import trace_state_clean
from jax._src.pjit import _infer_params_cached

Invoke = Callable[[Sequence[Any], Any], Any]  # It makes the call, given functions and operands.
_epochs = itertools.count()


def epoch() -> int:
    """It changes when JAX may trace a function again: with its settings, or as a cache is cleared.

    The number is kept in one of those caches, which any `clear_cache` empties.
    """
    entry = _infer_params_cached(epoch, None, None, None, None)
    if entry.pjit_params is None:
        entry.pjit_params = next(_epochs)
    return entry.pjit_params  # type: ignore[no-any-return]


class Tree(NamedTuple):
    """A pytree with holes, at `places` among its leaves."""

    treedef: Any
    leaves: Sequence[Any]
    places: Sequence[int]

    def filled(self, values: Sequence[Any]) -> Any:
        leaves = list(self.leaves)
        for at, value in zip(self.places, values, strict=True):
            leaves[at] = value
        return self.treedef.unflatten(leaves)


def hollowed(tree: Any) -> tuple[Tree, list[Any]]:
    """The tree with holes for its arrays, and those."""
    leaves, treedef = jax.tree.flatten(tree)
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)]
    others = [None if isinstance(leaf, jax.Array) else leaf for leaf in leaves]
    return Tree(treedef, others, places), [leaves[at] for at in places]


def types_of(values: Sequence[Any]) -> list[tuple[Any, Any, bool]]:
    return [(aval.shape, aval.dtype, aval.weak_type) for aval in map(jax.typeof, values)]


class Signature(NamedTuple):
    """What JAX gives a function: its arguments and the values of its keywords, as one tree."""

    tree: Tree
    keywords: tuple[str, ...]
    types: list[tuple[Any, Any, bool]]  # of the arrays

    def arrays_in(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any] | None:
        """None if the arguments don't fit. Other leaves are those that the call was given."""
        leaves, treedef = jax.tree.flatten((*args, *kwargs.values()))
        if treedef != self.tree.treedef or tuple(kwargs) != self.keywords:
            return None
        arrays = [leaves[at] for at in self.tree.places]
        return arrays if types_of(arrays) == self.types else None


class Untraced(Exception):
    """JAX has called the function in this slot with arguments for which it has no body."""

    def __init__(self, slot: Slot, signature: Signature) -> None:
        self.slot, self.signature = slot, signature


class Slot:
    """One function among a call's arguments.

    A function that JAX keeps a trace of is `kept`, and is given to JAX as it is once it is known
    to be harmless. Any other has a region for each signature.
    """

    def __init__(self, kept: weakref.ref[Any] | None) -> None:
        self.kept = kept
        self.python: Any = kept  # It gives the function whose Python JAX runs.
        self.is_vetted = False
        self.vetted: list[Signature] = []
        self.bodies: list[tuple[Signature, int, Tree]] = []  # with its region's number and result

    def function(self, regions: Sequence[Any], captured: Sequence[Sequence[Any]]) -> Any:
        if self.kept is not None and self.is_vetted:
            return self.kept()

        def body(*args: Any, **kwargs: Any) -> Any:
            for signature, at, result in self.bodies:
                if (arrays := signature.arrays_in(args, kwargs)) is not None:
                    return result.filled(regions[at](*arrays, *captured[at]))
            if any(signature.arrays_in(args, kwargs) is not None for signature in self.vetted):
                return self.python()(*args, **kwargs)
            tree, arrays = hollowed((*args, *kwargs.values()))
            raise Untraced(self, Signature(tree, tuple(kwargs), types_of(arrays)))

        return body


class Application:
    """A node's target. It takes the regions, the operands' leaves, and what regions capture."""

    def __init__(self, name: str, invoke: Invoke, slots: Sequence[Slot], operands: Tree) -> None:
        self.__name__, self.__module__ = name, "builtins"
        self._invoke, self._slots, self._operands = invoke, slots, operands
        self.places: Sequence[int] = ()  # of the arrays among the leaves of the result
        self._context: object = None

    def pin_context(self, leaves: Sequence[Any]) -> None:
        """Fail, in place of letting JAX trace a kept function in any other state than this one.

        Guards see to that for the program's calls, but a back end may trace at a time of its own.
        """
        self._context = epoch(), types_of(leaves)

    def result(self, regions: Sequence[Any], leaves: Sequence[Any], captured: Any) -> Any:
        is_staged = self._context and not trace_state_clean()
        if is_staged and self._context != (epoch(), types_of(leaves)):
            raise TypeError("JAX has not traced the function for these types and settings")
        functions = [slot.function(regions, captured) for slot in self._slots]
        return self._invoke(functions, self._operands.filled(leaves))

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        leaves = jax.tree.leaves(self.result(args[:-2], *args[-2:]))
        return tuple([leaves[at] for at in self.places])
