import json

import pytest

from plugins.module_utils._ansible.result import build_result
from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._common.outcome import Finding, NodeResult, Outcome, Severity, Status
from plugins.plugin_utils._report import data, files, model, text


def result(*nodes, **rest):
    listed = [NodeResult.of(Status(status), Code.BUSY, reason).as_entry(name) for name, status, reason in nodes]
    return {"summary": {"ok": 1, **{node["status"]: 1 for node in listed}}, "nodes": listed, **rest}


def huge(status):
    outcome = Outcome()
    for name in map("ip-10-0-{:04}.eu-west-1.compute.internal".format, range(5000)):
        finding = Finding("driver-oom", Severity.ERROR, name, f"The pod on {name} was killed. " * 9, "Raise it.")
        outcome.add(name, NodeResult.of(status, Code.BUSY, f"about {name} " * 4, finding if status.fails else None))
    return build_result(outcome, with_diff=False)


def test_the_summary_says_what_changed_what_is_wrong_and_what_to_do():
    finding = {"id": "secure-boot", "severity": "error", "subject": "c", "message": "No key.", "remedy": "Enrol one."}
    nodes = [
        ("a", "changed", "tainted"),
        ("b", "changed", "tainted"),
        ("c", "failed", "no driver"),
        ("dd", "skipped", "busy"),
    ]
    step = result(*nodes, findings=[finding], failure="c: no driver", aborted=False, changed_objects=["DaemonSet x/y"])
    assert text.lines(model.of_task(step, check_mode=False))[:12] == [
        "Failed. 4 nodes: 2 changed, 1 skipped, 1 failed.",
        "Changed",
        "  DaemonSet x/y",
        "  a, b           tainted",
        "Not done",
        "  c   failed   no driver",
        "  dd  skipped  busy",
        "Problems",
        "  error [secure-boot] c: No key.",
        "Next",
        "  secure-boot  Enrol one.",
        "  The playbook gpuops.fleet.diagnose shows how the failed nodes are now.",
    ]


def test_planned_work_is_never_reported_as_done():
    plan = result(("a", "changed", "new driver"))
    left, predicted = (model.of_run(plan, [], check_mode) for check_mode in (False, True))
    assert text.lines(left)[:3] == [
        "Work is left for a later run. 2 nodes: 1 ok, 1 skipped.",
        "Not done",
        "  a  skipped  not done: new driver",
    ]
    assert text.headline(predicted) == "Would change. 2 nodes: 1 ok, 1 changed."
    assert left.nodes[0]["code"] == "not-done"
    assert (left.has_drift, predicted.has_drift) == (True, True)


def test_a_skip_that_a_later_step_resolved_is_dropped():
    steps = [result(("a", status, status)) for status in ("skipped", "changed")]
    report = model.of_run({"summary": {"ok": 2}, "nodes": []}, steps, check_mode=False)
    assert text.lines(report) == ["Converged. 2 nodes: 1 ok, 1 changed.", "Changed", "  a  changed"]
    assert (report.failure, report.has_drift) == (None, False)


def test_a_host_that_ansible_cannot_reach_is_a_failure():
    report = model.of_run({"unreachable": True, "msg": "No route."}, [], check_mode=False)
    assert (text.lines(report), report.failure) == (["Failed.", "Problems", "  No route."], "No route.")


def test_the_clusters_text_cannot_drive_a_terminal():
    report = model.of_task(result(("a", "skipped", "x\x1b[2J\ry\nz")), check_mode=False)
    assert "  a  skipped  x [2J y z" in text.lines(report)


@pytest.mark.parametrize("status", [Status.CHANGED, Status.FAILED])
def test_five_thousand_nodes_are_all_counted_in_a_short_summary_and_a_small_artifact(status):
    step = huge(status)
    report = model.of_run({"summary": {"ok": 5000}, "nodes": []}, [step], check_mode=False)
    lines = text.lines(report)
    assert (lines[0].endswith(f"5000 nodes: 5000 {status.value}."), len(lines) < 45) == (True, True)
    assert any("and 4999 more like it" in line for line in lines) == status.fails
    for clusters in (1, 200):
        assert len(json.dumps([data.artifact(report, lines, clusters)] * clusters)) < 700_000


def test_a_file_gathers_every_cluster_and_names_a_path_that_cannot_be_written(tmp_path):
    for host, count in (("b", 1), ("a", 2), ("b", 3)):
        files.add_to_file(tmp_path / "new/report.json", files.as_json, host, {"count": count}, tmp_path)
    assert json.loads((tmp_path / "new/report.json").read_text()) == {
        "format": 1,
        "clusters": {"a": {"count": 2}, "b": {"count": 3}},
    }
    with pytest.raises(FleetError, match="cannot be written to"):
        files.add_to_file(tmp_path / "new", files.as_json, "a", {}, tmp_path)
    assert list(tmp_path.glob(".new*")) == []


@pytest.mark.parametrize(
    ("id", "severity", "is_converged"),
    [
        *((id, "warning", False) for id in ("change-to-commit", "policy-drift", "release-pending", "gpu-unhealthy")),
        ("operands-disabled", "info", True),
        ("unknown-key", "warning", True),
    ],
)
def test_a_run_is_converged_only_if_no_finding_says_that_something_is_left(id, severity, is_converged):
    plan = result(findings=[{"id": id, "severity": severity, "subject": "a", "message": "", "remedy": ""}])
    assert (model.of_run(plan, [], check_mode=False).verdict == "Converged") is is_converged


def test_a_diagnosis_is_not_healthy_beside_something_that_could_not_be_verified():
    unread = {"id": "nvidiadrivers-unreadable", "severity": "warning", "subject": "a", "message": "", "remedy": ""}
    infos = ({"gpu_nodes": [{"health": "healthy"}], "findings": findings} for findings in ([], [unread]))
    assert [model.of_diagnosis(info).verdict for info in infos] == ["Healthy", model.NOT_VERIFIED]
