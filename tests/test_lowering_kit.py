"""`partition` and `functionalise`, with back ends that only compute values."""

import copy
import random
import sys
from pathlib import Path
from unittest.mock import ANY

import pytest
from harness import like_plain
from stress.effort import sized

from graphlift.extend import SideExit, functionalise, partition
from graphlift.testing import check_backend

np = pytest.importorskip("numpy")
sys.path.append(str(Path(__file__).parent / "fuzz"))


class Copying:
    """Like a real compiler, it never gives a view. It notes what it is given."""

    def __init__(self, supports):
        self.supports, self.parts, self.runs = supports, [], 0

    def backend(self):
        return lambda graph, specs: partition(graph, self.supports, self.compile)

    def compile(self, part, specs):
        operations, run = part.parts()[1], part.to_callable()
        assert all(node.is_pure for node in operations) and len(specs) == len(part.parts()[0])
        self.parts.append([node.prim and node.prim.name for node in operations])

        def compiled(*args):
            self.runs += 1
            return [copy.deepcopy(result) for result in run(*args)]

        return compiled


def named(names):
    return Copying(lambda node: node.prim is not None and node.prim.name in names.split())


def matrix(call, rows=3):
    return (np.arange(rows * 4.0).reshape(rows, 4) + call,)


def functional(forms):
    def backend(graph, specs):
        forms.append(form := functionalise(graph))
        if form is None:
            return graph.to_callable()
        assert all(node.is_pure for node in form.graph.parts()[1])
        return form.wrap(form.graph.to_callable())

    return backend


def test_what_is_not_supported_goes_back_to_the_library():
    compiler = named("add multiply")
    ran = like_plain(lambda x: np.sort(x * 2 + 1) + x, matrix, backend=compiler.backend())
    assert compiler.parts == [["multiply", "add"], ["add"]] and compiler.runs == 4
    assert (ran.stats.compiled_operations, ran.stats.operations) == (3, 4)


def test_a_view_that_leaves_its_part_is_the_librarys():
    def program(x):
        y = x[1:] * 2
        return y, y[0], x[0]

    compiler = named("slice multiply")
    ran = like_plain(program, matrix, backend=compiler.backend())
    assert compiler.parts == [["slice", "multiply"]] and ran.stats.compiled_operations == 2


def update(x):
    row = x[0]
    x[:, 1:] += 1
    return row * 2, row


def test_a_compiler_that_supports_the_writes_gets_them_as_values():
    compiler = named("slice add assign_slice multiply")
    like_plain(update, matrix, backend=compiler.backend())
    assert compiler.parts == [["slice", "add", "assign_slice", "slice", "multiply"]]


def test_otherwise_the_library_writes_in_place():
    compiler = named("add multiply")
    like_plain(update, matrix, backend=compiler.backend())
    assert compiler.parts == [["multiply"]]


def test_the_functional_form_gives_the_new_inputs_and_changes_none():
    forms, (x,), (wanted,) = [], matrix(0), matrix(0)
    like_plain(update, matrix, backend=functional(forms))
    *results, new = forms[0].graph.to_callable()(x)
    assert forms[0].written == (0,) and (x == wanted).all()
    assert {one.tobytes() for one in results} == {one.tobytes() for one in update(wanted)}
    assert (new == wanted).all()


def reads_what_may_be_a_copy(x):
    flat = x.reshape(-1)
    x += 1
    return flat * 2


def writes_what_may_be_a_copy(x):
    x.reshape(-1)[0] = 5


def overlaps(x):
    x[1:] += x[:-1]


def draws(x):
    x += np.random.rand(4)


@pytest.mark.parametrize(
    "program", [reads_what_may_be_a_copy, writes_what_may_be_a_copy, overlaps, draws]
)
def test_some_graphs_have_no_functional_form(program):
    forms = []
    like_plain(program, matrix, backend=functional(forms))
    assert forms == [None]


