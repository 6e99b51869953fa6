"""A compiled piece as data, and *linking*: making the function that a graph calls from that.

Linking needs no fake tensors and nothing of Inductor, whose imports take seconds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from graphlift.backends.fx.ambient import Modes
from graphlift.backends.fx.artifacts import Artifact, Runner
from graphlift.backends.fx.layouts import is_laid_out_as
from graphlift.backends.fx.scalars import is_ordinary
from graphlift.extend import ArraySpec, Node, Piece, SideExit, import_module

Code = Runner | Artifact  # what a compiler has made of a module
Loader = Callable[[Code], Runner]


class Call(NamedTuple):
    """From a piece's arguments to its code's.

    The arguments are one for each size, the tensors, any ints, and the floats.
    """

    code: Code
    sizes: list[tuple[str | None, int]]  # the method and the axis that read each; None for an int
    tensors: int
    ints: int
    in_power: list[bool]  # for each float
    # By position among the tensors:
    assumed: list[tuple[int, ArraySpec]]  # results of torch's own, whose layouts are checked
    detached: list[int]
    unversioned: list[int]

    def link(self, load: Loader) -> Runner:
        code, places, count, ints, in_power, assumed, detached, unversioned = self
        compiled, start, floats = load(code), len(places), len(in_power)

        def piece(*inputs: Any) -> Sequence[Any]:
            tensors, numbers = list(inputs[start : start + count]), inputs[len(inputs) - floats :]
            for at, spec in assumed:
                if not is_laid_out_as(tensors[at], spec):
                    raise SideExit
            if not all(map(is_ordinary, numbers, in_power)):
                raise SideExit
            for at in detached:
                tensors[at] = tensors[at].detach()
            for at in unversioned:
                tensors[at] = tensors[at].data
            sizes = [
                x if how is None else getattr(x, how)(axis)
                for x, (how, axis) in zip(inputs, places, strict=False)
            ]
            packed = [torch.tensor(numbers, dtype=torch.float64)] if floats else []
            return compiled(*sizes, *tensors, *packed)

        is_direct = not (places or floats or ints or assumed or detached or unversioned)
        return compiled if is_direct else piece


class Roles(NamedTuple):
    """Positions among a piece's arguments. Of any other tensor there it takes only a size."""

    read: list[int]
    written: list[int]
    snapshots: list[int]  # of those that it reads
    saved: list[int]  # by torch; the results are numbered on from the arguments
    gated: list[int]  # see `deferral.py`


class Gradients(NamedTuple):
    """For a piece whose result at `first` has a gradient. `backward.py` explains the rest."""

    first: int
    escaping: list[int]  # the results with a gradient that the program can reach
    copied: list[int]
    optional: set[int]
    roles: Roles | None  # None if it can't run again
    device: str


class Floats(NamedTuple):
    """The prologue that computes a piece's floats: see `vectorisation.py`."""

    code: Code
    members: list[Node]  # with the piece's
    kept: int  # of the piece's arguments
    tensors: list[Node]
    given: list[Node]
    constants: list[float]
    operands: list[int]  # This and what follows are places in the vector.
    wanted: list[int]
    held: dict[Node, int]

    def link(self, piece: Piece, load: Loader) -> Piece:
        compute, rest, fixed, wanted = load(self.code), piece.function, self.constants, self.wanted
        start, end, held = self.kept, self.kept + len(self.tensors), list(self.held.values())
        index = torch.tensor(self.operands, dtype=torch.int64, device="cpu")

        def function(*args: Any) -> Sequence[Any]:
            try:
                known = torch.tensor([*map(float, args[end:]), *fixed], dtype=torch.float64)
            except OverflowError:  # An int has no float.
                raise SideExit from None
            values = compute(*args[start:end], known, index)[0].tolist()
            if not math.isfinite(sum(values)):
                raise SideExit
            results = rest(*args[:start], *[values[at] for at in wanted])
            return (*[values[at] for at in held], *results)

        args = [*piece.args[:start], *self.tensors, *self.given]
        results = [*self.held, *piece.results]
        return piece._replace(members=self.members, function=function, args=args, results=results)


class Blueprint(NamedTuple):
    """The fields of a `Piece`, and the layers of its function from the inside out."""

    members: list[Node]
    args: list[Node]
    results: list[Node]
    kept: list[Node]
    is_atomic: bool
    call: Call
    gradients: Gradients | None = None
    floats: Floats | None = None

    def link(self, load: Loader) -> Piece:
        """The thread must be in the piece's modes."""
        function = self.call.link(load)
        piece = Piece(self.members, function, self.args, self.results, self.kept, self.is_atomic)
        if self.gradients is not None:
            backward = import_module("graphlift.backends.fx.backward")
            piece = piece._replace(function=backward.Differentiable(piece, self.gradients))
        return piece if self.floats is None else self.floats.link(piece, load)


class Advice(NamedTuple):
    """What planning needs besides the graph. Nodes are given by their positions."""

    modes: list[Modes]  # on entry, and after each change
    cuts: list[int]  # where a piece must start, so that repeated parts are equal
    foreign: list[int]  # those that a replica has only stand-ins for


class Plan(NamedTuple):
    blueprints: list[Blueprint]
    left: dict[Node, str]  # why torch runs an operation, if it is in no piece
