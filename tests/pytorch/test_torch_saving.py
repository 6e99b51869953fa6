"""Torch programs, saved and loaded, and as torch's own `ExportedProgram`."""

import sys
import zipfile
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")

import graphlift  # noqa: E402
from graphlift import ConstraintError, Dim, LoadError, SaveError, export, load, save  # noqa: E402

SAMPLE = Path(__file__).parent.parent / "saved" / "torch_v1.graphlift"
N = {"x": {0: Dim("n", 1, 9)}}


def ramp(*shape):
    return torch.arange(float(torch.Size(shape).numel())).reshape(shape).sin()


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


@pytest.fixture
def reloaded(tmp_path):
    def through_a_file(*args, **kwargs):
        path = tmp_path / "program.graphlift"
        save(export(*args, **kwargs), path)
        save(load(path), path)
        return load(path)

    return through_a_file


class Sample(torch.nn.Module):
    """The program in SAMPLE. That file stays as it is, whatever later versions would write."""

    def __init__(self):
        super().__init__()
        self.first, self.tied = torch.nn.Linear(3, 3, bias=False), torch.nn.Linear(3, 3, bias=False)
        self.first.weight = self.tied.weight = torch.nn.Parameter(ramp(3, 3).t())
        self.register_buffer("narrow", ramp(6).bfloat16()[::2])
        self.register_buffer("calls", torch.zeros((), dtype=torch.long))

    def forward(self, x, *, gain):
        with torch.no_grad():
            self.calls += 1
        y = self.tied(torch.nn.functional.gelu(self.first(x))) + self.narrow.float() / len(x)
        y = graphlift.cond(y.sum() > 0, lambda v: v * gain, lambda v: -v, (y,))
        (y,) = graphlift.while_loop(lambda v: v.max() > 0.25, lambda v: (v / 2,), (y,))
        return {"y": y, "top": torch.max(y, 1), "calls": self.calls.clone()}


def export_sample():
    return export(Sample(), (ramp(4, 3),), {"gain": ramp(3)}, dims=N)


def assert_is_the_sample(program):
    model = Sample()
    model.calls += 1  # Exporting is a call.
    for x in (ramp(1, 3), -ramp(9, 3), ramp(5, 3)):
        got = program(x, gain=ramp(3))
        assert_same(got, model(x, gain=ramp(3)))
        assert type(got["top"]) is torch.return_types.max


@pytest.mark.needs_no_capture("it only loads a file")
def test_a_file_of_format_1_opens():
    program = load(SAMPLE)
    assert_is_the_sample(program)
    assert list(program.weights) == ["calls", "first.weight", "narrow"]
    assert [one.stride() for one in program.weights.values()] == [(), (1, 3), (2,)]
    with pytest.raises(ConstraintError, match="<= 9"):
        program(ramp(10, 3), gain=ramp(3))


def test_a_program_comes_back(tmp_path):
    save(export_sample(), tmp_path / "file")
    with torch.inference_mode():
        program = load(tmp_path / "file")
    assert_is_the_sample(program)
    with torch.no_grad():
        assert not program(ramp(2, 3), gain=ramp(3))["y"].requires_grad


@pytest.mark.parametrize("is_loaded", [False, True])
def test_to_torch(is_loaded, tmp_path, monkeypatch):
    program = export_sample()
    if is_loaded:
        save(program, tmp_path / "file")
        program = load(tmp_path / "file")
    monkeypatch.setattr(torch, "compile", None)
    converted = program.to_torch()
    assert type(converted) is torch.export.ExportedProgram
    assert list(dict(converted.named_parameters())) == ["first.weight"]
    assert list(dict(converted.named_buffers())) == ["calls", "narrow"]
    assert (1, 9) in [(one.lower, one.upper) for one in converted.range_constraints.values()]
    assert_is_the_sample(converted.module())


def test_to_torch_keeps_derived_sizes_and_guards():
    def fn(edges, batch, scale=2):
        cells = batch["cells"][0]
        kept = cells[cells > 0]
        graphlift.check(kept.shape[0] >= 1)
        with torch.inference_mode():
            y = (edges[:-1:2] + edges[1::2]) * cells * scale if len(cells) % 2 else None
        return y / max(len(cells), 4) ** 0.5 + kept.sum(), cells.shape

    n = Dim("n", 1, 99)
    call = lambda n: ((ramp(2 * n + 1),), {"batch": {"cells": [ramp(n) + 1]}, "scale": 3})
    dims = {"edges": {0: 2 * n + 1}, "batch": {"cells": [{0: n}]}}
    module = export(fn, *call(3), dims=dims).to_torch().module()
    for size in (3, 9):
        args, kwargs = call(size)
        assert_same(module(*args, **kwargs)[0], fn(*args, **kwargs)[0])
    with pytest.raises((AssertionError, RuntimeError)):
        module(*call(4)[0], **call(4)[1])


def test_to_torch_frees_a_size_that_is_one_in_the_example():
    layer = torch.nn.Linear(3, 2)
    converted = export(lambda x: layer(x), (ramp(1, 3),), dims=N).to_torch()
    assert list(converted.state_dict) == ["layer.weight", "layer.bias"]
    assert_same(converted.module()(ramp(5, 3)), layer(ramp(5, 3)))


