"""What we ask of the API server. Unlike times, these counts do not depend on the machine."""

import math
import threading
from collections import Counter
from types import SimpleNamespace

import pytest

from plugins.module_utils._cluster import workloads as workloads_module
from plugins.module_utils._kube.api import client as client_module
from plugins.module_utils._kube.api import retry as retry_module
from plugins.module_utils._kube.api.resources import NODES
from plugins.module_utils._rollout.visiting import claim as claim_module
from tests.integration import proxies
from tests.integration.logins import connect
from tests.integration.runners import codes, counts
from tests.integration.scenes import NEW_DRIVER, ROLL, bare_pod, on, working_nodes
from tests.sandbox.cluster import VALUES
from tests.sandbox.waiting import wait_until

BY_PRODUCT = [{"key": "model", "value_from_label": "nvidia.com/gpu.product", "effect": "NoSchedule"}]
TAINT = "nvidia.com/gpu=true:NoSchedule"
RESERVING = {**ROLL, "drain": {"busy": "reserve"}, "max_unavailable": "100%"}
RESERVING_UPGRADE = {**RESERVING, "overrides": {"driver": {**VALUES["driver"], "version": NEW_DRIVER}}}


def reading_logs_in_pairs(readers):
    """Wrap a client so that the first read of a log returns only once a second one has begun."""
    second = threading.Event()

    def wrap(client):
        read = client.log

        def log(pod, *args, **options):
            readers.append(pod.node)
            if len(readers) > 1:
                second.set()
            assert second.wait(120), "logs are read one after another"
            return read(pod, *args, **options)

        client.log = log
        return client

    return wrap


def pod_scopes(audit):
    """The namespace or the node that each read of pods was limited to."""
    reads = [r.uri for r in audit.requests() if r.resource == "pods" and r.verb in ("list", "watch")]
    return {uri.split("nodeName%3D")[1].split("&")[0] if "nodeName" in uri else uri.split("/")[4] for uri in reads}


@pytest.mark.slow
def test_a_thousand_nodes_take_one_patch_each_over_a_few_connections_and_then_none(cluster, modules):
    for number in range(1000):
        cluster.api.create("nodes", {"metadata": {"name": f"n{number}", "labels": {"nvidia.com/gpu.product": "L4"}}})
    reads = {"list nodes": 2, "list daemonsets": 1, "list clusterpolicies": 1, "list resourceslices": 1}
    audit, connections = cluster.sandbox.audit(), []
    with proxies.tunnel(cluster.sandbox.control_plane.port, connections) as proxy:
        modules.succeed("gpu_node_taint", taints=BY_PRODUCT, proxy=proxy)
    assert sum(node["spec"]["taints"][-1].get("value") == "L4" for node in cluster.api.list("nodes")) == 1000
    # The controller manager is still annotating the new nodes, and each conflict with it costs a read and a patch.
    requests = audit.requests()
    conflicts = counts(requests)["get nodes"]
    assert counts(requests) == Counter({**reads, "patch nodes": 1000 + conflicts, "get nodes": conflicts})
    first_verbs = {request.name: request.verb for request in reversed(requests) if request.name}
    assert Counter(first_verbs.values()) == {"patch": 1000}
    assert 1 <= len(connections) <= client_module.CONCURRENCY

    audit = cluster.sandbox.audit()
    assert modules.succeed("gpu_node_taint", taints=BY_PRODUCT)["summary"]["ok"] == 1000
    assert counts(audit.requests()) == reads


