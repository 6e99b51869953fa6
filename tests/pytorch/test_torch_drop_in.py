"""Programs that were written for `torch.compile`, or that use it beside graphlift."""

import contextlib
import copy
import io
import os
import subprocess
import sys
import threading
import weakref

import pytest
from harness import Fresh, assert_same, assert_whole, like_plain

import graphlift

torch = pytest.importorskip("torch")
nn = torch.nn
X = torch.arange(6.0).reshape(2, 3)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        return self.layer(x).sin()

    def loss(self, x):
        return self(x).sum()


def recording(given):
    def backend(module, examples, **keywords):
        given.append(keywords)
        return module.forward

    return backend


@pytest.mark.parametrize(
    "keywords", [{"mode": "max-autotune"}, {"options": {"level": 2}}, {"mode": "default"}]
)
def test_a_back_end_gets_the_mode_or_the_options(keywords):
    backend = graphlift.fx_backend(recording(given := []))
    like_plain(lambda x: x.sin() * 2, [(X,)] * 2, backend=backend, **keywords)
    assert given == [{} if keywords == {"mode": "default"} else keywords]


def test_inductor_compiles_with_its_options(monkeypatch):
    from torch._inductor import config

    seen = []

    def pack(module, examples):
        seen.append((config.max_autotune, config.size_asserts, config.fallback_random))
        raise NotImplementedError

    monkeypatch.setattr("graphlift.backends.fx.packing.pack", pack)
    options = {"size-asserts": False, "fallback_random": False}
    for keywords in ({"mode": "max-autotune"}, {"options": options}):
        with pytest.raises(RuntimeError, match="NotImplementedError"):
            graphlift.compile(lambda x: x.cos() + 1, backend="inductor", **keywords)(X)
    assert seen == [(True, True, True), (False, False, False)] and not config.max_autotune


@pytest.mark.needs_no_capture("nothing is called")
@pytest.mark.parametrize(
    ("keywords", "text"),
    [
        ({"mode": "fast"}, "unknown mode 'fast'; choose from 'default'"),
        ({"options": {"max_autotun": True}}, "is it 'max_autotune'"),
        ({"options": {"max_autotune": "yes"}}, "takes bool"),
        ({"mode": "default", "options": {}}, "not both"),
    ],
)
def test_a_bad_mode_or_option_is_refused_at_once(keywords, text):
    with pytest.raises(RuntimeError, match=text):
        graphlift.compile(Model(), backend="inductor", **keywords)


@pytest.mark.needs_no_capture("nothing is called")
def test_disable_gives_back_the_object_and_eager_says_that_it_has_no_modes():
    model = Model()
    assert graphlift.compile(model, disable=True) is graphlift.compile(disable=True)(model) is model
    with pytest.warns(UserWarning, match="ignores mode="):
        graphlift.compile(model, mode="reduce-overhead")
    with pytest.raises(TypeError, match="needs a library's module, not function"):
        graphlift.compile(lambda: 1, inplace=True)


def test_a_module_that_is_compiled_in_place_stays_itself():
    model, calls = Model(), []
    twin = copy.deepcopy(model)
    assert graphlift.compile(model, inplace=True, dynamic=["x"]) is model and type(model) is Model
    for rows in (2, 3, 4):
        assert_same(model.loss(torch.ones(rows, 3)), twin.loss(torch.ones(rows, 3)))
    assert (graphlift.stats(model).hits, graphlift.explain(model).name) == (2, "Model")
    model.register_forward_hook(lambda *args: calls.append(1) or args[2] * 2)
    for _ in range(2):
        assert_same(model(X), twin(X) * 2)
    assert len(calls) == 2 and list(model.state_dict()) == list(twin.state_dict())


def test_a_copy_of_it_runs_on_its_own_weights():
    model = graphlift.compile(Model(), inplace=True)
    torch.save(model, file := io.BytesIO())
    for other in (
        copy.deepcopy(model),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
    ):
        other.layer.weight.data.zero_()
        assert_same(other(X), other.forward(X)), assert_same(model(X), model.forward(X))
    assert graphlift.stats(model).hits == 1


def test_compiled_parts_join_the_graph_of_the_whole():
    def make(compile):
        torch.manual_seed(0)
        parts = nn.Sequential(compile(Model(), inplace=True), compile(Model()))
        return lambda x: parts(x) + parts[1].layer.bias

    plain, fast = make(lambda model, **options: model), graphlift.compile(make(graphlift.compile))
    for at in range(3):
        assert_same(fast(X + at), plain(X + at))
    assert_whole(fast)


def test_a_wrapper_is_its_module_to_a_library_that_files_things_under_it():
    fast = graphlift.compile(model := Model())
    filed = weakref.WeakKeyDictionary({fast: "state"})
    vars(fast)["note"] = 1
    assert (filed[next(fast.modules())], model.note, fast.__module__) == ("state", 1, __name__)
    assert fast.eval() is fast and fast != Model()
    assert_same([fast(X), fast(X)], [model(X), model(X)])
    assert graphlift.stats(fast).hits == 1


def test_a_method_that_passes_the_wrapper_by_is_pointed_out_once(caplog):
    fast = graphlift.compile(model := Model())
    assert_same([fast.loss(X), fast.loss(X)], [model.loss(X), model.loss(X)])
    assert ["inplace=True" in record.getMessage() for record in caplog.records] == [True]
    fast(X), fast(X)
    assert graphlift.stats(fast).hits == 1 and "_compiled_call_impl" not in vars(model)


