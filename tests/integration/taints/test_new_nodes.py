"""Tainting nodes that come later: by a watch, and at admission."""

import itertools
import json
import threading

import pytest

from tests.integration import proxies
from tests.integration.runners import code, finding, statuses
from tests.integration.scenes import account, working_nodes
from tests.sandbox.api import Cache, path_of
from tests.sandbox.cluster import POOL
from tests.sandbox.waiting import wait_until

MODULE = "gpu_node_taint"
GPU = {"nvidia.com/gpu.present": "true"}
PRODUCT = "nvidia.com/gpu.product"
BY_PRODUCT = {"key": "model", "value_from_label": PRODUCT, "strip_suffixes": True, "effect": "NoSchedule"}
POOLS = [{"name": "gpu", "selector": {POOL: "gpu"}, "taints": ["nvidia.com/gpu=true:NoSchedule"]}]
AT_ADMISSION = {"pools": POOLS, "taint_at_admission": True}


@pytest.fixture
def watch(cluster, modules):
    """Starts a watch that lasts until the returned function is called, which gives its result."""
    over = threading.Event()

    def start(**arguments):
        audit = cluster.sandbox.audit()
        run = modules.start(MODULE, watch="1h", abandoned=over.is_set, **arguments)
        wait_until(lambda: sum(request.verb == "watch" for request in audit.requests()) >= 2, "the watch")
        return lambda: over.set() or run.result()

    yield start
    over.set()


def await_taints(cluster, name, *taints):
    wait_until(lambda: cluster.taints(name) == list(taints), f"{name} to have {taints}")


def test_a_watch_taints_new_and_relabelled_nodes_through_a_restart_and_ignores_heartbeats(cluster, watch):
    cluster.add_node("first", labels=GPU)
    end = watch(taints=[BY_PRODUCT])
    audit = cluster.sandbox.audit()
    for second in range(20):
        beat = {"type": "Ready", "status": "True", "lastHeartbeatTime": f"2026-01-01T00:00:{second:02}Z"}
        cluster.api.patch("nodes", "first/status", {"status": {"conditions": [beat]}})
    cluster.api.patch("nodes", "first", {"metadata": {"labels": {PRODUCT: "H100-MIG-1g.10gb-SHARED"}}})
    await_taints(cluster, "first", "model=H100:NoSchedule")
    assert [request.verb for request in audit.requests() if request.verb != "watch"] == ["patch"]

    cluster.sandbox.control_plane.restart_api_server()
    cluster.add_node("second", labels={PRODUCT: "L4"})
    await_taints(cluster, "second", "model=L4:NoSchedule")
    result = end()
    assert (result["failed"], statuses(result)) == (False, {"first": "changed", "second": "changed"})


def test_a_watch_ends_by_itself(cluster, modules):
    cluster.add_node("first", labels=GPU)
    assert modules.succeed(MODULE, taints=["a:NoSchedule"], watch=0.2)["changed"]


def test_a_node_that_a_watch_refuses_holds_up_no_other(cluster, watch):
    working_nodes(cluster, 1)
    end = watch(pools=[*POOLS, {"name": "odd", "selector": {POOL: "odd"}, "taints": ["odd:NoSchedule"]}])
    cluster.add_node("odd", pool="odd")
    cluster.add_node("fine", pool="gpu")
    await_taints(cluster, "fine", "nvidia.com/gpu=true:NoSchedule")
    result = end()
    assert (result["failed"], statuses(result)["odd"], cluster.taints("odd")) == (True, "blocked", [])
    assert code(result, "odd") == "taint-refused"


def test_a_watch_tries_a_failed_write_again(cluster, watch, monkeypatch):
    monkeypatch.setattr("plugins.module_utils._operations.taints.taint_watch.RETRY_EVERY", 0)
    refusals = [403]

    def fault(method, path):
        return refusals.pop() if method == "PATCH" and refusals else None

    with proxies.unreliable(cluster.sandbox.control_plane, fault) as proxy:
        end = watch(taints=["a:NoSchedule"], host=proxy)
        cluster.api.create("nodes", {"metadata": {"name": "new", "labels": GPU}})
        wait_until(lambda: "a=:NoSchedule" in cluster.taints("new"), "the second try")
        assert (refusals, end()["failed"]) == ([], False)


