"""Each package imports only the layers below it, and only what they export."""

import ast
import importlib
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = {
    "graphlift_sources": "sources",
    "graphlift_native": "native",
    "graphlift_guards": "guards",
    "graphlift": "capture",
}
BELOW = {
    "graphlift_sources": set(),
    "graphlift_native": set(),
    "graphlift_guards": {"graphlift_sources", "graphlift_native"},
    "graphlift": {"graphlift_sources", "graphlift_native", "graphlift_guards"},
}
DECLARED = {("graphlift_guards", "sympy")}
LOWER_LAYERS = BELOW["graphlift"]


def names_used(path):
    """(module, name) for each absolute import, and each attribute of an imported module."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    aliases = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            aliases |= {alias.asname or alias.name: alias.name for alias in node.names}
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield from ((node.module, alias.name) for alias in node.names)
    # Where a variable has a module's name too, syntax alone can't tell which is meant.
    variables = {node.arg for node in nodes if isinstance(node, ast.arg)}
    variables |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            if node.value.id in aliases and node.value.id not in variables:
                yield aliases[node.value.id], node.attr


def violations(path, package):
    for module, name in names_used(path):
        top = module.partition(".")[0]
        if top == package or top in sys.stdlib_module_names or (package, top) in DECLARED:
            continue
        if top in BELOW[package]:
            exported = importlib.import_module(top).__all__
            if module != top or name not in (None, "__version__", *exported):
                yield f"{path.name} uses {module}:{name}, which {top} does not export"
        elif top in FOLDERS or package in LOWER_LAYERS:
            yield f"{path.name} imports {top}"


@pytest.mark.parametrize("package", FOLDERS)
def test_imports_go_down_and_through_exports(package):
    paths = list((ROOT / "packages" / FOLDERS[package] / "src" / package).rglob("*.py"))
    assert paths
    assert [problem for path in paths for problem in violations(path, package)] == []


UPWARDS = ["deopt", "diagnostics", "runtime", "report"]


@pytest.mark.parametrize("folder", UPWARDS[:-1])
def test_the_folders_around_the_runtime_import_one_way(folder):
    above = tuple(f"graphlift.{name}" for name in UPWARDS[UPWARDS.index(folder) + 1 :])
    for path in (ROOT / "packages/capture/src/graphlift" / folder).glob("*.py"):
        assert [module for module, _ in names_used(path) if module.startswith(above)] == [], path


@pytest.mark.parametrize(
    "text",
    [
        "import graphlift",
        "def f():\n    import numpy",
        "from graphlift_sources.source import Source",
        "import graphlift_sources as sources\nsources.registry",
    ],
)
def test_the_check_sees_a_violation(text, tmp_path):
    path = tmp_path / "module.py"
    path.write_text(text)
    assert len(list(violations(path, "graphlift_guards"))) == 1


@pytest.mark.parametrize("package", FOLDERS)
def test_each_package_pins_the_layers_below_it(package):
    text = (ROOT / "packages" / FOLDERS[package] / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(text)["project"]
    version = importlib.import_module(package).__version__
    declared = {line for line in project.get("dependencies", []) if line.startswith("graphlift")}
    assert project["version"] == version
    assert declared == {f"graphlift-{FOLDERS[lower]}=={version}" for lower in BELOW[package]}


def loaded_by(statement):
    script = f"import sys\n{statement}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split()) & {*FOLDERS, "numpy", "torch", "jax", "sympy"}


@pytest.mark.parametrize("package", FOLDERS)
def test_importing_loads_no_higher_layer_and_no_array_library(package):
    assert loaded_by(f"import {package}" + "\ngraphlift.compile" * (package == "graphlift")) == {
        package,
        *BELOW[package],
    }


def test_the_specialiser_example_runs_on_the_lower_layers_alone():
    example = str(ROOT / "examples" / "specialiser.py")
    statement = f"import runpy\nrunpy.run_path({example!r}, run_name='__main__')"
    assert loaded_by(statement) == LOWER_LAYERS


CAPTURE = ROOT / "packages" / "capture" / "src" / "graphlift"
# Within graphlift, each group imports only from those before it.
LAYERS = [
    "_version limits reasons markers control pristine interruptions introspection import_hooks",
    *"bytecode standins ir arrays standalone".split(),
    *"trace passes recorder interp regions summaries rules loops".split(),
    "adapters backends extend",
    *"deopt diagnostics runtime".split(),
    "compiled dims detaching exporting guarding",
    "saving",
    *"report api testing __main__ __init__".split(),
]


def parts_imported(path):
    """The top-level parts of graphlift that the file imports."""
    for module, name in names_used(path):
        if module.partition(".")[0] == "graphlift":
            yield (module.split(".")[1:] or [name])[0]


def test_the_folders_of_graphlift_import_one_way():
    level = {name: at for at, layer in enumerate(LAYERS) for name in layer.split()}
    upward = {
        f"{path.relative_to(CAPTURE)} imports {part}"
        for path in CAPTURE.rglob("*.py")
        for part in parts_imported(path)
        if level.get(part, -1) > level[path.relative_to(CAPTURE).parts[0].removesuffix(".py")]
    }
    assert upward == set()


@pytest.mark.parametrize("name", ["fx", "numba", "xla"])
def test_a_built_in_back_end_uses_only_what_extend_exports(name):
    exported = importlib.import_module("graphlift.extend").__all__
    used = {
        (module, attribute)
        for path in (CAPTURE / "backends" / name).rglob("*.py")
        for module, attribute in names_used(path)
        if module.startswith("graphlift") and not module.startswith(f"graphlift.backends.{name}")
    }
    assert used and used <= {("graphlift.extend", attribute) for attribute in exported}


def test_the_onnx_runtime_example_uses_only_what_extend_exports():
    exported = importlib.import_module("graphlift.extend").__all__
    paths = (ROOT / "examples" / "onnx_runtime" / "graphlift_onnxruntime").glob("*.py")
    used = {pair for path in paths for pair in names_used(path) if pair[0].split(".")[0] in FOLDERS}
    assert used and used <= {("graphlift.extend", attribute) for attribute in exported}


def test_the_types_that_users_meet_can_be_imported_for_annotations():
    import graphlift
    from graphlift import Backend, Exported, Report, Stats

    compiled = graphlift.compile(lambda: 1)
    assert type(graphlift.stats(compiled)) is Stats and type(graphlift.explain(compiled)) is Report
    assert type(graphlift.export(lambda: 1, ())) is Exported
    assert Backend is importlib.import_module("graphlift.extend").Backend