@pytest.mark.parametrize("count", [1, 4])
def test_a_converged_plan_asks_the_same_whatever_the_nodes_pools_and_users_pods(cluster, modules, count):
    names = working_nodes(cluster, count, "H100")
    for name in names:
        bare_pod(cluster, f"job-{name}", name)
    pools = [{"name": name, "selector": on(name), "taints": [TAINT], "mig_config": "all-disabled"} for name in names]
    modules.succeed("gpu_node_taint", taints=[TAINT])
    audit = cluster.sandbox.audit()
    assert modules.succeed("gpu_fleet_plan", pools=pools, overrides=VALUES)["steps"] == []
    assert counts(audit.requests()) == {
        **{f"list {name}": 1 for name in ("nodes", "pods", "daemonsets", "controllerrevisions", "configmaps")},
        "list clusterpolicies": 1,
        "list resourceslices": 1,
        "list secrets": 1,
        "list limitranges": 1,
        "get namespaces": 1,
    }
    assert pod_scopes(audit) == {"gpu-operator"}


@pytest.mark.slow
def test_a_diagnosis_of_healthy_nodes_takes_no_request_for_a_node(cluster, modules):
    working_nodes(cluster, 3)
    audit = cluster.sandbox.audit()
    assert {node["hardware"] for node in modules.succeed("gpu_fleet_info")["gpu_nodes"]} == {"healthy"}
    assert {name: count for name, count in counts(audit.requests()).items() if count > 1} == {
        "list pods": 2,  # the operator's, and those that have failed
        "get namespaces": 2,
    }


def test_a_dry_run_of_a_new_driver_reads_the_users_pods_once_and_only_for_its_nodes(
    cluster, jobs, modules, monkeypatch
):
    names = working_nodes(cluster, 3)
    for name in names:
        jobs.run(f"train-{name}", name)
    monkeypatch.setattr(workloads_module, "CONCURRENCY", 1)  # so that three nodes are too many to read one by one
    audit = cluster.sandbox.audit()
    plan = modules.succeed("gpu_fleet_plan", check=True, **RESERVING_UPGRADE)
    assert sorted(job["name"] for batch in plan["batches"] for job in batch["jobs"]) == [
        f"Job default/train-{name}" for name in names
    ]
    assert {name: count for name, count in counts(audit.requests()).items() if count > 1} == {
        "list pods": 2,  # the operator's, and all the others
        "get namespaces": 3,
    }
    assert "metadata.namespace%21%3Dgpu-operator" in audit.lists("pods")[-1].uri

    audit = cluster.sandbox.audit()
    plan = modules.succeed("gpu_fleet_plan", check=True, nodes=["gpu-1"], **RESERVING_UPGRADE)
    assert [batch["nodes"] for batch in plan["batches"]] == [["gpu-1"]]
    assert pod_scopes(audit) == {"gpu-operator", "gpu-1", "default"}


def test_a_dry_run_of_a_mig_layout_reads_each_changing_nodes_log_once_and_side_by_side(cluster, modules):
    for name, model in (("h100-1", "H100"), ("h100-2", "H100"), ("l4-1", "L4")):
        cluster.add_node(name, model)
    cluster.install_operator()
    readers = []
    meeting = reading_logs_in_pairs(readers)
    modules.succeed("mig_config_apply", check=True, wrap_client=meeting, config="all-1g.10gb")
    assert sorted(readers) == ["h100-1", "h100-2"]
    modules.succeed("mig_config_apply", check=True, wrap_client=meeting, config="all-disabled")
    assert len(readers) == 2


def test_a_diagnosis_reads_the_logs_of_broken_nodes_side_by_side(cluster, modules):
    names = working_nodes(cluster, 2)
    for name in names:
        cluster.break_gpu(name)
    wait_until(lambda: all(cluster.resources(name) == {"nvidia.com/gpu": 1} for name in names), "a GPU to be withdrawn")
    readers = []
    modules.succeed("gpu_fleet_info", wrap_client=reading_logs_in_pairs(readers))
    assert sorted(readers) == sorted(names)


def test_a_taint_that_evicts_lists_the_pods_of_a_few_nodes_and_then_those_of_all(cluster, modules, monkeypatch):
    names = [f"cpu-{number}" for number in range(6)]
    for name in names:
        cluster.add_node(name)
    cluster.run_workload("web", on(names[-1]), limits={"cpu": "1m"})
    monkeypatch.setattr(workloads_module, "CONCURRENCY", 2)
    audit = cluster.sandbox.audit()
    result = modules.fail("gpu_node_taint", check=True, nodes=names, taints=["a=b:NoExecute"])
    assert ([found["subject"] for found in result["findings"]], len(audit.lists("pods"))) == ([names[-1]], 3)


