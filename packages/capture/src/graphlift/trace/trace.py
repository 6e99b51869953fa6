"""One capture's record: the guards that it needs, its graph, and its effects."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Hashable, Sized
from types import FunctionType
from typing import Any, Protocol, TypeVar

import graphlift_guards as guards
import graphlift_sources as sources
from graphlift import limits
from graphlift.arrays.adapter import ADAPTERS, adapter_of, is_writable_value
from graphlift.arrays.shapes.inference import Inference
from graphlift.bytecode.code import Line
from graphlift.ir import Graph, Node
from graphlift.reasons import Break, FinishFrame, GraphCaptureError, Reason, Stop
from graphlift.trace.frames import Frame, Snapshot
from graphlift.trace.policy import SCALARS, Policy
from graphlift.trace.recipes import Action, Journal, Recipe
from graphlift.trace.values import ATOMS, UNBOUND, Constant, Output, Sourced, Value, Virtual
from graphlift_sources import Source

Items = TypeVar("Items", bound=Sized)
State = TypeVar("State")
PathOf = Callable[["Trace", Any], str]
_IMMUTABLE_TYPE = 1 << 8
_flags = type.__dict__["__flags__"].__get__


def is_frozen(cls: type) -> bool:
    """Whether the class's members can never change."""
    return bool(_flags(cls) & _IMMUTABLE_TYPE)


class CallState:
    """A kind of `Trace.state` that a summarised call may use. Any other rules the summary out."""

    __slots__ = ()

    def agrees(self, trace: Trace) -> bool:
        """Whether the call that left this state would act alike in that trace, and add nothing."""
        return True


class _States(dict[type, Any]):
    def __missing__(self, cls: type) -> Any:
        return self.setdefault(cls, cls())


class _StateOf(Protocol):
    def __call__(self, cls: type[State], /) -> State: ...


