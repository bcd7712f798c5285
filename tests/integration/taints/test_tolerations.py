import pytest

from tests.integration.runners import codes, finding, statuses
from tests.integration.scenes import ROLL, working_nodes
from tests.sandbox.cluster import NAMESPACE
from tests.sandbox.waiting import wait_until

MODULE = "gpu_daemonset_tolerations"
PLUGIN = "nvidia-device-plugin-daemonset"
TYPE = "node.kubernetes.io/instance-type"
STOCK = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
HUB_KEYS = ("hub.jupyter.org/dedicated", "hub.jupyter.org_dedicated")
HUB_TAINTS = [{"key": key, "value": "user", "effect": "NoSchedule"} for key in HUB_KEYS]
EKSCTL = """
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
nodeGroups:
  - {name: cpu, instanceType: m5.large, taints: {core: "true:NoSchedule"}}
  - name: gpu
    minSize: 0
    instancesDistribution: {instanceTypes: [g4dn.xlarge]}
    taints:
      hub.jupyter.org/dedicated: user:NoSchedule
      hub.jupyter.org_dedicated: user:NoSchedule
"""


def daemonset(
    cluster, name=PLUGIN, image="nvidia/k8s-device-plugin:v0.20.0", container="nvidia-device-plugin-ctr", **meta
):
    pod = {"tolerations": [STOCK], "containers": [{"name": container, "image": image}]}
    spec = {
        "selector": {"matchLabels": {"name": name}},
        "template": {"metadata": {"labels": {"name": name}}, "spec": pod},
    }
    cluster.api.create("daemonsets", {"metadata": {"name": name, **meta}, "spec": spec}, "default")


def tolerated(cluster, name=PLUGIN, namespace="default"):
    return [t["key"] for t in cluster.api.get("daemonsets", name, namespace)["spec"]["template"]["spec"]["tolerations"]]


