"""Adapters and back ends that other packages register, and names that resolve to nothing."""

import ast
import importlib.metadata
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

import graphlift
import graphlift.extend

PLUGIN = Path(__file__).parent.parent / "examples" / "plugin"


def python(*args, path):
    env = {**os.environ, "PYTHONPATH": str(path)}
    done = subprocess.run([sys.executable, *args], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    # Importing pip, or even looking for it, would break a later import of setuptools by Inductor.
    if not list(importlib.metadata.distributions(name="pip")):
        pytest.skip("pip isn't installed")
    folder = tmp_path_factory.mktemp("site")
    offline = ["--no-build-isolation"] if importlib.util.find_spec("hatchling") else []
    python("-m", "pip", "install", "--no-deps", *offline, "--target", folder, PLUGIN, path="")
    return folder


def test_the_example_installs_and_runs(installed):
    printed = python("-P", "-W", "error", PLUGIN / "demo.py", path=installed)
    assert printed.splitlines() == ["(3.0, 8.0) 2", "(0.0, 8.0) 1", "(5.0, 8.0) 2", "hits: 2"]


def test_the_examples_back_end_really_fuses(installed):
    script = """
import graphlift, tinyvec
f = graphlift.compile(lambda a: a * 2 + a, backend="one_pass")
f(tinyvec.Vector([1]))
del tinyvec._elementwise
print(f(tinyvec.Vector([2])).items)
"""
    assert python("-c", script, path=installed) == "(6.0,)\n"


def test_a_plug_in_loads_only_once_its_library_has(installed):
    script = """
import sys, graphlift
print("importlib.metadata" in sys.modules)
graphlift.compile(lambda: 1)()
print({"tinyvec", "graphlift_tinyvec", "numpy", "numba", "jax", "torch"} & set(sys.modules))
"""
    assert python("-c", script, path=installed) == "False\nset()\n"


def test_the_example_uses_only_public_names():
    tree = ast.parse((PLUGIN / "graphlift_tinyvec.py").read_text())
    (ours,) = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert ours.module == "graphlift.extend"
    assert {alias.name for alias in ours.names} <= set(graphlift.extend.__all__)


@pytest.fixture
def broken(tmp_path):
    info = tmp_path / "broken-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[graphlift.adapters]\nshaky = builtins:str\n"
        "[graphlift.backends]\nneedy = needy:backend\nodd = os:sep\n"
    )
    (tmp_path / "shaky.py").write_text("")
    (tmp_path / "needy.py").write_text("import absent_compiler.api")
    return tmp_path


def test_faulty_plug_ins_say_what_is_wrong(broken):
    script = """
import graphlift, shaky
print(graphlift.compile(lambda: "still runs")())
for name in ("needy", "odd"):
    try:
        graphlift.compile(backend=name)
    except (ImportError, TypeError) as error:
        print(error)
"""
    printed = python("-c", script, path=broken)
    assert "still runs" in printed
    assert "adapter for shaky failed to load" in printed and "not an Adapter" in printed
    assert "pip install absent_compiler" in printed
    assert "os:sep, not a callable" in printed


@pytest.mark.parametrize("name, library", [("numba",) * 2, ("xla", "jax"), ("inductor", "torch")])
def test_a_back_end_that_is_not_installed_names_its_library(name, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ModuleNotFoundError, match=f"pip install {library}"):
        graphlift.compile(backend=name)


def test_an_unknown_back_end_lists_the_choices(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match="unknown backend 'nubma'.*'eager', 'numba', 'xla'"):
        graphlift.compile(backend="nubma")
    with pytest.raises(TypeError, match="backend can't be int"):
        graphlift.compile(backend=3)
