"""What a failed node's result says, and who can acknowledge its failure."""

from tests.integration.people import BAD_DRIVER, failures
from tests.integration.runners import all_codes, codes, finding, reason
from tests.integration.scenes import ROLL, account, on, outdated_nodes, record

DRAIN, DRIVER = "gpu_node_drain", "gpu_driver_rollout"


def test_the_result_and_the_diff_name_the_pods_that_were_evicted(cluster, modules):
    outdated_nodes(cluster, 1, BAD_DRIVER)
    pod = f"default/{cluster.run_workload('job', on('gpu-1'))[0]['metadata']['name']}"
    result = modules.fail(DRIVER, **ROLL, drain={"busy": "evict"})
    assert all_codes(result, "gpu-1") == ["action-failed", "pods-evicted"]
    assert pod in reason(result, "gpu-1")
    assert pod in str(result["diff"])


def test_the_brake_of_an_account_that_may_not_write_the_ledger_holds_and_warns(cluster, modules):
    names = outdated_nodes(cluster, 2, BAD_DRIVER)
    modules.fail(DRIVER, **ROLL)
    brake = {"nodes": names, "state": "cordoned", "reason": "smoke"}
    result = modules.succeed(DRAIN, **brake, kubeconfig=None, **account(cluster, modules, "taints"))
    warning = finding(result, "failure-not-acknowledged")
    assert (codes(result), warning["severity"], warning["subject"]) == (
        dict.fromkeys(names, "held"),
        "warning",
        "gpu-1",
    )
    assert (cluster.cordoned(), [record(cluster, name)["holds"] for name in names]) == (set(names), [["smoke"]] * 2)
    assert [failure["node"] for failure in failures(cluster)] == ["gpu-1"]

    assert codes(modules.succeed(DRAIN, **brake)) == {"gpu-1": "failure-acknowledged"}
    assert failures(cluster) == []
