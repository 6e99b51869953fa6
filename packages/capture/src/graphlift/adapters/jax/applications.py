"""A call of one of JAX's higher-order functions, as one node.

The call is made abstractly, again and again. Each time that JAX calls a function with arguments of
new types, the attempt ends, and the function is traced for them. So nothing here knows a transform.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
from jax._src.core import jaxprs_in_params

from graphlift import limits
from graphlift.adapters.jax import kept
from graphlift.adapters.jax.arrays import JAX
from graphlift.adapters.jax.bodies import FIXED, Body, fixed_output, trace_body
from graphlift.adapters.jax.escapes import has_older_twin, may_escape
from graphlift.adapters.jax.operands import Operands, tree_value, value_of
from graphlift.adapters.jax.replay import (
    Application,
    Invoke,
    Signature,
    Slot,
    Tree,
    Untraced,
    epoch,
    hollowed,
)
from graphlift.interp.machine import Machine
from graphlift.interp.registry import Result
from graphlift.interruptions import failures, is_interruption
from graphlift.recorder.inputs import guard_ambient
from graphlift.recorder.operands import node_of
from graphlift.recorder.operations import OperationFailed, real_of
from graphlift.regions.results import record_regions
from graphlift.regions.speculation import refusal
from graphlift.trace.frames import Frame
from graphlift.trace.keys import is_value_type
from graphlift.trace.values import NUMBERS, Output, Value, Virtual

_FOLDER = os.path.join(os.path.dirname(jax.__file__), "")


class Transform(NamedTuple):
    name: str
    invoke: Invoke
    keeps_traces: bool  # whether JAX traces a function only once for each signature
    derivatives: int = 0  # that it takes of its functions, beyond those that are taken of it
    explore: Invoke | None = None  # It calls the functions that only such a derivative would.


def guard_state(trace: Machine) -> None:
    """Before the first look at a higher-order call's arguments."""
    guard_ambient(trace, JAX)
    if jax.config.jax_disable_jit:
        raise refusal("jit is disabled")


class Derivatives:
    """How many are taken of the function that is being traced."""

    count = 0


class _Outermost:
    """The frame that makes the call whose functions are being traced."""

    frame: Frame | None = None


def _refuse_if_escaping(trace: Machine, function: Virtual) -> None:
    frame = trace.state(_Outermost).frame
    if frame is None or may_escape(trace, function, frame):
        raise refusal("JAX keeps its trace, and it is a new function that is used again later")
    if has_older_twin(function):
        raise refusal("JAX may have kept its trace of an equal method")


class _Known(weakref.WeakKeyDictionary[Virtual, list[tuple[str, Body, list[Any]]]]):
    """The traces that JAX would reuse within one body, with the values that they read."""


