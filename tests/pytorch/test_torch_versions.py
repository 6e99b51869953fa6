"""Loading the adapter: on a torch that is old or lacks a name, and while it is patched."""

import ast
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import graphlift

torch = pytest.importorskip("torch")
pytest.importorskip("numpy")

pytestmark = [
    pytest.mark.own_process,
    pytest.mark.skipif(not hasattr(os, "fork"), reason="each scenario is a fork"),
]
COSTS = {  # the programs that each optional name is needed for
    "_C._InferenceMode": ["inference"],
    "_C._autograd._profiler_enabled": ["profiler"],
    "_C._get_mkldnn_enabled": ["convolution"],
    "_C._is_any_autocast_enabled": [],
    "_ops.OpOverload": ["ops"],
    "autograd.Function._backward_cls": ["function"],
    "nn.Module._call_impl": [],
}
REFUSALS = {
    "version=2.9.1+cpu": "it needs torch 2.11 or newer, not 2.9.1+cpu",
    "lacking=_C._len_torch_dispatch_stack": "has no torch._C._len_torch_dispatch_stack",
    "failing=training": "graphlift.adapters.torch.training",
}
WRAPPINGS = ["wrapped=with wraps", "wrapped=bare"]


def load(*scenarios):
    command = [sys.executable, Path(__file__).with_name("loading.py"), *scenarios]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def seen():
    return load(*[f"lacking={name}" for name in COSTS], *REFUSALS, *WRAPPINGS)


@pytest.mark.parametrize("name", COSTS)
def test_a_missing_name_costs_only_its_own_feature(seen, name):
    child = seen[f"lacking={name}"]
    assert name in child["asked"] and child["has_adapter"]
    assert (child["warnings"], child["differed"], child["broken"]) == ([], [], COSTS[name])


@pytest.mark.parametrize("scenario", REFUSALS)
def test_an_adapter_that_cannot_load_warns_once_and_registers_nothing(seen, scenario):
    child = seen[scenario]
    (warning,) = child["warnings"]
    assert "run as plain Python" in warning and REFUSALS[scenario] in warning
    assert (child["differed"], child["has_adapter"], child["has_rules"]) == ([], False, False)
    assert "numpy" not in child["broken"]


@pytest.mark.parametrize("scenario", WRAPPINGS)
def test_a_wrapper_that_is_there_as_an_adapter_loads_is_not_taken_for_the_original(seen, scenario):
    after = seen[scenario]
    for child in (after["during"], after):
        assert (child["warnings"], child["differed"]) == ([], [])
    assert scenario == "wrapped=bare" or after["broken"] == []


@pytest.mark.skipif("GRAPHLIFT_EVERY_NAME" not in os.environ, reason="nox -s torch_versions")
def test_no_missing_name_changes_a_result():
    (whole,) = load("lacking=").values()
    assert (whole["warnings"], whole["differed"], whole["broken"]) == ([], [], [])
    for name, child in load(*{f"lacking={name}" for name in whole["asked"]}).items():
        assert child["differed"] == [] and child["has_rules"] == child["has_adapter"], name
        assert len(child["warnings"]) == (not child["has_adapter"]), name


def test_the_adapter_names_what_is_private_to_torch_in_one_module():
    ours = {"_replace"}
    for path in (Path(graphlift.__file__).parent / "adapters" / "torch").glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
        names |= {node.name for node in nodes if isinstance(node, ast.alias)}
        private = {name for name in names - ours if re.search(r"(^|\.)_[A-Za-z]", name)}
        assert bool(private) == (path.name == "private.py"), (path.name, private)
