"""What capture knows of an operation, apart from the call itself."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from graphlift.bytecode.code import Line
from graphlift.ir.types import ANYTHING, Type
from graphlift_sources import Source

if TYPE_CHECKING:
    from graphlift.ir.node import Node
    from graphlift.ir.prims import Prim


class Origin(NamedTuple):
    """Where an operation was in the program."""

    line: Line
    globals: dict[str, Any]
    module: str  # the path of the library's module that was running, such as "layers.0"
    frame: Any  # a snapshot of the call stack. The operations of one call share its `parent`.
    time: int  # the number of operations before it


class AmbientChange(NamedTuple):
    """Takes back and makes again a change to a library's state, such as its grad mode."""

    undo: Callable[[Any], object]  # It takes the operation's result, or None once that is dead.
    redo: Callable[[], object]


class Effects(NamedTuple):
    """What an operation may do besides giving its result. Each is an upper bound."""

    writes: Sequence[Node] = ()  # the operands whose elements it changes
    aliases: Sequence[Node] = ()  # the operands with which its result may share memory
    random: bool = False  # whether it reads and advances a random generator
    ambient: AmbientChange | None = None
    opaque: bool = False  # whether it has some further effect, which can't be taken back
    traps: bool = False  # whether floating-point errors raise, as only its library makes them
    may_raise: bool = True  # whether a call whose guards hold can still fail here


class Library(Protocol):
    """The part of an adapter that a graph needs."""

    name: str
    nests: bool
    warns: bool
    views: Container[str]

    def is_scalar_type(self, cls: type) -> bool: ...
    def copy(self, array: Any) -> Any: ...
    def prim(self, node: Node) -> Prim | None: ...
    def symbolic_shape(self, node: Node, shapes: dict[Node, Any], env: Any) -> Any: ...


class Facts:
    """One record for each recorded node, shared by all copies of it, which it thus identifies.

    The class attributes are defaults, which the recorder overwrites where it knows more.
    """

    library: Library | None = None  # None for Python's own arithmetic, and for taking a part
    source: Source | None = None  # of an input
    is_written = False  # whether it is an input whose memory the recorded call wrote to
    is_weight = False  # whether it is an input that a model keeps, and so the same on each call
    is_lazy = False  # whether it is an input with a pending conjugation or negation
    is_dead = False  # whether it is an output that only a variable holds, which is never read
    is_state = False  # whether it makes an array that an older object keeps, and the graph updates
    returned: Node | None = None  # the operand that the recorded call gave back as it was
    declared = Effects()  # as recorded; `Node.effects` adds what follows from the prim
    example: Type = ANYTHING  # the result's type in the recorded call
    is_typed = False  # whether its class, dtype and rank are the same on every call
    keeps_dtype = False  # whether its class and dtype are, so that a known shape makes it typed
    is_static = False  # whether all of its metadata is
    is_constant = False  # whether it is a scalar whose value is too
    steering: Sequence[Node] | None = None  # changing numbers that size it; None if data does
    shape: Any = None  # its symbolic shape, once that has been inferred
    infer: Callable[[Node], object] | None = None  # sets `shape`, if it can

    def __init__(self, recorded: Node | None, origin: Origin | None = None) -> None:
        self.recorded, self.origin = recorded, origin


UNKNOWN = Facts(None)  # of a node that a back end has added
UNKNOWN.declared = Effects(opaque=True)
