"""GRAPHLIFT_LOG, and the notice for a slow back end."""

import io
import threading

import numpy as np
import pytest

import graphlift
from graphlift import limits
from graphlift.diagnostics import logs

X = np.ones(2)
SAYS = {
    "breaks": " in program: Python decides on what is in an array. Keep",
    "recaptures": "rate changed from 2.0 to 3.0, at ",
    "guards": "  rate == 2.0\n",
    "graphs": "mul = x * 2.0",
}


def program(x, rate):
    return 1 if (x * rate).any() else 2


@pytest.fixture
def logged(monkeypatch, capsys):
    def run(setting):
        monkeypatch.setenv("GRAPHLIFT_LOG", setting)
        compiled = graphlift.compile(program)
        assert [compiled(X, rate) for rate in (2.0, 3.0, 4.0)] == [1, 1, 1]
        return capsys.readouterr().err

    yield run
    monkeypatch.delenv("GRAPHLIFT_LOG")
    logs.follow_environment()


@pytest.mark.parametrize("setting", [*SAYS, " Breaks, graphs,", "all"])
def test_only_the_chosen_topics_are_logged(logged, setting):
    text = logged(setting)
    for topic, says in SAYS.items():
        chosen = topic in setting.lower() or setting == "all"
        assert (f"[graphlift.{topic}] " in text, says in text) == (chosen, chosen), text
    assert text.count("break at") <= 1


def test_when_off_no_message_is_built(logged, monkeypatch):
    logged("all")
    monkeypatch.setattr("graphlift.diagnostics.accounting.Account.title", None)
    monkeypatch.setattr("graphlift.ir.Graph.__str__", None)
    assert logged("") == ""


def test_a_misspelt_topic_lists_the_right_ones(logged):
    for _ in range(2):
        with pytest.raises(ValueError, match="'recompiles'.*breaks, recaptures, guards, graphs"):
            logged("breaks,recompiles")


def test_the_topics_are_ordinary_loggers(logged, caplog):
    with caplog.at_level("DEBUG", "graphlift.recaptures"):
        assert logged("") == ""
    assert [record.name for record in caplog.records] == ["graphlift.recaptures"]


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty, self.written = lambda: is_terminal, threading.Event()

    def flush(self):
        self.written.set()


def shown_on(screen, monkeypatch, patience, wait):
    def thorough(graph, specs):
        wait()
        return graph.to_callable()

    monkeypatch.setattr(limits, "SILENT_SECONDS", patience)
    monkeypatch.setattr("sys.stderr", screen)
    threads = threading.active_count()
    assert graphlift.compile(lambda x: x * 2 + 1, backend=thorough)(X)[0] == 3
    assert threading.active_count() == threads
    return screen.getvalue().splitlines()


def test_a_slow_back_end_says_what_it_is_doing_while_it_works(monkeypatch):
    screen = Screen(is_terminal=True)
    during, after = shown_on(screen, monkeypatch, 0, lambda: screen.written.wait(60))
    assert during.startswith("graphlift: thorough is compiling 2 operations for segment 1, from ")
    assert "test_logging.py" in during and after.startswith("graphlift: that took")


@pytest.mark.parametrize("is_terminal, patience", [(True, 3600), (False, 0)])
def test_a_quick_back_end_or_a_pipe_gets_no_notice(monkeypatch, is_terminal, patience):
    assert shown_on(Screen(is_terminal), monkeypatch, patience, lambda: None) == []