class Trace:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.frame: Frame = None  # type: ignore[assignment]
        self.steps = 0
        self.walked = 0
        self.alert: Reason | None = None  # set from outside the loop, to end the segment early
        self.alert_after_node: Reason | None = None  # likewise, once one more is recorded
        self.is_watched = False  # whether a report wants the frames that each guard is made in
        self.is_self_contained = True  # whether it would go alike under any callers' frames
        # What it assumes
        self.guards = guards.GuardSet()
        self.values: dict[Source, Sourced] = {}
        self.members: dict[tuple[Any, ...], Value | None] = {}  # class members, by id and name
        self.finders: dict[int, Any] = {}  # by a class's id, the rule for its `__getattribute__`
        self.classes: dict[int, Value] = {}
        self._embedded: dict[int, Sourced] = {}  # what `embed` has given, by the real object's id
        self.shadows: dict[tuple[int, str], Any] = {}  # by the real object's id, and family
        # What replayed calls have read, by source and family: its id, and a shadow's `had_items`.
        self.unshadowed: dict[tuple[Source, str], tuple[int, bool | None]] = {}
        # The items of lists whose index isn't fixed, though it hasn't changed. None if it must be.
        self.free_indices: list[Source] | None = None
        self.keys: dict[int, Value] = {}  # the values behind keys that are compared by identity
        self.readings: list[Sourced] = []  # of ambient state
        self.adapters: set[Any] = set()  # those whose ambient state is guarded
        # What it computes
        self.graph = Graph()
        self.time = 0
        self.impure = False
        self.speculating: Any = None  # set while the body of `cond` or `while_loop` is traced
        self.inputs: dict[Node, Sourced] = {}
        self.outputs: dict[Node, Any] = {}  # weak references to the values of nodes
        self.written_memory: set[Hashable] = set()
        self.undo: list[Callable[[], Any]] = []  # restores the state of array libraries
        self.sizes: dict[Source, Any] = {}  # the expressions of ints that the shape rules know
        self.inference = Inference(self.graph)
        self.retries: dict[Node, Snapshot] = {}  # where CPython starts over if a region raises
        self.data_sizes: dict[tuple[Node, int], Value] = {}  # sizes that only the graph knows
        self.marked: dict[Any, str] = {}  # symbols that must stay free, with their names
        self.refusal: GraphCaptureError | None = None  # raised in place of finishing the call
        # What it changes
        self.actions: list[Action] = []
        self.journals: list[tuple[Source, Journal]] = []
        self.class_writes: dict[str, dict[int, Value | None]] = {}
        self.held: list[Any] = []  # values that an effect needs, whatever the program drops
        self.updated: Value = UNBOUND  # the result of the latest update: see `threads.py`
        # What one module remembers during this trace: an instance of its class, made on demand.
        self.states = _States()
        self.state: _StateOf = self.states.__getitem__
        self.outer_exception = self.ambient(sys.exception)

    def scope_of(self, module: Sourced, path_of: PathOf) -> str:
        """The `scope` of a frame that runs a library's module."""
        return path_of(self, module.real)

    def guard_presence(self) -> None:
        """At the end: a value that nothing else guards must at least be there."""
        for value in self.values.values():
            if not value.checked:
                self.require(guards.Present(value.source))

    def require(self, guard: Any) -> None:
        frame = self.frame
        if frame is not None and frame.code.hidden:
            frame = frame.visible()
        self.guards.add(guard, frame and tuple.__new__(Line, (frame.real, frame.at)))

    def walk(self, items: Items) -> Items:
        """For a recursion into containers. With shared parts, a small one has very many paths."""
        self.walked += len(items)
        if self.walked > limits.WALKED_ITEMS + limits.WALKED_PER_NODE * self.time:
            raise Break(Reason.LIMIT, "too many items in nested containers")
        return items

    def line(self) -> Line:
        frame = self.frame.visible()
        return Line(frame.real, frame.at)

    def refuse(self, reason: str, remedy: str, line: Line | None = None) -> None:
        """End the call with an error that the user has asked for."""
        if self.refusal is None:
            place = str(line or self.line())
            self.refusal, self.alert = GraphCaptureError(place, reason, remedy), Reason.LIMIT

    def before_effect(self, adapter: Any, operation: Any, args: Any) -> None:
        """An impure operation is about to run. A trace that must leave nothing behind can break."""

    def shape_env(self) -> Any:
        env = self.graph.shape_environment()
        if env.on_guard is None:
            env.on_guard, env.on_fixed = self.require, self._fixed
        return env

    def _fixed(self, symbol: Any) -> None:
        if symbol in self.marked:
            size = self.graph.shape_env.hint(symbol)
            self.refuse(
                f"{self.marked[symbol]} is marked as dynamic, but this fixes it to {size}",
                f"Only the range min={size}, max={size} would work. Mark it so, unless this line "
                "can be made to take any size.",
            )

    def sourced(self, source: Source, real: Any) -> Sourced:
        """The one value of this source. If nothing else guards it, it must at least be there."""
        value = self.values.get(source)
        if value is None:
            cls = type(real)
            dynamic = cls in SCALARS and self.policy.is_dynamic_scalar(
                source, cls, self._is_setting
            )
            value = self.values[source] = Sourced(source, real, dynamic)
        return value

    def _is_setting(self, source: Source) -> bool:
        """Whether a library's module holds it, or a function does, as a default or in a closure."""
        while source.inputs:
            owner = self.values.get(source := source.inputs[0])
            cls = type(owner and owner.real)
            if cls is FunctionType or any(one.forward_method(cls) for one in ADAPTERS):
                return True
        return False

    def known(self, source: Source, real: Any) -> Sourced:
        """`sourced`, for a source that other guards prove to be there."""
        value = self.sourced(source, real)
        value.checked = True
        return value

    def embed(self, real: Any) -> Sourced:
        """A mutable object that is held strongly, such as a module's globals."""
        value = self._embedded.get(id(real))
        if value is None:
            value = self.known(sources.constant(real), real)
            value.cls, value.specialised = type(real), True
            self._embedded[id(value.real)] = value
        return value

    def ambient(self, function: Callable[..., Any], *args: Any) -> Sourced:
        source = sources.ambient(function, *args)
        if source not in self.values:
            self.readings.append(self.known(source, function(*args)))
        return self.values[source]

    def computed(self, function: Callable[..., Any], *operands: Value) -> Sourced:
        """A pure C function of sourced values and constants, as the guard pass computes it."""
        real = function(*[operand.real for operand in operands])
        return self.sourced(sources.computed(function, *map(source_of, operands)), real)

    def guard_type(self, value: Value) -> Any:
        """The value's type, guarded."""
        cls = value.cls
        if cls is None:
            if type(value) is not Sourced:
                raise Break(Reason.DATA_DEPENDENT_METADATA)
            cls = value.cls = type(value.real)
            value.checked = True
            self.require(guards.TypeIs(value.source, cls))
        return cls

    def guard_value(self, value: Value) -> Any:
        """The real value of an immutable value with no mutable parts, guarded."""
        if type(value) is Sourced:
            if not value.specialised:
                self._specialise(value)
        elif type(value) is Output:
            raise Break(Reason.ARRAY_DATA)
        elif type(value) is Virtual:
            raise Break(Reason.CHANGING_VALUE, "it is new on each call")
        return value.real

    def guard_identity(self, value: Value) -> Any:
        """The real object, guarded by identity."""
        if type(value) is Sourced:
            if not value.specialised:
                value.specialised = value.checked = True
                self.require(guards.Is(value.source, value.real))
                cls = type(value.real)
                if is_frozen(cls):  # Other objects can be given another class.
                    value.cls = cls
        elif type(value) is not Constant:
            raise Break(Reason.UNKNOWN_OPERAND, "an object that is new on each call")
        return value.real

    def class_value(self, cls: type) -> Value:
        """A class that guards have already tied to what the program holds."""
        value = self.classes.get(id(cls))
        if value is None:
            if is_frozen(cls):
                value = Constant(cls)
            else:
                value = self.known(sources.weak(cls), cls)
                value.specialised = True
            self.classes[id(cls)] = value
        return value

    def act(self, recipe: Recipe, *values: Value) -> Action:
        """Make a call among the segment's effects. `values` are those that it needs."""
        self.held += values
        self.actions.append(Action(recipe, self.time))
        return self.actions[-1]

    def _specialise(self, value: Sourced) -> None:
        real, cls = value.real, type(value.real)
        if value.node is not None and not value.node.facts.is_static:
            self._guard_layout(value, value.node.facts.shape)
            return
        if cls in SCALARS:
            self._refuse_if_restless(value.source)
        if value.dynamic and self.is_at_restless_line():
            raise self.restless_decision()
        if value.source in self.sizes:
            self.shape_env().specialise(self.sizes[value.source])
        else:
            if cls not in ATOMS and is_writable_value(cls):
                self.require(guards.Is(value.source, real))
                real = copy.deepcopy(real)
            self.require(guards.Equals(value.source, real))
            if self.marked and cls is not bool:  # A string or a float may spell out a size.
                for part in sources.walk([value.source]):
                    if self.sizes.get(part) in self.marked:
                        self._fixed(self.sizes[part])
        value.specialised = value.checked = True
        value.dynamic, value.cls = False, cls
        if real is None or cls is bool or (cls is int and -5 <= real <= 256):
            value.ref = real  # There is only one such object, so it needn't be fetched.

    def is_at_restless_line(self) -> bool:
        """Whether this instruction's guards on numbers have failed in many different ways."""
        return bool(self.policy.restless_lines) and self.line() in self.policy.restless_lines

    def refuse_at_restless_line(self, what: str) -> None:
        if self.is_at_restless_line():
            raise Break(Reason.CHANGING_VALUE, what)

    def restless_decision(self) -> Stop:
        """It steers a loop or a recursion, which would be unrolled anew after a break."""
        stop = Break if self.frame.code.hidden else FinishFrame
        return stop(Reason.CHANGING_VALUE, "the number of iterations")

    def _refuse_if_restless(self, source: Source) -> None:
        policy = self.policy
        if policy.changes.get(source, 0) >= limits.CHANGES_BEFORE_BREAK and policy.may_break:
            raise Break(Reason.CHANGING_VALUE, policy.readable(source))

    def _guard_layout(self, array: Sourced, shape: tuple[Any, ...]) -> None:
        """Fix the sizes and the strides of an input whose sizes were free."""
        adapter = adapter_of(array.cls)
        assert adapter is not None
        self.refuse_at_restless_line("a size")
        for axis in range(len(array.real.shape)):
            self._refuse_if_restless(sources.array_size(array.source, axis))
        for size in shape:
            self.shape_env().specialise(size)
        for guard in adapter.guard(array.source, array.real, ()):
            self.require(guard)


def source_of(value: Value) -> Source:
    """A source for a constant or a sourced value."""
    return value.source if type(value) is Sourced else sources.constant(value.real)
