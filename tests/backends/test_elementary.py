"""The elementary functions of the Numba back end, compiled by LLVM alone, against NumPy."""

import ctypes
import functools
import re

import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

pytest.importorskip("numba")

from llvmlite import binding, ir

from graphlift.backends.numba.elementary import FUNCTIONS, MODERATE

pytestmark = [
    pytest.mark.needs_no_capture("it calls the emitted functions itself"),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
]
each_function = pytest.mark.parametrize("name", FUNCTIONS)


@functools.cache
def compiled(emit, dtype):
    """A function that maps an array, and its optimised IR."""
    real, word = ir.FloatType() if dtype is np.float32 else ir.DoubleType(), ir.IntType(64)
    module = ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [real.as_pointer(), real.as_pointer(), word])
    function = ir.Function(module, signature, "apply")
    start, loop, end = (function.append_basic_block() for _ in range(3))
    ir.IRBuilder(start).branch(loop)
    ir.IRBuilder(end).ret_void()
    builder, (source, target, length) = ir.IRBuilder(loop), function.args
    at = builder.phi(word)
    builder.store(emit(builder, builder.load(builder.gep(source, [at]))), builder.gep(target, [at]))
    following = builder.add(at, word(1))
    at.add_incoming(word(0), start)
    at.add_incoming(following, loop)
    builder.cbranch(builder.icmp_signed("<", following, length), loop, end)

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    passes.getModulePassManager().run(parsed, passes)
    text, engine = str(parsed), binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)

    def apply(x):
        y = np.empty_like(x)
        prototype(engine.get_function_address("apply"))(x.ctypes.data, y.ctypes.data, x.size)
        return y

    return apply, text


def check(name, x):
    """NumPy's float32 functions are off by up to 4 ulp, so the reference is its float64 result."""
    got = compiled(FUNCTIONS[name], x.dtype.type)[0](x)
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(x.astype(float)).astype(x.dtype)
    assert list(x[np.isnan(got) != np.isnan(wanted)]) == []
    x, got, wanted = (each[~np.isnan(wanted)] for each in (x, got, wanted))
    for test in (np.signbit, np.isinf, np.logical_not):
        assert list(x[test(got) != test(wanted)]) == []
    whole = f"i{x.itemsize}"
    assert list(x[abs(got.view(whole) - wanted.view(whole)) > 2]) == []


@each_function
@seed(1)
@settings(max_examples=60, deadline=None, database=None)
@given(data=st.data())
def test_any_floats(name, dtype, data):
    elements = st.floats(width=np.finfo(dtype).bits)
    check(name, data.draw(arrays(dtype, st.integers(1, 80), elements=elements)))


@each_function
def test_every_binade_and_the_usual_ranges(name, dtype):
    rng = np.random.default_rng(0)
    check(name, np.frombuffer(rng.bytes(800_000), dtype))
    for reach in (1e-3, 1, 4, 110, 760, 2 * MODERATE):
        check(name, rng.uniform(-reach, reach, 50_000).astype(dtype))


@each_function
def test_the_neighbours_of_special_values_and_thresholds(name, dtype):
    info = np.finfo(dtype)
    ends = [float(each) for each in (info.max, info.tiny, info.smallest_subnormal, info.eps)]
    logs = [np.log(end) + shift for end in ends for shift in (0, np.log(2), -np.log(2))]
    points = [0, np.inf, np.nan, 0.5, 0.625, 1, 2, 20, 0.5**0.5, 2**0.5, MODERATE, *ends, *logs]
    bits = np.array(points, dtype).view(f"i{info.bits // 8}")
    x = (bits[:, None] + np.arange(-40, 41, dtype=bits.dtype)).view(dtype).ravel()
    check(name, np.concatenate([x, -x]))


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_close_to_a_multiple_of_a_right_angle(name, dtype):
    multiples = np.concatenate([np.arange(100_000), 3.0 ** np.arange(75)]) * (np.pi / 2)
    check(name, multiples.astype(dtype))
    closest = 6381956970095103 * 2.0**797 if dtype is np.float64 else 16367173 * 2.0**72
    x = np.array([closest], dtype)
    if name == "cos" and dtype is np.float64:  # Some C libraries are several ulp off here.
        assert compiled(FUNCTIONS[name], dtype)[0](x) == pytest.approx(
            -4.687165924254628e-19, 4e-16, 0
        )
    else:
        check(name, x)


def test_the_values_that_programs_compare_with_are_exact(dtype):
    cases = [
        *[(name, 0, 1) for name in ("exp", "cos", "cosh")],
        *[("log", 1, 0), ("sin", np.pi / 2, 1), ("cos", np.pi, -1), ("tanh", 30, 1)],
        *[("arcsin", 1, np.pi / 2), ("arccos", -1, np.pi), ("arccos", 0, np.pi / 2)],
        *[("arctan", 1, np.pi / 4), ("arctan", np.inf, np.pi / 2), ("expm1", -50, -1)],
    ]
    for name, x, wanted in cases:
        assert compiled(FUNCTIONS[name], dtype)[0](np.array([x], dtype)) == dtype(wanted), name


@each_function
def test_a_loop_vectorises(name, dtype):
    if not binding.get_host_cpu_features().get("avx2"):
        pytest.skip("whether vectors pay depends on the processor")
    assert re.search(r"store <\d+ x \w+>", compiled(FUNCTIONS[name], dtype)[1])
