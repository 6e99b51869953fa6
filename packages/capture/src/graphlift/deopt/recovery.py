"""An error in a graph on a warm call: rebuild the program as it stood there, and raise it there."""

from __future__ import annotations

import dis
from typing import Any, NamedTuple

from graphlift.bytecode.code import code_of, is_ours
from graphlift.deopt.entries import State, flatten, unflatten
from graphlift.deopt.materialise import HeapEffects, Plan
from graphlift.deopt.resume import give_context, without_our_frames
from graphlift.interruptions import is_interruption
from graphlift.ir import Graph, Node
from graphlift.ir.codegen import progress_at
from graphlift.pristine import shield
from graphlift.trace.frames import Snapshot, outwards
from graphlift.trace.recipes import Recipe, pack
from graphlift_native import NULL, is_from_signal, resume
from graphlift_sources import Source

shield(globals())


class Recovery(NamedTuple):
    graph: Graph
    retries: dict[Node, Snapshot]  # for a region with a handler: before its call, which is repeated
    effects: HeapEffects
    twins: dict[Node, Node]  # if the code that runs is an equal graph's, ours for its nodes

    def frames_at_error(
        self, slots: list[Any], error: BaseException
    ) -> tuple[list[State], BaseException | None]:
        """Apply the effects that came before the error. Give the frames, and what they raise."""
        node, values = self._failing_node(error)
        retry = None if node is None or is_interruption(error) else self.retries.get(node)
        if node is None:  # The code doesn't say how far it got, so nothing impure may run again.
            operations = self.graph.parts()[1]
            node = next((one for one in operations if not one.is_pure), operations[0])

        def value_of(ref: Source | Node) -> Any:
            return ref.fetch(slots) if isinstance(ref, Source) else _value(ref, values, slots)

        assert node.origin is not None
        places, refs = flatten(retry or _needed(node.origin.frame))
        contents = Plan(self.effects, node.origin.time, Recipe(pack, tuple(refs))).run(value_of)
        slots.clear()
        frames = unflatten(places, iter(contents), NULL)
        if retry:
            return frames, None
        handled = [frame.handled for frame in frames if frame.handled is not None]
        give_context(error, handled[-1] if handled else None)
        return frames, error

    def _failing_node(self, error: BaseException) -> tuple[Node | None, dict[Node, Any]]:
        """The innermost of our nodes that was running, and the values that were live."""
        ours = {node.facts: self.twins.get(node, node) for node in self.twins or self.graph.nodes}
        failing = None
        values: dict[Node, Any] = {}
        for progress in list(progress_at(error)):
            node = progress.node
            while node.origin is None and node.op != "output":
                node = node.after  # What a back end added counts as the next recorded node.
            if (recorded := node.facts.recorded) is not None and recorded.facts in ours:
                failing = ours[recorded.facts]
                error.__traceback__ = without_our_frames(progress.inner)
                values |= {ours[n.facts]: v for n, v in progress.values.items() if n.facts in ours}
        return failing, values


def rest_of_runner(error: BaseException) -> Any:
    """Go on with a runner that was interrupted among its effects, and give its result.

    Each of its lines is one call. A signal is noticed once a C function has returned, and early in
    a Python function. So a call of the first kind is complete, and any other is made again, as is
    one whose result was lost.
    """
    entry: Any = error.__traceback__
    frame, inner = entry.tb_frame, entry.tb_next
    code, variables = frame.f_code, frame.f_locals
    line = [one for one in dis.get_instructions(code) if _line_of(one) == entry.tb_lineno]
    error.__traceback__ = inner
    in_handler = inner is not None and not is_ours(inner.tb_frame.f_code) and is_from_signal(error)
    has_returned = in_handler or (inner is None and not isinstance(error, MemoryError))
    is_done = has_returned and line[-1].opname == "POP_TOP"
    offset = line[-1].offset + 2 if is_done else line[0].offset
    slots = [variables.get(name, NULL) for name in code.co_varnames]
    return resume(code, frame.f_globals, offset, slots, None)


def _line_of(instruction: dis.Instruction) -> int | None:
    return instruction.positions.lineno if instruction.positions else None


def _value(wanted: Node, values: dict[Node, Any], slots: list[Any]) -> Any:
    """A value that the graph didn't keep is computed again, or is None if it can't be."""
    waiting = [wanted]
    while waiting:
        node = waiting[-1]
        if node in values:
            waiting.pop()
        elif node.facts.source is not None:
            values[node] = node.facts.source.fetch(slots)
        elif missing := [other for other in node.inputs if other not in values]:
            waiting += missing
        elif not node.is_pure or node.after is node or any(values[n] is None for n in node.inputs):
            values[node] = None
        else:
            values[node] = node.evaluate(values)
    return values[wanted]


def _needed(snapshot: Snapshot) -> Snapshot:
    """The snapshot without the parts of stacks that the error throws away."""
    unwound: list[Snapshot] = []
    for frame in outwards(snapshot):
        code = code_of(frame.real)
        unwound.append(frame._replace(slots=frame.slots[: code.size + code.depth_kept(frame.at)]))
        if code.handler(frame.at) is not None:
            break
    while len(unwound) > 1:
        outer = unwound.pop()
        unwound[-1] = unwound[-1]._replace(parent=outer)
    return unwound[0]