def test_a_write_is_never_broadcast_to_more_than_its_array():
    def program(x, y):
        x += y

    def by_prim(part, specs):
        (node,) = part.parts()[1]
        return lambda x, y: [x + y] if node.prim.name == "add" else part.to_callable()(x, y)

    sizes = (2, 2), (3, 3), (4, 4), (1, 3), (5, 5)
    like_plain(
        program,
        lambda pair: tuple(map(np.ones, pair)),
        sizes,
        backend=lambda graph, specs: partition(graph, lambda node: True, by_prim),
        may_raise=True,
        plain_calls=ANY,
    )


def test_a_part_may_hand_a_call_back():
    def declining(part, specs):
        def run(*args):
            raise SideExit

        return run

    like_plain(update, matrix, backend=lambda graph, specs: partition(graph, bool, declining))


def test_a_size_of_one_shows_no_layout_and_so_is_fixed():
    seen = []

    def compile_part(part, specs):
        seen.append(part.parts()[2][0].example.axis_order)
        return part.to_callable()

    backend = lambda graph, specs: partition(graph, bool, compile_part)
    calls = [matrix(0, rows) for rows in (1, 3, 5)]
    like_plain(lambda x: x.T * 2, calls, backend=backend, dynamic=True)
    assert seen == [(0, 1), (1, 0)]


def test_the_order_of_an_input_with_gaps_is_guarded():
    calls = [(x[::2, ::2],) for x in (np.ones((6, 8)), np.ones((8, 6)), np.ones((6, 8)).T)]
    ran = like_plain(lambda x: x * 2, calls, backend=named("multiply").backend(), dynamic=True)
    assert ran.stats.captures == 2


def test_a_compiler_of_everything_conforms():
    assert check_backend(Copying(bool).backend(), np).compiled_operations > 200


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_generated_programs(library, programs=sized(8, 1000)):
    import compilers

    xp, forms, runs = pytest.importorskip(library), [], 0
    for seed in range(programs):
        rng = random.Random(seed)
        compiler = Copying(lambda node: rng.random() < 0.9)
        for backend in (functional(forms), compiler.backend()):
            compilers.check(backend, seed, xp)
        runs += compiler.runs
    assert runs > programs and any(forms)


def test_an_array_that_refuses_a_write_gets_the_librarys_error():
    torch = pytest.importorskip("torch")

    def program(x, y):
        x += 1
        y += 1

    def arguments(call):
        with torch.inference_mode(call == 2):
            y = torch.ones(2)
        return torch.ones(2), y

    like_plain(
        program, arguments, 4, backend=named("add").backend(), may_raise=True, plain_calls=ANY
    )


def test_layers_have_their_operands_by_name():
    torch, found = pytest.importorskip("torch"), {}
    F = torch.nn.functional

    def backend(graph, specs):
        for node in graph.parts()[1]:
            constants = node.prim.operands | node.prim.options
            found[node.prim.name] = {
                k: v for k, v in constants.items() if type(v) is not type(node)
            }
        return graph.to_callable()

    def program(x):
        y = F.gelu(F.layer_norm(x, (4,), eps=0.5), approximate="tanh").softmax(dim=-1)
        y = F.scaled_dot_product_attention(y, y, y, is_causal=True, scale=2.0)
        return F.dropout(y, 0.25, False).relu().sigmoid().view(-1)

    like_plain(program, lambda call: (torch.arange(8.0).reshape(2, 4) * call,), backend=backend)
    assert found["layer_norm"].items() >= {"shape": (4,), "weight": None, "eps": 0.5}.items()
    assert found["attention"].items() >= {"mask": None, "is_causal": True, "scale": 2.0}.items()
    assert found["gelu"] == {"approximate": "tanh"} and found["softmax"] == {"axis": -1}
    assert found["dropout"] == {"p": 0.25, "train": False}
    assert found["reshape"] == {"shape": (-1,), "copy": False}
    assert found["relu"] == found["sigmoid"] == {}
