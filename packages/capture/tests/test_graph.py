import operator

import pytest

from graphlift.ir import Graph

pytestmark = pytest.mark.needs_no_capture("it builds its graphs itself")


def sample():
    graph = Graph()
    x = graph.placeholder("x")
    total = graph.call_function(operator.add, (x, 1))
    y = graph.placeholder("y")
    product = graph.call_function(operator.mul, (total, y))
    graph.output([graph.call_method("bit_length", (product,)), total])
    return graph, x, y, total, product


def test_inputs_come_first_and_users_are_kept():
    graph, x, y, total, product = sample()
    assert [node.name for node in graph.nodes] == ["x", "y", "add", "mul", "bit_length", "output"]
    assert list(total.users) == [product, graph.last] and list(y.users) == [product]
    assert graph.to_callable()(3, 4) == (5, 4)
    assert str(graph).splitlines() == [
        "def graph(x, y):",
        "    add = x + 1",
        "    mul = add * y",
        "    bit_length = mul.bit_length()",
        "    return (bit_length, add)",
    ]


def test_editing():
    graph, x, y, total, product = sample()
    with graph.inserting_before(product):
        difference = graph.call_function(operator.sub, (total, 2))
    total.replace_all_uses_with(difference)
    product.args = (difference, 8)
    assert graph.drop_unused_inputs() == [x]
    assert graph.to_callable()(3) == (5, 2)
    with pytest.raises(ValueError, match="used by"):
        graph.erase_node(total)


@pytest.mark.parametrize(
    ("spoil", "text"),
    [
        (lambda total, product: setattr(total, "args", (product, 1)), "not defined before"),
        (lambda total, product: setattr(total, "name", "mul"), "two nodes"),
        (lambda total, product: setattr(total, "target", "add"), "not callable"),
        (lambda total, product: setattr(total, "op", "call"), "unknown op"),
    ],
)
def test_lint(spoil, text):
    graph, _, _, total, product = sample()
    spoil(total, product)
    with pytest.raises(ValueError, match=text):
        graph.lint()


def test_names_and_strings_stay_text():
    texts = ["x", "x", "x_1", "class", "class_", "9", "", "é", "a'\n); import os #", "None", "_0"]
    graph = Graph()
    inputs = [graph.placeholder(text) for text in texts]
    assert len({node.name for node in inputs}) == len(texts)
    assert all(node.name.isidentifier() for node in inputs)
    named = dict(zip(texts, inputs))
    graph.output([graph.call_function(dict, (), named), texts, (-0.0, float("inf"), -2, ...)])
    result = graph.to_callable()(*range(len(texts)))
    assert result[:2] == (dict(zip(texts, range(len(texts)))), texts)
    assert repr(result[2]) == "(-0.0, inf, -2, Ellipsis)"
