"""Adds to a round's plans what the scheduler must know beyond each node: waves, earlier proofs and idle GPUs. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..._gpu.fleet import Fleet
from ..._gpu.occupants import Occupants, share_in_use
from ..goals import Goal
from ..model import NodePlan, NodeView
from ..stored.progress import progress_of
from ..stored.record import readable_record
from ..stored.state import SharedState
from ..work import Rollout
from .budget import why_out
from .candidate import Candidate
from .racks import Racks, rack_of
from .waves import Audience


def reserved_nodes(fleet: Fleet) -> list[str]:
    return [name for name, node in fleet.nodes.items() if (record := readable_record(node)) and record.is_reservation]


def idle_shares(fleet: Fleet, occupants: Mapping[str, Occupants]) -> dict[str, float]:
    """Return the share of each reserved node's GPUs that no pod uses."""
    known = {name: occupants[name] for name in reserved_nodes(fleet) if name in occupants}
    return {name: 1 - share_in_use(own.pods, fleet.nodes[name], own.gpu_claims) for name, own in known.items()}


def candidates_of(
    planned: Iterable[tuple[NodePlan, NodeView]], occupants: Mapping[str, Occupants], rollout: Rollout, fleet: Fleet
) -> list[Candidate]:
    """Return the candidates. Pools that have the same waves count them together."""
    candidates = [
        Candidate(plan, replace(node, occupants=occupants.get(plan.node)), rollout.targets[plan.node].rollout)
        for plan, node in planned
    ]
    pending: dict[object, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for candidate in (each for each in candidates if each.options.has_waves):
        for action in (action for action in candidate.plan.actions if not (action.is_repair or action.hold)):
            pending[candidate.options.waves, candidate.options.soak][str(action.goal)].add(candidate.name)
    audiences, racks = {}, Racks(fleet)
    for setting, by_goal in pending.items():
        others = {name for name, own in rollout.targets.items() if (own.rollout.waves, own.rollout.soak) != setting}
        members = frozenset(name for name in fleet.nodes.keys() - others if not _is_set_aside(name, fleet))
        audiences[setting] = {goal: Audience(members, frozenset(names)) for goal, names in by_goal.items()}
    return [
        replace(each, audiences=own)
        if (own := audiences.get((each.options.waves, each.options.soak))) and not _is_of_begun_rack(each, racks)
        else each
        for each in candidates
    ]


def _is_set_aside(name: str, fleet: Fleet) -> bool:
    """Return whether the node is out of service with no run at work on it. It then proves nothing by soaking."""
    record = readable_record(fleet.nodes[name])
    return not (record and record.in_progress) and why_out(fleet.nodes[name], fleet) is not None


def _is_of_begun_rack(candidate: Candidate, racks: Racks) -> bool:
    """Return whether an interrupted run changed a part of the node's rack. No wave then keeps the rest waiting."""
    label, node = candidate.options.rack_label, candidate.node
    if not label or not (rack := rack_of(node.node, label)):
        return False
    mates = {mate.name for mate in racks.under(label).get(rack, ())} - {node.name}
    return any(progress_of(goal, node.state.progress).verified.keys() & mates for goal in candidate.plan.goals)


def proven_earlier(candidates: Sequence[Candidate], state: SharedState) -> set[Goal]:
    """Return the goals that an earlier run verified on a node which still has them, for changes that span runs."""
    pending: dict[Goal, set[str]] = defaultdict(set)
    for candidate in (each for each in candidates if each.options.spans_runs):
        for goal in candidate.plan.goals:
            pending[goal].add(candidate.name)
    return {
        goal
        for progress in state.progress
        for goal, names in pending.items()
        if str(goal) == progress.goal and goal.cohort in progress.cohorts and progress.verified.keys() - names
    }
