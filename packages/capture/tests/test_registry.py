"""A callable has one rule, and its stand-in knows nothing of the trace."""

import ast
import pathlib
import threading

import pytest

import graphlift
import graphlift.standins
from graphlift.interp.functions import interpret_as
from graphlift.interp.registry import RULES, rule
from graphlift.trace.values import Constant


@pytest.fixture
def function():
    def function():
        return "plain"

    yield function
    RULES.pop(id(function), None)


def test_a_second_rule_is_refused_and_the_first_stays(function):
    rule(function)(lambda trace: Constant("first"))
    with pytest.raises(ValueError, match="already has the rule"):
        rule(function)(lambda trace: Constant("second"))
    assert graphlift.compile(lambda: function(), fullgraph=True)() == "first"


def test_a_module_whose_import_was_interrupted_can_run_again(function):
    source = "rule(function)(lambda trace: ANSWER)"
    exec(source, {"rule": rule, "function": function})  # It ended before it defined ANSWER.
    exec(source, {"rule": rule, "function": function, "ANSWER": Constant("ruled")})
    assert graphlift.compile(lambda: function(), fullgraph=True)() == "ruled"


@pytest.mark.needs_no_capture("it compiles nothing")
def test_threads_may_register_one_definition_at_once(function):
    barrier, registered = threading.Barrier(4), []

    def register():
        barrier.wait()
        registered.append(rule(function)(lambda trace: Constant("ruled")))

    threads = [threading.Thread(target=register) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(registered) == 4
    assert RULES[id(function)].apply in registered


@pytest.mark.needs_no_capture("it compiles nothing")
def test_a_second_stand_in_is_refused(function):
    interpret_as(function, lambda: "first")
    with pytest.raises(ValueError, match="already has the rule"):
        interpret_as(function, lambda: "second")


@pytest.mark.needs_no_capture("it compiles nothing")
def test_stand_ins_import_nothing_of_the_interpreter():
    imported = set()
    for path in pathlib.Path(graphlift.standins.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                imported |= {prefix + alias.name for alias in node.names}
    folders = {name.split(".")[1] for name in imported if name.startswith("graphlift.")}
    assert "standins" in folders
    assert not folders & {"trace", "interp", "rules", "recorder"}