def test_to_torch_asserts_that_a_branch_which_raises_isnt_taken():
    def refuse(x):
        raise ValueError("negative")

    program = export(
        lambda x: graphlift.cond(x.sum() < 0, refuse, lambda v: v + 1, (x,)), (ramp(2),)
    )
    module = program.to_torch().module()
    assert_same(module(ramp(2) * 2), ramp(2) * 2 + 1)
    with pytest.raises(RuntimeError, match="check failed"):
        module(-ramp(2))


def test_to_torch_refuses_what_it_would_get_wrong():
    x = ramp(2)
    with pytest.raises(ValueError, match="a tensor of its own"):
        export(lambda a, b: a - b, (x, x)).to_torch()
    with pytest.raises(ValueError, match="a is an array of numpy"):
        export(lambda a: a * 2, (pytest.importorskip("numpy").ones(2),)).to_torch()


def test_weights_of_every_layout(reloaded):
    base, numbers = ramp(4, 4), torch.complex(ramp(2), ramp(2) + 1)
    weights = [base, base[1], base.t()[::2], base.view(torch.uint8), base[0].expand(3, 4)]
    weights += [numbers, numbers.conj(), numbers.conj().imag, base > 0, torch.zeros(0, 2)]
    weights += [base.to(torch.float8_e4m3fn), base.flatten().unfold(0, 3, 1)]

    def fn(x):
        base.add_(x)
        return [weight.clone() for weight in weights]

    program = reloaded(fn, (torch.ones(()),))
    assert_same(program(torch.ones(())), fn(torch.ones(())))


def test_training_mode_and_gradients(reloaded):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout())
    program, results = reloaded(model, (ramp(4, 3),)), []
    for one in (program, model):
        torch.manual_seed(0)
        results.append(one(-ramp(4, 3)))
        results[-1].sum().backward()
    assert_same(*results)
    assert_same(dict(program.weights), dict(model.state_dict()))
    assert_same(program.weights["0.weight"].grad, model[0].weight.grad)
    with torch.no_grad():
        assert not program(ramp(4, 3)).requires_grad


def test_it_runs_in_the_state_that_it_was_exported_in(reloaded):
    table = torch.nn.Parameter(ramp(3, 3))

    def fn(x):
        with torch.autocast("cpu", enabled=False), torch.inference_mode():
            rows = table[x]
        return rows @ table

    with torch.no_grad(), torch.autocast("cpu"):
        program, wanted = reloaded(fn, (torch.tensor([0]),)), fn(torch.tensor([1]))
    got = program(torch.tensor([1]))
    assert_same(got, wanted)
    with pytest.raises(IndexError) as kept:
        program(torch.tensor([7]))
    assert kept and torch.is_grad_enabled() and not got.requires_grad
    assert not (torch.is_autocast_enabled("cpu") or torch.is_inference_mode_enabled())
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.raises(ConstraintError, match="default dtype"):
            program(torch.tensor([1]))
    finally:
        torch.set_default_dtype(torch.float32)


def test_operators_and_constants(reloaded):
    def fn(x):
        y = torch.ops.aten.add.Tensor(x, torch.ops.aten.neg(x.T.mT.T).t()) + torch.tensor([1, 2])
        z = torch.linalg.norm(torch.fft.rfft(y).real) + torch.special.erf(1 - x) // 2
        return z.to("cpu", torch.float16, memory_format=torch.contiguous_format), x.shape

    got, wanted = reloaded(fn, (ramp(3, 2),), dims=N)(ramp(5, 2)), fn(ramp(5, 2))
    assert_same(got, wanted)
    assert type(got[1]) is torch.Size


def test_a_custom_operator_is_refused(tmp_path):
    @torch.library.custom_op("graphlift_tests::saved_twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    twice.register_fake(torch.empty_like)
    program = export(lambda x: torch.ops.graphlift_tests.saved_twice(x), (ramp(2),))
    with pytest.raises(SaveError, match=r"test_torch_saving.py:\d+.*saved_twice"):
        save(program, tmp_path / "file")
    assert_same(program.to_torch().module()(ramp(2)), ramp(2) * 2)


@pytest.mark.needs_no_capture("it only loads a file")
@pytest.mark.parametrize("name", "load from_file ops.aten.from_file ops.aten.add.op".split())
def test_a_file_can_name_only_tensor_operations(name, tmp_path):
    with zipfile.ZipFile(SAMPLE) as original, zipfile.ZipFile(tmp_path / "file", "w") as edited:
        for member in original.namelist():
            data = original.read(member).replace(b"torch.nn.gelu", f"torch.{name}".encode())
            edited.writestr(member, data)
    with pytest.raises(LoadError, match=f"calls 'torch.{name}'"):
        load(tmp_path / "file")


def test_a_transformers_model(reloaded, monkeypatch):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, vocab_size=16)
    model, ids = transformers.GPT2LMHeadModel(config).eval(), torch.randint(16, (3, 7))
    dims = {"input_ids": {0: Dim("batch"), 1: Dim("length", 2, 64)}}
    with torch.no_grad():
        program, wanted = reloaded(model, (ids[:2, :4].clone(),), dims=dims), model(ids)
    assert type(program(ids)) is type(wanted)
    monkeypatch.delitem(sys.modules, type(wanted).__module__)
    got = program(input_ids=ids)
    assert got.logits is got["logits"] is got[0] and got.loss is None and list(got) == list(wanted)
    assert_same(got.logits, wanted.logits)
    assert_same(got[1].layers[0].keys, wanted[1].layers[0].keys)
