import json

import pytest

from plugins.module_utils._ansible.module import perform
from plugins.module_utils._ansible.progress_file import ProgressWriter, playbook_end
from plugins.module_utils._ansible.result import build_result, failure_of, warnings_of
from plugins.module_utils._cluster.context import Context
from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._common.outcome import Change, Finding, NodeResult, Outcome, Severity, Status


def test_a_huge_result_stays_under_awxs_limit_keeps_the_worst_and_says_so():
    outcome = Outcome()
    for name in map("node-{:04}".format, range(5000)):
        outcome.add(
            name,
            NodeResult.of(Status.CHANGED, Code.BUSY, "r" * 200, Finding("id", Severity.WARNING, name, "m" * 200, "r")),
        )
        outcome.diff.append(Change(name, {"a": "b" * 100}, {}))
    outcome.add("node-4999", NodeResult.of(Status.FAILED, Code.BUSY, "broken"))
    result = build_result(outcome, with_diff=True)
    assert len(json.dumps(result)) < 700_000
    assert (result["nodes"][0]["name"], result["summary"]["changed"]) == ("node-4999", 4999)
    assert len(result["nodes"]) + result["truncated"]["nodes"] == 5000
    assert [(found["count"], found["subjects"][:2]) for found in result["findings"]] == [
        (5000, ["node-0000", "node-0001"])
    ]
    assert any("entries of nodes were cut" in warning for warning in warnings_of(outcome, result["truncated"]))


def test_blocked_fails_and_skipped_warns():
    outcome = Outcome()
    outcome.add("a", NodeResult.of(Status.SKIPPED, Code.BUSY, "busy"))
    assert (failure_of(outcome), warnings_of(outcome, {})) == (None, ["Work is left undone on 1 node: a (busy)."])
    outcome.add("b", NodeResult.of(Status.BLOCKED, Code.BUSY, "bare pod"))
    assert failure_of(outcome) == "b: bare pod."


def test_the_link_carries_progress_and_tells_when_the_playbook_has_gone():
    shown = []
    with playbook_end(shown.append) as path:
        module = ProgressWriter(path)
        module.say("one\nline")
        assert not module.is_abandoned()
    assert (shown, module.is_abandoned()) == (["one line"], True)


def texts_in(data):
    if isinstance(data, (dict, list)):
        return [text for item in (data.values() if isinstance(data, dict) else data) for text in texts_in(item)]
    return [data] if isinstance(data, str) else []


@pytest.mark.parametrize("error", [None, FleetError, ValueError])
@pytest.mark.parametrize(
    "character", ["\x1b", "\r", "\n", "\x07", "\x85", "\x9b", "\u2028", "\u202e", "\ud800"], ids=ascii
)
def test_no_control_character_reaches_what_is_displayed_and_data_stays_exact(character, error):
    text, progress = f"größer{character}[31m", []

    def operation(context, params):
        context.outcome.add(
            "a", NodeResult.of(Status.SKIPPED, Code.BUSY, text, Finding("id", Severity.WARNING, text, text, text))
        )
        context.outcome.add("b", NodeResult.of(Status.FAILED, Code.BUSY, text))
        context.outcome.note(Finding("cure", Severity.INFO, "s", "m", "r", fix_values={"a": text}))
        context.outcome.diff.append(Change(text, {}, {"hold": text}))
        context.outcome.returns.update(gpu_nodes=[{"rollout": {"holds": [text]}}], release_values={"a": text})
        context.progress(text)
        if error:
            raise error(text)

    with playbook_end(progress.append) as path:
        context = Context(connect=None, progress=ProgressWriter(path).say)
        result = perform(operation, context, {}, with_diff=True)
    assert result.pop("release_values") == result["findings"][-1].pop("fix_values") == {"a": text}
    lines = [*result["diff"][0].pop("after").split("\n"), *result.pop("exception", "").split("\n")]
    shown = [*texts_in(result), *warnings_of(context.outcome, {}), *progress, *lines]
    assert [each for each in shown if not each.isprintable()] == []
    assert progress == [result["nodes"][0]["reason"]] == ["größer [31m"]
