"""The adapter's tables against NumPy itself: metadata, and writes."""

import copy
import operator
import warnings

import pytest

np = pytest.importorskip("numpy")

from graphlift.adapters.numpy import NUMPY, tables  # noqa: E402
from graphlift.adapters.numpy.arrays import FUNCTIONS  # noqa: E402
from graphlift.arrays.operations import leaves  # noqa: E402

# Arguments, over V (a vector), M (a square matrix), T (three axes), B (a mask) and I (indices).
SPECIAL = {
    "3": "arange bartlett blackman diag_indices empty eye hamming hanning identity ones tri "
    "tril_indices triu_indices zeros fft.fftfreq fft.rfftfreq",
    "3, 2.0": "kaiser",
    "(2, 3),": "indices",
    "(2, 3), V[0]": "full",
    "V, 2": "array_split split hsplit partition argpartition repeat tile roll pad resize "
    "lib.stride_tricks.sliding_window_view",
    "M, 2": "vsplit linalg.matrix_power",
    "T, 2": "dsplit",
    "M, 1": "expand_dims rollaxis",
    "M, 0, 1": "moveaxis swapaxes",
    "M, (1, 0)": "permute_dims",
    "M, (2, 8)": "reshape",
    "V, (4, 4)": "broadcast_to",
    "V, 'complex64'": "astype",
    "[V, V],": "block column_stack concat concatenate dstack hstack stack vstack lexsort",
    "[M, M, M],": "linalg.multi_dot",
    "M, 1,": "linalg.tensorinv",
    "I, (2, 2)": "unravel_index",
    "[I, I], (4, 4)": "ravel_multi_index",
    "I.astype('uint8'),": "packbits unpackbits bincount",
    "I, M": "choose",
    "V, I": "take delete",
    "V, I, -1": "take_along_axis",
    "V, 1, V": "insert",
    "V, I / 4": "percentile quantile nanpercentile nanquantile",
    "V, np.arange(3.0)": "digitize",
    "V[:3], V[1:]": "cross linalg.cross",
    "V[0], V[1]": "full_like linspace logspace geomspace",
    "V, V[0], V[1]": "clip",
    "V, V, V": "interp",
    "V, V, 1": "polyfit",
    "[B], [V], V[0]": "select",
    "B, V": "compress extract",
    "B, V, V": "where",
    "I, B": "ix_",
    "'ij,j', M, V": "einsum",
    "V, V[::-1].copy()": "copyto",
    "M, V[0]": "fill_diagonal",
    "V, B, V + 1": "place putmask",
    "V, I, V + 1": "put",
    "V, I, V + 1, 0": "put_along_axis",
}
ARGUMENTS = {name: [text] for text, names in SPECIAL.items() for name in names.split()}
GENERAL = ["V,", "M,", "T,", "V, V", "M, M", "M, 0", "V, out=V.copy()", "M, 0, None, V.copy()"]
ARGUMENTS["nan_to_num"] = ["V,", "V, False", "V, copy=False"]
ARGUMENTS["median"] = ["V,", "M, 0, V.copy()", "V, overwrite_input=True", "V, None, None, True"]
NAMES = sorted(set(FUNCTIONS.values()) - set(tables.METADATA))


def fills(dtype):
    """Arrays with the same metadata, and data that sends NumPy down different paths."""
    rng = np.random.default_rng(0)
    makers = [
        lambda shape: rng.normal(size=shape) * 3,
        lambda shape: np.zeros(shape),
        lambda shape: np.ones(shape) + (np.eye(4) if len(shape) == 2 else 0),
        lambda shape: rng.random(shape) * 3 + (9 * np.eye(4) if len(shape) == 2 else 0),
        lambda shape: np.where(rng.random(shape) < 0.5, np.nan, -2.0),
    ]
    for make in makers:
        shapes = {"V": (4,), "M": (4, 4), "T": (2, 4, 4)}
        arrays = {name: make(shape).astype(dtype) for name, shape in shapes.items()}
        yield {**arrays, "B": rng.random(4) < 0.5, "I": rng.integers(0, 4, 4), "np": np}


def metadata(result, sizes):
    if isinstance(result, tuple | list):
        return [metadata(part, sizes) for part in result]
    if isinstance(result, np.ndarray):
        return result.dtype, (result.shape, result.strides) if sizes else result.ndim
    return type(result)


def check(function, text, dtype):
    """How many of the calls NumPy accepted."""
    seen = []
    for names in fills(dtype):
        args, kwargs = eval(f"(lambda *a, **k: (a, k))({text})", names)
        operation = NUMPY.describe(function, args, kwargs)
        arrays = [a for a in leaves([args, list(kwargs.values())]) if type(a) is np.ndarray]
        before = copy.deepcopy(arrays)
        try:
            result = function(*args, **kwargs)
        except Exception:
            continue
        assert operation is not None
        for array, old in zip(arrays, before):
            if array.tobytes() != old.tobytes():
                assert any(array is written for written in operation.writes), (text, dtype)
        places = [*enumerate(args), *kwargs.items()]
        steered = any(
            at not in operation.data and isinstance(part, np.ndarray | np.generic)
            for at, value in places
            for part in leaves([value])
        )
        sizes = operation.static and not steered
        seen.append(metadata(result, sizes) if sizes or operation.typed else None)
    assert all(each == seen[0] for each in seen), (text, dtype)
    return len(seen)


@pytest.mark.parametrize("name", NAMES)
def test_a_function_does_what_the_tables_say(name):
    function = operator.attrgetter(name)(np)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        accepted = sum(
            check(function, text, dtype)
            for text in ARGUMENTS.get(name, GENERAL)
            for dtype in ("float64", "int32", "complex64", "bool")
        )
    assert accepted >= 2


@pytest.mark.parametrize(
    "name",
    sorted(
        name
        for name in {*tables.STATIC, *tables.SIZED_BY_DATA, *tables.WRITING_METHODS} - {"resize"}
        if callable(getattr(np.ndarray, name, None))
    ),
)
def test_a_method_does_what_the_tables_say(name):
    texts = [*GENERAL, *ARGUMENTS.get(name, []), "V, 1", "V[:1],", "V, B", "V, 'uint8'"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        method = getattr(np.ndarray, name)
        texts = [text for text in texts if text[0] in "VMTIB"]
        assert sum(check(method, text, "float64") for text in texts) >= 2


@pytest.mark.parametrize("name", ["linalg.eigvals", "emath.sqrt", "real_if_close", "roots"])
def test_types_that_depend_on_data_are_declared(name):
    operation = NUMPY.describe(operator.attrgetter(name)(np), [np.eye(2)], {})
    assert not operation.static and not operation.typed


@pytest.mark.parametrize("owner", [np.random.Generator, np.random.RandomState])
def test_size_comes_where_the_table_of_draws_says(owner):
    checked = 0
    for name, count in tables.DRAWS.items():
        if hasattr(owner, name) and name not in ("rand", "randn", "permuted"):
            signature = getattr(owner, name).__doc__.split(f"{name}(")[1].partition(")")[0]
            names = [part.split("=")[0].strip() for part in signature.split(",")]
            assert names.index("size") == count, name
            checked += 1
    assert checked > 30
