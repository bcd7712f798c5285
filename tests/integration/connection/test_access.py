"""gpu_fleet_access, and the test of permissions before a cordon. tests/release runs each playbook with its tier."""

from tests.integration.runners import finding
from tests.integration.scenes import ROLL, account, bare_pod, leftovers, on, outdated_nodes, working_nodes
from tests.sandbox.cluster import NAMESPACE

ACCESS = "gpu_fleet_access"


def roles(cluster, name):
    found = [*cluster.api.list("clusterroles"), *cluster.api.list("roles")]
    return {role["metadata"].get("namespace", ""): role["rules"] for role in found if role["metadata"]["name"] == name}


def test_an_account_is_predicted_made_narrowed_and_removed(cluster, modules):
    working_nodes(cluster, 1)
    audit = cluster.sandbox.audit()
    predicted = modules.succeed(ACCESS, check=True, tier="exec", access_name="ci")
    assert (predicted["changed"], audit.writes()) == (True, [])
    assert modules.succeed(ACCESS, tier="exec", access_name="ci")["diff"] == predicted["diff"]
    assert roles(cluster, "ci").keys() == {
        "",
        "default",
        "kube-node-lease",
        "gpuops-fleet",
        "gpuops-fleet-tests",
        NAMESPACE,
    }
    assert "secrets" not in str(roles(cluster, "ci"))
    audit = cluster.sandbox.audit()
    assert (modules.succeed(ACCESS, tier="exec", access_name="ci")["changed"], audit.writes()) == (False, [])

    modules.succeed(ACCESS, tier="read", access_name="ci", taint_at_admission=True)
    assert roles(cluster, "ci").keys() == {"", "gpuops-fleet", NAMESPACE}
    granted = [rule for rules in roles(cluster, "ci").values() for rule in rules]
    assert {verb for rule in granted for verb in rule["verbs"]} == {"get", "list", "watch"}
    assert "pods/exec" not in str(granted)

    modules.succeed(ACCESS, access_name="ci", state="absent")
    assert (roles(cluster, "ci"), cluster.api.get("serviceaccounts", "ci", "gpuops-fleet")) == ({}, None)


def test_an_account_that_is_made_before_the_operator_is_told_what_it_lacks(cluster, modules):
    result = modules.succeed(ACCESS, tier="rollouts", access_name="ci")
    assert finding(result, "access-without-operator")["severity"] == "info"
    assert roles(cluster, "ci").keys() == {"", "default", "kube-node-lease", "gpuops-fleet", "gpuops-fleet-tests"}


def test_the_playbook_makes_the_account_once(cluster, playbooks):
    fleet = {"gpu_fleet_access_tier": "taints"}
    assert [playbooks.run("gpuops.fleet.access", fleet).changed > 0 for _ in range(2)] == [True, False]
    assert cluster.api.get("serviceaccounts", "gpuops-fleet-taints", "gpuops-fleet")


def test_someone_elses_role_is_neither_taken_over_nor_removed(cluster, modules):
    audit = cluster.sandbox.audit()
    assert "ClusterRole admin is someone else's" in modules.fail(ACCESS, access_name="admin")["msg"]
    assert not modules.succeed(ACCESS, access_name="admin", state="absent")["changed"]
    assert audit.writes() == []


def test_a_lower_tier_is_refused_before_any_write(cluster, modules):
    outdated_nodes(cluster, 1)
    cluster.run_workload("job", on("gpu-1"))
    login, audit = account(cluster, modules, "taints"), cluster.sandbox.audit()
    message = modules.fail("gpu_driver_rollout", **ROLL, drain={"busy": "evict"}, **login)["msg"]
    for missing in ("create pods/eviction in default", f"delete pods in {NAMESPACE}", "no node was taken"):
        assert missing in message
    assert (audit.writes(), cluster.cordoned()) == ([], set())


def test_exec_is_asked_about_only_where_it_is_used(cluster, modules):
    working_nodes(cluster, 1, "H100")
    login, audit = account(cluster, modules, "rollouts"), cluster.sandbox.audit()
    refused = modules.fail("mig_config_apply", config="all-1g.10gb", method="exec", **login)
    assert f"Not allowed to create pods/exec in {NAMESPACE}, get pods/exec" in refused["msg"]
    assert audit.writes() == []
    modules.succeed("mig_config_apply", config="all-1g.10gb", **login)
    assert (cluster.resources("gpu-1"), leftovers(cluster)) == ({"nvidia.com/gpu": 14}, [])


def test_a_cluster_with_no_operator_can_be_drained_but_not_past_its_budgets(cluster, modules):
    cluster.add_node("plain")
    bare_pod(cluster, "web", "plain")
    login = account(cluster, modules, "rollouts")
    bypass = {"force": True, "disable_eviction": True}
    assert "delete pods in default" in modules.fail("gpu_node_drain", nodes=["plain"], drain=bypass, **login)["msg"]
    assert cluster.cordoned() == set()
    modules.succeed("gpu_node_drain", nodes=["plain"], drain={"force": True}, **login)
    assert (cluster.cordoned(), cluster.pods("plain")) == ({"plain"}, [])
