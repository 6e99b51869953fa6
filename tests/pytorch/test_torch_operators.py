"""What the adapter says of each operator, checked on the samples of torch's own operator database.

By default each operator gets one sample. Set GRAPHLIFT_SAMPLES for more, and GRAPHLIFT_DYNAMIC for
symbolic shapes.
"""

import functools
import itertools
import os
import subprocess
import sys
import warnings

import pytest
from harness import outcome, without_traceback

import graphlift

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from audit import auditing  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

SAMPLES = int(os.environ.get("GRAPHLIFT_SAMPLES", "1"))
DYNAMIC = bool(os.environ.get("GRAPHLIFT_DYNAMIC")) or None
# Their elements are whatever was in memory.
UNINITIALISED = ("empty", "new_empty", "resize_")


def copied(tensor):
    if tensor.layout is not torch.strided:
        return tensor.clone()
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def changed(tensor):
    """The same metadata, and data with other zeros, other repeats and another maximum."""
    tensor = copied(tensor)
    if tensor.layout is torch.strided and tensor.numel() and 0 not in tensor.stride():
        if tensor.is_floating_point() or tensor.is_complex():
            tensor.masked_fill_(torch.rand(tensor.shape) < 0.5, 0)
        elif tensor.dtype is torch.bool:
            tensor.logical_not_()
        else:
            tensor.clamp_(max=max(int(tensor.min()), int(tensor.max()) - 1))
    return tensor


def outcome_of(function, operator, arguments):
    make = lambda: tree_map_only(torch.Tensor, copied, arguments)
    return outcome(functools.partial(function, operator), make, drive=without_traceback)


def program(operator, args, kwargs):
    result = operator(*args, **kwargs)
    parts = result if isinstance(result, (tuple, list)) else [result]
    return result, [tuple(part.shape) for part in parts if isinstance(part, torch.Tensor)]


def samples_of(info):
    dtypes = info.supported_dtypes("cpu")
    dtype = next((d for d in (torch.float32, torch.int64, torch.complex64) if d in dtypes), None)
    if dtype is not None:
        samples = list(itertools.islice(info.sample_inputs("cpu", dtype), 8 * SAMPLES))
        for sample in samples[:: -max(1, len(samples) // SAMPLES)][:SAMPLES]:
            yield (sample.input, *sample.args), sample.kwargs


def unseeded(info):
    """The database wraps random operators in a function that resets the seed."""
    if "wrapper_set_seed" not in getattr(getattr(info.op, "__code__", None), "co_names", ()):
        return info.op
    seeded = type(info.op)(info.op.__code__, {**info.op.__globals__}, None, info.op.__defaults__)
    seeded.__globals__["wrapper_set_seed"] = lambda op, *args, **kwargs: op(*args, **kwargs)
    return seeded


def main():
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    complaints, audited = set(), set()
    for info in op_db:
        if info.name.startswith(UNINITIALISED):
            continue
        for arguments in samples_of(info):
            other = tree_map_only(torch.Tensor, changed, arguments)
            for operator in filter(None, (unseeded(info), info.inplace_variant)):
                compiled = graphlift.compile(
                    program, auditing(complaints, audited), dynamic=DYNAMIC
                )
                for given in (arguments, other, arguments):
                    want = outcome_of(program, operator, given)
                    got = outcome_of(compiled, operator, given)
                    if (difference := got.difference(want)) is not None:
                        complaints.add(f"{info.name} gives another result: {difference}")
    print(len(audited), "operators")
    assert not complaints, sorted(complaints)
    assert len(audited) > 600


@pytest.mark.own_process
def test_operators_do_what_the_adapter_says():
    """In a process of its own, since importing the database changes torch's settings."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, __file__], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    main()
