"""Checks whether new values may disrupt the nodes that they affect.

That depends on the `allow_*` options, on pauses, on the pools' settings and on the run's node selection.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._common.codes import Code
from ..._common.errors import InputError
from ..._common.outcome import Finding, NodeResult, Severity, Status
from ..._common.text import counted, listed
from ..._config.approval import plan_refused
from ..._config.targets import Targets
from ..._gpu.drivers.upgrades import SKIP
from ..._gpu.fleet import Fleet
from ..._gpu.values.impact.effects import AUTO_UPGRADE
from ..._kube.helm.tree import lookup, nested
from ..._kube.objects import Json
from ..._kube.pods import Pod
from ..._kube.selectors import parse_selector
from ..._rollout.scheduling.schedule import window_closed
from ..._rollout.stored.ledger import StateStore
from ..._rollout.stored.state import SharedState
from ..converge.fleet_info import pauses
from .plan import ValuesPlan

MOST_NAMED = 20


def consent_findings(plan: ValuesPlan) -> Iterator[Finding]:
    """Yield a finding for each disruption that needs the user's consent, and for each safeguard that it would break.

    The selection, the pools and a node's pause are checked for the nodes that the operator disrupts by itself, because
    our rollout cannot leave those out.
    """
    impact = plan.impact
    yield from _unapproved(plan)
    if impact.outage_nodes:
        yield _outage(plan)
        yield from _closed_window(plan)
    # A recovery replaces only broken pods, so during one only the operator's controller restarts working drivers.
    restarts = bool(impact.upgraded_by_operator or (impact.rolling_nodes and not plan.draft.request.cures))
    if restarts:
        yield from _driver_restart(plan)
        ours = sorted(set(impact.rolling_nodes) - set(impact.upgraded_by_operator))
        yield from unpinned_nodes(plan.draft.request.targets, plan.draft.fleet, ours, listed(impact.rolling_causes))
    if unguarded := sorted({*impact.outage_nodes, *impact.upgraded_by_operator}):
        yield from _excluded(plan, unguarded)
    if plan.applies and (unguarded or impact.rolling_nodes):
        yield from paused_restart(plan.draft.fleet, StateStore(plan.draft.context.client).read(), unguarded)


def _unapproved(plan: ValuesPlan) -> Iterator[Finding]:
    """Yield an error if a saved plan holds other values, or does not name a job that these values would end."""
    approval = plan.draft.request.targets.approval
    only_rolls_back = plan.draft.rollback and all(path.split(".")[0] == "driver" for path in plan.impact.changed)
    if approval is None or not plan.applies or only_rolls_back:
        return
    if plan.digest != approval.values:
        yield plan_refused("The operator's values would now change otherwise than the saved plan says.")
    elif unnamed := approval.unnamed(plan.pods_ended_by_operator):
        yield plan_refused(
            f"The new values would let the operator end {_named(unnamed)}, which the plan does not name."
        )


def unpinned_nodes(targets: Targets, fleet: Fleet, outdated: Sequence[str], subject: str) -> Iterator[Finding]:
    """Yield a warning if a change outdates driver pods that the run's selection leaves out."""
    if others := [name for name in outdated if not targets.selection.covers(fleet.nodes[name])]:
        message = f"The run's selection leaves out {listed(others)}, but does not keep this change from them: each "
        message += "gets it, unverified, whenever its driver pod restarts."
        remedy = "To give only some nodes another driver, put them in a pool with `driver: {version: ...}`."
        yield Finding("driver-not-pinned", Severity.WARNING, subject, message, remedy)


def outage_results(plan: ValuesPlan) -> dict[str, NodeResult]:
    """Return a result for each node that an outage affects, so that check mode names every job that would be ended."""
    results = dict.fromkeys(
        plan.impact.outage_nodes,
        NodeResult.of(Status.CHANGED, Code.GPU_OUTAGE, "new pods get no GPU from the operator"),
    )
    plan.gpu_pods_on(plan.impact.losing_drivers)  # one read for them all
    for name in plan.impact.losing_drivers:
        jobs = f", which ends {_named(pods)}" if (pods := plan.gpu_users[name]) else ""
        results[name] = NodeResult.of(
            Status.CHANGED, Code.GPU_OUTAGE, f"its driver goes at once, outside the rollout{jobs}"
        )
    return results


def _named(pods: Sequence[Pod]) -> str:
    return listed((pod.key for pod in pods), MOST_NAMED)


def _outage(plan: ValuesPlan) -> Finding:
    nodes, pods = plan.impact.outage_nodes, plan.gpu_pods_on(plan.impact.losing_drivers)
    outages = sorted((outage for outage in plan.impact.outages if outage.nodes), key=lambda each: not each.ends_jobs)
    subject = listed(dict.fromkeys(outage.path for outage in outages))
    message = f"This change {outages[0].effect}. It hits {counted(len(nodes), 'node')} at once ({listed(nodes)}), "
    if plan.impact.losing_drivers:
        message += f"and would now end {counted(len(pods), 'GPU pod')}" + (f" ({_named(pods)}). " if pods else ". ")
    else:
        message += "where running jobs keep their GPUs, but new pods get none from the operator. "
    message += "No budget, canary, drain or busy check of ours applies."
    if plan.draft.request.allow_fleet_outage:
        return Finding("fleet-outage", Severity.WARNING, subject, message, "Take allow_fleet_outage out afterwards.")
    remedy = "Leave the change out, or empty the nodes and run once with -e gpu_fleet_allow_fleet_outage=true."
    return Finding("fleet-outage-not-allowed", Severity.ERROR, subject, message, remedy)


