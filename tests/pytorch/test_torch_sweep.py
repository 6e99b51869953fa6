"""The metadata of torch's operators on their own samples, as sizes and numbers change."""

import functools
import itertools

import pytest
import sweeps

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten  # noqa: E402

SAMPLES = 2


def program(operator, read, args, kwargs):
    return read(operator(*args, **kwargs)), read(kwargs.get("out"))


def resized(tensor, shape):
    """Its elements are repeated, and so stay in the operator's domain as far as they can."""
    count, flat = torch.Size(shape).numel(), tensor.flatten()
    if tensor.dtype is torch.int64 and tuple(shape) != tuple(tensor.shape):  # They may be indices.
        flat = flat[:0]
    flat = flat if len(flat) else flat.new_zeros(1)
    return flat[torch.arange(count) % len(flat)].reshape(shape).clone()


def arguments(leaves, tree, sizes=None, changes=None, out=None):
    """`sizes(place, axis, size)` gives the new size, and `changes` replaces leaves."""
    made = []
    for at, leaf in enumerate(leaves):
        if torch.is_tensor(leaf):
            shape = [sizes(at, axis, n) if sizes else n for axis, n in enumerate(leaf.shape)]
            leaf = resized(leaf, shape)
        made.append((changes or {}).get(at, leaf))
    args, kwargs = tree_unflatten(made, tree)
    return (args, kwargs) if out is None else (args, kwargs | {"out": out(args, kwargs)})


def size_changes(leaves, rng):
    """All sizes change, equal ones alike; then one size, wherever it is; then one axis alone."""
    axes = [
        (at, *pair)
        for at, leaf in enumerate(leaves)
        if torch.is_tensor(leaf)
        for pair in enumerate(leaf.shape)
    ]
    if not axes:
        return []
    changes = [None, lambda at, axis, n: n + 1, lambda at, axis, n: n * 2]
    changes += [lambda at, axis, n, size=size: size for size in (2, 3, 1, 0)]
    for size in rng.sample(sweeps.SIZES, 4):
        old = rng.choice(axes)[2]
        changes.append(lambda at, axis, n, old=old, size=size: size if n == old else n)
    for size in (1, 1, 0, 3):
        one = rng.choice(axes)[:2]
        changes.append(lambda at, axis, n, one=one, size=size: size if (at, axis) == one else n)
    return changes


def buffers(operator, shape, args, kwargs):
    """For `out`: `shape` maps the shape of a result to that of its buffer."""
    result = operator(*args, **kwargs)
    made = tree_map_only(torch.Tensor, lambda one: one.new_zeros(shape(one.shape)), result)
    return tuple(made) if isinstance(made, tuple) else made


def samples_of(info, rng):
    dtypes = info.supported_dtypes("cpu")
    usual = next((d for d in (torch.float32, torch.int64, torch.complex64) if d in dtypes), None)
    for dtype, count in ((usual, SAMPLES), (torch.bool, 1)):
        if dtype in dtypes:
            every = itertools.islice(info.sample_inputs("cpu", dtype), 40)
            flat = [tree_flatten(((one.input, *one.args), dict(one.kwargs))) for one in every]
            dense = [
                one
                for one in flat
                if all(getattr(t, "layout", torch.strided) is torch.strided for t in one[0])
            ]
            sized = [one for one in dense if any(getattr(t, "ndim", 0) for t in one[0])] or dense
            for sample in rng.sample(sized, min(count, len(sized))):
                yield dtype, *sample


def cases_of(name, entry, rng):
    operator, info = entry
    torch.manual_seed(0)
    for turn, (dtype, leaves, tree) in enumerate(samples_of(info, rng)):
        make = functools.partial(arguments, leaves, tree)
        run, label = functools.partial(program, operator), f"{name} in {dtype}"
        changes = size_changes(leaves, rng)
        if dtype is not torch.bool:
            calls = [functools.partial(make, sizes) for sizes in changes]
            yield sweeps.Case(label, run, calls)
            if turn == 0 and info.inplace_variant:
                yield sweeps.Case(
                    f"{label}, in place", functools.partial(program, info.inplace_variant), calls
                )
        if turn == 0 and info.supports_out:
            shapes = [tuple] * 3 + [lambda s: [2] * len(s), lambda s: [0], lambda s: [3] * len(s)]
            outs = [functools.partial(buffers, operator, shape) for shape in shapes]
            sizes = [*changes[:3], changes[1], None, changes[1]] if changes else [None] * 6
            calls = [functools.partial(make, size, None, out) for size, out in zip(sizes, outs)]
            yield sweeps.Case(f"{label}, with out", run, calls)
        numbers = [at for at, leaf in enumerate(leaves) if type(leaf) in (int, float)]
        if numbers:
            at = rng.choice(numbers)
            is_int = type(leaves[at]) is int or turn > 0
            values = [leaves[at], *(sweeps.ints(rng) if is_int else sweeps.FLOATS)]
            calls = [functools.partial(make, None, {at: value}) for value in values]
            yield sweeps.Case(label, run, calls, (sweeps.kinds, sweeps.ranks, sweeps.shapes))
        elif (turn == 0 or dtype is torch.bool) and len(leaves) in (2, 3):  # A number for a tensor.
            calls = [functools.partial(make, None, {len(leaves) - 1: n}) for n in sweeps.ints(rng)]
            yield sweeps.Case(label, run, calls, (sweeps.kinds,))


def main():
    from test_torch_operators import unseeded
    from torch.testing._internal.common_methods_invocations import op_db

    operations = {info.full_name: (unseeded(info), info) for info in op_db}
    sweeps.sweep(operations, cases_of, ["add", "kron"], 2)


@pytest.mark.own_process
@sweeps.on_linux
def test_metadata_is_torch_s_own_at_all_sizes():
    sweeps.run_script(__file__)


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
