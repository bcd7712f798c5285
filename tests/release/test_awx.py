"""The example job templates, run as AWX runs them: through ansible-runner, with a bearer token and no kubeconfig."""

import json
import shutil
from pathlib import Path

import ansible_runner
import pytest
import yaml
from dateutil.rrule import rrulestr

from plugins.plugin_utils._saved_plans import as_artifact
from tests.integration.scenes import NEW_DRIVER, account, as_credential, drivers, outdated_nodes, working_nodes
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.hardware import Fault
from tests.sandbox.sandbox import ROOT

PROJECT = ROOT / "examples/awx"
DRIFT_CHECK, CONVERGE, RECOVERY = yaml.safe_load((PROJECT / "job-templates.yml").read_text())["job_templates"]
WORKFLOW = yaml.safe_load((PROJECT / "workflow.yml").read_text())
PLAN, APPLY = WORKFLOW["job_templates"]
OTHER_PLAN = {
    "cluster_id": "oslo",
    "time": "2027-01-01T00:00:00Z",
    "inputs": {},
    "values": "",
    "objects": [],
    "nodes": {},
    "workloads": [],
}
TAINT = "nvidia.com/gpu=true:NoSchedule"


@pytest.fixture
def launch(sandbox, tmp_path):
    """Start a template as its schedule would. The fleet file is in the inventory, whose one host is `paris`."""
    shutil.copytree(PROJECT, tmp_path / "project")

    def run(template, fleet, login, answers=(), on_output=lambda text: None):
        survey = {
            question["variable"]: question["default"] for question in template.get("survey_spec", {}).get("spec", ())
        }
        variables = {**fleet, **json.loads(sandbox.chart_variables.read_text())}
        (tmp_path / "hosts.json").write_text(json.dumps({"all": {"hosts": {"paris": None}, "vars": variables}}))
        launcher = tmp_path / "ansible-playbook"  # the clone's path may have a space, which a shebang cannot
        launcher.write_text(f'#!/bin/sh\nexec {" ".join(sandbox.command("ansible-playbook"))} "$@"\n')
        launcher.chmod(0o755)
        environment = sandbox.environment | as_credential(login)
        flags = {"--check": template["job_type"] == "check", "--diff": template.get("diff_mode")}
        job = ansible_runner.run(
            private_data_dir=str(tmp_path),
            playbook=template["playbook"],
            inventory=str(tmp_path / "hosts.json"),
            cmdline=" ".join(flag for flag, is_set in flags.items() if is_set),
            extravars={
                **template.get("extra_vars", {}),
                **survey,
                **template.get("schedules", [{}])[0].get("extra_data", {}),
                **dict(answers),
            },
            envvars=environment | {"PATH": f"{tmp_path}:{environment['PATH']}"},
            event_handler=lambda event: on_output(event.get("stdout", "")) or True,
            suppress_env_files=True,
            quiet=True,
        )
        stats = next(event for event in job.events if event["event"] == "playbook_on_stats")
        output = Path(job.config.artifact_dir, "stdout").read_text()
        assert login["api_key"] not in output + json.dumps(list(job.events))
        return job.status, stats["event_data"]["artifact_data"], output

    return run


def administrator(sandbox):
    plane = sandbox.control_plane
    return {"host": plane.url, "api_key": plane.tokens["ansible"], "ca_cert": str(plane.authority.certificate)}


def test_the_drift_check_fails_until_the_nightly_converge_has_run(cluster, modules, launch):
    working_nodes(cluster, 1)
    reader = account(cluster, modules, "read", access_release=True)
    fleet = {
        "gpu_fleet_operator_values": {"driver": {"version": NEW_DRIVER}},
        "gpu_fleet_allow_driver_restart": True,
        "gpu_fleet_taints": [TAINT],
    }
    status, artifacts, output = launch(DRIFT_CHECK, fleet, reader)
    report = artifacts["gpu_fleet_report"]["paris"]
    assert (status, report["verdict"], report["drift"]) == ("failed", "Would change", True), output
    assert (cluster.driver("gpu-1"), cluster.taints("gpu-1")) == (OLD_DRIVER, [])

    # The build ends only once its progress line has arrived, so that line cannot have waited for the task's end.
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)

    def end_the_build(text):
        if "[paris] gpu-1: verifying for driver" in text:
            cluster.set_faults("gpu-1")

    status, artifacts, output = launch(CONVERGE, fleet, administrator(cluster.sandbox), on_output=end_the_build)
    assert (status, list(artifacts)) == ("successful", ["gpu_fleet_report"]), output
    assert artifacts["gpu_fleet_report"]["paris"]["headline"] == "Converged. 1 node: 1 changed."
    assert (cluster.release_revisions(), cluster.driver("gpu-1"), cluster.taints("gpu-1")) == (2, NEW_DRIVER, [TAINT])

    status, again, output = launch(DRIFT_CHECK, fleet, reader, answers=artifacts)  # as in a workflow
    assert (status, again["gpu_fleet_report"]["paris"]["drift"]) == ("successful", False), output


