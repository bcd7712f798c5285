from tests.integration.runners import code, codes, finding, statuses
from tests.integration.scenes import account, on, uids, working_nodes
from tests.sandbox.waiting import wait_until

MODULE = "gpu_node_taint"
GPU = {"nvidia.com/gpu.present": "true"}


def test_the_default_is_every_gpu_node_and_a_selection_is_exact(cluster, modules):
    cluster.add_node("gpu", labels=GPU)
    cluster.add_node("former", labels={"nvidia.com/gpu.present": "false"})
    cluster.add_node("cpu")
    result = modules.succeed(MODULE, taints=["a:NoSchedule"])
    assert (statuses(result), codes(result)) == ({"gpu": "changed"}, {"gpu": "taints-changed"})
    modules.succeed(MODULE, taints=["b:NoSchedule"], selector=on("cpu"))
    assert not modules.succeed(MODULE, taints=["c:NoSchedule"], nodes=[])["changed"]
    assert [cluster.taints(name) for name in ("gpu", "former", "cpu")] == [["a=:NoSchedule"], [], ["b=:NoSchedule"]]
    assert "Did you mean gpu" in modules.fail(MODULE, taints=["c:NoSchedule"], nodes=["gpuu"])["msg"]


def test_prune_removes_only_ours_and_others_go_back_exactly_as_read(cluster, modules):
    cluster.add_node("gpu", labels=GPU)
    theirs = {"key": "ours", "value": "x", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
    cluster.api.patch("nodes", "gpu", {"spec": {"taints": [theirs]}})
    modules.succeed(MODULE, taints=["ours=1:NoSchedule", "old:NoSchedule"])
    modules.succeed(MODULE, taints=["ours=2:NoSchedule"])
    assert cluster.taints("gpu") == ["old=:NoSchedule", "ours=2:NoSchedule", "ours=x:NoExecute"]
    modules.succeed(MODULE, taints=[], prune=True)
    assert cluster.node("gpu")["spec"]["taints"] == [theirs]
    modules.succeed(MODULE, taints=["ours"], state="absent")
    assert cluster.taints("gpu") == []


def test_a_taint_follows_its_label_and_outlives_it(cluster, modules):
    cluster.add_node("gpu", labels=GPU)
    declared = {"taints": [{"key": "model", "value_from_label": "product", "effect": "NoSchedule"}], "prune": True}
    for product, expected in (
        ("L4", "model=L4:NoSchedule"),
        ("H100", "model=H100:NoSchedule"),
        (None, "model=H100:NoSchedule"),
    ):
        cluster.api.patch("nodes", "gpu", {"metadata": {"labels": {"product": product}}})
        result = modules.succeed(MODULE, **declared)
        assert cluster.taints("gpu") == [expected]
    assert code(result, "gpu") == "labels-awaited"


def test_a_taint_that_shuts_out_the_operands_is_refused_with_the_values_that_fix_it(cluster, modules):
    working_nodes(cluster, 1)
    audit = cluster.sandbox.audit()
    fix = finding(modules.fail(MODULE, taints=["team=ml:NoSchedule"]), "taint-not-tolerated")["fix_values"]
    assert audit.writes() == []
    toleration = {"key": "team", "operator": "Equal", "value": "ml", "effect": "NoSchedule"}
    assert fix["daemonsets"]["tolerations"] == [
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
        toleration,
    ]
    assert fix["node-feature-discovery"]["worker"]["tolerations"][-1] == toleration

    warned = modules.succeed(MODULE, taints=["team=ml:NoSchedule"], toleration_check="warn")
    assert finding(warned, "taint-not-tolerated")["severity"] == "warning"
    cluster.world.host("gpu-1").delete_pods("nvidia-device-plugin-daemonset")
    wait_until(lambda: not cluster.resources("gpu-1"), "the plugin to stay away")
    assert modules.succeed("gpu_fleet_info")["gpu_nodes"][0]["health"] == "taint-not-tolerated"


def test_a_no_execute_taint_needs_consent_to_evict(cluster, modules):
    cluster.add_node("node")
    pods = cluster.run_workload("web", on("node"), limits={"cpu": 1})
    task = {"nodes": ["node"], "taints": ["a:NoExecute"]}
    refused = modules.fail(MODULE, **task)
    assert code(refused, "node") == "taint-refused"
    assert pods[0]["metadata"]["name"] in finding(refused, "taint-evicts-pods")["message"]
    assert (cluster.taints("node"), uids(cluster.workload_pods("web"))) == ([], uids(pods))
    assert "pods-evicted" in modules.succeed(MODULE, check=True, **task, allow_eviction=True)["nodes"][0]["codes"]
    modules.succeed(MODULE, **task, allow_eviction=True)
    assert cluster.taints("node") == ["a=:NoExecute"]


def test_a_node_deleted_midway_is_skipped(cluster, modules):
    cluster.add_node("gone", labels=GPU)

    def deleting_first(client):
        update = client.update
        client.update = lambda *arguments: cluster.api.delete("nodes", "gone") and update(*arguments)
        return client

    result = modules.succeed(MODULE, taints=["a:NoSchedule"], wrap_client=deleting_first)
    assert (result["changed"], code(result, "gone")) == (False, "node-deleted")


def test_a_write_that_the_server_refuses_fails_its_node(cluster, modules):
    cluster.add_node("gpu", labels=GPU)
    result = modules.fail(MODULE, taints=["a:NoSchedule"], **account(cluster, modules, "read"))
    assert (statuses(result), codes(result), cluster.taints("gpu")) == ({"gpu": "failed"}, {"gpu": "api-error"}, [])


def test_a_refused_run_never_says_that_a_taint_was_set(cluster, modules):
    working_nodes(cluster, 1)
    taints = ["team=ml:NoSchedule"]
    assert modules.fail(MODULE, taints=taints)["nodes"][0]["codes"] == ["taint-refused"]
    [planned] = modules.fail("gpu_fleet_plan", taints=taints)["nodes"]  # the toleration would restart the driver
    assert (planned["codes"][0], "taints-changed" in planned["codes"]) == ("request-refused", False)