class Recorder:
    """For one call."""

    def __init__(
        self, trace: Machine, transform: Transform, functions: Sequence[Value], operands: Operands
    ) -> None:
        self._trace, self._transform, self._operands = trace, transform, operands
        self._functions: dict[Slot, Value] = {}
        self._bodies: list[Body] = []
        self.has_traced = False  # whether JAX has got as far as to call a function
        for function in functions:
            is_older = transform.keeps_traces and type(function) is not Virtual
            self._functions[Slot(kept.reference_to(trace, function) if is_older else None)] = (
                function
            )
        self.slots = list(self._functions)
        self._application = Application(transform.name, transform.invoke, self.slots, operands.tree)

    def record(self) -> Result:
        trace, outermost = self._trace, self._trace.state(_Outermost)
        before = outermost.frame
        if trace.speculating is None:
            outermost.frame = trace.frame
        try:
            return self._record()
        finally:
            outermost.frame = before

    def _record(self) -> Result:
        trace, older = self._trace, [slot for slot in self.slots if slot.kept]
        jaxpr, result = self._settle()
        if not all(slot.is_vetted for slot in older):
            for slot in older:
                slot.is_vetted = True
            jaxpr, result = self._settle()
        if older and _runs_python(jaxpr, trace.state(Derivatives).count > 0):
            raise refusal("it has an effect, or calls back into Python")
        others = [leaf for at, leaf in enumerate(result.leaves) if at not in result.places]
        if not result.places or not all(is_value_type(type(leaf)) for leaf in others):
            raise refusal("it returns no array, or an object that is no array, number or string")
        if others and any(not isinstance(real, jax.Array) for real in self._inputs()):
            raise refusal("it may return a number that changes")
        if older:
            trace.guard_value(trace.ambient(epoch))
            self._application.pin_context([value.real for value in self._operands.inputs])
        for slot in older:
            trace.guard_identity(self._functions[slot])
        self._application.places = result.places
        outputs = dict(zip(result.places, self._add_node(len(result.places)), strict=True))
        leaves = [outputs.get(at) or value_of(trace, leaf) for at, leaf in enumerate(result.leaves)]
        return tree_value(trace, result.treedef, leaves)

    def _inputs(self) -> list[Any]:
        captured = [real_of(self._trace, node) for body in self._bodies for node in body.captured]
        return [*[value.real for value in self._operands.inputs], *captured]

    def _settle(self) -> tuple[Any, Tree]:
        """The call's jaxpr and its result, once every function has been traced."""
        for _ in range(limits.NESTING):
            try:
                return self._attempt()
            except Untraced as untraced:
                slot, signature = untraced.slot, untraced.signature
            except failures():
                raise refusal("it raises") from None
            if slot not in self._functions:
                raise refusal("a function within it is called with other types than expected")
            self.has_traced = True
            if self._may_hide_a_number(signature):
                raise refusal("JAX hands it a number that may change")
            if slot.kept is not None:
                kept.vet(self._trace, slot.python(), signature)
                slot.vetted.append(signature)
                continue
            derivatives = self._trace.state(Derivatives)
            derivatives.count += self._transform.derivatives
            try:
                body = self._body(self._functions[slot], signature)
            finally:
                derivatives.count -= self._transform.derivatives
            slot.bodies.append((signature, len(self._bodies), body.result))
            self._bodies.append(body)
        raise refusal("it is called with too many kinds of argument")

    def _may_hide_a_number(self, signature: Signature) -> bool:
        """A changing number can't be followed from one function to another, or into a copy."""
        given = {type(leaf) for leaf in signature.tree.leaves if isinstance(leaf, int | float)}
        if len(self.slots) == 1:
            given.difference_update(NUMBERS)
        return bool(given) and any(type(real) in NUMBERS for real in self._inputs())

    def _attempt(self) -> tuple[Any, Tree]:
        inputs, arrays = hollowed(self._inputs())
        found, explore = [], self._transform.explore

        def call(*tracers: Any) -> list[Any]:
            rest = iter(inputs.filled(tracers))
            leaves = [next(rest) for _ in self._operands.inputs]
            captured = [[next(rest) for _ in body.captured] for body in self._bodies]
            regions = [body.region for body in self._bodies]
            if explore is not None:
                functions = [slot.function(regions, captured) for slot in self.slots]
                explore(functions, self._operands.tree.filled(leaves))
            tree, results = hollowed(self._application.result(regions, leaves, captured))
            found.append(tree)
            return results

        return jax.make_jaxpr(call)(*arrays), found[0]

    def _body(self, function: Value, signature: Signature) -> Body:
        trace, name, operands = self._trace, self._transform.name, self._operands
        if not self._transform.keeps_traces:
            return trace_body(trace, function, signature, operands.passed, operands.values)
        assert type(function) is Virtual
        _refuse_if_escaping(trace, function)
        known = trace.state(_Known).setdefault(function, [])
        for other, body, _ in known:
            is_whole = all(node.after is not node for node in body.captured)
            if other == name and body.signature == signature and is_whole:
                return body
        body = trace_body(trace, function, signature, operands.passed, operands.values)
        known.append(
            (name, body, [trace.outputs[n]() for n in body.captured if n in trace.outputs])
        )
        return body

    def _add_node(self, count: int) -> list[Output]:
        trace, bodies = self._trace, self._bodies
        leaves = tuple([node_of(trace, value) for value in self._operands.inputs])
        captured = tuple([tuple(body.captured) for body in bodies])
        call = self._application, *[body.region for body in bodies], leaves, captured
        try:
            outputs = record_regions(trace, call, [b.traced for b in bodies], [FIXED] * count, JAX)
        except OperationFailed as failed:
            if is_interruption(failed.args[0]):
                raise
            raise refusal("it raises") from None
        outputs[0].ref.args[0].facts.is_static = True
        return [fixed_output(trace, output) for output in outputs]


def _runs_python(closed: Any, is_differentiated: bool) -> bool:
    """Whether a trace that JAX has kept has an effect, or may yet call the program's functions."""
    equations = list(_equations(closed.jaxpr))
    if is_differentiated and any(map(_has_programs_rule, equations)):
        return True
    return bool(closed.effects) or any("callback" in one.primitive.name for one in equations)


def _has_programs_rule(equation: Any) -> bool:
    """JAX runs a custom rule only when it takes the derivative. Its own, as of `relu`, are pure."""
    if equation.primitive.name != "custom_jvp_call":
        return bool(equation.primitive.name == "custom_vjp_call")
    try:
        parts = equation.params["call_jaxpr"].jaxpr, equation.params["jvp_jaxpr_fun"]
        return not all(part.debug_info.func_filename.startswith(_FOLDER) for part in parts)
    except (AttributeError, KeyError):
        return True


def _equations(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner)