def _driver_restart(plan: ValuesPlan) -> Iterator[Finding]:
    """Yield a finding if the restart of working drivers lacks consent, or is left to NVIDIA's controller."""
    request, impact = plan.draft.request, plan.impact
    if not request.allow_driver_restart:
        nodes = impact.rolling_nodes
        yield Finding(
            "driver-restart-not-allowed",
            Severity.ERROR,
            listed(impact.rolling_causes),
            f"This change restarts the working driver on {counted(len(nodes), 'node')} "
            f"({listed(nodes)}), which would now end {counted(len(plan.gpu_pods_on(nodes)), 'GPU pod')}.",
            "Set gpu_fleet_allow_driver_restart: true to go ahead.",
        )
    elif impact.upgraded_by_operator:
        values, pods = plan.draft.effective(plan.draft.values), plan.gpu_pods_on(impact.upgraded_by_operator)
        ignored_settings = [
            *(["your maintenance window"] if request.has_window else []),
            *(["drain.busy"] if request.spares_jobs and not _waits_for(values, pods) else []),
            *request.stages,
        ]
        message = (
            "NVIDIA's upgrade controller will restart the drivers and evict GPU pods, outside our budget and checks."
        )
        yield Finding(
            "auto-upgrade-on",
            Severity.ERROR if ignored_settings else Severity.WARNING,
            AUTO_UPGRADE,
            message + (f" It would not honour {' or '.join(ignored_settings)}." if ignored_settings else ""),
            "Set it to false.",
            nested(AUTO_UPGRADE, False),
        )


def _waits_for(values: Json, pods: Sequence[Pod]) -> bool:
    """Return whether NVIDIA's upgrade controller would wait for all of these pods to finish.

    It waits for the pods that the selector of `waitForCompletion` matches, provided that no timeout is set.
    """
    wait = lookup(values, "driver.upgradePolicy.waitForCompletion") or {}
    try:
        selector = parse_selector(wait.get("podSelector"))
    except InputError:
        return False
    return not wait.get("timeoutSeconds") and all(selector.matches(pod.labels) for pod in pods)


def _excluded(plan: ValuesPlan, unguarded: Sequence[str]) -> Iterator[Finding]:
    """Yield an error if the operator would disrupt nodes that the run's selection leaves out or that a pool protects.

    Values apply to the whole cluster, and the operator knows nothing of selections or pools.
    """
    targets, nodes = plan.draft.request.targets, [plan.draft.fleet.nodes[name] for name in unguarded]
    excluded = {"the run's selection leaves out": [node.name for node in nodes if not targets.selection.covers(node)]}
    for pool in targets.pools:
        if pool.overrides.get("allow_driver_restart") is False:
            members = [node.name for node in nodes if pool.selection.covers(node) or pool.selection.is_undecided(node)]
            excluded[f"the pool {pool.name} protects with allow_driver_restart: false"] = members
    if not (spared := sorted({name for names in excluded.values() for name in names})):
        return
    reached = ", and ".join(f"{listed(names)}, which {why}" for why, names in excluded.items() if names)
    if set(spared) & set(plan.impact.outage_nodes):
        message, fix = f"This change would also take the GPUs of {reached}.", None
        remedy = "It cannot be limited to some nodes: run it on all of them, or leave it out."
    else:
        message = f"NVIDIA's upgrade controller would also restart the driver of {reached}."
        fix = nested(AUTO_UPGRADE, False)
        remedy = f"Apply fix_values, or run: kubectl label node {' '.join(spared[:MOST_NAMED])} {SKIP}=true"
    yield Finding("excluded-nodes-reached", Severity.ERROR, "operator", message, remedy, fix)


def paused_restart(fleet: Fleet, state: SharedState, unguarded: Sequence[str]) -> Iterator[Finding]:
    """Yield an error if a pause blocks a change that restarts drivers.

    A pause of the cluster blocks any such change. A pause of one node blocks the change only if the node is among the
    `unguarded`, which the change reaches outside our rollout.
    """
    if paused := [finding.subject for finding in pauses(fleet, state, unguarded)]:
        message = f"A change that restarts drivers has to wait, because work is paused on {listed(paused)}."
        remedy = "To lift the pause, run: ansible-playbook gpuops.fleet.resume"
        yield Finding("upgrade-paused", Severity.ERROR, "operator", message, remedy)


def _closed_window(plan: ValuesPlan) -> Iterator[Finding]:
    """Yield an error if an outage would hit a node outside its maintenance window."""
    request, fleet = plan.draft.request, plan.draft.fleet
    settings = request.targets.resolve(fleet.nodes)
    for name in (name for name in plan.impact.outage_nodes if name in settings):
        if closed := window_closed(settings[name].rollout, request.started_at or fleet.now, fleet.now):
            message = f"This change takes the GPUs of {name}, where {closed.reason}."
            yield Finding("window-closed", Severity.ERROR, "operator", message, "Run it within the window.")
            return
