"""Array metadata and overlap, for NumPy and for DLPack's exchange API."""

import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphlift_guards as g
import graphlift_sources as s

X, Y, Z = (s.local(name, index) for index, name in enumerate("xyz"))


@pytest.fixture(scope="module")
def np():
    return pytest.importorskip("numpy")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module", params=["numpy", "torch"])
def xp(request):
    return pytest.importorskip(request.param)


def passes(guard, *slots):
    return g.GuardSet([guard]).lower()(*slots) is not None


def assert_each_matches_only_its_twin(make):
    for i, example in enumerate(make()):
        guard = g.ArrayMatches.like(X, example)
        (loaded,) = g.loads(g.dumps(g.GuardSet([guard])))[0]
        assert loaded == guard
        for j, array in enumerate(make()):
            assert passes(guard, array) == (i == j), (guard, j)
            assert (guard == g.ArrayMatches.like(X, array)) == (i == j)
        assert not passes(guard, None)


def test_numpy_metadata(np):
    def make():
        dtypes = ["f8", ">f8", "f4", "l", "q", "?", "O", "U2", "U3", "M8[s]", "M8[ms]"]
        dtypes += [[("a", "f8")], [("b", "f8")], [("a", "f4", (2,))]]
        frozen = np.zeros((2, 3))
        frozen.flags.writeable = False
        return [
            *(np.zeros((2, 3), dtype) for dtype in dtypes),
            *(np.zeros(shape) for shape in [(), (0,), (6,), (3, 3), (2, 3, 1)]),
            *(np.zeros((3, 2)).T, np.zeros((2, 3))[::-1], np.zeros((2, 3)).view(np.recarray)),
            frozen,
        ]

    assert_each_matches_only_its_twin(make)


def test_torch_metadata(torch):
    def make():
        dtypes = [torch.float32, torch.float16, torch.bfloat16, torch.bool, torch.uint8]
        waves = torch.zeros(2, 3, dtype=torch.complex64)
        return [
            *(torch.zeros(2, 3, dtype=dtype) for dtype in dtypes),
            *(torch.zeros(shape) for shape in [(), (0,), (6,), (3, 3)]),
            *(torch.zeros(3, 2).T, torch.zeros(2, 3, requires_grad=True)),
            torch.nn.Parameter(torch.zeros(2, 3)),
            *(waves, waves.conj(), waves.imag, waves.conj().imag, waves.conj().imag[0, 0]),
        ]

    assert_each_matches_only_its_twin(make)


def test_changes_in_place_are_seen(torch):
    layer = torch.nn.Linear(2, 3)
    guards = g.GuardSet([g.ArrayMatches.like(X, layer.weight)])
    program = guards.lower()
    assert program(layer.weight) == ()
    layer.requires_grad_(False)
    assert program(layer.weight) is None
    assert guards.failures([layer.weight])[0].found == "Parameter float32[3, 2], strides (2, 1)"
    layer.requires_grad_(True).double()
    assert program(layer.weight) is None


def test_tensors_that_dlpack_refuses(torch):
    guard = g.ArrayMatches.like(X, torch.ones(2))
    for tensor in (torch.ones(2).to_sparse(), torch.ones(2, device="meta")):
        assert not passes(guard, tensor)
        assert "can't be read" in g.GuardSet([guard]).failures([tensor])[0].found
        with pytest.raises(TypeError, match="can't guard this Tensor"):
            g.ArrayMatches.like(X, tensor)


def test_dynamic_dimensions(xp):
    rows = g.ArrayMatches.like(X, xp.zeros((2, 3)), [0])
    assert all(passes(rows, xp.zeros((n, 3))) for n in (0, 1, 7))
    assert not passes(rows, xp.zeros((2, 4)))
    assert not passes(rows, xp.zeros((3, 2)).T)
    assert not passes(rows, xp.zeros((4, 3))[::2])
    columns = g.ArrayMatches.like(X, xp.zeros((3, 2)).T, [0, -1])
    assert passes(columns, xp.zeros((5, 4)).T)
    assert not passes(columns, xp.zeros((5, 4)))
    strided = g.ArrayMatches.like(X, xp.zeros((4, 3))[::2], [0])
    assert passes(strided, xp.zeros((9, 3))[::3])
    with pytest.raises(ValueError, match="dimension 2 is out of range"):
        g.ArrayMatches.like(X, xp.zeros((2, 3)), [2])