def born_with(cluster, labels, taints=()):
    """By a dry run, because the API server takes up a policy a moment after it is written."""
    node = {"metadata": {"name": "trial", "labels": labels}, "spec": {"taints": list(taints)}}
    admitted = cluster.api.request("POST", path_of("nodes"), node, dryRun="All")["spec"]["taints"]
    return sorted(f"{t['key']}={t.get('value', '')}" for t in admitted if "not-ready" not in t["key"])


def test_a_node_is_never_seen_untainted_and_its_kubelet_is_never_refused(cluster, playbooks):
    def kubelet(name, *arguments):
        done = cluster.sandbox.run("kubectl", f"--as=system:node:{name}", "--as-group=system:nodes", *arguments)
        return done.returncode, done.stderr

    def register(name):
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": {POOL: "gpu"}}}
        return kubelet(name, "create", "--validate=false", "-f", playbooks.write("node.json", json.dumps(node)))

    fleet = {"gpu_fleet_pools": POOLS, "gpu_fleet_taint_at_admission": True}
    assert "Changed\n  admission policy" in playbooks.play(fleet, roles=["gpuops.fleet.taints"]).output
    wait_until(lambda: born_with(cluster, {POOL: "gpu"}), "the policy")
    versions, watching = [], []
    watching.append(Cache(cluster.api, "nodes", lambda: versions.extend(watching[0].all() if watching else ())))
    watching[0].synced.wait()
    assert register("born") == (0, "")
    assert kubelet("born", "annotate", "node", "born", "a=b") == (0, "")
    wait_until(lambda: any("a" in node["metadata"]["annotations"] for node in versions), "the watch")
    watching[0].close()
    assert all(
        {"key": "nvidia.com/gpu", "value": "true", "effect": "NoSchedule"} in n["spec"]["taints"] for n in versions
    )
    audit = cluster.sandbox.audit()
    assert (playbooks.converge(fleet).changed, audit.writes()) == (0, [])

    cluster.api.patch("nodes", "born", {"spec": {"taints": None}})
    assert kubelet("born", "annotate", "node", "born", "c=d") == (0, "")
    assert "not allowed to modify taints" in kubelet("born", "taint", "node", "born", "x:NoSchedule")[1]


def test_the_policy_follows_the_pools_and_its_taints_can_be_pruned_and_it_can_be_removed(cluster, modules):
    modules.succeed(MODULE, pools=POOLS, taint_at_admission=True)
    wait_until(lambda: born_with(cluster, {POOL: "gpu"}), "the policy")
    cluster.add_node("born", pool="gpu", labels=GPU)
    other = [{"name": "other", "selector": {POOL: "other"}, "taints": ["other:NoSchedule"]}]
    modules.succeed(MODULE, pools=other, prune=True, taint_at_admission=True)
    wait_until(lambda: born_with(cluster, {POOL: "other"}) == ["other="], "the new policy")
    assert (born_with(cluster, {POOL: "gpu"}), cluster.taints("born")) == ([], [])
    assert not modules.succeed(MODULE, pools=other, nodes=["born"], taint_at_admission=True)["changed"]
    assert modules.succeed(MODULE, taint_at_admission=False)["changed"]
    assert cluster.api.list("mutatingadmissionpolicies") == cluster.api.list("mutatingadmissionpolicybindings") == []
    assert wait_until(lambda: not born_with(cluster, {POOL: "other"}), "the policy to go")


