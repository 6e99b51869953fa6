import numpy as np
import pytest

import graphlift
from graphlift import ConstraintError, Dim, GraphCaptureError, export


def ramp(*shape):
    return np.arange(1.0, 1 + np.prod(shape)).reshape(shape)


class Affine:
    def __init__(self):
        self.weight, self.bias = ramp(3, 2), ramp(2)

    def __call__(self, batch, scale=2):
        y = batch["x"] @ self.weight + self.bias
        return {"y": y * scale, "rows": len(y), "same": batch["x"], "tag": "t"}


def test_signature_and_structure():
    model = Affine()
    program = export(model, ({"x": ramp(4, 3)},), dims={"batch": {"x": {0: Dim("n", 1, 9)}}})
    assert list(program.parameters) == ["weight", "bias"]
    assert list(program.inputs) == ["batch['x']", "self.weight", "self.bias"]
    assert program.input_structure == {"batch": {"x": program.inputs["batch['x']"]}}
    (output,) = program.graph.last.args[0]
    assert program.output_structure == {
        "y": output,
        "rows": "batch['x'].shape[0]",
        "same": "batch['x']",
        "tag": "t",
    }
    assert program.ranges == {"n": (1, 9)}
    assert "(batch['x'].shape[0] <= 9) == True" in program.guards
    assert "float64[n, 3]" in str(program)
    model.bias = model.bias + 1
    for rows in (1, 9):
        batch = {"x": ramp(rows, 3)}
        np.testing.assert_equal(program(batch=batch), model(batch))
        np.testing.assert_equal(
            program.graph.to_callable()(batch["x"], model.weight, model.bias)[0], model(batch)["y"]
        )


def interleave(edges, cells, weights):
    return (edges[:-1:2] + edges[1::2]) * cells * weights


@pytest.fixture
def interleaved():
    n = Dim("n", min=2)
    dims = {"edges": {0: 2 * n + 1}, "cells": (n,), "weights": [n]}
    return export(interleave, (ramp(7), ramp(3), ramp(3)), dims=dims)


def test_equal_and_derived_sizes(interleaved):
    for n in (2, 3, 8):
        args = ramp(2 * n + 1), ramp(n), ramp(n)
        np.testing.assert_equal(interleaved(*args), interleave(*args))


@pytest.mark.parametrize(
    ("sizes", "text"),
    [
        ((8, 3, 3), r"edges.shape\[0\] == "),
        ((7, 4, 3), r"cells.shape\[0\] == "),
        ((3, 1, 1), r">= 2"),
    ],
)
def test_a_broken_constraint_is_named(interleaved, sizes, text):
    with pytest.raises(ConstraintError, match=text):
        interleaved(*map(ramp, sizes))


def test_other_sizes_and_dtypes_are_fixed():
    program = export(lambda x: x * 2, (ramp(3),))
    for x in (ramp(4), ramp(3).astype(np.float32)):
        with pytest.raises(ConstraintError, match=r"expected x is ndarray float64\[3\]"):
            program(x)


def test_a_break_is_an_error_with_its_line():
    def program(x):
        print(x)

    with pytest.raises(GraphCaptureError, match=f":{program.__code__.co_firstlineno + 1} "):
        export(program, (ramp(2),))


def test_an_outside_effect_is_an_error_with_its_line():
    log = []

    def program(x):
        own = [x * 2]
        log.append(own)
        return own

    with pytest.raises(
        GraphCaptureError, match=f":{program.__code__.co_firstlineno + 2} .*outside"
    ):
        export(program, (ramp(2),))
    assert log == []


def test_fixing_a_named_size_is_an_error():
    with pytest.raises(GraphCaptureError, match=r"x.shape\[0\].*fixes it to 2"):
        export(lambda x: x * 2 if len(x) == 2 else x, (ramp(2),), dims={"x": {0: Dim("n")}})


@pytest.mark.needs_no_capture("the error is plain Python's own")
def test_the_functions_own_error_comes_through():
    with pytest.raises(IndexError):
        export(lambda x: x[5], (ramp(2),))
    with pytest.raises(KeyError):
        export(lambda x: {}["x"], (ramp(2),))


def test_is_exporting():
    program = lambda x: x + graphlift.is_exporting()
    assert export(program, (ramp(1),))(ramp(1)) == 2
    assert graphlift.compile(program)(ramp(1)) == program(ramp(1)) == 1


@pytest.mark.parametrize(
    ("dims", "error", "text"),
    [
        ({"z": {0: Dim("n")}}, ValueError, r"'z'.*\['x', 'y'\]"),
        ({"x": {3: Dim("n")}}, IndexError, "out of range"),
        ({"x": {0: 5}}, TypeError, "Dim or None"),
        ({"x": Dim("n")}, TypeError, "dict or a sequence"),
        ({"x": {0: Dim("n", max=1)}}, ValueError, "doesn't allow"),
        ({"y": {0: 2 * Dim("n")}}, ValueError, "doesn't allow"),
        ({"x": {0: Dim("n")}, "y": {0: Dim("n")}}, ValueError, "n is 2 at x.*but 3 at y"),
    ],
)
@pytest.mark.needs_no_capture("the arguments are checked before any capture")
def test_bad_dims(dims, error, text):
    with pytest.raises(error, match=text):
        export(lambda x, y: x.sum() + y, (ramp(2), ramp(3)), dims=dims)


def test_dims_name_the_parameters_of_a_layer_s_forward():
    class Layer:
        def __call__(self, *args):
            return self.forward(*args)

        def forward(self, rows):
            return rows * 2

    program = graphlift.export(Layer(), (np.ones(3),), dims={"rows": {0: graphlift.Dim("n")}})
    assert program(np.ones(5)).tolist() == [2] * 5


def test_keywords_may_come_in_any_order():
    def affine(x, **weights):
        return x * weights["scale"] + weights["shift"], list(weights)

    one = np.ones(2)
    program = graphlift.export(affine, (one,), {"scale": one * 2, "shift": one * 3})
    result, order = program(one, shift=one * 4, scale=one * 2)
    assert (result.tolist(), order) == ([6, 6], ["shift", "scale"])
    with pytest.raises(graphlift.ConstraintError):
        program(one, shift=np.ones(1), scale=one)
