"""`python -m graphlift explain`, run as a user runs it."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """\
import graphlift, sys
@graphlift.compile
def double(items):
    return [2 * item for item in items]
"""


@pytest.fixture
def command(tmp_path):
    def run(script, *arguments, prefix=("-m", "graphlift", "explain")):
        (tmp_path / "script.py").write_text(PRELUDE + textwrap.dedent(script))
        line = [sys.executable, *prefix, *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_script_sees_what_it_would_under_python(command, tmp_path):
    (tmp_path / "sibling.py").write_text("")
    script = """
        import pickle, sibling
        class Point: pass
        pickle.dumps(Point())
        print(sys.argv, __name__, __file__, sys.path[0], double([1]), double([1]))
    """
    arguments = "script.py", "--", "--html", "x", "-h", "--"
    plain, explained = command(script, *arguments, prefix=()), command(script, *arguments)
    assert explained.stdout.startswith(plain.stdout) and "'--html'" in plain.stdout
    assert "double: 0 graphs, 0 breaks, 1 capture, 0 recaptures, 1 hit" in explained.stdout


@pytest.mark.parametrize(
    "ending", ["sys.exit(7)", "sys.exit('bad')", "double(None)", "raise KeyboardInterrupt", "if"]
)
def test_the_exit_status_is_the_scripts_and_the_report_still_comes(command, ending):
    script = f"double([1])\n{ending}"
    plain, explained = command(script, "script.py", prefix=()), command(script, "script.py")
    assert explained.returncode == plain.returncode != 0
    assert ("compiled nothing" if ending == "if" else "double: 0 graphs") in explained.stdout
    assert explained.stderr.splitlines()[-1:] == plain.stderr.splitlines()[-1:]
    assert "Interrupt" in ending or "__main__.py" not in explained.stderr


def test_many_functions_share_one_screen_unless_more_is_asked_for(command):
    script = """
        for n in range(1, 31):
            exec(f"def f{n}(): graphlift.graph_break()")
            fast = graphlift.compile(globals()[f"f{n}"])
            for _ in range(n): fast()
    """
    lines = command(script, "script.py").stdout.strip().split("\n")
    titles = [line for line in lines if "Break" in line]
    assert len(lines) <= 40 and lines[0].startswith("f30: ") and "--details" in lines[-1]
    assert titles[:2] == ["f30: Break, 30 times", "f29: Break, 29 times"]
    assert f"{30 - len(titles)} more findings" in lines[-2]
    details = command(script, "--details", "script.py").stdout
    assert (details.count("\nBreak, "), details.count("\nSegment ")) == (30, 60)


def test_json_covers_what_was_freed_reset_copied_or_called_late(command, tmp_path):
    script = """
        import copy, gc, os, threading
        def main():
            @graphlift.compile
            def local(n): return n
            local(1)
        main(); gc.collect(); graphlift.reset()
        class Model:
            def __call__(self): return 1
        twin = copy.deepcopy(graphlift.compile(Model())); twin()
        if not os.fork(): sys.exit()
        os.wait(); os.chdir("/")
        threading.Thread(target=lambda: (threading.main_thread().join(), double([1]))).start()
    """
    done = command(script, "--json", "out.json", "script.py")
    assert (done.returncode, done.stdout, done.stderr.count("wrote")) == (0, "", 1), done.stderr
    functions = json.loads((tmp_path / "out.json").read_text())["functions"]
    assert [one["name"] for one in functions] == ["main.<locals>.local", "double", "Model"]


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["absent.py"], "there is no script absent.py"),
        (["--json", "script.py", "script.py"], "script.py is the script"),
        (["--json", "other.py", "script.py"], "other.py is a Python file"),
        (["--json", os.path.join("absent", "out.json"), "script.py"], "can't write to absent"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_runs(command, arguments, message):
    done = command("print('ran')", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr
