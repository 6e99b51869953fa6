"""The functional form of a graph: one with the same results, in which no node writes.

It is the renaming that makes SSA form. Each array that owns memory, a *base*, has a current
version, and a write makes a new one. A write through a view makes a new version of each array on
the path to the base. After that the base's other views are stale, and are taken again where they
are next used. A value that may be either a view or a copy can't be followed in this way, so a graph
that writes it, or reads it after a write to its source, has no functional form.

Every new node still runs with the library: it copies an array, and makes the recorded write on the
copy.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphlift.interruptions import failures
from graphlift.ir import (
    ArraySpec,
    Facts,
    Graph,
    Node,
    Prim,
    Trait,
    element_type,
    map_nodes,
    nodes_in,
)
from graphlift.ir.node import Derived
from graphlift.passes.side_exits import Runner, SideExit

_NEW = Trait.FRESH | Trait.TYPED | Trait.OPEN
_RESHAPING = ("reshape_in_place", "require_grad")
_PREDICATES = ("less", "greater", "equal", "not_equal", "logical", "is")  # how their names start


class Functional(NamedTuple):
    """`graph` has the original's inputs. It gives the original's outputs, and then the new value
    of each input whose position is in `written`.
    """

    graph: Graph
    written: tuple[int, ...]
    views: dict[int, Runner]  # for each output that is part of a written input, how to take it

    def wrap(self, run: Runner) -> Runner:
        """From a function that computes `graph`, one that does what the original does."""
        _, written, views = self

        def with_writes(*inputs: Any) -> Sequence[Any]:
            try:
                results = list(run(*inputs))
                updates = [(inputs[at], results.pop()) for at in reversed(written)]
                for array, new in updates:  # If one refuses writes, none must have been made.
                    array[None, ...][:0, ...] = new[None, ...][:0, ...]
            except SideExit as exit:
                raise SideExit from exit.__cause__
            except failures() as error:
                raise SideExit from error
            for array, new in updates:
                array[...] = new
            for at, take in views.items():
                (results[at],) = take(*inputs)
            return results

        return with_writes


def functionalise(graph: Graph) -> Functional | None:
    """None if the graph has an effect besides its writes, or one of those can't be followed."""
    inputs, operations, outputs = graph.parts()
    has_gradient = any(getattr(node.example, "requires_grad", False) for node in operations)
    if has_gradient and not all(node.is_pure for node in operations):
        return None  # Autograd records writes.
    renaming = _Renaming(graph)
    try:
        for node in operations:
            renaming.add(node)
        written = [node for node in inputs if renaming.writes[node]]
        results = [*map_nodes(outputs, renaming.current), *map(renaming.current, written)]
        views = {
            at: take
            for at, node in enumerate(outputs)
            if type(node) is Node and (take := renaming.view_of(written, node))
        }
    except _Untracked:
        return None
    renaming.graph.output(results)
    return Functional(renaming.graph, tuple(map(inputs.index, written)), views)


class _Untracked(Exception):
    """The graph has no functional form."""


