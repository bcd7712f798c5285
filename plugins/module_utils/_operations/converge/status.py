"""What is under way in a cluster: each goal's progress, what each closed node waits for, and the live runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from ..._common.outcome import Finding, Severity
from ..._common.text import listed
from ..._common.times import format_timestamp
from ..._config.settings import NodeSettings
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.drivers.upgrades import DONE, FAILED, REQUIRED, has_outdated_pod
from ..._gpu.drivers.versions import target_of
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import MIG_CONFIG, UPGRADE_STATE
from ..._gpu.mig.layout import has_selected_layout
from ..._gpu.mig.request import MigRequest, request_for
from ..._gpu.occupants import Occupants
from ..._gpu.sharing.settings import sharing_in_force
from ..._kube.objects import Json
from ..._rollout.goals import DRIVER, HOLD, MIG, PREFIXES, SHARING, Goal
from ..._rollout.scheduling.failures import nodes_that_stop
from ..._rollout.stored.record import Phase, Record, readable_record
from ..._rollout.stored.state import SharedState
from ..driver.moves import destination, target_in

STATES = ("done", "in_progress", "reserved", "failed", "pending")


def rollouts_under_way(fleet: Fleet, state: SharedState) -> Iterator[Finding]:
    """Yield a warning for each live run that has nodes, and one if NVIDIA's controller is upgrading some."""
    remedy = "To follow the rollout, run: ansible-playbook gpuops.fleet.status"
    for run in live_runs(fleet, state):
        if run["nodes"]:
            message = f"The run is working on {listed(run['nodes'])}."
            yield Finding("rollout-in-progress", Severity.WARNING, f"run {run['id']}", message, remedy)
    idle = (None, "", DONE, REQUIRED, FAILED)
    if names := [name for name, node in fleet.nodes.items() if node.labels.get(UPGRADE_STATE) not in idle]:
        message = f"NVIDIA's upgrade controller is working on {listed(names)}."
        yield Finding("rollout-in-progress", Severity.WARNING, "operator", message, remedy)


def live_runs(fleet: Fleet, state: SharedState) -> list[Json]:
    nodes = defaultdict(list)
    for name, node in fleet.nodes.items() if state.live_runs else ():
        if (record := readable_record(node)) and record.in_progress:
            nodes[record.run].append(name)
    starts = {run: format_timestamp(moment) for run, moment in state.run_starts.items()}
    return [{"id": run, "since": starts.get(run), "nodes": sorted(nodes[run])} for run in sorted(state.live_runs)]


def stopped_goals(state: SharedState, settings: Mapping[str, NodeSettings]) -> dict[str, list[str]]:
    """Return the goals that have failed on more nodes than some pool's `max_failures` allows, each with those nodes."""
    most = min((own.rollout.max_failures for own in settings.values()), default=0)
    stopped: dict[str, set[str]] = defaultdict(set)
    for goal in dict.fromkeys(Goal.parse(failure.goal) for failure in state.failures):
        stopped[goal.described].update(nodes_that_stop(goal, state.failures, most))
    return {described: sorted(names) for described, names in stopped.items() if names}


def stopped_findings(
    state: SharedState, settings: Mapping[str, NodeSettings], fleet: Fleet, progress: list[Json]
) -> Iterator[Finding]:
    """Yield an error for each stopped goal that no failed node reports, as after a drain failed or a node was lost.

    `progress` is the result of `goal_progress`.
    """
    pending = {each["goal"] for each in progress if each["pending"]}
    for goal, names in stopped_goals(state, settings).items():
        records = (readable_record(fleet.nodes[name]) for name in names if name in fleet.nodes)
        if goal in pending and not any(record and record.phase is Phase.FAILED for record in records):
            cause = next(each.cause for each in state.failures if each.described_goal == goal and each.node in names)
            message = f"No further node gets this change, because the change failed on {listed(names)} ({cause})."
            remedy = "Mend the cause, and converge with -e gpu_fleet_retry_failed=true."
            yield Finding("rollout-stopped", Severity.ERROR, goal, message, remedy)


def goal_progress(fleet: Fleet, state: SharedState, settings: Mapping[str, NodeSettings]) -> list[Json]:
    """Return how many nodes are in each state, for the drivers, for what is declared, and for what runs have begun."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, own in settings.items():
        node = fleet.gpu_node(name)
        states = {goal: "done" if is_done else "pending" for goal, is_done in _declared_goals(node, own)}
        for progress in (each for each in state.progress if name in each.verified and each.kind not in (DRIVER, MIG)):
            states.setdefault(Goal.parse(progress.goal).described, "done")
        if (record := readable_record(node.node)) and record.phase is not Phase.HELD:
            phase = "in_progress" if record.in_progress else record.phase.value
            states.update({_name_of(goal): phase for goal in record.all_goals if goal.kind != HOLD})
        for goal, reached in states.items():
            counts[goal][reached] += 1
    stopped = {_name_of(Goal.parse(goal)) for goal in stopped_goals(state, settings)}
    return [
        {"goal": goal, **{key: own[key] for key in STATES}, "stopped": goal in stopped and own.keys() != {"done"}}
        for goal, own in sorted(counts.items())
    ]


def _name_of(goal: Goal) -> str:
    return goal.described.removesuffix(" by exec")


def _declared_goals(node: GpuNode, own: NodeSettings) -> Iterator[tuple[str, bool]]:
    if moves_to := destination(node, own.driver):
        yield PREFIXES[DRIVER] + target_in(moves_to).version, False
    elif target := target_of(node):
        yield PREFIXES[DRIVER] + target.version, node.has_ready_driver_pod and not has_outdated_pod(node)
    if own.mig_config and isinstance(request := request_for(node, own.mig_config), MigRequest):
        is_selected = node.labels.get(MIG_CONFIG) == request.entry
        yield PREFIXES[MIG] + request.name, is_selected and has_selected_layout(node) is not False
    if own.sharing:
        yield PREFIXES[SHARING] + str(own.sharing), sharing_in_force(node) == own.sharing


def awaited_by(record: Record, diagnosis: Diagnosis | None, occupants: Occupants | None, state: SharedState) -> str:
    """Return what a node with a record waits for."""
    users = occupants.gpu_users() if occupants else []
    jobs = occupants.jobs.describe(users, occupants.now) if occupants and users else ""
    if record.phase is Phase.FAILED:
        return f"a person ({record.cause})"
    if record.phase is Phase.HELD:
        return f"a repair or a person{f', after {jobs}' if jobs else ''}" if record.is_quarantined else "a person"
    if record.in_progress and record.run not in state.live_runs:
        return f"the next run, since run {record.run} has ended"
    if record.is_reservation or record.phase is Phase.DRAINING:
        return jobs or ("the next run" if record.is_reservation else "its pods to go")
    if occupants and occupants.launched:
        return f"{listed(pod.key for pod in occupants.launched)} to end"
    return str(diagnosis or "its verification")
