"""Running tests with a part of graphlift broken on purpose."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[1]


def survivors(sabotage, paths, folder):
    """The tests that pass under the sabotage."""
    results = folder / "results.xml"
    command = [sys.executable, "-m", "pytest", f"--sabotage={sabotage}", f"--junit-xml={results}"]
    command += ["-q", "--tb=no", "--assert=plain", "-p", "no:cacheprovider", *paths]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED, done.stdout[-2000:] + done.stderr
    cases = list(ElementTree.parse(results).iter("testcase"))
    assert any(case.find("failure") is not None for case in cases), "no test got as far as running"
    return [f"{case.get('classname')}::{case.get('name')}" for case in cases if len(case) == 0]