def test_the_example_is_not_kept(xp):
    example = xp.zeros(3)
    reference, guard = weakref.ref(example), g.ArrayMatches.like(X, example)
    del example
    assert reference() is None
    assert passes(guard, xp.ones(3))


def test_numpy_scalars_and_dtypes_are_compared_exactly(np):
    def make():
        return [
            *(np.float32(0), np.float32(-0.0), np.float32("nan"), np.float64(0), np.float64(-0.0)),
            *(np.datetime64(1, "s"), np.datetime64(1, "ms"), np.dtype("M8[s]"), np.dtype("l")),
        ]

    for i, expected in enumerate(make()):
        for j, found in enumerate(make()):
            assert passes(g.Equals(X, expected), found) == (i == j)


def test_torch_values_are_saved(torch):
    values = [torch.Size([2, 3]), torch.float16, torch.device("cpu"), torch.strided]
    guards = g.GuardSet(g.Equals(X, value) for value in values)
    guards.add(g.Is(s.ambient(torch.is_grad_enabled), True))
    assert list(g.loads(g.dumps(guards))[0]) == list(guards)


spans = st.builds(slice, st.integers(0, 11), st.integers(0, 11), st.sampled_from([1, 2, -1, -3]))


@settings(deadline=None, max_examples=200)
@given(st.lists(spans, min_size=2, max_size=5), st.integers(1, 5))
def test_overlap_agrees_with_numpys_bounds_check(np, spans, some):
    memory = np.zeros((12, 2))
    views = [memory[span] for span in spans]
    sources = [s.list_item(X, n) for n in range(len(views))]
    guards = g.GuardSet([g.NoOverlap(sources[:some], sources[some:])])
    overlaps = [
        f"that x[{i}] overlaps x[{j}]"
        for j, b in enumerate(views)
        for i, a in enumerate(views[: min(j, some)])
        if np.may_share_memory(a, b)
    ]
    assert [failure.found for failure in guards.failures([views])] == overlaps[:1]


def test_overlap_across_libraries(np, torch):
    tensor = torch.zeros(8)
    guard = g.NoOverlap([X], [Y])
    assert passes(guard, tensor[:4], tensor.numpy()[4:])
    assert not passes(guard, tensor[:5], tensor.numpy()[4:])
    assert "y is not an array" in g.GuardSet([guard]).failures([tensor, None])[0].found


def test_a_failure_says_which_aspect_differs(np):
    guards = g.GuardSet([g.ArrayMatches.like(X, np.ones((2, 3)), [0])])
    for found, aspect, new in [
        (np.ones((2, 4)), "sizes", "ndarray float64[2, 4]"),
        (np.ones((2, 4), "f4"), "metadata", "ndarray float32[2, 4]"),
        (np.ones((3, 2)).T, "metadata", "ndarray float64[2, 3], strides (8, 16)"),
        ([], "type", "a value of type list"),
    ]:
        (failure,) = guards.failures([found])
        assert (failure.difference.aspect, failure.difference.texts()[1]) == (aspect, new)


def test_a_failure_spells_the_sources_that_it_found_as_asked(np):
    (failure,) = g.GuardSet([g.NoOverlap([X], [Y])]).failures([np.ones(2)] * 2)
    assert failure.found == "that x overlaps y"
    assert failure.text(lambda source: str(source).upper()).endswith("Y, found that X overlaps Y")
    assert failure == g.Failure(failure.guard, failure.expected, failure.found, None)
