import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("disguise", "message"),
    [
        ("sys.version_info = (3, 16, 0)", "supports CPython 3.11 to 3.15, not cpython 3.16"),
        ("sys.version_info = (3, 10, 0)", "supports CPython 3.11 to 3.15, not cpython 3.10"),
        ("sys.implementation.name = 'pypy'", "not pypy 3."),
        ("sys.abiflags = 't'", "does not support free-threaded builds"),
    ],
)
def test_importing_on_an_unknown_interpreter_says_so(disguise, message):
    script = f"import sys; {disguise}; import graphlift_native"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    last_line = done.stderr.splitlines()[-1]
    assert last_line.startswith("ImportError: graphlift")
    assert message in last_line


def _run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


_NULL_IS_STILL_KNOWN = """
def waiting(unbound=None):
    del unbound
    yield
generator = waiting()
next(generator)
assert first.generator_state(generator)[4][0] is first.NULL
"""


def test_importing_afresh_gives_the_same_objects():
    script = """
import gc, sys, graphlift_native as first
for name in [name for name in sys.modules if name.startswith("graphlift_native")]:
    del sys.modules[name]
del first._runtime, first._program
gc.collect()
import graphlift_native as second
print(first is second, [n for n in first.__all__ if getattr(first, n) is not getattr(second, n)])
"""
    assert _run(script + _NULL_IS_STILL_KNOWN) == "False ['is_from_signal']\n"


def test_a_second_interpreter_is_refused_and_the_first_is_unharmed():
    pytest.importorskip("_testcapi")
    inner = f"""
import sys
sys.path[:] = {sys.path!r}
try:
    import graphlift_native
except ImportError as error:
    print(error, flush=True)
"""
    script = f"import _testcapi, graphlift_native as first\n_testcapi.run_in_subinterp({inner!r})"
    assert "only one interpreter of a process" in _run(script + _NULL_IS_STILL_KNOWN)
