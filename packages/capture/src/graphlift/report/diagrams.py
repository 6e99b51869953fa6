"""What is drawn: each graph, in parts that fit a screen or two, and how the segments link."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from xml.etree.ElementTree import Element

from graphlift.report import parts, wording
from graphlift.report.drawing import Box, draw
from graphlift.report.markup import tag
from graphlift.report.wording import brief, counted

_SMALLEST_PART, _LARGEST_PART = 20, 48
_ENDS = {"return": "return", "raise": "raise", "plain": "plain Python"}

Anchor = Callable[[parts.Place | None], str | None]  # the id of a place's line, if it is listed


def flow(segments: Sequence[parts.Segment], prefix: str, anchor: Anchor) -> Element:
    """The call, each segment, each break between segments, and the ways in which a call ends."""
    boxes: dict[object, Box] = {"call": Box("end call", "call", "", "The call", {})}
    links: list[tuple[object, object]] = []
    for segment in segments:
        number = segment.number
        size = f"{counted(segment.runs, 'run')}, {counted(segment.operations, 'operation')}"
        target = {"data_goto": f"{prefix}-s{number}"}
        tooltip = f"From {wording.start_of(segment)}"
        boxes[number] = Box("segment", f"segment {number}", size, tooltip, target)
        links += [("call", number)] if segment.first else []
        last: object = number
        if (stop := segment.stop) is not None:
            last = stop.place, tuple(segment.next)
            target = {"data_goto": anchor(stop.place) or ""}
            boxes.setdefault(last, Box("break", "break", brief(stop.place), stop.reason, target))
            links.append((number, last))
        links += [(last, following) for following in segment.next]
        links += [(last, segment.ending)] if segment.ending in _ENDS else []
    for ending in sorted({segment.ending for segment in segments} & {*_ENDS}):
        boxes[ending] = Box("plain" if ending == "plain" else "end", _ENDS[ending], "", "", {})
    order = _downstream(list(boxes), links)
    at = {key: position for position, key in enumerate(order)}
    arrows = [(at[start], at[end]) for start, end in links if end in at]
    return draw([boxes[key] for key in order], arrows, "How the segments link")


def _downstream(keys: Sequence[object], links: Sequence[tuple[object, object]]) -> list[object]:
    """Reverse postorder, in which only the links that close a loop point backwards."""
    following = {key: [end for start, end in links if start == key] for key in keys}
    finished: list[object] = []
    seen: set[object] = set()
    pending = [(key, False) for key in reversed(keys)]
    while pending:
        key, is_finished = pending.pop()
        if is_finished:
            finished.append(key)
        elif key in following and key not in seen:
            seen.add(key)
            pending += [(key, True), *[(end, False) for end in following[key]]]
    return finished[::-1]


def graph_parts(nodes: Sequence[parts.Node], prefix: str, anchor: Anchor) -> Iterator[Element]:
    """Each input is drawn where it is used. So is a value from an earlier part, as a link to it."""
    by_name = {node.name: node for node in nodes}
    ids = {node.name: f"{prefix}-n{at}" for at, node in enumerate(nodes)}
    operations = [node for node in nodes if node.op != "placeholder"]
    cuts = _cuts(operations)
    for start, end in itertools.pairwise(cuts):
        own = operations[start:end]
        inside = {node.name for node in own}
        outside = dict.fromkeys(name for node in own for name in node.inputs if name not in inside)
        boxes = [_outer_box(by_name[name], ids[name]) for name in outside]
        boxes += [_operation_box(node, ids[node.name], anchor(node.place)) for node in own]
        at = {name: at for at, name in enumerate([*outside, *[node.name for node in own]])}
        arrows = [(at[name], at[node.name]) for node in own for name in node.inputs]
        title = f"Nodes {start + 1} to {end}{_extent(own)}"
        heading = tag("h5", "", title) if len(cuts) > 2 else None
        yield tag("div", "part", heading, draw(boxes, arrows, title), data_title=title)


def _cuts(operations: Sequence[parts.Node]) -> list[int]:
    """Cut where the fewest values cross, which in a model is between two blocks."""
    position = {node.name: at for at, node in enumerate(operations)}
    last_use = {name: at for at, node in enumerate(operations) for name in node.inputs}
    steps = [0] * (len(operations) + 1)
    for name, used in last_use.items():
        if name in position:
            steps[position[name] + 1] += 1
            steps[used + 1] -= 1
    crossing, cuts = list(itertools.accumulate(steps)), [0]
    while len(operations) - cuts[-1] > _LARGEST_PART:
        choices = range(
            min(cuts[-1] + _LARGEST_PART, len(operations) - 2), cuts[-1] + _SMALLEST_PART, -1
        )
        cuts.append(min(choices, key=crossing.__getitem__))
    return [*cuts, len(operations)]


def _extent(nodes: Sequence[parts.Node]) -> str:
    labels = [node.module for node in nodes if node.module]
    labels = labels or [brief(node.place) for node in nodes if node.place]
    return ": " + " to ".join(dict.fromkeys([labels[0], labels[-1]])) if labels else ""


def _outer_box(node: parts.Node, id: str) -> Box:
    if node.op == "placeholder":
        return Box("input", node.text, node.spec, f"{node.text}\n{node.spec}", {})
    return Box("earlier", f"↑ {node.name}", node.spec, node.text, {"data_goto": id})


def _operation_box(node: parts.Node, id: str, line: str | None) -> Box:
    place = "" if node.place is None else f"{node.place}\n{node.place.source}"
    tooltip = "\n".join(filter(None, (node.text, node.spec, node.module, place)))
    kind, title = ("end", "return") if node.op == "output" else ("operation", node.name)
    return Box(kind, title, node.spec, tooltip, {"id": id, "data_line": line})
