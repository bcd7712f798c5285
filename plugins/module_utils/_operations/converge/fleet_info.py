"""gpu_fleet_info: diagnoses the selected nodes, and reports the work that is paused, held or unfinished."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby, product
from typing import Any

from ..._cluster.context import Context
from ..._cluster.settling import read_after_propagation
from ..._cluster.snapshot import read_cluster_id, read_policy
from ..._common.outcome import OK, Finding, Severity
from ..._common.stored import NAMESPACE, PAUSED, collecting
from ..._config.targets import Targets
from ..._gpu.diagnosis import causes
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.diagnosis.dra import gpu_cluster_error
from ..._gpu.drivers.upgrades import upgrade_findings
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.health.history import read_faults
from ..._gpu.mig import applied
from ..._gpu.mig.sources import published_entries
from ..._gpu.operator import Operator
from ..._gpu.placement.tainting import recorded_taints
from ..._gpu.values.propagation import lag_findings
from ..._rollout.stored.ledger import StateStore
from ..._rollout.stored.marks import read_added
from ..._rollout.stored.record import QUARANTINE, Phase, readable_record, record_of
from ..._rollout.stored.state import SharedState
from ..hardware.findings import examine_each
from . import status
from .node_facts import node_details, node_facts, operator_facts

UNCORDON = "ansible-playbook gpuops.fleet.uncordon -e gpu_fleet_nodes="
RESUME = "To go on, run: ansible-playbook gpuops.fleet.resume"


def run(context: Context, params: Mapping[str, Any]) -> None:
    inspect(context, Targets.parse(params), params["detailed"])


def inspect(context: Context, targets: Targets, detailed: bool) -> Fleet:
    """Fill the context's outcome with the findings and the facts, and return the fleet that was read."""
    outcome, client = context.outcome, context.client
    outcome.errors_fail, outcome.may_be_cut = False, not detailed
    has_no_nodes = targets.selection.names == frozenset()  # the task asks only about the cluster and its operator
    fleet = read_policy(client) if has_no_nodes else targets.marking_members(read_after_propagation(context))
    state, settings = StateStore(client).read_leniently(), targets.resolve(fleet.nodes)
    names = list(settings)
    goals = status.goal_progress(fleet, state, settings)
    outcome.note(*status.rollouts_under_way(fleet, state), *status.stopped_findings(state, settings, fleet, goals))
    outcome.note(*(() if has_no_nodes else targets.gaps(fleet.nodes)))
    outcome.note(*pauses(fleet, state, names), *holds(fleet, names), *_unreadable_state(fleet, state, names))
    context.reader.learn_from(fleet)
    facts, examined = [], examine_each(context.reader, fleet, names)
    diagnoses = {name: each.diagnosis for name, each in examined.items()}
    outcome.note(*upgrade_findings(fleet, diagnoses), *(lag_findings(fleet) if fleet.nodes else ()))
    outcome.note(*_gpu_cluster_findings(fleet.operator, diagnoses.values()))
    outcome.note(*context.reader.findings_beside(fleet, diagnoses))
    closed = [name for name in names if readable_record(fleet.nodes[name])]
    occupants = context.reader.occupancy.occupants_with_jobs(closed) if detailed and closed else {}
    for name, each in examined.items():
        outcome.add(name, OK)
        outcome.note(*([each.diagnosis.finding] if each.diagnosis else []), *each.findings)
        outcome.note(*_unfinished_work(each.node, state))
        facts.append({**node_facts(each), **(node_details(each, targets) if detailed else {})})
        if detailed and (record := readable_record(each.node.node)):
            facts[-1]["rollout"]["waits_for"] = status.awaited_by(record, each.diagnosis, occupants[name], state)
    outcome.returns.update(goals=goals, runs=status.live_runs(fleet, state))
    outcome.returns.update(gpu_nodes=facts, operator=operator_facts(fleet.operator), cluster_id=read_cluster_id(client))
    return fleet


def pauses(fleet: Fleet, state: SharedState, names: Iterable[str]) -> Iterator[Finding]:
    reasons = {f"namespace {NAMESPACE}": state.paused, **{n: fleet.nodes[n].annotations.get(PAUSED) for n in names}}
    for subject, reason in reasons.items():
        if reason is not None:
            message = f"Disruptive work is paused: {reason}."
            chosen = f" -e gpu_fleet_nodes={subject}" if subject in fleet.nodes else ""
            yield Finding("paused", Severity.WARNING, subject, message, f"{RESUME}{chosen}")


def holds(fleet: Fleet, names: Iterable[str]) -> Iterator[Finding]:
    for name in names:
        if (record := readable_record(fleet.nodes[name])) and set(record.holds) - {QUARANTINE}:
            message = f"The node is held out of service: {', '.join(record.holds)}."
            remedy = f"To return the node, run: {UNCORDON}{name}"
            yield Finding("node-held", Severity.INFO, name, message, remedy)


def _unreadable_state(fleet: Fleet, state: SharedState, names: Iterable[str]) -> Iterator[Finding]:
    """Yield one finding for each object, however many of its documents are broken."""
    errors = list(state.unreadable)
    readers = (record_of, read_added, recorded_taints, applied.read_layout_annotation, read_faults)
    for name, read in product(names, readers):
        with collecting(errors):
            read(fleet.nodes[name])
    if fleet.operator:
        with collecting(errors):
            published_entries(fleet.operator)
    for subject, group in groupby(errors, key=lambda error: error.subject):
        messages, remedies = zip(*((error.message, error.remedy) for error in group))
        yield Finding("state-unreadable", Severity.ERROR, subject, " ".join(messages), " ".join(remedies))


def _unfinished_work(node: GpuNode, state: SharedState) -> Iterator[Finding]:
    record = readable_record(node.node)
    if record and record.phase is Phase.FAILED:
        message = f"{record.described_goal} failed at {record.since}: {record.cause}."
        remedy = (
            f"Mend the cause; the next converge releases the node once its GPUs work, as does: {UNCORDON}{node.name}"
        )
        if record.failed_test or record.is_quarantined or record.awaits_reboot(node.node):
            remedy = f"Mend the cause, and run: {UNCORDON}{node.name}"
        yield Finding("rollout-failed", Severity.ERROR, node.name, message, remedy)
    elif record and record.is_reservation:
        message = f"The node takes no new pods: it has been reserved for {record.described_goal} since {record.since}."
        remedy = f"A run takes the node once its jobs have ended. To lift the reservation, run: {UNCORDON}{node.name}"
        yield Finding("node-reserved", Severity.INFO, node.name, message, remedy)
    elif record and record.in_progress and record.run not in state.live_runs:
        message = f"A run ended while {record.phase.value} the node for {record.described_goal}."
        remedy = "To finish the work, run this with your fleet file: ansible-playbook gpuops.fleet.converge"
        yield Finding("rollout-interrupted", Severity.WARNING, node.name, message, remedy)


def _gpu_cluster_findings(operator: Operator | None, diagnoses: Iterable[Diagnosis | None]) -> Iterator[Finding]:
    """Yield the GPUCluster's error, unless a node's finding has it."""
    cause, error = causes.GPU_CLUSTER_ERROR, gpu_cluster_error(operator)
    if error and not any(diagnosis and diagnosis.cause is cause for diagnosis in diagnoses):
        yield Finding(cause.id, cause.severity, "operator", error, cause.remedy)
