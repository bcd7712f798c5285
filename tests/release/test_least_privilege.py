"""Each playbook, with nothing but the token of its tier."""

from tests.integration.scenes import NEW_DRIVER, account, as_credential, leftovers, on, working_nodes
from tests.integration.taints.test_tolerations import daemonset, tolerated
from tests.sandbox.cluster import OLD_DRIVER
from tests.sandbox.hardware import Fault
from tests.sandbox.waiting import wait_until

TAINT = "nvidia.com/gpu=true:NoSchedule"
NOTHING = {"unrelated": 1}


def test_read_diagnoses_with_logs_and_checks_for_drift(cluster, modules, playbooks):
    working_nodes(cluster, 2)
    cluster.set_faults("gpu-2", Fault.SECURE_BOOT)
    cluster.reboot("gpu-2")
    wait_until(lambda: "CrashLoopBackOff" in str(cluster.operand("gpu-2", "nvidia-driver-daemonset")), "the crash")
    playbooks.run("gpuops.fleet.access", {"gpu_fleet_access_release": "yes"})
    audit = cluster.sandbox.audit()
    env = as_credential(account(cluster, modules, "read", access_release=True))
    assert "[secure-boot] gpu-2" in playbooks.run("gpuops.fleet.diagnose", NOTHING, env=env).output
    fleet = {
        "gpu_fleet_nodes": ["gpu-1"],
        "gpu_fleet_taints": [TAINT],
        "gpu_fleet_taint_at_admission": False,
        "gpu_fleet_operator_values": {"toolkit": {"env": [{"name": "A", "value": "b"}]}},
    }
    assert "Would change. 1 node: 1 changed." in playbooks.converge(fleet, "--check", env=env).output
    assert audit.writes() == []


def test_taints_sets_taints_tolerations_and_the_admission_policy(cluster, modules, playbooks):
    cluster.add_node("gpu-1", "L4", host_driver=OLD_DRIVER, pool="gpu")
    daemonset(cluster)
    env = as_credential(account(cluster, modules, "taints", taint_at_admission=True))
    pool = {"name": "gpu", "selector": "k8s.scaleway.com/pool-name=gpu", "taints": ["team=ml:NoSchedule"]}
    playbooks.converge({"gpu_fleet_pools": [pool], "gpu_fleet_taint_at_admission": True}, env=env)
    assert (cluster.taints("gpu-1"), tolerated(cluster)) == (["team=ml:NoSchedule"], ["nvidia.com/gpu", "team"])
    assert len(cluster.api.list("mutatingadmissionpolicybindings")) == 1


def test_rollouts_recovers_converges_cordons_drains_and_uncordons(cluster, modules, playbooks):
    working_nodes(cluster, 1, "H100")
    cluster.deadlock("gpu-1")
    env = as_credential(account(cluster, modules, "rollouts"))
    outputs = [playbooks.run("gpuops.fleet.driver_recovery", NOTHING, env=env).output]
    assert cluster.is_working("gpu-1")

    cluster.run_workload("job", on("gpu-1"))
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    fleet = {
        "gpu_fleet_allow_driver_restart": True,
        "gpu_fleet_mig_config": "all-1g.10gb",
        "gpu_fleet_drain": {"busy": "evict"},
    }
    outputs.append(playbooks.converge(fleet, env=env).output)
    assert (cluster.driver("gpu-1"), cluster.resources("gpu-1")) == (NEW_DRIVER, {"nvidia.com/gpu": 14})
    for name, cordoned in (("cordon", {"gpu-1"}), ("drain", {"gpu-1"}), ("uncordon", set())):
        outputs.append(playbooks.run(f"gpuops.fleet.{name}", {"gpu_fleet_nodes": "gpu-1"}, env=env).output)
        assert cluster.cordoned() == cordoned
    assert leftovers(cluster) == []
    assert [output for output in outputs if "Not allowed" in output] == []


def test_exec_changes_a_layout_where_the_manager_hangs(cluster, modules, playbooks):
    working_nodes(cluster, 1, "H100")
    cluster.set_faults("gpu-1", Fault.MIG_MANAGER_HANGS)
    fleet = {"gpu_fleet_mig_config": "all-1g.10gb", "gpu_fleet_mig_method": "exec"}
    playbooks.converge(fleet, env=as_credential(account(cluster, modules, "exec")))
    assert cluster.resources("gpu-1") == {"nvidia.com/gpu": 14}
