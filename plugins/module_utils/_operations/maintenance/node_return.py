"""gpu_node_drain with `state: uncordoned`. Returning a node takes nothing from the budget, so it needs no engine."""

from __future__ import annotations

import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from ..._cluster.context import Context
from ..._cluster.heartbeats import Heartbeats
from ..._cluster.live import LiveFleet
from ..._cluster.snapshot import read_fleet, read_gpu_node
from ..._common.codes import Code
from ..._common.outcome import Finding, NodeResult, Severity, Status
from ..._common.times import format_duration
from ..._config.rollout_options import DrainOptions
from ..._config.settings import NodeSettings
from ..._config.targets import Targets
from ..._gpu.diagnosis import causes
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.diagnosis.driver_pod import failing_container
from ..._gpu.driver import time_to_working
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import MIG_CONFIG
from ..._gpu.operands import Operand
from ..._kube.objects import Json, Node
from ..._kube.resources import NODES
from ..._rollout.claim import DELETED
from ..._rollout.engine import roll
from ..._rollout.journal import Journal
from ..._rollout.ledger import StateStore
from ..._rollout.others import other_controller
from ..._rollout.record import readable_record
from ..._rollout.release import Release, plan_release
from ..._rollout.work import Need
from ..mig.work import MigWork

PAUSE = 0.3  # between rounds, each of which may cost requests


@dataclass(frozen=True)
class Request:
    verify: bool
    restore_mig: bool
    lift_any_cordon: bool
    only_hold: str | None

    @classmethod
    def parse(cls, params: Mapping[str, Any], reason: str) -> Request:
        only_hold = reason if params["keep_other_holds"] else None
        return cls(params["verify"], params["restore_mig"], params["lift_any_cordon"], only_hold)

    def plan(self, node: Node, at_first: Node) -> Release | NodeResult:
        """A hold that is laid while we wait, such as the emergency brake, is not one that we were asked to lift."""
        record = readable_record(at_first)
        lifted = [self.only_hold] if self.only_hold else record.holds if record else ()
        return plan_release(node, lifted, self.lift_any_cordon, expects_others=bool(self.only_hold))


def run(context: Context, targets: Targets, request: Request) -> None:
    fleet, outcome = read_fleet(context.client), context.outcome
    settings = targets.resolve(fleet.nodes)
    outcome.note(*targets.selection_gaps(fleet.nodes))
    plans = {name: request.plan(fleet.nodes[name], fleet.nodes[name]) for name in settings}
    for name, plan in plans.items():
        record = readable_record(fleet.nodes[name])
        if request.only_hold and not context.check_mode and not (record and request.only_hold in record.holds):
            message = f"It was not held for {request.only_hold}; someone may have returned it early."
            outcome.note(Finding("hold-not-found", Severity.WARNING, name, message, "Check the reason, and its GPUs."))
        if isinstance(plan, NodeResult):
            outcome.add(name, plan)
        elif context.check_mode:
            _predict(context, request, fleet.gpu_node(name), settings[name], plan)
    if (out := {name: settings[name] for name in plans if isinstance(plans[name], Release)}) and not context.check_mode:
        with LiveFleet(context.client, fleet.operator_namespace) as live:
            Return(context, request, live, out, fleet.nodes).run()


def _predict(context: Context, request: Request, node: GpuNode, settings: NodeSettings, release: Release) -> None:
    diagnosis = context.reader.diagnose(node) if request.verify else None
    restores = diagnosis and request.restore_mig and _restoration(context, node, settings, diagnosis)
    if restores:
        fleet = Fleet({node.name: node.node}, node.now, operator=node.operator, pods={node.name: node.pods})
        roll(context, restores, restores.rollouts, fleet, node.now)
    busy = other_controller(node.node, for_a_person=True) if request.verify else None
    if busy or (diagnosis and not diagnosis.is_transient and not restores):
        reason = f"it stays cordoned unless this passes: {busy or diagnosis}"
        context.outcome.add(
            node.name,
            NodeResult.of(Status.BLOCKED, Code.NOT_VERIFIED, reason, diagnosis.finding if diagnosis else None),
        )
    else:
        context.outcome.add(node.name, release.result)
        context.outcome.diff.append(release.change)


def _restoration(context: Context, node: GpuNode, settings: NodeSettings, diagnosis: Diagnosis) -> MigWork | None:
    """The work that puts a lost layout back, or says why it cannot."""
    if MIG_CONFIG not in node.labels:
        return None
    # A person has been at work there, and the node is out already: no earlier failure or window is a bar.
    # But returning a node is no consent to evict from it.
    rollout = replace(
        settings.rollout, retry_own=True, start_within=None, start_before=None, is_named=True, drain=DrainOptions()
    )
    own = replace(settings, mig_config=node.labels[MIG_CONFIG], rollout=rollout)
    work = MigWork({node.name: own}, context.reader.mig_managers)
    assessed = work.assess(node, diagnosis)
    return work if isinstance(assessed, Need) or assessed.status.fails else None