def test_the_policy_and_the_module_agree_on_every_mix_of_labels(cluster, modules):
    declared = {
        "taints": ["default:NoSchedule"],
        "pools": [
            {"name": "a", "selector": "pool in (a, b),size>4", "taints": ["shared=x:NoSchedule", BY_PRODUCT]},
            {"name": "b", "selector": "pool,pool!=a,!spot", "taints": ["shared=x:NoSchedule"]},
            {"name": "c", "selector": f"{PRODUCT}!=L4,spot", "taints": ["shared=x:NoSchedule"]},
            {"name": "quoted", "nodes": ["x\"] || true || ['", "\\"], "taints": ["injected:NoSchedule"]},
        ],
    }
    choices = {
        "pool": [None, "a", "b"],
        "size": ["8", "big"],
        "spot": [None, "yes"],
        PRODUCT: [None, "H100-MIG-1g.10gb"],
        "node.kubernetes.io/instance-type": ["g5.xlarge", "m5.large"],
    }
    mixes = [{k: v for k, v in zip(choices, mix, strict=True) if v} for mix in itertools.product(*choices.values())]
    for index, labels in enumerate(mixes):
        cluster.api.create("nodes", {"metadata": {"name": f"n{index}", "labels": labels}})
    modules.succeed(MODULE, **declared, taint_at_admission=True)
    wait_until(lambda: born_with(cluster, {"pool": "b"}), "the policy")
    by_module = [[t.split(":")[0] for t in cluster.taints(f"n{i}") if "not-ready" not in t] for i in range(len(mixes))]
    assert [born_with(cluster, labels) for labels in mixes] == by_module
    assert len(set(map(tuple, by_module))) == 4
    assert born_with(cluster, {"pool": "b"}, [{"key": "shared", "value": "own", "effect": "NoSchedule"}]) == [
        "shared=own"
    ]
    assert born_with(cluster, {"pool": "a", "size": "8", PRODUCT: "a.-MIG-x"}) == ["shared=x"]


def test_a_policy_that_would_shut_out_the_operands_is_refused_even_for_an_empty_pool(cluster, modules):
    working_nodes(cluster, 1)
    audit = cluster.sandbox.audit()
    result = modules.fail(MODULE, pools=[{**POOLS[0], "taints": ["odd:NoSchedule"]}], taint_at_admission=True)
    assert "daemonsets" in finding(result, "taint-not-tolerated")["fix_values"]
    assert audit.writes() == []


def test_where_the_api_is_not_served_it_says_what_else_to_use(cluster, modules):
    cluster.add_node("node", pool="gpu")
    with proxies.unreliable(
        cluster.sandbox.control_plane, lambda _, path: 404 if "admission" in path else None
    ) as proxy:
        result = modules.succeed(MODULE, pools=POOLS, taint_at_admission=True, host=proxy)
    assert "watch" in finding(result, "admission-not-served")["remedy"]
    assert cluster.taints("node") == POOLS[0]["taints"]


