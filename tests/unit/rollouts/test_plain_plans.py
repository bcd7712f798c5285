"""The planner's plans are plain data, so that they can be saved and compared."""

import json
from dataclasses import asdict, replace

from plugins.module_utils._config.targets import Targets
from plugins.module_utils._kube.objects import parse_daemonset
from plugins.module_utils._operations.driver.work import DriverWork
from plugins.module_utils._operations.maintenance.node_drain import HoldWork
from plugins.module_utils._operations.mig.work import MigWork
from plugins.module_utils._rollout.deletions import DeletionAllowance
from plugins.module_utils._rollout.model import NodePlan, NodeView, ReturnRequest
from plugins.module_utils._rollout.planning.plan import plan_node
from plugins.module_utils._rollout.stored.state import Failure, SharedState
from plugins.module_utils._rollout.work import Rollout
from tests.unit.builders import LONG_AGO, NOW, driver_pod, gpu_node

DELETIONS = DeletionAllowance(stuck_for=300, most=3)
HALVES = {"halves": [{"devices": "all", "mig-enabled": True, "mig-devices": {"3g.40gb": 2}}]}


def outdated_node(**fields):
    """Return a working node whose driver DaemonSet is about to get a new template."""
    pod = driver_pod(True, {})
    template = {
        "metadata": {"labels": dict(pod.labels)},
        "spec": {"containers": [{"name": "nvidia-driver-ctr", "image": "driver:580.126.20-ubuntu24.04"}]},
    }
    daemonset = parse_daemonset({"metadata": {"name": "driver", "namespace": "ns"}, "spec": {"template": template}})
    files = {"mine": {"config.yaml": json.dumps({"version": "v1", "mig-configs": HALVES})}}
    node = gpu_node(pods={"driver": pod}, spec={"migManager": {"config": {"name": "mine"}}}, files=files, **fields)
    operator = replace(node.operator, daemonsets=[daemonset], planned_templates=frozenset({"driver"}))
    return replace(node, operator=operator)


def saved(node, options=None, works=None, failures=(), returns=None):
    """Plan the node, and return the plan as it is read back from JSON."""
    settings = Targets.parse({"mig_config": "halves", "mig_method": "exec", **(options or {})}).resolve(
        {"n": node.node}
    )
    works = works or [DriverWork(settings, None, DELETIONS, only_broken=False), MigWork(settings, None)]
    view = NodeView(node, None, SharedState(failures=failures))
    plan = plan_node(view, Rollout(works, settings, NOW, DELETIONS, returns or {}))
    assert isinstance(plan, NodePlan), plan
    return json.loads(json.dumps(asdict(plan), allow_nan=False))


def test_a_driver_and_a_layout():
    driver, layout = saved(outdated_node(), {"allow_driver_restart": True})["actions"]
    assert (driver["code"], driver["goal"]["target"]) == ("driver-replaced", "580.126.20")
    assert (layout["code"], layout["args"]) == ("mig-applied", {"entry": "halves"})
    assert layout["change"]["after"]["resources"] == {"nvidia.com/mig-3g.40gb": 4}


def test_the_reasons_for_work_that_is_left_out():
    (left,) = saved(outdated_node())["left"]
    assert (left["status"], left["code"]) == ("skipped", "restart-not-allowed")


def test_a_hold_after_a_failed_drain():
    failure = Failure("the hold on n", "n", "run", LONG_AGO, "a budget", "drain", drains=1)
    plan = saved(outdated_node(), works=[HoldWork("kernel", ["n"], empty=())], failures=[failure])
    assert (plan["actions"][0]["hold"], Failure(**plan["failed_drain"])) == ("kernel", failure)


def test_a_return():
    plan = saved(outdated_node(unschedulable=True), returns={"n": ReturnRequest(("kernel",), lifts_any_cordon=True)})
    assert (plan["actions"], plan["returning"]["holds"]) == ([], ["kernel"])
