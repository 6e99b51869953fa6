"""What torch's `is_compiling()` answers, and the report of the lines that asked."""

import json

import pytest
from harness import assert_whole, like_plain

import graphlift

torch = pytest.importorskip("torch")


def asks(x):
    return x + 1, torch.compiler.is_compiling(), torch.compiler.is_dynamo_compiling()


def ones(call):
    return (torch.ones(2),)


def answers(fast):
    found = {fast(torch.ones(2))[1:] for _ in range(3)}
    assert graphlift.stats(fast).hits >= 2
    return found


def test_the_default_answers_true():
    assert answers(graphlift.compile(asks)) == {(True, True)}


def test_with_false_the_answer_is_plain_pythons():
    assert_whole(like_plain(asks, ones, is_compiling=False))
    assert answers(graphlift.compile(is_compiling=False)(asks)) == {(False, False)}


@pytest.mark.skipif(not hasattr(torch.compiler, "_is_compiling_flag"), reason="it has no such flag")
def test_with_false_the_answer_follows_torchs_own_state(monkeypatch):
    def arguments(is_on):
        monkeypatch.setattr(torch.compiler, "_is_compiling_flag", is_on)
        return (torch.ones(2),)

    like_plain(asks, arguments, [False, False, True, True, False], is_compiling=False)


def test_graphlifts_own_question_is_answered_truly_either_way():
    fast = graphlift.compile(lambda x: (x + 1, graphlift.is_compiling()), is_compiling=False)
    assert answers(fast) == {(True,)}


@pytest.mark.parametrize("outer", [True, False])
@pytest.mark.parametrize("inner", [True, False])
@pytest.mark.parametrize("breaks", [0, 1])
def test_an_inlined_function_keeps_its_own_setting(outer, inner, breaks):
    @graphlift.compile(is_compiling=inner)
    def callee(x):
        first = torch.compiler.is_compiling()
        if breaks:
            graphlift.graph_break()
        return x + 1, first, torch.compiler.is_compiling()

    fast = graphlift.compile(
        lambda x: (*callee(x), torch.compiler.is_compiling()), is_compiling=outer
    )
    assert answers(fast) == {(inner, inner, outer)}
    assert (graphlift.stats(fast).breaks, graphlift.stats(callee).captures) == (breaks, 0)


def test_the_setting_of_an_inlined_function_is_guarded():
    fast = graphlift.compile(lambda callee, x: callee(x)[1])
    for setting in (True, True, False, False, True):
        assert fast(graphlift.compile(asks, is_compiling=setting), torch.ones(2)) is setting
    assert graphlift.stats(fast).hits == 3


@pytest.mark.needs_no_capture("it is refused before any call")
@pytest.mark.parametrize("value", [0, None, "False"])
def test_the_option_must_be_a_bool(value):
    with pytest.raises(TypeError, match="is_compiling must be True or False"):
        graphlift.compile(asks, is_compiling=value)


@pytest.mark.parametrize("setting", [True, False])
def test_explain_lists_each_place_that_asked_once(setting):
    fast = graphlift.compile(asks, is_compiling=setting)
    fast(torch.ones(2)), fast(torch.ones(2, 2))
    report = graphlift.explain(fast)
    asked = [one.place.source[slice(*one.place.columns)] for one in report.questions]
    assert asked == ["torch.compiler.is_compiling()", "torch.compiler.is_dynamo_compiling()"]
    text = report.to_text()
    assert f"at {report.questions[0].place}" in text
    assert ("compile with is_compiling=False" in text) is setting
    data = json.loads(report.to_json())
    assert data["format"] == 1
    assert [one["is_compiling"] for one in data["functions"][0]["questions"]] == [setting] * 2


def test_the_page_lists_the_places_too():
    pytest.importorskip("fast_sugiyama"), pytest.importorskip("pygments")
    fast = graphlift.compile(asks)
    fast(torch.ones(2))
    assert "is_compiling() answered True at 2 places" in graphlift.explain(fast).to_html()
