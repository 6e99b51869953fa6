"""The README's example runs, gives NumPy's answer, and is the code that the README shows."""

import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest

import graphlift

ROOT = Path(__file__).parent.parent


def test_the_example_compiles_the_readme_s_function_and_gets_it_right(capsys, monkeypatch):
    pytest.importorskip("numba")
    # The compiled code wins its race against NumPy, however busy the machine is.
    monkeypatch.setattr("graphlift.runtime.compilation.Race", lambda compiled, *_: compiled)
    example = runpy.run_path(str(ROOT / "examples" / "speedup.py"), run_name="__main__")
    assert capsys.readouterr().out.endswith("times as fast, with the same result\n")

    nearest, fast, points, centres = map(example.get, ("nearest", "fast", "points", "centres"))
    assert np.array_equal(fast(points, centres + 0.5), nearest(points, centres + 0.5))
    stats = graphlift.stats(fast)
    assert stats.captures == 1 and stats.fallbacks == 0 and stats.compiled_operations > 0

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert inspect.getsource(nearest) in readme
