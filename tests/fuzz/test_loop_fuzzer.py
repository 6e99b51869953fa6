"""A sample of generated loop nests, and tests of the generator and the comparison themselves."""

import math
import sys
import types
import warnings

import pytest

np = pytest.importorskip("numpy")

import loop_operations  # noqa: E402
from loop_arguments import FORCED_CALLS, make_arguments  # noqa: E402
from loop_grammar import EXITS  # noqa: E402
from loop_programs import loop_program  # noqa: E402
from loops import Difference, check, load  # noqa: E402

import graphlift  # noqa: E402

about_the_fuzzer = pytest.mark.needs_no_capture("it tests the fuzzer, and not graphlift")


@pytest.mark.parametrize("seed", range(len(EXITS), 2 * len(EXITS)), ids=list(EXITS))
def test_a_loop_nest_agrees_with_plain_python(seed, tmp_path, monkeypatch):
    pytest.importorskip("numba")
    monkeypatch.setenv("GRAPHLIFT_CACHE_DIR", str(tmp_path))
    assert graphlift.stats(check(seed)).kernel_runs > 0


@pytest.mark.parametrize("start", range(0, 90, 30))
def test_single_operations_agree_in_numba_kernels(start, tmp_path, monkeypatch):
    pytest.importorskip("numba")
    monkeypatch.setenv("GRAPHLIFT_CACHE_DIR", str(tmp_path))
    assert sum(map(loop_operations.check, range(start, start + 30))) > 15


def watch(program, arguments):
    """Run plainly. Returns each value of `i`, the value at each error, and the last variables."""
    function, reached, raised, variables = load(program), set(), set(), {}

    def trace(frame, event, _):
        if frame.f_code is not function.__code__:
            return None
        variables.update(frame.f_locals)
        (raised if event == "exception" else reached).add(variables.get("i"))
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*arguments.values())
    except Exception:
        pass
    finally:
        sys.settrace(before)
    return reached, raised, variables


@about_the_fuzzer
def test_programs_reach_their_exit_with_exact_values():
    for seed in range(100):
        program = loop_program(seed)
        arguments = make_arguments(program, FORCED_CALLS[0])
        reached, raised, variables = watch(program, arguments)
        assert len(reached) > 70 and arguments["late"] in reached, program.source
        assert arguments["late"] in raised or not EXITS[program.exit].errors, program.source
        for name in {"a", "b", "g", "h", "x", "y", "w", "vec", "spare", "view"} & {*variables}:
            value = np.asarray(variables[name])
            assert (value % 0.25 == 0).all() and (abs(value) <= 16).all(), program.source


def out_of_sight(wrapper):
    """Keep its frame out of the tracebacks that are compared, as a compiler's would be."""
    wrapper.__code__ = wrapper.__code__.replace(co_filename="<fault>")
    return wrapper


def round_differently(function):
    def nudged(exact):
        return out_of_sight(lambda *args: math.nextafter(exact(*args), math.inf))

    names = "exp log log2 log1p sin cos tanh atan2 hypot erf pow acos".split()
    changed = {name: nudged(getattr(math, name)) for name in names}
    function.__globals__["math"] = types.SimpleNamespace(**vars(math) | changed)
    return function


@about_the_fuzzer
def test_rounding_errors_are_let_pass():
    seeds = [seed for seed in range(100) if "math." in loop_program(seed).source]
    for seed in seeds:
        check(seed, round_differently)


def cell(function, name):
    return function.__closure__[function.__code__.co_freevars.index(name)]


def copy_arrays(result, **_):
    return tuple(one.copy() if type(one) is np.ndarray else one for one in result)


# For each fault: text that the program must hold, and what is done after a call. That gets the
# result, the function and the arguments, and may return another result.
FAULTS = {
    "value": ("return (n", lambda result, **_: (result[0] + 1, *result[1:])),
    "type": ("return (n", lambda result, **_: (np.int64(result[0]), *result[1:])),
    "alias": ("view = a[i", copy_arrays),
    "element": ("g[", lambda g, **_: g.__setitem__((-1, -1), g[-1, -1] + 1e-6)),
    "global": ("TOTAL", lambda function, **_: function.__globals__.update(TOTAL=-1)),
    "cell": ("tally", lambda function, **_: setattr(cell(function, "tally"), "cell_contents", -1)),
    "attribute": ("box.", lambda box, **_: setattr(box, "count", float(box.count))),
    "list": ("log.", lambda log, **_: log.append(0)),
    "buffer": ("BUFFER", lambda function, **_: print(file=function.__globals__["BUFFER"])),
    "generator": ("rng.", lambda rng, **_: rng.shuffle([1, 2, 3])),
}


def first_program(text):
    return next(one for one in map(loop_program, range(10_000)) if text in one.source)


@about_the_fuzzer
@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault):
    text, spoil = FAULTS[fault]
    program = first_program(text)

    def compiler(function):
        @out_of_sight
        def faulty(*args):
            result = function(*args)
            named = dict(zip(program.parameters, args))
            return spoil(result=result, function=function, **named) or result

        return faulty

    check(program.seed, lambda function: function)
    with pytest.raises(Difference) as caught:
        check(program.seed, compiler)
    assert program.source in caught.value.__notes__[0]
    assert "exception" not in str(caught.value)


def with_errors(spoil):
    def compiler(function):
        @out_of_sight
        def faulty(*args):
            try:
                return function(*args)
            except IndexError as error:
                spoiled = spoil(error)
            raise spoiled

        return faulty

    return compiler


WRONG_ERRORS = {
    "type": lambda error: LookupError(*error.args).with_traceback(error.__traceback__),
    "message": lambda error: IndexError("out of range").with_traceback(error.__traceback__),
    "line": lambda error: error.with_traceback(None),
}


@about_the_fuzzer
@pytest.mark.parametrize("fault", WRONG_ERRORS)
def test_a_different_error_is_found(fault):
    programs = map(loop_program, range(0, 10_000, len(EXITS)))
    seed = next(one.seed for one in programs if "try" not in one.source)
    check(seed, with_errors(lambda error: error))
    with pytest.raises(Difference, match="exception"):
        check(seed, with_errors(WRONG_ERRORS[fault]))
