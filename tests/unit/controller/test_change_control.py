"""The controller's side of saved plans, tickets, fail_on and metrics."""

import json

import pytest

from plugins.module_utils._common.errors import FleetError, InputError
from plugins.plugin_utils import _saved_plans as saved_plans
from plugins.plugin_utils._report import data, metrics, model, page, text, verdicts
from plugins.plugin_utils._report.settings import read_settings, usable_settings

PLAN = {"cluster_id": "a-1", "workloads": ["Job ml/{{ x }}"]}
FILE = json.dumps({"format": 1, "clusters": {"paris": PLAN, "refused": {}}}, indent=1)


def found(id, severity="warning"):
    return {"id": id, "severity": severity, "subject": "gpu-1", "message": "It is so.", "remedy": "Mend it."}


def info(*findings, goals=(), **node):
    facts = {"name": "gpu-1", "health": "healthy", "hardware": "healthy", "gpus": 8, "ready": True, "cordoned": False}
    return {"gpu_nodes": [{**facts, **node}], "findings": list(findings), "goals": list(goals)}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_plan_file_opens_as_editors_save_it(encoding):
    assert saved_plans.in_file(FILE.replace("\n", "\r\n").encode(encoding)) == [PLAN]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not JSON"),
        (FILE[:-9], "not JSON"),
        ("[]", "not a saved plan"),
        (FILE.replace('"format": 1', '"format": "1"'), "not a saved plan"),
        (FILE.replace('"format": 1', '"format": 2'), "format 2"),
        ('{"format": 1, "clusters": {"paris": {"verdict": "Healthy"}}}', "a report"),
    ],
)
def test_what_is_no_plan_is_refused_with_its_cause(content, cause):
    with pytest.raises(InputError, match=cause):
        saved_plans.in_file(content.encode())


def test_each_cluster_has_an_artifact_of_its_own_without_a_template():
    other = {**PLAN, "cluster_id": "b-2"}
    artifacts = {**saved_plans.as_artifact(PLAN), **saved_plans.as_artifact(other)}
    assert all(name.isidentifier() and "{" not in value for name, value in artifacts.items())
    assert saved_plans.in_artifacts({**artifacts, "unrelated": 1}) == [PLAN, other]
    for variables in ({}, {name: value[:-8] for name, value in artifacts.items()}):
        with pytest.raises(InputError):
            saved_plans.in_artifacts(variables)


def test_the_ticket_lists_evicted_jobs_first_and_is_text_on_the_page():
    def batch(node, waits, job, action):
        jobs = [{"name": job, "action": action, "evicted_after": None, "facts": ["running for 3d"]}]
        return {"nodes": [node], "gpus": 8, "changes": ["driver 1 -> 2"], "waits": waits, "jobs": jobs}

    batches = [batch("a", None, "Job <b>", "evict"), batch("b", "reserved", "Job a", "wait")]
    estimate = {"most_nodes_out": 2, "most_gpus_out": 16, "seconds": 420, "basis": "assumed are 7m"}
    report = model.of_run({"summary": {}, "batches": batches, "estimate": estimate}, [], check_mode=True)
    assert text.lines(report)[1:10] == [
        "Order",
        "  1                 a  8 GPUs  driver 1 -> 2",
        "  later (reserved)  b  8 GPUs  driver 1 -> 2",
        "Jobs",
        "  evicted     Job <b>  running for 3d  for a",
        "  waited for  Job a    running for 3d  for b",
        "Cost",
        "  Out of service at once: at most 2 nodes with 16 GPUs.",
        "  Time: about 7m.",
    ]
    html = page.render({"clusters": {"paris": data.whole(report, "now")}})
    assert all(part in html for part in ("Job &lt;b&gt;", "later (reserved)", "at most 2 nodes with 16 GPUs"))


@pytest.mark.parametrize("id", ["rollout-in-progress", "rollout-interrupted", "node-reserved", "paused"])
def test_a_diagnosis_is_not_healthy_over_unfinished_work(id):
    assert model.of_diagnosis(info()).verdict == "Healthy"
    assert model.of_diagnosis(info(found(id))).verdict != "Healthy"


def test_a_run_is_not_converged_beside_another_runs_rollout():
    assert model.of_run({"findings": [found("rollout-in-progress")]}, [], False).verdict == verdicts.ROLLING


@pytest.mark.parametrize(("least", "failing"), [("never", []), ("error", ["error"]), ("warning", ["error", "warning"])])
def test_fail_on_weighs_the_diagnosis_after_a_run(least, failing):
    def fails(fleet):
        report = model.of_run({}, [], check_mode=False)
        report.fleet = fleet
        model.fail_on(report, least)
        assert (report.verdict == "Converged") == (report.failure is None)
        return bool(report.failure)

    assert [severity for severity in ("error", "warning", "info") if fails(info(found("x", severity)))] == failing
    assert fails({"failure": "The cluster cannot be reached."}) == (least != "never")


def test_the_reports_variables_may_be_survey_answers_but_not_misspelt():
    settings = read_settings({"fail_on": " ", "fail_on_drift": "yes", "report_json": None})
    assert (settings["fail_on"], settings["fail_on_drift"]) == ("never", True)
    with pytest.raises(InputError, match="never, error, warning"):
        read_settings({"fail_on": "errors"})
    with pytest.raises(InputError, match="same file"):
        read_settings({"plan_out": "a.json", "report_json": "./a.json"})
    assert usable_settings({"fail_on": "errors", "report_metrics": "a.prom"})["report_metrics"] == "a.prom"


def test_a_run_on_one_node_keeps_the_metrics_of_the_others():
    samples = metrics.updated([], model.of_diagnosis(info(hardware="faulty")), "paris", "status", 10)
    of_one = model.of_diagnosis(info(name="gpu-2", hardware="faulty"))
    of_one.is_of_some_nodes = True
    samples = metrics.updated(samples, of_one, "paris", "pause", 20)
    assert [sample.labels["node"] for sample in samples if sample.name == "gpu_fault"] == ["gpu-1", "gpu-2"]
    assert {sample.labels["playbook"] for sample in samples if sample.name == "gpus"} == {"status"}


def test_a_run_replaces_only_its_own_metrics_and_an_unreachable_cluster_keeps_its_fault():
    def values(samples, name):
        return {(s.labels["cluster"], s.labels["playbook"]): s.value for s in samples if s.name == name}

    faulty, unreachable = model.of_diagnosis(info(hardware="faulty")), model.of_diagnosis({"failure": "No answer."})
    samples = metrics.updated([], faulty, "paris", "status", 10)
    samples = metrics.updated(samples, faulty, "oslo", "status", 20)
    samples = metrics.updated(samples, unreachable, "paris", "status", 30)
    samples = metrics.updated(samples, model.of_diagnosis(info()), "oslo", "diagnose", 40)
    assert values(samples, "gpu_fault") == {("paris", "status"): 1}
    successes = {("paris", "status"): 10, ("oslo", "status"): 20, ("oslo", "diagnose"): 40}
    assert values(samples, metrics.LAST_SUCCESS) == successes


@pytest.mark.parametrize("content", ["node_load1 0.5\n", "gpu_fleet_pools:\n  - name: a\n"])
def test_metrics_do_not_overwrite_another_file(tmp_path, content):
    (path := tmp_path / "other").write_text(content)
    with pytest.raises(FleetError, match="another path"):
        metrics.add_to_file(path, model.of_diagnosis(info()), "paris", "status", 1)
    assert path.read_text() == content
