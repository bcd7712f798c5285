"""The converge playbook, run as a user runs it and judged by the cluster's state."""

import pytest
import yaml

from tests.integration.scenes import NEW_DRIVER, leftovers, on, uids, working_nodes
from tests.sandbox import scenario
from tests.sandbox.cluster import NAMESPACE, OLD_DRIVER, POOL, VALUES
from tests.sandbox.hardware import Fault
from tests.sandbox.outages import OutageWatch
from tests.sandbox.sandbox import ROOT

EXAMPLE = (ROOT / "examples/fleet.yml").read_text()
GPU_TAINT = ["nvidia.com/gpu=true:NoSchedule"]
B200 = (["nvidia.com/gpu.product=NVIDIA-B200:NoSchedule"], {"nvidia.com/mig-1g.23gb": 6, "nvidia.com/mig-4g.90gb": 2})
DECLARED = {
    "l4-1": (GPU_TAINT, {"nvidia.com/gpu": 4}),
    "l4-2": (GPU_TAINT, {"nvidia.com/gpu": 4}),
    "a100-1": (GPU_TAINT, {"nvidia.com/gpu": 8}),
    "h100-1": (GPU_TAINT, {"nvidia.com/gpu": 8}),
    "h100-2": ([], {"nvidia.com/mig-1g.10gb": 14}),
    "b200-1": B200,
    "b200-2": B200,
}


def assert_as_declared(cluster):
    assert {name: (cluster.taints(name), cluster.resources(name)) for name in DECLARED} == DECLARED
    assert cluster.taints("cpu-1") == []
    for name in DECLARED:
        assert cluster.driver(name) == cluster.world.machines[name].driver_version == NEW_DRIVER
        assert cluster.is_working(name)
    values = cluster.release_values()
    assert (values["driver"]["version"], values["mig"]) == (NEW_DRIVER, {"strategy": "mixed"})
    for tolerations in (values["daemonsets"]["tolerations"], values["node-feature-discovery"]["worker"]["tolerations"]):
        assert {"nvidia.com/gpu", "nvidia.com/gpu.product"} <= {toleration["key"] for toleration in tolerations}
    assert leftovers(cluster) == []


def assert_nothing_left_to_do(cluster, playbooks, fleet):
    audit = cluster.sandbox.audit()
    again = playbooks.converge(fleet)
    assert (again.changed, audit.writes()) == (0, [])
    assert audit.requests()


@pytest.mark.slow
def test_the_example_fleet(cluster, playbooks):
    scenario.build(cluster)
    audit = cluster.sandbox.audit()
    check = playbooks.converge(EXAMPLE, "--check", "--diff")
    assert audit.writes() == []
    for predicted in ("+  version: 580.126.20", "+- nvidia.com/gpu=true:NoSchedule", "+  nvidia.com/mig-1g.23gb: 6"):
        assert predicted in check.output
    assert "Would change. 7 nodes: 7 changed." in check.output

    with OutageWatch(cluster.api) as outages:
        real = playbooks.converge(EXAMPLE)
    assert_as_declared(cluster)
    assert "[localhost] b200-1: verifying" in real.output
    assert cluster.release_revisions() == 2
    assert cluster.cordoned() == {scenario.CORDONED}
    assert outages.ever_cordoned == set(DECLARED)
    assert {name: outages.drains(name) for name in DECLARED} == dict.fromkeys(DECLARED, 1)
    assert len(outages.most_cordoned) == len(outages.most_out) == 2  # 25% of seven, rounded up
    assert len(cluster.workload_pods("chat")) == 2
    assert_nothing_left_to_do(cluster, playbooks, EXAMPLE)


@pytest.mark.slow
def test_a_cluster_with_no_operator_converges_in_one_run(cluster, playbooks):
    scenario.add_nodes(cluster)
    audit = cluster.sandbox.audit()
    assert "not-known-yet" in playbooks.converge(EXAMPLE, "--check").output
    assert audit.writes() == []
    playbooks.converge(EXAMPLE)
    assert_as_declared(cluster)
    assert (cluster.release_revisions(), cluster.cordoned()) == (1, set())
    assert_nothing_left_to_do(cluster, playbooks, EXAMPLE)


OVERLAPPING = "\n  - {name: all-b200, selector: kubernetes.io/hostname=b200-1, mig_config: all-disabled}\n"
MISTAKES = {
    "variable": (("gpu_fleet_pools", "gpu_fleet_pols"), "no variable gpu_fleet_pols. Did you mean gpu_fleet_pools?"),
    "pool option": (("mig_config: b200", "mig_confg: b200"), "pools[3] (inference): a pool has no option 'mig_confg'"),
    "values key": (("    version:", "    verison:"), "Did you mean driver.version?"),
    "selector": (("gpu, gpu-training)", "gpu, gpu-training"), "pools[0] (training): selector: cannot read"),
    "conflict": (("max_parallel: 2\n", "max_parallel: 2" + OVERLAPPING), "b200-1 is in both inference and all-b200"),
    "config name": (("mig_config: b200-mixed", "mig_config: b200-mixd"), "Did you mean b200-mixed?"),
}


