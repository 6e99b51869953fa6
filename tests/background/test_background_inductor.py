"""Inductor in the worker, and its code from the disk cache."""

import os
import shutil
import signal
import subprocess
import sys
import warnings

import pytest

torch = pytest.importorskip("torch")

from harness import Fresh, Tolerance, assert_same, like_plain  # noqa: E402
from stepping import until  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import graphlift  # noqa: E402
from graphlift.runtime.background import QUEUE  # noqa: E402

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="there is no C++ compiler")
ROUNDING = Tolerance(1e-4, 1e-5)
WORKER, CALLER = "compiled by the worker process", "compiled by the calling thread"
DISK = "loaded from the disk cache"


def then_waiting(function, *args):
    result = function(*args)
    graphlift.wait()
    return result


def check(program, arguments, calls=3, **options):
    options = {"drive": then_waiting, "background": True, "tolerance": ROUNDING} | options
    return like_plain(program, arguments, calls, backend="inductor", **options)


def origins(ran):
    return [segment.code_from for segment in graphlift.explain(ran.compiled).segments]


def test_gradients_sizes_and_modes_come_through_the_worker():
    def make():
        layer, steps = nn.Linear(4, 4), torch.zeros(())

        def step(x):
            with torch.no_grad():
                steps.add_(1).mul_(1)
            with torch.autocast("cpu"):
                low = layer(x).relu()
            (grad,) = torch.autograd.grad((low.float() * x).sum(), layer.weight)
            return low, grad, steps

        return step

    options = {"dynamic": True, "tolerance": Tolerance(2e-2, 2e-2)}
    for where in (WORKER, DISK):
        ran = check(Fresh(make), lambda rows: (torch.randn(rows, 4),), (3, 3, 5, 9), **options)
        assert (origins(ran)[0], ran.compiled_calls) == (where, 3)


def test_the_worker_takes_on_the_program_s_settings_each_time():
    def program(x):
        return (x @ x + torch.ones(1)).sin()

    for dtype, precision in ((torch.float64, "high"), (torch.float32, "highest")):
        torch.set_default_dtype(dtype), torch.set_float32_matmul_precision(precision)
        assert origins(check(program, [(torch.ones(5, 5, dtype=torch.float32),)] * 2)) == [WORKER]


def test_a_local_operator_is_left_to_torch_and_the_rest_is_compiled():
    @torch.library.custom_op("background::shift", mutates_args=())
    def shift(x: torch.Tensor) -> torch.Tensor:
        return x.roll(1)

    shift.register_fake(torch.empty_like)
    for operator in (shift, torch.ops.background.shift):
        ran = check(lambda x: operator(x.sin() * 2).sin() * 2, lambda n: (torch.randn(5),))
        (left,) = graphlift.explain(ran.compiled).uncompiled
        assert (left.count, left.reason) == (1, "the worker process can't import it")


def test_a_compiler_that_cannot_be_sent_runs_in_the_calling_thread():
    backend = graphlift.fx_backend(lambda module, examples: module.forward)
    ran = like_plain(
        lambda x: x.sin() * 2, [(torch.ones(5),)] * 2, backend=backend, background=True
    )
    assert origins(ran) == [CALLER]


def test_killing_the_worker_while_inductor_runs_leaves_eager(disk_cache):
    fast, x = graphlift.compile(lambda x: x.tan() * 3, "inductor", background=True), torch.ones(5)
    with warnings.catch_warnings(record=True, action="always") as caught:
        fast(x)
        until(lambda: list(disk_cache.glob("*/*.lock")))
        os.kill(QUEUE._worker._process.pid, signal.SIGKILL)
        graphlift.wait(fast)
    assert_same(fast(x), x.tan() * 3)
    assert (len(caught), graphlift.stats(fast).hits) == (1, 1)


