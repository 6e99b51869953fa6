"""A back end that runs each node with its library, and holds it to the facts that it carries."""

import operator
import sys
import warnings

import numpy as np

from graphlift.extend import ArraySpec, ScalarSpec, map_nodes

# What a prim computes, where that isn't NumPy's function of the same name on its operands.
MEANINGS = {
    **dict.fromkeys("empty empty_like item split_at pad array arange eye linspace full".split()),
    **dict.fromkeys("full_like zeros_like ones_like flip dot einsum".split()),
    "slice": operator.getitem,
    "cumsum": np.cumsum,
    "flatten": lambda x, start, end: x.ravel() if (start, end) == (0, -1) else NotImplemented,
    "norm": lambda x, axis, keepdims, ord: np.linalg.norm(x, ord, axis, keepdims),
    "broadcast_to": lambda x, shape: NotImplemented if -1 in shape else np.broadcast_to(x, shape),
    "diff": lambda x, n, axis, *ends: (
        np.diff(x, n, axis) if ends == (None, None) else NotImplemented
    ),
}


def is_array(value):
    torch = sys.modules.get("torch")
    return isinstance(value, np.ndarray | np.generic) or (torch and torch.is_tensor(value))


def arrays_in(value):
    if isinstance(value, tuple | list):
        return [array for part in value for array in arrays_in(part)]
    return [value] if is_array(value) else []


def plain(value):
    """A copy as NumPy has it."""
    if isinstance(value, tuple | list):
        return tuple(map(plain, value)) if type(value) is not list else list(map(plain, value))
    if not is_array(value):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return value.copy()
    value = value.detach().resolve_conj().resolve_neg().to_dense()
    try:
        return value.clone().numpy()
    except TypeError:  # NumPy lacks the dtype.
        return (value.cfloat() if value.is_complex() else value.float()).numpy()


def overlap(left, right):
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        return np.shares_memory(left, right)
    if not all(hasattr(one, "untyped_storage") and one.numel() for one in (left, right)):
        return False
    is_dense = not any("sparse" in str(one.layout) for one in (left, right))
    return is_dense and left.untyped_storage().data_ptr() == right.untyped_storage().data_ptr()


def random_state():
    torch = sys.modules.get("torch")
    return np.random.get_state()[2], torch and torch.get_rng_state().numpy().tobytes()


def has_type(value, declared, sizes):
    if type(declared) is ScalarSpec:
        return declared.type in (object, type(value))
    if type(declared) is not ArraySpec:
        return len(value) == len(declared) and all(
            map(has_type, value, declared, [sizes] * len(value))
        )
    found = [
        size if size is None or type(size) is int else size.subs(sizes) for size in declared.shape
    ]
    if (type(value), value.dtype, len(value.shape)) != (declared.type, declared.dtype, len(found)):
        return False
    return all(
        size is None or getattr(size, "free_symbols", None) or size == real
        for size, real in zip(found, value.shape)
    )


def by_meaning(prim, operands):
    """NotImplemented where there is nothing to compare with."""
    meaning = MEANINGS.get(prim.name, getattr(np, prim.name, None))
    if meaning is None or prim.options.keys() - {"out"}:
        return NotImplemented
    named = {
        key: operands.pop(key) for key in ("keepdims",) if key in operands and prim.name != "norm"
    }
    with warnings.catch_warnings(action="ignore"):
        try:
            return meaning(*operands.values(), **named)
        except (TypeError, ValueError, IndexError, AttributeError):  # Torch takes more than NumPy.
            return NotImplemented


def faults_of(node, declared, values, sizes):
    """Run the node, and say how it differed from its facts."""
    effects, prim = node.effects, node.prim
    given = {one: arrays_in(values[one]) for one in node.inputs}
    before, state = {one: plain(given[one]) for one in given}, random_state()
    operands = prim and map_nodes(prim.operands, lambda one: plain(values[one]))
    try:
        values[node] = result = node.evaluate(values)
    except Exception:
        if not effects.may_raise:
            yield "raises"
        raise
    if state != random_state() and not effects.random:
        yield "draws random numbers"
    for one, arrays in given.items():
        for array, old in zip(arrays, before[one]):
            is_changed = plain(array).tobytes() != old.tobytes()
            if is_changed and not any(overlap(array, values[n]) for n in effects.writes):
                yield "writes an operand"
            is_aliased = any(overlap(array, part) for part in arrays_in(result))
            aliases = arrays_in([values[n] for n in effects.aliases])
            if is_aliased and not any(overlap(array, other) for other in aliases):
                yield "aliases an operand"
    if not has_type(result, declared, sizes):
        yield f"hasn't the type {declared}"
    if prim and is_array(result) and (wanted := by_meaning(prim, operands)) is not NotImplemented:
        got = plain(result)
        with warnings.catch_warnings(action="ignore"):
            wanted = np.asarray(wanted).astype(got.dtype)
            is_close = wanted.size == got.size and np.allclose(
                got.ravel(), wanted.ravel(), rtol=1e-2, atol=1e-3, equal_nan=True
            )
        if not is_close:
            yield f"isn't {prim.name}"


def auditing(complaints, audited):
    """It adds to both sets: what it finds wrong, and the names of the nodes that it has run."""

    def backend(graph, specs):
        inputs, operations, outputs = graph.parts()
        types = {node: node.type for node in operations}

        def run(*arrays):
            values, sizes = dict(zip(inputs, arrays)), {}
            for spec, array in zip(specs, arrays):
                axes = zip(getattr(spec, "shape", ()), getattr(array, "shape", ()))
                sizes |= {symbol: size for symbol, size in axes if type(symbol) is not int}
            for node in operations:
                for fault in faults_of(node, types[node], values, sizes):
                    complaints.add(f"{node.name} {fault}")
                audited.add(node.name)
            return map_nodes(outputs, values.__getitem__)

        return run

    return backend
