"""`jax.tree` and the classes that it knows."""

import collections
import dataclasses
import operator
from unittest.mock import ANY

import pytest
from harness import Fresh, like_plain

jax = pytest.importorskip("jax")
jnp, tree_util = jax.numpy, jax.tree_util
Point = collections.namedtuple("Point", "x y")


@tree_util.register_pytree_node_class
class Scaled:
    def __init__(self, value, scale):
        self.value, self.scale = value, scale

    def tree_flatten(self):
        return (self.value,), {"scale": self.scale}

    @classmethod
    def tree_unflatten(cls, aux, children):
        return cls(*children, **aux)


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: object
    name: str = dataclasses.field(metadata={"static": True})


def builtin_tree(call):
    x = jnp.full(2, call + 1.0)
    return ({"b": [x, None, (x, 2.0)], "a": Point(x, {3: x, 1: ()})},)


def any_tree(call):
    x = jnp.full(2, call + 1.0)
    ordered = collections.OrderedDict(z=x, y=x)
    groups = collections.defaultdict(list, q=x, p=x)
    return ([*builtin_tree(call), Scaled(x, 1 + call // 2), Layer(x, "one"), ordered, groups],)


def round_trip(tree):
    leaves, treedef = jax.tree.flatten(tree)
    again = jax.tree.unflatten(treedef, leaves[::-1])
    return again, treedef.num_leaves, treedef == jax.tree.structure(again)


USES = {
    "map": lambda tree: jax.tree.map(lambda leaf: leaf * 2, tree),
    "map over two": lambda tree: jax.tree.map(operator.add, tree, tree),
    "is_leaf": lambda tree: jax.tree.map(lambda x: x is None, tree, is_leaf=lambda x: x is None),
    "prefix": lambda tree: jax.tree.map(lambda _, part: [part], [0] * len(tree), tree),
    "reduce": lambda tree: jax.tree.reduce(operator.add, tree, 0),
    "round trip": round_trip,
}


@pytest.mark.parametrize("use", USES)
def test_a_tree_is_no_break(use):
    like_plain(USES[use], any_tree, 4, fullgraph=True)


def test_paths():
    def program(tree):
        def label(path, leaf):
            return tree_util.keystr(path), path[0].key, path[0] == tree_util.DictKey("a"), leaf

        return jax.tree.map_with_path(label, tree)

    like_plain(program, builtin_tree, fullgraph=True)


def test_a_structure_outlives_a_break_and_may_change(capsys):
    def program(tree, other):
        leaves, treedef = jax.tree.flatten(tree)
        print(treedef)
        return treedef.unflatten(leaves), other.unflatten([1, 2]), repr(treedef)

    others = [jax.tree.structure(one) for one in ([0, 0], [0, 0], {"a": 0, "b": 0}, Point(0, 0))]
    like_plain(program, lambda call: (*any_tree(0), others[call]), 4)


def test_a_class_that_is_registered_later_is_seen():
    class Box:
        def __init__(self, item):
            self.item = item

    def arguments(call):
        if call == 2 and len(jax.tree.leaves(Box([1, 2]))) == 1:
            tree_util.register_pytree_node(Box, lambda box: (box.item, None), lambda _, x: Box(x))
        return (Box([1, 2]),)

    like_plain(lambda box: len(jax.tree.leaves(box)), arguments, 4, fullgraph=True)


def test_callbacks_keep_their_order():
    def make():
        log = []

        class Noisy:
            def __init__(self, *items):
                self.items = items

        def split(node):
            log.append(("split", node.items[0]))
            return node.items, None

        def join(_, items):
            log.append(("join", items[0]))
            return Noisy(*items)

        def program():
            log.clear()
            tree = [Noisy(1, 2), Noisy(3), 4]
            jax.tree.map(lambda x, _: log.append(x) or x, tree, tree)
            return log[:]

        tree_util.register_pytree_node(Noisy, split, join)
        return program

    like_plain(Fresh(make), fullgraph=True)


MISTAKES = {
    "other keys": lambda: jax.tree.map(operator.add, {"a": 1}, {"b": 1}),
    "another length": lambda: jax.tree.map(operator.add, [1], [1, 2]),
    "another class": lambda: jax.tree.map(operator.add, (1, 2), Point(1, 2)),
    "other data": lambda: jax.tree.map(operator.add, Layer(1, "a"), Layer(1, "b")),
    "None as a prefix": lambda: jax.tree.map(operator.add, None, 1),
    "too few": lambda: jax.tree.structure([1, 2]).unflatten([1]),
    "too many": lambda: jax.tree.structure([1, 2]).unflatten([1, 2, 3]),
    "no leaves": lambda: jax.tree.structure([1]).unflatten(1),
    "unordered keys": lambda: jax.tree.leaves({1: 1, "a": 2}),
    "no bool": lambda: jax.tree.leaves([1, [2]], is_leaf=lambda x: 1),
    "the function raises": lambda: jax.tree.map(lambda x: 1 / x, [1, 0]),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_is_jaxs_own(mistake):
    def program():
        try:
            return MISTAKES[mistake]()
        except (ValueError, TypeError, RuntimeError, ZeroDivisionError) as error:
            return type(error), str(error)

    like_plain(program, plain_calls=ANY)