def test_a_run_that_finds_only_reserved_nodes_still_busy_is_one_plan_and_no_write(cluster, jobs, modules, monkeypatch):
    names = working_nodes(cluster, 2)
    jobs.run("gang", *names)
    cluster.change_policy({"driver": {"version": NEW_DRIVER}})
    assert set(codes(modules.converge(**RESERVING)["plan"]).values()) == {"reserved"}
    monkeypatch.setattr(workloads_module, "CONCURRENCY", 1)
    audit = cluster.sandbox.audit()
    result = modules.converge(**RESERVING)
    assert (result["steps"], codes(result["plan"]), audit.writes()) == ([], dict.fromkeys(names, "reserved"), [])
    assert {name: count for name, count in counts(audit.requests()).items() if count > 1} == {"list pods": 2}


@pytest.mark.parametrize(
    ("current_for", "has_rival", "by_claims"),
    [(math.inf, False, 1), (0, False, 4), (math.inf, True, 4)],
    ids=["a lone run", "its last write is too old", "another run is alive"],
)
def test_a_claim_lists_the_nodes_only_if_the_watch_may_lack_a_cordon(
    cluster, modules, monkeypatch, current_for, has_rival, by_claims
):
    names = [f"cpu-{number}" for number in range(4)]
    for name in names:
        cluster.add_node(name)
    if has_rival:
        cluster.api.create("namespaces", {"metadata": {"name": "gpuops-fleet"}}, ignore=[409])
        lease = {"metadata": {"name": "run-other"}, "spec": {"holderIdentity": "other", "leaseDurationSeconds": 3600}}
        cluster.api.create("leases", lease, "gpuops-fleet")
    monkeypatch.setattr(claim_module, "CURRENT_FOR", current_for)
    audit = cluster.sandbox.audit()
    modules.succeed("gpu_node_drain", nodes=names)
    assert cluster.cordoned() == set(names)
    assert len(audit.lists("nodes")) == 2 + by_claims  # the plan and the watch begin with a list each


def test_a_drain_evicts_each_pod_once_and_reads_no_other_nodes_pods(cluster, modules):
    cluster.add_node("cpu")
    for name in working_nodes(cluster, 2):
        cluster.run_workload(f"web-{name}", on(name), replicas=5, limits={"cpu": "1m"})
    leaving = [pod for pod in cluster.pods("gpu-1") if pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"]
    audit = cluster.sandbox.audit()
    modules.succeed("gpu_node_drain", nodes=["gpu-1"])
    evicted = [request.name for request in audit.requests() if request.uri.endswith("/eviction")]
    assert sorted(evicted) == sorted(pod["metadata"]["name"] for pod in leaving)
    assert pod_scopes(audit) == {"gpu-operator", "gpu-1"}


def test_a_large_answer_comes_compressed(cluster):
    cluster.api.create("nodes", {"metadata": {"name": "large", "annotations": {"note": "x" * 200_000}}})
    client, answers = connect(), []
    send = client.transport.session.open
    client.transport.session.open = lambda *request: answers.append(send(*request)) or answers[-1]
    assert len(client.list(NODES)[0].annotations["note"]) == 200_000
    assert answers[0].headers["Content-Encoding"] == "gzip"


def test_a_server_that_asks_for_a_pause_gets_it(cluster, monkeypatch):
    pauses, faults = [], [429, None]
    monkeypatch.setattr(retry_module, "time", SimpleNamespace(monotonic=lambda: 0, sleep=pauses.append))
    with proxies.unreliable(cluster.sandbox.control_plane, lambda *request: faults.pop(0), retry_after=7) as proxy:
        assert connect(host=proxy).list(NODES) == []
    assert pauses == [7]