@pytest.mark.parametrize(("edit", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_stops_the_run_before_any_write_and_says_where(cluster, playbooks, edit, message):
    cluster.add_node("l4-1", "L4", pool="gpu")
    cluster.add_node("b200-1", "B200", pool="gpu-inference")
    assert edit[0] in EXAMPLE
    audit = cluster.sandbox.audit()
    assert message in playbooks.converge(EXAMPLE.replace(*edit), fails=True).output
    assert audit.writes() == []


def test_a_driver_restart_without_consent_stops_everything_and_shows_its_impact(cluster, playbooks):
    working_nodes(cluster, 2)
    audit = cluster.sandbox.audit()
    fleet = {"gpu_fleet_operator_values": {"driver": {"version": NEW_DRIVER}}, "gpu_fleet_taints": GPU_TAINT}
    output = playbooks.converge(fleet, fails=True).output
    assert all(part in output for part in ("[driver-restart-not-allowed] driver.version", "gpu-1, gpu-2"))
    assert audit.writes() == []


@pytest.mark.slow
def test_tolerated_taints_need_neither_helm_nor_its_secrets(cluster, playbooks):
    working_nodes(cluster, 1)
    audit = cluster.sandbox.audit()
    playbooks.converge({"gpu_fleet_taints": GPU_TAINT})
    assert cluster.taints("gpu-1") == GPU_TAINT
    assert [(write.verb, write.resource) for write in audit.writes()] == [("patch", "nodes")]
    assert "secrets" not in {request.resource for request in audit.requests()}


@pytest.mark.slow
def test_a_failing_node_drops_out_the_rest_go_on_and_the_play_fails_last(cluster, playbooks):
    cluster.add_node("bad", "L4", pool="rolled")
    cluster.add_node("sliced", "H100", pool="sliced")
    cluster.install_operator()
    cluster.set_faults("bad", Fault.NO_KERNEL_HEADERS)
    fleet = {
        "gpu_fleet_operator_values": {"driver": {"version": NEW_DRIVER}},
        "gpu_fleet_allow_driver_restart": True,
        "gpu_fleet_max_unavailable": 2,
        "gpu_fleet_pools": [{"name": "sliced", "selector": {POOL: "sliced"}, "mig_config": "all-1g.10gb"}],
    }
    output = playbooks.converge(fleet, fails=True).output
    assert output.index("Failed. 2 nodes") < output.index("FAILED!")
    assert "kernel-headers-missing" in output
    assert cluster.cordoned() == {"bad"}
    assert (cluster.driver("sliced"), cluster.resources("sliced")) == (OLD_DRIVER, {"nvidia.com/gpu": 14})


@pytest.mark.slow
def test_a_taint_follows_the_label_that_a_later_step_changes(cluster, playbooks):
    working_nodes(cluster, 1, "H100", daemonsets={"tolerations": [{"operator": "Exists"}]})
    taint = {"key": "nvidia.com/gpu", "value_from_label": "nvidia.com/gpu.product", "effect": "NoSchedule"}
    fleet = {"gpu_fleet_taints": [taint], "gpu_fleet_mig_config": "all-1g.10gb"}
    playbooks.converge(fleet)
    assert cluster.taints("gpu-1") == ["nvidia.com/gpu=NVIDIA-H100-80GB-HBM3-MIG-1g.10gb:NoSchedule"]
    assert_nothing_left_to_do(cluster, playbooks, fleet)


def test_busy_nodes_are_left_for_a_later_run_with_a_warning(cluster, playbooks):
    working_nodes(cluster, 1, "H100")
    job = cluster.run_workload("training", on("gpu-1"))
    audit = cluster.sandbox.audit()
    output = playbooks.converge({"gpu_fleet_mig_config": "all-1g.10gb"}).output
    assert "[WARNING]: Work is left undone on 1 node" in output
    assert job[0]["metadata"]["name"] in output
    assert (audit.writes(), uids(cluster.workload_pods("training"))) == ([], uids(job))


@pytest.mark.slow
def test_secrets_reach_no_output_even_when_helm_fails(cluster, playbooks):
    def secret(value):
        return {"env": [{"name": "REGISTRY_TOKEN", "value": value}]}

    working_nodes(cluster, 1, toolkit=secret("old-s3cret"))
    config = cluster.sandbox.control_plane.kubeconfig("ansible")
    fleet = {"gpu_fleet_operator_values": {"toolkit": secret("new-s3cret")}, "gpu_fleet_kubeconfig": config}
    output = playbooks.converge(fleet, "--diff", "-vvv").output
    assert cluster.release_values()["toolkit"] == secret("new-s3cret")

    unusable = {"create": True, "name": "new-s3cret!", "data": {"any": "version: v1"}}  # Helm's error quotes the name
    fleet["gpu_fleet_operator_values"]["devicePlugin"] = {"config": unusable}
    failure = playbooks.converge(fleet, "--diff", "-vvv", fails=True).output
    assert "Helm failed" in failure
    assert "<hidden>!" in failure
    for hidden in ("s3cret", config["users"][0]["user"]["token"]):
        assert [line for line in (output + failure).splitlines() if hidden in line] == []


@pytest.mark.slow
def test_values_files_reach_helm_unchanged_and_the_release_is_discovered(cluster, playbooks):
    cluster.add_node("gpu-1", "L4")
    cluster.install_operator(release="generated-123")
    env = [{"name": "RULE", "value": "{{ range .x }}ü${name}"}, {"name": "DAY", "value": "2026-01-02"}]
    playbooks.write("values.yml", {**VALUES, "toolkit": {"env": env}})
    playbooks.converge({"gpu_fleet_operator_values_files": ["values.yml"]})
    assert cluster.release_values("generated-123") == {**VALUES, "toolkit": {"env": env}}
    assert len(yaml.safe_load(cluster.helm("list", "--output", "yaml"))) == 1
    toolkit = cluster.api.get("daemonsets", "nvidia-container-toolkit-daemonset", NAMESPACE)
    assert toolkit["spec"]["template"]["spec"]["containers"][0]["env"] == env