def test_the_workflow_applies_the_plan_that_was_published_and_nothing_else(cluster, jobs, modules, launch):
    nodes = {node["identifier"]: node for node in WORKFLOW["workflow_job_templates"][0]["related"]["workflow_nodes"]}
    edges = {
        name: [to["identifier"] for to in node.get("related", {}).get("success_nodes", ())]
        for name, node in nodes.items()
    }
    assert edges == {"plan": ["approve"], "approve": ["apply"], "apply": []}
    assert [nodes[name]["unified_job_template"]["name"] for name in ("plan", "apply")] == [PLAN["name"], APPLY["name"]]

    names = outdated_nodes(cluster, 2)
    fleet = {"gpu_fleet_allow_driver_restart": True, "gpu_fleet_drain": {"busy": "evict"}}
    status, artifacts, output = launch(PLAN, fleet, account(cluster, modules, "read"))
    assert (status, len(artifacts)) == ("successful", 2), output
    login, of_other_slice = account(cluster, modules, "rollouts"), as_artifact(OTHER_PLAN)
    status, _, output = launch(APPLY, fleet, login, answers=of_other_slice)
    assert (status, drivers(cluster, names)) == ("failed", [OLD_DRIVER] * 2), output

    jobs.run("late", "gpu-2")
    status, _, output = launch(APPLY, fleet, login, answers={**of_other_slice, **artifacts})
    assert (status, drivers(cluster, names), jobs.harmed()) == ("successful", [NEW_DRIVER, OLD_DRIVER], set()), output


def test_a_whole_fleet_file_may_come_as_survey_answers(cluster, launch):
    working_nodes(cluster, 2, "H100")
    answers = {
        "gpu_fleet_nodes": "gpu-1,\r\n",
        "gpu_fleet_operator_values": "mig:\r\n  strategy: mixed\r\n",
        "gpu_fleet_mig_configs": "halves: {3g.40gb: 2}",
        "gpu_fleet_pools": f"- name: all\n  nodes: [gpu-1, gpu-2]\n  mig_config: halves\n  taints: {TAINT}",
        "gpu_fleet_max_unavailable": "50%",
        "gpu_fleet_fail_on_drift": "no",
        "gpu_fleet_start_before": "",
        "gpu_fleet_prune": "",
    }
    status, _, output = launch(CONVERGE, {}, administrator(cluster.sandbox), answers)
    assert status == "successful", output
    assert (cluster.taints("gpu-1"), cluster.resources("gpu-1")) == ([TAINT], {"nvidia.com/mig-3g.40gb": 4})
    assert (cluster.taints("gpu-2"), cluster.resources("gpu-2")) == ([], {"nvidia.com/gpu": 2})


def test_the_recovery_frees_a_deadlock(cluster, modules, launch):
    working_nodes(cluster, 1)
    cluster.deadlock("gpu-1")
    status, _, output = launch(RECOVERY, {}, account(cluster, modules, "rollouts"))
    assert (status, cluster.is_working("gpu-1")) == ("successful", True), output


@pytest.mark.parametrize(("template", "minutes"), [(DRIFT_CHECK, 60), (CONVERGE, 1440), (RECOVERY, 15)])
def test_the_schedules_repeat_as_their_names_say(template, minutes):
    first, second = rrulestr(template["schedules"][0]["rrule"])[:2]
    assert (second - first).total_seconds() == 60 * minutes


@pytest.mark.parametrize("template", [CONVERGE, RECOVERY, APPLY], ids=lambda template: template["name"])
def test_a_job_that_takes_nodes_out_of_service_has_no_time_limit(template):
    """To AWX a negative timeout means none, and zero means its global limit."""
    assert template["timeout"] < 0
