"""Predicts each node's change of taints and labels, and refuses a change that would harm its GPUs or its pods."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Callable

from ..._cluster.context import Context
from ..._cluster.workloads import Workloads
from ..._common.codes import Code
from ..._common.outcome import OK, Change, Finding, NodeResult, Outcome, Severity, Status
from ..._common.stored import UnreadableFormat
from ..._common.text import as_sentence, listed
from ..._config.approval import TAINTS, Approval, digest_of, stale
from ..._config.settings import NodeSettings
from ..._gpu.fleet import Fleet
from ..._gpu.operands import is_essential
from ..._gpu.placement.labelling import LabelPlan, plan_labels, stack_changes
from ..._gpu.placement.tainting import TaintPlan, plan_absent, plan_present
from ..._gpu.placement.tolerations import not_tolerated, not_tolerating
from ..._kube.helm.tree import merge
from ..._kube.objects import DaemonSet, Json, Node
from ..._kube.pods import Pod
from ..._kube.taints import Taint, is_tolerated
from ..._rollout.goals import DRIVER, MIG, SHARING
from ..._rollout.planning.drain import names


@dataclass(frozen=True)
class NodeChange:
    """The change to a node's taints and labels, which one patch makes."""

    taints: TaintPlan
    labels: LabelPlan = field(default_factory=LabelPlan)

    def as_patch(self) -> Json | None:
        return merge(self.taints.as_patch() or {}, self.labels.as_patch() or {}) or None


# The kinds of work in a saved plan that allow taints. A rollout changes labels, and a taint may follow those.
RELABELLING = (TAINTS, DRIVER, MIG, SHARING)
Planner = Callable[[Node, NodeSettings], NodeChange]


def plan_declared(node: Node, settings: NodeSettings) -> NodeChange:
    """Return the change that gives the node its declared labels, and then its taints, which may follow a label."""
    labels = plan_labels(node, settings.labels or {}, settings.prune)
    labelled = replace(node, labels=labels.applied_to(node.labels)) if labels.changes else node
    return NodeChange(plan_present(labelled, settings.taints or (), settings.prune), labels)


def plan_unwanted(taints: tuple[Taint, ...], node: Node, settings: NodeSettings) -> NodeChange:
    return NodeChange(plan_absent(node, taints))


def predict(
    context: Context, fleet: Fleet, settings: Mapping[str, NodeSettings], planner: Planner = plan_declared
) -> Outcome:
    """Return the outcome that tainting these nodes would have, without writing anything."""
    outcome, workloads = Outcome(), context.reader.occupancy.workloads(fresh=False)
    excluded: dict[tuple[Taint, Severity], dict[str, DaemonSet]] = defaultdict(dict)
    for name, own in settings.items():
        if own.taints is None and own.labels is None and not own.prune:
            continue
        node = fleet.nodes[name]
        try:
            plan = planner(node, own)
        except UnreadableFormat as error:
            outcome.add(name, NodeResult.of(Status.BLOCKED, Code.STATE_UNREADABLE, str(error)))
            continue
        if own.rollout.approval and plan.as_patch() and not _is_approved(node, own, own.rollout.approval):
            outcome.add(name, stale("its taints and labels"))
            continue
        for taint in plan.taints.added if own.toleration_check != "skip" else ():
            for daemonset in not_tolerating(fleet.daemonsets, node, taint):
                refuses = is_essential(daemonset) and own.toleration_check == "fail"
                excluded[taint, Severity.ERROR if refuses else Severity.WARNING][daemonset.key] = daemonset
                if refuses:
                    reason = f"the GPU stack does not tolerate {taint}"
                    outcome.add(name, NodeResult.of(Status.BLOCKED, Code.TAINT_REFUSED, reason))
        evictions = _evictions(workloads, fleet, node, plan.taints, own)
        side_effects = evictions.merged_with(_stack_at_risk(node, plan.labels, fleet))
        if side_effects.code in (Code.PLAN_STALE, Code.TOLERATION_AWAITED):
            outcome.add(name, side_effects)
        else:
            record_change(outcome, node, plan, side_effects)
    for (taint, severity), daemonsets in sorted(excluded.items(), key=lambda item: item[0][1] is Severity.ERROR):
        outcome.note(
            not_tolerated(taint, severity, daemonsets.values(), [taint for taint, _ in excluded], fleet.operator)
        )
    return outcome


def taints_digest(settings: NodeSettings) -> str:
    return digest_of([sorted(map(str, settings.taints or ())), settings.labels or {}, settings.prune])


def _is_approved(node: Node, settings: NodeSettings, approval: Approval) -> bool:
    """Return whether the saved plan has the node with these taints and labels, which follow from its pools."""
    return approval.has_kind(node, *RELABELLING) and approval.nodes[node.name].taints == taints_digest(settings)