def test_graphlift_takes_the_place_of_torch_compile_within_the_block():
    before, model, other = (torch.compile, nn.Module.compile), Model(), Model()
    with graphlift.replace_torch_compile():
        function = torch.compile(backend=recording(given := []), mode="x", name="f")(model.loss)
        module = torch.compile(model, backend="aot_eager", fullgraph=None, options=None)
        assert other.compile(backend="eager") is None
        assert graphlift.explain(torch.compiler.compile(model)).backend == "inductor"
        assert torch.compile(model, disable=True) is model
    assert (torch.compile, nn.Module.compile) == before
    for _ in range(2):
        assert_same(
            [function(X), module(X), module.loss(X)], [model.loss(X), model(X), model.loss(X)]
        )
        assert_same(other(X), other.forward(X))
    assert [graphlift.stats(one).hits for one in (function, module, other)] == [1, 3, 1]
    assert given == [{"mode": "x"}] and module._orig_mod is model


def test_a_module_with_a_call_of_its_own_keeps_it():
    class Doubling(Model):
        def __call__(self, x):
            return super().__call__(x) * 2

    with graphlift.replace_torch_compile():
        fast = torch.compile(model := Doubling(), backend="eager")
    for _ in range(2):
        assert_same([fast(X), fast.loss(X)], [model(X), model.loss(X)])
    assert graphlift.stats(fast).hits == 1


SCRIPT = """
import os, sys
assert "torch" not in sys.modules
import importlib.util; importlib.util.find_spec("torch")
import torch, graphlift
fast = torch.compile(lambda x: x.sin() + 1, backend="eager")
fast(torch.ones(2)), fast(torch.ones(2))
print(graphlift.stats(fast).hits, sys.argv[1:], "torch._dynamo" in sys.modules)
"""


@pytest.mark.own_process
def test_the_run_command_replaces_it_for_a_whole_script(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "graphlift", "run", script, "--rate", "2"]
    assert subprocess.check_output(command, text=True) == "1 ['--rate', '2'] False\n"


# Dynamo patches torch for good, so these have a process of their own.


def after_dynamo_has_run():
    torch.compile(lambda x: x + 1, backend="eager")(X)
    layers = nn.ModuleList([nn.Tanh(), nn.Tanh(), nn.Tanh()])
    assert_whole(like_plain(lambda x: [one(x) for one in layers[:2]], [(X,)] * 3))

    def make():
        optimizer = torch.optim.Adam([weight := torch.ones(3, requires_grad=True)])
        weight.grad = torch.ones(3)
        return lambda: (optimizer.step(), weight)

    assert_whole(like_plain(Fresh(make), calls=4))
    users = torch.compiler.disable(lambda x: x + 1)
    assert like_plain(lambda x: users(x) * 2, [(X,)] * 3).stats.breaks == 1


def after_dynamo_has_failed():
    fast = graphlift.compile(lambda x: x.cos(), fullgraph=True)
    with contextlib.suppress(torch._dynamo.exc.TorchDynamoException):
        torch.compile(lambda x: x if x.sum() > 0 else -x, backend="eager", fullgraph=True)(X)
    assert_same([fast(X) for _ in range(3)], [X.cos() for _ in range(3)])
    assert_whole(fast)


def while_another_thread_is_in_dynamo():
    entered, leave = threading.Event(), threading.Event()
    pause = torch.compiler.disable(lambda: (entered.set(), leave.wait()), recursive=False)
    thread = threading.Thread(target=torch.compile(lambda: pause(), backend="eager"))
    thread.start(), entered.wait()
    try:
        assert_whole(like_plain(lambda x: x.cos() + 1, [(X,)] * 3))
    finally:
        leave.set(), thread.join()


def torch_compile_over_a_compiled_module():
    model = Model()
    for fast in (graphlift.compile(model), graphlift.compile(copy.deepcopy(model), inplace=True)):
        twice = torch.compile(fast, backend="eager")
        assert_same([twice(X), twice(X + 1)], [model(X), model(X + 1)])
        assert graphlift.stats(fast).hits == 1 or type(fast) is Model


def inside_torch_compile():
    def checked(x, limit):
        return x.cos() + 1 // limit

    fast, graphs = graphlift.compile(checked, fullgraph=True), []
    outer = torch.compile(lambda x, n: fast(x * 2, n).sin(), backend=recording(graphs))
    with pytest.raises(ZeroDivisionError):
        outer(X, 0)
    for at in range(3):
        assert_same(outer(X + at, 1), checked((X + at) * 2, 1).sin())
    assert graphlift.stats(fast).hits == 2 and len(graphs) >= 2  # before the call, and after it


def torch_s_own_uses_of_dynamo_stay():
    with graphlift.replace_torch_compile():
        assert_same(torch.cond(X.sum() > 0, torch.sin, torch.cos, (X,)), X.sin())


@pytest.mark.own_process
def test_beside_dynamo(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    subprocess.run([sys.executable, "-W", "error::RuntimeWarning", __file__], check=True)


if __name__ == "__main__":
    after_dynamo_has_run()
    while_another_thread_is_in_dynamo()
    torch_compile_over_a_compiled_module()
    inside_torch_compile()
    torch_s_own_uses_of_dynamo_stay()
    after_dynamo_has_failed()
