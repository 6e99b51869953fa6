"""A seeded sample of other libraries' own tests, and a check that the plugin can fail."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

pytestmark = pytest.mark.own_process


@pytest.mark.parametrize(("library", "count"), [("numpy", 150), ("scipy", 40), ("sklearn", 10)])
def test_their_tests_pass_when_compiled(library, count, tmp_path):
    pytest.importorskip(library)
    pytest.importorskip("scipy")  # Only the fullest environment takes the time.
    records = tmp_path / "records.jsonl"
    command = [sys.executable, HERE / "run.py", f"{library}={count}", "--settle=0"]
    done = subprocess.run([*command, "--files=4", f"--records={records}"], capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    found = list(map(json.loads, records.read_text().splitlines()))
    assert sum(record.get("hits", 0) > 0 for record in found) > count / 2


def test_the_plugin_fails_a_test_that_differs(tmp_path):
    pytest.importorskip("numpy")
    source = "import graphlift\ndef test_it(): assert not graphlift.is_compiling()"
    (tmp_path / "test_it.py").write_text(source)
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE), *sys.path])}
    command = [sys.executable, "-m", "pytest", "-p", "compiled_tests"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1 failed" in done.stdout and "in compiled call 0" in done.stdout