def _evicted_by(workloads: Workloads, node: Node, evicting: Sequence[Taint]) -> list[Pod]:
    pods = [pod for pod in workloads.on_one_node(node.name) if not pod.finished] if evicting else []
    return [pod for pod in pods if not all(is_tolerated(taint, pod.tolerations) for taint in evicting)]


def declared_evictions(context: Context, node: Node, settings: NodeSettings) -> list[Pod]:
    """Return the pods that the node's declared taints would evict."""
    added = plan_declared(node, settings).taints.added
    evicting = [taint for taint in added if taint.effect == "NoExecute"]
    return _evicted_by(context.reader.occupancy.workloads(fresh=False), node, evicting)


def _evictions(workloads: Workloads, fleet: Fleet, node: Node, plan: TaintPlan, settings: NodeSettings) -> NodeResult:
    """Return the result of the evictions that new NoExecute taints cause.

    It blocks the node unless they are allowed. The pods of a DaemonSet that has just been given the toleration do not
    count. But only a rollout replaces a driver pod, so the taints wait for that, or every driver would go at once.
    """
    evicting = [taint for taint in plan.added if taint.effect == "NoExecute"]
    pods = _evicted_by(workloads, node, evicting)
    tolerant = {
        ds.key: ds for ds in fleet.daemonsets if pods and all(is_tolerated(t, ds.tolerations) for t in evicting)
    }
    victims = [pod for pod in pods if pod.daemonset not in tolerant]
    if (approval := settings.rollout.approval) and (unnamed := approval.unnamed(victims)):
        return stale(f"evicting {names(unnamed)}")
    if settings.allow_eviction or not victims:
        if outdated := [pod for pod in pods if pod.daemonset in tolerant and tolerant[pod.daemonset].on_delete]:
            text = f"its taints are set once a rollout has replaced {names(outdated)}, which lacks their toleration"
            text += f"; that evicts {names(victims)}" if victims else ""
            return NodeResult.of(Status.SKIPPED, Code.TOLERATION_AWAITED, text)
        return NodeResult.of(Status.CHANGED, Code.PODS_EVICTED, f"evicting {names(victims)}") if victims else OK
    message = f"The taint {listed(map(str, evicting))} would evict {names(victims)}, whatever their disruption budgets."
    finding = Finding(
        "taint-evicts-pods",
        Severity.ERROR,
        node.name,
        message,
        "Set gpu_fleet_allow_eviction: true, or use NoSchedule.",
    )
    return NodeResult.of(Status.BLOCKED, Code.TAINT_REFUSED, "a NoExecute taint would evict running pods", finding)


def _stack_at_risk(node: Node, plan: LabelPlan, fleet: Fleet) -> NodeResult:
    """Return a refusal if the new labels would take a part of the GPU stack off the node, outside a rollout."""
    if not plan.changes or not (affected := stack_changes(node, plan.applied_to(node.labels), fleet)):
        return OK
    message = f"{listed(affected)} selects on {listed(plan.changes)}, so the change would take the node's GPUs at once"
    remedy = "Drain the node with gpuops.fleet.drain, change the label with kubectl, and uncordon the node."
    finding = Finding("label-moves-stack", Severity.ERROR, node.name, as_sentence(message), remedy)
    return NodeResult.of(
        Status.BLOCKED, Code.LABEL_REFUSED, "the GPU stack selects on a label that would change", finding
    )


def record_change(outcome: Outcome, node: Node, change: NodeChange, side_effects: NodeResult = OK) -> None:
    """Add the node's result and its diff to the outcome."""
    plan, labels = change.taints, change.labels
    is_refused = side_effects.status.fails or outcome.nodes.get(node.name, OK).status is Status.BLOCKED
    for code, summary in ((Code.TAINTS_CHANGED, plan.summary), (Code.LABELS_CHANGED, labels.summary)):
        outcome.add(node.name, NodeResult.of(Status.CHANGED, code, summary) if summary and not is_refused else OK)
    outcome.add(node.name, side_effects)
    sides: tuple[Json, Json] = {}, {}
    for side, taints, values in zip(sides, (node.taints, plan.taints), (node.labels, labels.applied_to(node.labels))):
        side.update({"taints": [str(Taint.from_api(raw)) for raw in taints]} if plan.has_changes else {})
        side.update({"labels": {key: values[key] for key in labels.changes if key in values}} if labels.changes else {})
    if any(sides):
        outcome.diff.append(Change(f"node {node.name}", *sides))
    if plan.awaited_labels:
        status = Status.CHANGED if any(sides) else Status.SKIPPED
        outcome.add(
            node.name,
            NodeResult.of(
                status, Code.LABELS_AWAITED, f"a taint is waiting for the label {listed(plan.awaited_labels)}"
            ),
        )
