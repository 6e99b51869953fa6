"""Which operations may share one node of autograd's graph.

AOTAutograd makes a piece one node. A backward pass then runs all of it, with zeros for the gradient
of any other result, and frees all that it has saved. Nobody can tell, as long as each pass would
have visited either all of its operations or none.

A tensor *escapes* if the program can still reach it after the graph. An operation's *colour* is the
set of escaping tensors that it leads to in autograd's graph, and a piece has one colour. So a hook,
`retain_grad` and `autograd.grad` find the edges that they find in plain torch. The colours are read
off the autograd graph that the fake tensors have built.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from graphlift.extend import Node


class Colouring(NamedTuple):
    colours: Mapping[Node, int]
    visible: set[Node]  # the operations whose own result escapes


def colours_of(steps: Mapping[Node, Any], escapes: Iterable[Any]) -> dict[Node, int]:
    """Both give nodes of autograd's graph. A colour is a set of bits, and 0 if nothing escapes."""
    reached = {root: 1 << bit for bit, root in enumerate(dict.fromkeys(filter(None, escapes)))}
    for step in _users_first(list(reached)):
        for earlier in _operands(step):
            reached[earlier] = reached.get(earlier, 0) | reached[step]
    return {node: reached.get(step, 0) for node, step in steps.items()}


def _operands(step: Any) -> list[Any]:
    return [earlier for earlier, _ in step.next_functions if earlier is not None]


def _users_first(roots: list[Any]) -> list[Any]:
    order, seen = [], set()
    waiting = [(root, False) for root in roots]
    while waiting:
        step, is_done = waiting.pop()
        if is_done:
            order.append(step)
        elif step not in seen:
            seen.add(step)
            waiting += [(step, True), *[(earlier, False) for earlier in _operands(step)]]
    return order[::-1]
