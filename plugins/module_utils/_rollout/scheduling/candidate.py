"""What the scheduler is asked about, and how it says no."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..._common.codes import Code
from ..._common.outcome import NodeResult, Status
from ..._config.rollout_options import DrainOptions, RolloutOptions
from ..._gpu.occupants import share_in_use
from ..._kube.pods import Pod
from ..._kube.workloads.jobs import NO_JOBS, Job, Jobs
from ..model import Membership, NodePlan, NodeView, drain_for
from ..planning.drain import DrainPlan, plan_drain
from .waves import Audience


@dataclass(frozen=True)
class Candidate:
    """A node that has a plan."""

    plan: NodePlan
    node: NodeView
    options: RolloutOptions
    audiences: Mapping[str, Audience] = field(default_factory=dict)  # by the text of each goal that has waves

    @property
    def name(self) -> str:
        return self.plan.node

    @property
    def drain_options(self) -> DrainOptions:
        options = drain_for(self.plan.actions, self.options.drain)
        return replace(options, is_overdue=True) if self.plan.is_overdue else options

    @cached_property
    def drain(self) -> DrainPlan | None:
        occupants = self.node.occupants
        return plan_drain(occupants, self.drain_options) if occupants and self.plan.actions else None

    @property
    def index(self) -> Jobs:
        """Return the cluster's jobs, in which to look up the node's pods."""
        return self.node.occupants.jobs if self.node.occupants else NO_JOBS

    @cached_property
    def jobs(self) -> list[tuple[Job, list[Pod]]]:
        """Return the jobs that the drain would wait for or evict, the oldest first, each with its pods here."""
        return self.index.grouped(self.drain.running) if self.drain else []

    @property
    def shared_jobs(self) -> list[Job]:
        return [job for job, _ in self.jobs if job.is_shared]

    @cached_property
    def awaited_gangs(self) -> list[Job]:
        """Return the jobs for which the node was reserved, and which still run on GPUs that they had then."""
        if not (record := self.node.record) or not record.is_reservation or not self.options.batches_jobs:
            return []
        gangs = (
            job for job in map(self.index.named, record.jobs) if job and job.is_running_gang and not job.is_service
        )
        return [job for job in gangs if any(self._uses_gpu_since(pod, record.moment) for pod in job.pods)]

    def _uses_gpu_since(self, pod: Pod, moment: float) -> bool:
        has_gpu = bool(pod.claims) or (self.node.occupants is not None and self.node.occupants.asks_for_gpu(pod))
        return bool(pod.node) and int(pod.created) <= moment and has_gpu

    @property
    def is_reserved(self) -> bool:
        return self.node.record is not None and self.node.record.is_reservation

    @cached_property
    def idle_share(self) -> float:
        return self.idle_share_under(self.node.occupants.pods if self.node.occupants else ())

    def idle_share_under(self, pods: Iterable[Pod]) -> float:
        """Return the share of the node's GPUs that are idle while only these of its pods run."""
        return 1 - share_in_use(pods, self.node.node, self.node.occupants.gpu_claims if self.node.occupants else {})

    @property
    def evicts_at(self) -> float | None:
        """Return when `drain.evict_after` lets the node's jobs be evicted, if it ever does."""
        after, record = self.options.drain.evict_after, self.node.record
        if not after or not self.options.reserves:
            return None
        is_closed = record is not None and (record.is_reservation or record.is_quarantined)
        return after.moment(record.moment if record and is_closed else self.node.gpu.now)

    @property
    def is_overdue(self) -> bool:
        return self.evicts_at is not None and self.evicts_at <= self.node.gpu.now

    def assuming_overdue(self) -> Candidate:
        """Return the candidate with the consent to evict, provided that its own pool has `evict_after`."""
        return replace(self, plan=replace(self.plan, is_overdue=self.evicts_at is not None))

    def in_batch(self, batch: Membership) -> Candidate:
        """Return the candidate as a member. It keeps its cached properties, none of which depends on the batch."""
        member = copy(self)
        vars(member)["plan"] = replace(self.plan, batch=batch)
        return member

    def replanned(self, plan: NodePlan, node: NodeView) -> Candidate:
        """Return the candidate with a newer plan and view. Its pods, and what its batch decided, stay."""
        kept = replace(plan, batch=self.plan.batch, is_overdue=self.plan.is_overdue)
        return replace(self, plan=kept, node=replace(node, occupants=self.node.occupants))


@dataclass(frozen=True)
class Refusal:
    """Why a node does not start."""

    result: NodeResult
    may_pass: bool = False  # it can end during this run, when another node's visit does
    rests_on_pods: bool = False  # the budget would let the node start, but its pods do not
    until: float | None = None  # when it ends by itself, if that is known

    @classmethod
    def for_now(cls, code: Code, text: str, until: float | None = None) -> Refusal:
        return cls(NodeResult.of(Status.SKIPPED, code, text), may_pass=True, until=until)