class TestProvingThePolicy:
    PATIENCE = "plugins.module_utils._operations.taints.admission.TAKES_EFFECT_WITHIN"

    @pytest.fixture(autouse=True)
    def _any_machine_is_quick_enough(self, monkeypatch):
        monkeypatch.setattr(self.PATIENCE, 180)

    @staticmethod
    def config_warnings(result):
        return [found["message"] for found in result["findings"] if found["id"] == "admission-unproven"]

    def test_a_run_ends_once_its_own_version_acts_and_a_reader_then_needs_no_trial(self, cluster, modules):
        reader, audit = account(cluster, modules, "read"), cluster.sandbox.audit()
        predicted = modules.succeed(MODULE, check=True, **AT_ADMISSION)
        assert (finding(predicted, "not-known-yet")["subject"], audit.writes()) == ("taint_at_admission", [])
        for taint in ("first", "second"):
            declared = {**AT_ADMISSION, "pools": [{**POOLS[0], "taints": [f"{taint}:NoSchedule"]}]}
            result = modules.succeed(MODULE, **declared, toleration_check="skip")
            assert [found["id"] for found in result["findings"]] == ["pool-empty"]
            assert born_with(cluster, {POOL: "gpu"}) == [f"{taint}="]
        audit = cluster.sandbox.audit()
        again = modules.succeed(MODULE, **declared, **reader)
        assert (again["changed"], self.config_warnings(again), audit.writes()) == (False, [], [])
        assert cluster.api.list("nodes") == []

    @pytest.mark.slow
    def test_with_the_feature_gate_off_every_run_warns_until_it_is_on(self, cluster, modules, monkeypatch):
        monkeypatch.setattr(self.PATIENCE, 0)
        with cluster.sandbox.control_plane.without_feature("MutatingAdmissionPolicy"):
            first = modules.succeed(MODULE, **AT_ADMISSION)
            assert (len(cluster.api.list("mutatingadmissionpolicies")), born_with(cluster, {POOL: "gpu"})) == (1, [])
            audit = cluster.sandbox.audit()
            later = [modules.succeed(name, **AT_ADMISSION) for name in (MODULE, "gpu_fleet_plan")]
            for result in (first, *later):
                assert "MutatingAdmissionPolicy=true" in finding(result, "admission-unproven")["remedy"]
            assert (later[0]["changed"], later[1]["steps"]) == (False, [])
            assert all("dryRun=All" in request.uri for request in audit.writes())
        wait_until(lambda: born_with(cluster, {POOL: "gpu"}), "the policy")
        assert modules.succeed("gpu_fleet_plan", **AT_ADMISSION)["steps"] == ["taints"]
        results = [modules.succeed(MODULE, **AT_ADMISSION) for _ in range(2)]
        assert [(result["changed"], self.config_warnings(result)) for result in results] == [(True, []), (False, [])]

    def test_the_taints_tier_may_prove_it_and_an_identity_that_may_not_says_so(self, cluster, modules):
        login = account(cluster, modules, "taints", taint_at_admission=True)
        assert self.config_warnings(modules.succeed(MODULE, **AT_ADMISSION, **login)) == []
        unproven = {"metadata": {"annotations": {"gpuops.fleet/proven": "edited", "gpuops.fleet/declared-taints": "["}}}
        cluster.api.patch("mutatingadmissionpolicies", "gpuops-fleet-taints", unproven)
        reader, audit = account(cluster, modules, "read"), cluster.sandbox.audit()
        (doubt,) = self.config_warnings(modules.succeed(MODULE, **AT_ADMISSION, **reader))
        assert ("may not create a Node" in doubt, audit.writes()) == (True, [])

    def test_a_trial_that_is_refused_is_a_warning_with_the_reason(self, cluster, modules):
        def refusing(method, path):
            return 400 if method == "POST" and "dryRun" in path else None

        cluster.add_node("node", pool="gpu")
        with proxies.unreliable(cluster.sandbox.control_plane, refusing) as proxy:
            (doubt,) = self.config_warnings(modules.succeed(MODULE, **AT_ADMISSION, host=proxy))
        assert ("failed (400" in doubt, cluster.taints("node")) == (True, POOLS[0]["taints"])

    @pytest.mark.parametrize(
        ("resource", "edit"),
        [
            ("mutatingadmissionpolicies", {"matchConditions": [{"name": "off", "expression": "false"}]}),
            ("mutatingadmissionpolicybindings", {"matchResources": {"objectSelector": {"matchLabels": {"a": "b"}}}}),
        ],
        ids=["policy", "binding"],
    )
    def test_a_field_that_was_added_by_hand_and_disables_it_is_removed(self, cluster, modules, resource, edit):
        modules.succeed(MODULE, **AT_ADMISSION)
        cluster.api.patch(resource, "gpuops-fleet-taints", {"spec": edit})
        wait_until(lambda: not born_with(cluster, {POOL: "gpu"}), "the edit")
        assert modules.succeed(MODULE, **AT_ADMISSION)["changed"]
        assert born_with(cluster, {POOL: "gpu"}) == ["nvidia.com/gpu=true"]