class _Renaming:
    def __init__(self, original: Graph) -> None:
        self._inputs, self.graph = original.parts()[0], Graph()
        self.graph.shape_env, self.graph.ambient = original.shape_env, original.ambient
        self.graph.guards, self.graph.report = original.guards, original.report
        self.writes = collections.Counter[Node]()  # by base, so far
        self._versions: dict[Node, Node] = {}
        self._parents: dict[Node, Node] = {}  # of views
        self._same: dict[Node, Node] = {}  # for a write, the operand that it returns
        self._shared: dict[Node, set[Node]] = {}  # the bases of what may be a view or a copy
        self._seen: dict[Node, int] = {}  # the writes to its bases when its version was made
        for node in self._inputs:
            self.graph.add_copy(node, self._versions, as_input=True)

    def add(self, node: Node) -> None:
        effects = node.effects
        if not node.is_pure:
            is_only_write = not (effects.random or effects.ambient or effects.opaque)
            if not is_only_write or effects.traps or len(effects.writes) != 1:
                raise _Untracked
            return self._write(node, self._own(effects.writes[0]))
        library, prim, example = node.facts.library, node.prim, node.example
        cls = example.type if type(example) is ArraySpec and node.facts.is_typed else None
        if library and cls and library.is_scalar_type(cls):
            pass  # It has copied its one element.
        elif library and cls and prim and prim.name in library.views:
            self._parents[node] = self._own(prim.operands["x"])
        elif effects.aliases:
            self._shared[node] = {base for one in effects.aliases for base in self._bases(one)}
        return self._copy(node)

    def current(self, node: Node) -> Node:
        """The node of the new graph that has this one's value as it is now."""
        node = self._own(node)
        if node in self._seen and self._seen[node] != self._count(node):
            if node not in self._parents:
                raise _Untracked
            self._copy(node)
        return self._versions[node]

    def view_of(self, written: Sequence[Node], node: Node) -> Runner | None:
        """If the node is part of one of these inputs, the function that takes it from them."""
        if self._bases(node).isdisjoint(written):
            return None
        base, *views = self._path(self._own(node))
        read = {self._own(one) for view in views for one in view.inputs}
        if not {*self._inputs, *views}.issuperset({base, *read}):
            raise _Untracked
        copies, graph = dict[Node, Node](), Graph()
        for one in self._inputs:
            graph.add_copy(one, copies, as_input=True)
        for view in views:
            copies[view] = graph.add_copy(view, {n: copies[self._own(n)] for n in view.inputs})
        graph.output([copies[self._own(node)]])
        return graph.to_callable()

    def _own(self, node: Node) -> Node:
        return self._same.get(node, node)

    def _path(self, node: Node) -> list[Node]:
        """From the base to the node."""
        path = [node]
        while path[-1] in self._parents:
            path.append(self._parents[path[-1]])
        return path[::-1]

    def _bases(self, node: Node) -> set[Node]:
        base = self._path(self._own(node))[0]
        return self._shared.get(base, {base})

    def _count(self, node: Node) -> int:
        return sum(self.writes[base] for base in self._bases(node))

    def _copy(self, node: Node) -> None:
        self._versions[node] = self.graph.add_copy(node, {n: self.current(n) for n in node.inputs})
        if node in self._parents or node in self._shared:
            self._seen[node] = self._count(node)

    def _write(self, node: Node, target: Node) -> None:
        base, *views = self._path(target)
        if self._stores_view_in_itself(node, target):
            return
        written, read = node.effects.writes[0], list[Node]()
        map_nodes((node.args, node.kwargs), read.append)
        read.remove(written)
        others = [one for one in read if self._own(one) is not target or not _is_map(node)]
        # Where operands overlap, the library's order of work decides the result.
        if base in self._shared or any(base in self._bases(one) for one in others):
            raise _Untracked
        if not _can_be_replaced(base) or not _only_changes_elements(node, target):
            raise _Untracked
        self._same[node] = target
        prim = _pure_prim(node, written, self.graph)
        new = self._derive(node, target, prim, list(node.inputs), _on_copy(node, written))
        for view in reversed(views):
            assert view.prim is not None
            parent, operands = view.prim.operands["x"], view.prim.operands
            prim = _unknown(parent)
            if view.prim.name == "slice":
                prim = Prim("assign_slice", {**operands, "value": view}, {}, _NEW)
            given = [*view.inputs, view]
            new = self._derive(node, parent, prim, given, _through(view, parent), new)
        self.writes[base] += 1
        self._versions[base] = new

    def _stores_view_in_itself(self, node: Node, target: Node) -> bool:
        """`x[i] += y` ends so."""
        if node.prim is None or node.prim.name != "assign_slice":
            return False
        index, value = node.prim.operands["index"], node.prim.operands["value"]
        view = self._own(value) if type(value) is Node else None
        if view is None or self._parents.get(view) is not target or view.prim is None:
            return False
        return view.prim.name == "slice" and bool(view.prim.operands["index"] == index)

    def _derive(
        self,
        write: Node,
        array: Node,
        prim: Prim,
        parameters: list[Node],
        function: Callable[..., Any],
        *last: Node,
    ) -> Node:
        """A node for a new version of `array`. `last` stands for the last of the parameters."""
        args = [*map(self.current, parameters[: len(parameters) - len(last)]), *last]
        new = self.graph.call_function(Derived(function, prim, parameters), args)
        facts = new.facts = Facts(write.facts.recorded, write.origin)
        array = self._own(array)
        facts.library, facts.example = write.facts.library, array.example
        facts.is_typed, facts.is_static = True, array.is_static
        facts.shape = getattr(array.type, "shape", None)
        return new


