import json

from plugins.module_utils._ansible.link import ModuleEnd, playbook_end
from plugins.module_utils._ansible.result import build_result, failure_of, warnings_of
from plugins.module_utils._common.outcome import Change, Finding, NodeResult, Outcome, Severity, Status


def test_a_huge_result_stays_under_awxs_limit_keeps_the_worst_and_says_so():
    outcome = Outcome()
    for name in map("node-{:04}".format, range(5000)):
        outcome.add(name, NodeResult(Status.CHANGED, "r" * 200, Finding("id", Severity.WARNING, name, "m" * 200, "r")))
        outcome.diff.append(Change(name, {"a": "b" * 100}, {}))
    outcome.add("node-4999", NodeResult(Status.FAILED, "broken"))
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
    outcome.add("a", NodeResult(Status.SKIPPED, "busy"))
    assert (failure_of(outcome), warnings_of(outcome, {})) == (None, ["Work is left undone on 1 node: a (busy)."])
    outcome.add("b", NodeResult(Status.BLOCKED, "bare pod"))
    assert failure_of(outcome) == "b: bare pod."


def test_the_link_carries_progress_and_tells_when_the_playbook_has_gone():
    shown = []
    with playbook_end(shown.append) as path:
        module = ModuleEnd(path)
        module.say("one\nline")
        assert not module.is_abandoned()
    assert (shown, module.is_abandoned()) == (["one line"], True)
