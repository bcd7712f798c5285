"""The document that `plan_out` saves and `plan_in` reads. It holds digests in place of values, and so no secret."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..._common.errors import InputError
from ..._common.stored import TEXT, TIME, Place, Shape, require_shape
from ..._common.text import listed
from ..._common.times import format_timestamp
from ..._config.approval import Approval, ApprovedNode, digest_of, workload_of
from ..._config.module_names import PLAN
from ..._config.options import TABLE
from ..._config.settings import NodeSettings
from ..._config.specs import options_of
from ..._gpu.drivers.versions import revision_of
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.operands import Operand
from ..._kube.objects import Json
from ..._kube.pods import Pod
from ..taints.prediction import taints_digest

SHAPE: Shape = {
    "cluster_id": TEXT,
    "time": TIME,
    "inputs": {"*": TEXT},
    "values": TEXT,
    "objects": [TEXT],
    "nodes": {"*": {"uid": TEXT, "driver_revision": TEXT, "taints": TEXT, "work": [{"kind": TEXT, "target": TEXT}]}},
    "workloads": [TEXT],
}
PLACE = Place("plan_in", "The saved plan", "Save a new plan with --check and plan_out.")
# These may differ between the plan and the run. None lets the run do more: they say how to reach the cluster, and when
# to work or to give up. The content of values files is covered by the digest of the values that they give.
MAY_DIFFER = frozenset(
    {
        *(option.name for group in TABLE if group.fragment in ("_connection", "_module") for option in group.options),
        *("start_within", "start_before", "started_at", "retry_failed", "done", "already_deleted"),
        *("node_timeout", "settle_timeout", "wait_timeout", "confirm_within", "src", "dest"),
    }
)


class PlanRecord:
    """Collects what a dry run would do."""

    def __init__(self, settings: Mapping[str, NodeSettings]) -> None:
        self._settings = settings
        self.values = ""
        self._work: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self._workloads: set[str] = set()

    def add_work(self, node: str, kind: str, target: str = "") -> None:
        self._work[node].add((kind, target))

    def add_evictions(self, pods: Iterable[Pod]) -> None:
        self._workloads.update(map(workload_of, pods))

    def as_document(self, params: Mapping[str, Any], fleet: Fleet, cluster_id: str, objects: Iterable[str]) -> Json:
        nodes = {name: self._node(fleet.gpu_node(name), work) for name, work in sorted(self._work.items())}
        return {
            "cluster_id": cluster_id,
            "time": format_timestamp(fleet.now),
            "inputs": _input_digests(params),
            "values": self.values,
            "objects": sorted(set(objects)),
            "nodes": nodes,
            "workloads": sorted(self._workloads),
        }

    def _node(self, node: GpuNode, work: Iterable[tuple[str, str]]) -> Json:
        return {
            "uid": node.node.uid,
            "driver_revision": revision_of(pod) if (pod := node.pod(Operand.DRIVER)) else "",
            "taints": taints_digest(self._settings[node.name]),
            "work": [{"kind": kind, "target": target} for kind, target in sorted(work)],
        }


def approval_from(plans: Sequence[Any], params: Mapping[str, Any], cluster_id: str) -> Approval:
    """Return what the cluster's plan allows. Raises FleetError if there is none, or if the input has changed."""
    require_shape(plans, PLACE, [SHAPE])
    if (plan := next((each for each in plans if each["cluster_id"] == cluster_id), None)) is None:
        saved_for = listed(each["cluster_id"] for each in plans) or "no cluster"
        raise InputError(
            f"plan_in: the plan was saved for another cluster ({saved_for}), and this one has the id {cluster_id}; "
            "check the kubeconfig and the context, or save a plan for this cluster."
        )
    if changed := sorted({name for name, _ in plan["inputs"].items() ^ _input_digests(params).items()}):
        if "steps" in changed:
            raise InputError("plan_in: another playbook or role saved the plan; apply it with that one.")
        raise InputError(
            f"plan_in: {listed(changed)} changed since the plan was saved at {plan['time']}; "
            "put that back, or save a new plan and have it approved."
        )
    nodes = {
        name: ApprovedNode(
            node["uid"],
            frozenset((each["kind"], each["target"]) for each in node["work"]),
            node["driver_revision"],
            node["taints"],
        )
        for name, node in plan["nodes"].items()
    }
    return Approval(plan["values"], frozenset(plan["objects"]), nodes, frozenset(plan["workloads"]))


def _input_digests(params: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest for each option that is not at its default, so that a newer release can still apply the plan."""
    digests = {}
    for option in (option for option in options_of(PLAN) if option.name not in MAY_DIFFER):
        value = params[option.name]
        if value and option.suboptions:
            value = {
                each.name: value[each.name] for each in option.suboptions if value[each.name] != each.default
            } or None
        if value not in (None, option.default):
            digests[next(iter(option.variable_names), option.name)] = digest_of(value)
    return digests