def _can_be_replaced(base: Node) -> bool:
    """Whether it is an array with no gradient, in which no two elements are at one address."""
    spec = base.example
    if type(spec) is not ArraySpec or not base.facts.is_typed or spec.requires_grad:
        return False
    extent = 1
    for stride, size in sorted(zip(map(abs, spec.strides), spec.example_shape, strict=False)):
        if size > 1 and stride < extent:
            return False
        extent = max(extent, stride * size) if size > 1 else extent
    return len(spec.strides) == len(spec.shape)


def _only_changes_elements(node: Node, target: Node) -> bool:
    """And gives back nothing, or the array that it has written."""
    if node.prim is not None and node.prim.name in _RESHAPING:
        return False
    if type(node.example) is not ArraySpec:
        return getattr(node.example, "type", None) is type(None)
    return bool(node.facts.declared.aliases) and node.example == target.example


def _is_map(node: Node) -> bool:
    return node.prim is not None and Trait.ELEMENTWISE in node.prim.traits


def _unknown(array: Node) -> Prim:
    return Prim("same_shape", {"x": array}, {}, _NEW)


def _pure_prim(node: Node, written: Node, graph: Graph) -> Prim:
    """The write's prim, if that gives just what is stored, with no broadcast and no conversion."""
    prim = node.prim
    if prim is None:
        return _unknown(written)
    options = {key: value for key, value in prim.options.items() if key != "out"}
    pure = prim._replace(options=options, traits=prim.traits | Trait.FRESH)
    if prim.name in ("assign_slice", "assign_index"):
        return pure
    operands = [one for one in nodes_in(prim.operands) if type(one.example) is ArraySpec]
    dtypes = set(map(element_type, operands))
    if prim.dtypes is not None:
        dtypes = {prim.dtypes[-1]}
    elif prim.name.startswith(_PREDICATES) or prim.operands.get("x") is not written:
        return _unknown(written)
    is_stored = _is_map(node) and dtypes == {element_type(written)}
    return pure if is_stored and _fill(operands, written, graph) else _unknown(written)


def _fill(operands: list[Node], written: Node, graph: Graph) -> bool:
    """Whether their shapes broadcast to exactly that of `written`. It guards that."""
    wanted, *shapes = [getattr(one.type, "shape", (None,)) for one in (written, *operands)]
    if any(size is None for shape in (wanted, *shapes) for size in shape):
        return False

    def equal(left: Any, right: Any) -> bool:
        if type(left) is int and type(right) is int:
            return left == right
        return bool(graph.shape_env.decide(operator.eq, left, right))

    for axis in range(-len(wanted), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis]
        others = [size for size in sizes if not equal(size, wanted[axis])]
        if len(others) == len(sizes) or not all(equal(size, 1) for size in others):
            return False
    return all(len(shape) <= len(wanted) for shape in shapes)


def _on_copy(write: Node, written: Node) -> Callable[..., Any]:
    inputs, library = list(write.inputs), write.facts.library
    assert library is not None

    def updated(*args: Any) -> Any:
        values = dict(zip(inputs, args, strict=True))
        copy = values[written] = library.copy(values[written])
        write.evaluate(values)
        return copy

    return updated


def _through(view: Node, parent: Node) -> Callable[..., Any]:
    inputs, library = list(view.inputs), view.facts.library
    assert library is not None

    def updated(*args: Any) -> Any:
        values = dict(zip(inputs, args[:-1], strict=True))
        copy = values[parent] = library.copy(values[parent])
        view.evaluate(values)[...] = args[-1]
        return copy

    return updated