def test_what_decides_the_code_is_in_its_key(monkeypatch):
    weight = torch.ones(5)

    def where(factor=2):
        ran = check(lambda x: (x + weight).sin() * factor, [(torch.ones(5),)] * 2, background=False)
        return origins(ran)[0]

    assert (where(), where(), where(factor=3)) == (CALLER, DISK, CALLER)
    weight.add_(1)  # It is an input.
    assert where() == DISK
    with torch._inductor.config.patch({"size_asserts": False}):
        assert where() == CALLER
    with monkeypatch.context() as patch:
        patch.setattr(torch.version, "git_version", "another")
        assert where() == CALLER
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        assert where() == CALLER
    assert where() == DISK


def test_new_code_of_a_custom_operator_is_used():
    for factor in (2, 3):
        with torch.library._scoped_library("edited", "FRAGMENT") as library:
            library.define("scale(Tensor x) -> Tensor")
            library.impl("scale", lambda x: x.sin() * factor, "CompositeImplicitAutograd")
            check(lambda x: torch.ops.edited.scale(x), [(torch.ones(5),)] * 2, background=False)


def test_a_lowering_of_the_program_s_stays_out_of_the_cache(monkeypatch):
    from torch._inductor.lowering import lowerings

    def where():
        return origins(check(lambda x: x.erfc() * 2, [(torch.ones(5),)] * 2, background=False))[0]

    usual = lowerings[torch.ops.aten.erfc.default]
    with monkeypatch.context() as patch:
        patch.setitem(lowerings, torch.ops.aten.erfc.default, lambda x: usual(x))
        assert where() == where() == CALLER
    assert (where(), where()) == (CALLER, DISK)


def test_compiled_code_draws_as_eager_does_so_that_a_checkpoint_can_mix_them():
    def recomputed(function, x):
        y = checkpoint(function, x, use_reentrant=True)
        graphlift.wait()
        y.sum().backward()
        return y, x.grad

    def program(x):
        return nn.functional.dropout(x * 2, 0.5) + torch.rand(32) * x

    check(program, lambda n: (torch.ones(32, requires_grad=True),), drive=recomputed)


def test_torch_s_own_format_serves_what_cannot_be_packed(monkeypatch):
    def refuse(result):
        raise ValueError

    monkeypatch.setattr("graphlift.backends.fx.packing._packed", refuse)
    for where in (CALLER, DISK):
        ran = check(lambda x: x.sin() * 2, [(torch.ones(5),)] * 2, background=False)
        assert origins(ran) == [where]


def test_auto_is_eager_without_a_c_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with warnings.catch_warnings(action="error"):
        calls, options = [(torch.ones(5),)] * 2, {"drive": then_waiting, "backend_runs": 0}
        like_plain(lambda x: x.sin() * 2, calls, backend="auto", **options)


SCRIPT = """
import sys, torch, graphlift
fast, x = graphlift.compile(lambda x: x.sin() * {}, backend="auto"), torch.ones(5)
fast(x), graphlift.wait()
print(round(fast(x)[0].item(), 2), graphlift.explain(fast).segments[0].code_from)
print("torch._dynamo" in sys.modules)
"""


@pytest.mark.own_process
def test_a_restart_imports_no_compiler_and_sees_an_edit(tmp_path):
    def run(factor):
        (tmp_path / "script.py").write_text(SCRIPT.format(factor))
        return subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)

    wanted = [f"1.68 {WORKER}", f"1.68 {DISK}", f"2.52 {WORKER}"]
    assert list(map(run, (2, 2, 3))) == [f"{line}\nFalse\n" for line in wanted]


TRAINING = """
import threading, time, sys, torch, graphlift
class Watch:
    def find_spec(self, name, *args):
        assert name != "torch._dynamo" or threading.current_thread() is threading.main_thread()
sys.meta_path.insert(0, Watch())
x = torch.ones(5, requires_grad=True)
fast = graphlift.compile(lambda x: (x.sin() * 2).sum(), backend="inductor", background=True)
while not graphlift.stats(fast).compiled_operations:
    fast(x).backward()
    time.sleep(0.1)
    assert graphlift.explain(fast).fallbacks == []
"""


@pytest.mark.own_process
def test_only_the_program_s_thread_imports_dynamo(monkeypatch):
    monkeypatch.delenv("GRAPHLIFT_STRICT")
    subprocess.run([sys.executable, "-c", TRAINING], check=True, timeout=600)
