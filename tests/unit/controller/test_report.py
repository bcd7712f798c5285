import json

import pytest

from plugins.module_utils._ansible.result import build_result
from plugins.module_utils._common.codes import Code
from plugins.module_utils._common.errors import FleetError
from plugins.module_utils._common.outcome import Finding, NodeResult, Outcome, Severity, Status
from plugins.plugin_utils._report import advice, data, files, maintenance, model, next_steps, text, verdicts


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
        "  To see how the failed nodes are now, run: ansible-playbook gpuops.fleet.diagnose",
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
    assert [model.of_diagnosis(info).verdict for info in infos] == ["Healthy", verdicts.NOT_VERIFIED]


def test_a_diagnosis_is_not_healthy_while_a_node_is_reserved():
    reserved = {"id": "node-reserved", "severity": "info", "subject": "a", "message": "", "remedy": ""}
    assert (
        model.of_diagnosis({"gpu_nodes": [{"health": "healthy"}], "findings": [reserved]}).verdict == verdicts.RESERVED
    )


def left(*nodes):
    """Return the report of a run that skipped these nodes, each given as its name, its code and any further codes."""
    outcome = Outcome()
    for name, *codes in nodes:
        for code in codes:
            outcome.add(name, NodeResult.of(Status.SKIPPED, Code(code), f"{code} for ml/job-{name}, running for 3d"))
    return model.of_run(build_result(outcome, with_diff=False), [], check_mode=False)


@pytest.mark.parametrize("code", ["never-idle", "restart-not-allowed", "on-hold", "paused"])
def test_no_later_run_is_promised_for_a_reason_that_needs_a_person(code):
    (line,) = advice.advice(left(("a", code), ("b", "reservation-lifted", code)))
    assert (f"{code} (a, b)" in line, "later run" in line) == (True, False)


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (["busy", "soaking"], [advice.LATER_RUN]),
        (["reserved", "max-reserved", "max-unavailable"], [advice.KEEP_RUNNING]),
        (["max-unavailable"], [advice.NEEDS_ROOM]),
        (["left-to-operator"], []),
    ],
)
def test_the_advice_follows_the_codes(codes, expected):
    assert list(advice.advice(left(*zip("abc", codes, strict=False)))) == expected


def test_a_hundred_reserved_nodes_do_not_hide_the_one_that_needs_a_person():
    lines = text.lines(left(*((f"gpu-{number:03}", "reserved") for number in range(100)), ("last", "never-idle")))
    rows = lines[lines.index("Not done") + 1 : lines.index("Next")]
    assert (len(rows), "and 90 more" in rows[-2], rows[-1].split()[0]) == (9, True, "last")
    assert ("never-idle (last)" in lines[-2], lines[-1].strip()) == (True, advice.KEEP_RUNNING)


def test_a_dry_run_that_would_only_reserve_says_that_it_would_change_something():
    nodes = [NodeResult.of(Status.SKIPPED, Code.RESERVED, "reserved").as_entry("a")]
    plans = ({"summary": {"skipped": 1}, "nodes": nodes, "changed": changed} for changed in (True, False))
    assert [text.headline(model.of_run(plan, [], check_mode=True)) for plan in plans] == [
        "Would change. 1 node: 1 skipped (1 reserved).",
        "Work is left for a later run. 1 node: 1 skipped (1 reserved).",
    ]


@pytest.mark.parametrize("status", [Status.CHANGED, Status.OK])
def test_paused_nodes_are_resumed_by_name_also_if_they_were_paused_already(status):
    of_nodes = build_result(Outcome(nodes={"a": NodeResult(status)}), with_diff=False)
    of_cluster = build_result(Outcome(changed=True), with_diff=False)
    lines = (next_steps.next_steps("pause", each, False, {}) for each in (of_nodes, of_cluster))
    assert ["for the same nodes" in line for (line,) in lines] == [True, False]


def maintained(name, drain="changed", back="changed", play="patch"):
    """Return a host's variables after node_maintenance. `drain` and `back` are what its two tasks made of the node."""
    drained = result(
        (name, "blocked" if drain == "left out" else drain, "drain"), left_out=[name] * (drain == "left out")
    )
    return {
        "__gpu_fleet_maintenance": {"play": play, "node": name},
        "__gpu_fleet_taken": drained,
        "__gpu_fleet_returned": result((name, back, "return")) if back else {},
    }


def printed(batch, removed=(), **hosts):
    """Return the status of each node in the report, for each host of the batch that prints one."""
    for name in batch:
        hosts[name]["__gpu_fleet_maintenance"]["batch"] = batch
    play = {
        "ansible_play_batch": [name for name in batch if name not in removed],
        "ansible_play_hosts": [*hosts],
        "ansible_play_hosts_all": [*hosts],
    }
    own = ({**play, **hosts[name], "hostvars": hosts, "inventory_hostname": name} for name in batch)
    reports = filter(None, (maintenance.report_if_due(variables, check_mode=False) for variables in own))
    return [{node["name"]: node["status"] for node in report.nodes} for report in reports]


def test_maintenance_is_reported_once_after_the_last_batch_of_this_play():
    done = {"a": maintained("a", "left out", None), "b": maintained("b")}
    assert printed(["a", "b"], **done, c={}) == printed(["a", "b"], **done, c=maintained("c", play="earlier")) == []
    assert printed(["a", "b"], c={"__gpu_fleet_taken": {"skipped": True}}, **done) == [{"a": "skipped", "b": "changed"}]


@pytest.mark.parametrize(
    ("drain", "back", "status"),
    [("blocked", None, "blocked"), ("changed", None, "failed"), ("changed", "failed", "failed")],
)
def test_maintenance_is_reported_at_a_failure_with_the_hosts_that_it_did_not_reach(drain, back, status):
    assert printed(["a"], removed=["a"], a=maintained("a", drain, back), b={}) == [{"a": status, "b": "skipped"}]


@pytest.mark.parametrize(("count", "remedy"), [(2, "-e gpu_fleet_nodes=n0,n1 -e x"), (50, "For n0, and likewise")])
def test_remedies_that_differ_only_in_their_node_are_one_line(count, remedy):
    alike = {"id": "gpu-fault", "severity": "error", "message": "Xid 79."}
    findings = [{**alike, "subject": f"n{n}", "remedy": f"-e gpu_fleet_nodes=n{n} -e x"} for n in range(count)]
    lines = text.lines(model.of_task({"findings": findings}, check_mode=False))
    assert [remedy in line for line in lines[lines.index("Next") + 1 :]] == [True]