@pytest.mark.slow
def test_a_group_scaled_to_zero_gets_its_plugin_and_its_gpu_pod_when_a_node_joins(cluster, playbooks):
    daemonset(cluster)
    fleet = {"gpu_fleet_eksctl_config": str(playbooks.write("cluster.yaml", EKSCTL))}
    audit = cluster.sandbox.audit()
    assert f"Would change\n  DaemonSet default/{PLUGIN}" in playbooks.converge(fleet, "--check").output
    assert audit.writes() == []
    playbooks.converge(fleet)
    assert tolerated(cluster) == ["nvidia.com/gpu", *HUB_KEYS]

    cluster.add_node("joined", "L4", labels={TYPE: "g4dn.xlarge"}, taints=HUB_TAINTS)
    container = {"name": "main", "image": "work:1", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    spec = {"containers": [container], "tolerations": HUB_TAINTS}
    cluster.api.create(
        "pods", {"metadata": {"name": "notebook", "labels": {"app": "notebook"}}, "spec": spec}, "default"
    )
    assert wait_until(lambda: cluster.workload_pods("notebook"), "the GPU pod")[0]["spec"]["nodeName"] == "joined"
    audit = cluster.sandbox.audit()
    assert (playbooks.converge(fleet).changed, audit.writes()) == (0, [])


def test_converge_puts_tolerations_before_taints_and_reports_an_empty_pool(cluster, playbooks, modules):
    cluster.add_node("gpu", "L4", pool="gpu")
    daemonset(cluster)
    pools = [
        {"name": name, "selector": f"k8s.scaleway.com/pool-name={name}", "taints": [f"{name}:NoSchedule"]}
        for name in ("gpu", "zero")
    ]
    refusal = finding(modules.fail("gpu_node_taint", pools=pools), "taint-not-tolerated")
    assert [toleration["key"] for toleration in refusal["fix_values"]["tolerations"]] == ["nvidia.com/gpu", "gpu"]
    audit = cluster.sandbox.audit()
    assert "[pool-empty] pool zero" in playbooks.converge({"gpu_fleet_pools": pools}).output
    assert [write.resource for write in audit.writes()] == ["daemonsets", "nodes"]
    assert (tolerated(cluster), cluster.taints("gpu")) == (["nvidia.com/gpu", "gpu", "zero"], ["gpu=:NoSchedule"])


def test_a_node_with_no_nvidia_label_is_found_and_its_undeclared_taint_adopted_only_when_asked(cluster, modules):
    passing = {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}
    cluster.add_node("cloud", "L4", labels={TYPE: "g6.xlarge"}, taints=HUB_TAINTS[:1])
    cluster.add_node("member", "L4", pool="gpu", taints=[passing])
    daemonset(cluster)
    pools = [{"name": "gpu", "nodes": ["member"]}]
    health = {node["name"]: node["health"] for node in modules.succeed("gpu_fleet_info", pools=pools)["gpu_nodes"]}
    assert health == {"cloud": "taint-not-tolerated", "member": "no-gpus-advertised"}
    result = modules.succeed(MODULE, taints=[], pools=pools)
    assert [(found["id"], found["subject"]) for found in result["findings"]] == [
        ("taint-not-tolerated", "hub.jupyter.org/dedicated=user:NoSchedule")
    ]
    assert finding(result, "taint-not-tolerated")["fix_values"]["tolerations"][-1]["key"] == HUB_KEYS[0]
    assert tolerated(cluster) == ["nvidia.com/gpu"]
    modules.succeed(MODULE, adopt_taints=True, pools=pools)
    assert tolerated(cluster) == ["nvidia.com/gpu", HUB_KEYS[0]]
    assert [pod["status"]["phase"] for pod in cluster.pods("cloud")] == ["Running"]


def test_a_pod_that_never_comes_fails_its_node(cluster, modules):
    cluster.add_node("gpu", labels={TYPE: "g6.xlarge"}, taints=HUB_TAINTS)
    daemonset(cluster, "exporter", "registry.example/nvidia/driver:absent", "main")
    result = modules.fail(MODULE, taints=HUB_TAINTS, daemonsets=["exporter"], wait_timeout=1)
    assert (result["changed"], statuses(result), codes(result)) == (True, {"gpu": "failed"}, {"gpu": "not-verified"})
    again = modules.fail(MODULE, taints=HUB_TAINTS, daemonsets=["exporter"], wait_timeout=1)
    assert (again["changed"], statuses(again)) == (False, {"gpu": "failed"})


def test_another_vendors_plugin_is_not_patched_and_a_policy_that_shuts_it_out_only_warns(cluster, modules):
    daemonset(cluster, "amd", "rocm/k8s-device-plugin:1", "main")
    result = modules.succeed(MODULE, taints=HUB_TAINTS)
    assert (result["daemonsets"], finding(result, "no-daemonset-found")["severity"]) == ([], "warning")
    result = modules.succeed("gpu_node_taint", taints=["a:NoSchedule"], taint_at_admission=True, check=True)
    assert "default/amd" in finding(result, "taint-not-tolerated")["message"]


def test_a_plugin_of_another_helm_release_is_patched_with_the_values_that_make_it_last(cluster, modules):
    daemonset(cluster, annotations={"meta.helm.sh/release-name": "plugin"})
    fix = finding(modules.succeed(MODULE, taints=HUB_TAINTS), "patch-may-not-last")["fix_values"]
    assert [toleration["key"] for toleration in fix["tolerations"]] == tolerated(cluster) == [STOCK["key"], *HUB_KEYS]


def test_a_third_value_of_a_declared_key_is_still_an_undeclared_taint(cluster, modules):
    daemonset(cluster)
    pools = [{"name": team, "selector": {"team": team}, "taints": [f"team={team}:NoSchedule"]} for team in "ab"]
    for pool in pools:
        modules.succeed(MODULE, pools=[pool])
    cluster.add_node("gpu", labels={TYPE: "g6.xlarge"}, taints=[{"key": "team", "value": "c", "effect": "NoSchedule"}])
    assert finding(modules.succeed(MODULE, pools=pools), "taint-not-tolerated")["subject"] == "team=c:NoSchedule"


def test_shutting_out_another_daemonset_is_only_a_warning(cluster, modules):
    cluster.add_node("gpu", labels={TYPE: "g6.xlarge"})
    daemonset(cluster, "logs", "logs:1", "main")
    warning = finding(modules.succeed("gpu_node_taint", taints=["a:NoSchedule"]), "taint-not-tolerated")
    assert (warning["severity"], cluster.taints("gpu")) == ("warning", ["a=:NoSchedule"])


def test_what_someone_else_would_put_back_is_not_patched(cluster, modules):
    working_nodes(cluster, 1)
    audit = cluster.sandbox.audit()
    refusal = finding(modules.fail(MODULE, taints=HUB_TAINTS, daemonsets=[f"{NAMESPACE}/{PLUGIN}"]), "operator-owned")
    assert len(refusal["fix_values"]["daemonsets"]["tolerations"]) == 3
    assert modules.succeed(MODULE, taints=HUB_TAINTS)["daemonsets"] == []
    daemonset(cluster, labels={"kustomize.toolkit.fluxcd.io/name": "infra"}, container="main")
    assert "Flux" in finding(modules.fail(MODULE, taints=HUB_TAINTS), "change-to-commit")["message"]
    assert audit.writes() == []


def test_with_an_operator_undeclared_taints_go_into_the_values_only_when_adopted(cluster, modules):
    working_nodes(cluster, 1)
    cluster.api.patch("nodes", "gpu-1", {"spec": {"taints": [{"key": "quarantine", "effect": "NoSchedule"}]}})
    plan = modules.succeed("gpu_fleet_plan", **ROLL)
    assert (plan["steps"], set(finding(plan, "taint-not-tolerated")["fix_values"])) == (
        [],
        {"node-feature-discovery", "daemonsets"},
    )
    assert modules.succeed("gpu_fleet_plan", **ROLL, adopt_taints=True)["steps"] == ["operator", "driver_rollout"]


@pytest.mark.slow
def test_an_operator_with_no_gpu_node_yet_gets_the_tolerations_through_its_values(cluster, playbooks):
    cluster.add_node("cpu")
    cluster.install_operator({"node-feature-discovery": {"worker": {"tolerations": [{"operator": "Exists"}]}}})
    playbooks.converge({"gpu_fleet_eksctl_config": str(playbooks.write("cluster.yaml", EKSCTL))})
    cluster.add_node("joined", "L4", taints=HUB_TAINTS)
    cluster.wait_until_working()
    assert tolerated(cluster, namespace=NAMESPACE) == ["nvidia.com/gpu", *HUB_KEYS]