class Return:
    """Waits for all the nodes together, and keeps their cordons on meanwhile."""

    def __init__(
        self,
        context: Context,
        request: Request,
        live: LiveFleet,
        nodes: Mapping[str, NodeSettings],
        at_first: Mapping[str, Node],
    ) -> None:
        self._context, self._request, self._live, self._client = context, request, live, context.client
        self._waiting, self._at_first = dict(nodes), at_first
        self._journal = Journal(context, total=len(nodes))
        self._started = time.monotonic()
        self._old_crashes: dict[str, Json] = {}
        self._restored: set[str] = set()

    def run(self) -> None:
        with closing(Heartbeats(self._client, self._live.changed)) as self._heartbeats:
            self._live.wait(self._round, float("inf"), pause=PAUSE)  # each node has a deadline of its own

    def _round(self) -> bool:
        for name in list(self._waiting):
            # The watch says when to look; only a fresh read may end the wait.
            if self._verdict(name, self._live.gpu_node(name)):
                node = read_gpu_node(self._client, name, self._live.operator())
                verdict = self._verdict(name, node)
                if isinstance(verdict, NodeResult):
                    self._finish(name, verdict)
                elif node and verdict:
                    self._release(node.node, verdict)
        return not self._waiting

    def _verdict(self, name: str, node: GpuNode | None) -> Release | NodeResult | None:
        """None is to wait."""
        if node is None:
            return NodeResult.of(Status.SKIPPED, Code.NODE_DELETED, DELETED)
        if isinstance(plan := self._request.plan(node.node, self._at_first[name]), NodeResult):
            return plan
        diagnosis = self._context.reader.diagnose(node) if self._request.verify else None
        awaited = self._unsettled(node, plan)
        if not awaited and not diagnosis:
            return plan
        if plan.record and not node.node.cordoned:  # NVIDIA's driver manager lifts any cordon after a reboot
            self._client.update(
                NODES, node.node, lambda now: record.as_patch() if (record := readable_record(now)) else None
            )
        may_restore = self._request.restore_mig and not awaited and name not in self._restored
        if may_restore and diagnosis and (work := _restoration(self._context, node, self._waiting[name], diagnosis)):
            self._restore_layout(name, work)
            return None
        limit = self._waiting[name].rollout.node_timeout or time_to_working(node)
        is_late = time.monotonic() - self._started > limit
        if is_late or self._context.abandoned() or (not awaited and diagnosis and self._is_final(node, diagnosis)):
            after = f" after {format_duration(limit)}" if is_late else ""
            reason = f"it stays cordoned, because its GPUs are not verified{after} ({awaited or diagnosis})"
            return NodeResult.of(Status.FAILED, Code.NOT_VERIFIED, reason, diagnosis.finding if diagnosis else None)
        self._journal.waiting(name, "verifying", awaited or str(diagnosis))
        return None

    def _unsettled(self, node: GpuNode, plan: Release) -> str | None:
        record = plan.record
        if record and record.in_progress and record.run in StateStore(self._client).read().live_runs:
            return f"run {record.run} is {record.phase.value} it for {record.goal}"
        if self._request.verify and (busy := other_controller(node.node, for_a_person=True)):
            return busy
        if self._request.verify and not self._heartbeats.has_reported(node.name):
            return "its kubelet has yet to report"
        return None

    def _is_final(self, node: GpuNode, diagnosis: Diagnosis) -> bool:
        """A crash from before we came proves nothing: its cause may be what the person has just mended."""
        pod = node.pod(Operand.DRIVER)
        failing = failing_container(pod) if pod else None
        crash = failing.last_exit if failing else {}
        is_news = self._old_crashes.setdefault(node.name, crash) != crash
        return diagnosis.cause is causes.GPU_MISSING or (diagnosis.outlook.is_permanent and (is_news or not crash))

    def _restore_layout(self, name: str, work: MigWork) -> None:
        """Through the engine, under the node's hold."""
        self._restored.add(name)
        fleet = self._live.fleet()
        roll(self._context, work, work.rollouts, fleet, fleet.now)
        result = self._context.outcome.nodes[name]
        if result.status is Status.SKIPPED or result.status.fails:
            self._finish(
                name,
                NodeResult.of(Status.FAILED, Code.NOT_VERIFIED, "its MIG layout is not restored, so it stays cordoned"),
            )

    def _release(self, node: Node, release: Release) -> None:
        def if_unchanged(now: Node) -> Json | None:
            return release.patch if readable_record(now) == release.record else None

        written = self._client.update(NODES, node, if_unchanged)
        if written and readable_record(written) == release.after:
            self._context.outcome.diff.append(release.change)
            self._finish(node.name, release.result)
            self._journal.event(written, release.after, release.result.reason)

    def _finish(self, name: str, result: NodeResult) -> None:
        del self._waiting[name]
        self._context.outcome.add(name, result)
        self._journal.ended(name, result)
