"""The status, the pause, and what a schedule sees."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from plugins.plugin_utils._report import model, text, verdicts
from tests.integration.runners import codes, finding, finding_ids
from tests.integration.scenes import NEW_DRIVER, ROLL, account, await_phase, drivers, outdated_nodes, working_nodes
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.hardware import Fault

PAUSE, INFO, ROLLOUT = "gpu_fleet_pause", "gpu_fleet_info", "gpu_driver_rollout"


def status(modules, **login):
    info = modules.succeed(INFO, detailed=True, **login)
    return info, text.lines(model.of_diagnosis(info, as_status=True))


def test_the_status_follows_a_rollout_and_a_pause_stops_it(cluster, jobs, modules):
    names = outdated_nodes(cluster, 4)
    reader = account(cluster, modules, "read")
    assert status(modules, **reader)[1][0].startswith(verdicts.LATER)
    jobs.run("train", "gpu-3")
    cluster.set_faults("gpu-2", Fault.SLOW_DRIVER_BUILD)
    run = modules.start(ROLLOUT, **ROLL, drain={"busy": "reserve"}, max_unavailable=3)
    await_phase(cluster, "gpu-2", "verifying")
    await_phase(cluster, "gpu-3", "reserved")
    info, lines = status(modules, **reader)
    assert lines[0].startswith(verdicts.ROLLING)
    assert "rollout-in-progress" in finding_ids(info)
    assert [each["nodes"] for each in info["runs"]] == [["gpu-2"]]
    counts = {"done": 1, "in_progress": 1, "reserved": 1, "failed": 0, "pending": 1}
    assert info["goals"] == [{"goal": f"driver {NEW_DRIVER}", **counts, "stopped": False}]
    assert any(line.startswith("  gpu-3") and "Job default/train" in line for line in lines), lines

    operator = account(cluster, modules, "taints")
    assert modules.succeed(PAUSE, reason="freeze", **operator)["changed"]
    assert not modules.succeed(PAUSE, **operator)["changed"]
    cluster.set_faults("gpu-2")
    assert codes(run.result())["gpu-4"] == "paused"
    assert drivers(cluster, names) == [NEW_DRIVER, NEW_DRIVER, OLD_DRIVER, OLD_DRIVER]
    assert "freeze" in finding(status(modules)[0], "paused")["message"]

    modules.succeed(PAUSE, nodes=["gpu-4"])
    assert finding(modules.succeed(PAUSE, state="resumed", **operator), "paused")["subject"] == "gpu-4"
    assert codes(modules.succeed(ROLLOUT, **ROLL, nodes=["gpu-4"])) == {"gpu-4": "paused"}
    assert codes(modules.succeed(PAUSE, state="resumed", nodes=["gpu-4"])) == {"gpu-4": "resumed"}
    modules.succeed(ROLLOUT, **ROLL, nodes=["gpu-4"])
    assert cluster.driver("gpu-4") == NEW_DRIVER


def test_a_pause_needs_no_earlier_run_and_a_dry_run_sets_none(cluster, modules):
    cluster.add_node("gpu-1", "L4")
    audit = cluster.sandbox.audit()
    assert modules.succeed(PAUSE, check=True)["changed"]
    assert not modules.succeed(PAUSE, state="resumed")["changed"]
    modules.fail(PAUSE, nodes=["gpu-1", "gpu-9"])
    modules.fail(PAUSE, selector="no=such")
    assert audit.writes() == []
    modules.succeed(PAUSE)
    assert "paused" in finding_ids(modules.succeed(INFO))


def test_a_rollout_stays_stopped_in_the_status_after_its_failed_node_has_gone(cluster, modules):
    outdated_nodes(cluster, 2)
    cluster.set_faults("gpu-1", Fault.SLOW_DRIVER_BUILD)
    modules.fail(ROLLOUT, **ROLL, node_timeout="1s")
    cluster.api.delete("nodes", "gpu-1")
    info = modules.succeed(INFO)
    assert (finding(info, "rollout-stopped")["severity"], info["goals"][0]["stopped"]) == ("error", True)


@pytest.mark.slow
def test_a_schedule_is_calm_until_a_finding_fails_it_once_and_its_metrics_say_so(cluster, playbooks):
    working_nodes(cluster, 1)
    fleet = {"gpu_fleet_report_metrics": "fleet.prom", "gpu_fleet_fail_on": "warning"}

    def samples():
        families = text_string_to_metric_families((playbooks.folder / "fleet.prom").read_text())
        return {(s.name, s.labels["playbook"]): s.value for family in families for s in family.samples}

    calm = playbooks.converge(fleet, "-i", "localhost,").output
    assert (calm.count("TASK ["), "WARNING" in calm) == (4, False), calm
    success = samples()["gpu_fleet_last_success_timestamp_seconds", "converge"]

    playbooks.run("gpuops.fleet.pause", {"gpu_fleet_reason": "{% raw %}INC-{{ 7 * 7 }}{% endraw %}"})
    failed = playbooks.converge(fleet, "-i", "localhost,", fails=True).output
    assert (failed.count("INC-{{ 7 * 7 }}"), "Converged" in failed) == (1, False), failed
    assert samples()["gpu_fleet_last_success_timestamp_seconds", "converge"] == success > 0
    assert samples()["gpu_fleet_last_run_failed", "converge"] == samples()["gpu_fleet_paused", "converge"] == 1

    playbooks.run("gpuops.fleet.resume", {"gpu_fleet_report_json": "resumed.json"})
    assert json.loads((playbooks.folder / "resumed.json").read_text())["clusters"]["localhost"]["findings"] == []
    assert "Healthy. 1 node" in playbooks.run("gpuops.fleet.status", fleet).output
    assert (samples()["gpu_fleet_paused", "status"], samples()["gpu_fleet_last_run_failed", "converge"]) == (0, 1)
