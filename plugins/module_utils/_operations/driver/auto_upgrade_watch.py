"""gpu_driver_rollout with `autoUpgrade: true`. The operator's controller upgrades nodes, and we follow it."""

from __future__ import annotations

import time

from ..._cluster.context import Context
from ..._cluster.live import LiveFleet
from ..._cluster.snapshot import read_gpu_node
from ..._common.codes import Code
from ..._common.outcome import OK, Change, NodeResult, Outcome, Status
from ..._common.times import format_duration
from ..._gpu.drivers import upgrades
from ..._gpu.drivers.versions import running_version, target_of, time_to_working
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import UPGRADE_STATE
from ..._kube.api.resources import NODES, PODS
from ..._rollout.model import Wait
from ..._rollout.running.journal import Journal
from ..._rollout.scheduling.schedule import window_closed
from ..._rollout.visiting.results import STOPPED
from .auto_upgrade_plan import AutoUpgradePlanner, Intervention

PAUSE = 0.5


class AutoUpgradeWatcher:
    """Waits for the operator's upgrade controller, and carries out the planner's interventions."""

    def __init__(self, context: Context, planner: AutoUpgradePlanner) -> None:
        self._context, self._planner = context, planner
        self._journal = Journal(context.progress, time.monotonic)

    def predict(self, fleet: Fleet) -> Outcome:
        """Return the outcome for check mode, which assumes that the controller finishes every node that it can."""
        outcome = Outcome()
        for name, advice in self._planner.advise(fleet, self._planner.settings).items():
            if isinstance(advice, NodeResult):
                outcome.add(name, advice)
            else:
                if isinstance(advice, Intervention):
                    outcome.add(name, advice.result)
                _report_upgrade(outcome, fleet.gpu_node(name))
                outcome.add(name, NodeResult.of(Status.CHANGED, Code.UPGRADED_BY_OPERATOR, ""))
        return outcome

    def follow(self, first: Fleet) -> None:
        """Follow the nodes until each has a result. `_why_stop_waiting` bounds the wait for every node."""
        self._first, self._waiting = first, set(self._planner.settings)
        self._states: dict[str, str | None] = {}
        self._last_progress = time.monotonic()
        for name in self._waiting:
            self._journal.begun(name)
        with LiveFleet(self._context.client, first) as live:
            live.wait(lambda: self._round(live.fleet()), float("inf"), pause=PAUSE)

    def _round(self, fleet: Fleet) -> bool:
        """Act on the planner's advice for each unfinished node, and return whether all nodes have a result."""
        earlier = self._states
        self._states = {name: node.labels.get(UPGRADE_STATE) for name, node in fleet.nodes.items()}
        if any(earlier.get(name) and state != earlier[name] for name, state in self._states.items()):
            self._last_progress = time.monotonic()
        for name, advice in self._planner.advise(fleet, sorted(self._waiting)).items():
            if isinstance(advice, Intervention):
                self._intervene(fleet.gpu_node(name), advice)
            elif isinstance(advice, NodeResult):
                self._finish(name, advice)
            elif ending := self._why_stop_waiting(fleet.gpu_node(name), advice, time.monotonic() - self._last_progress):
                self._finish(name, ending)
            elif (state := self._states[name]) != upgrades.REQUIRED:
                if state != earlier.get(name):
                    self._journal.say(name, f"the operator has it in {state}")
                self._journal.waiting(name, str(state), advice.awaited)
        return not self._waiting

    def _finish(self, name: str, result: NodeResult) -> None:
        outcome = self._context.outcome
        self._waiting.remove(name)
        outcome.add(name, result)
        if result == OK:
            _report_upgrade(outcome, self._first.gpu_node(name))
        self._journal.ended(name, outcome.nodes[name])

    def _intervene(self, seen: GpuNode, intervention: Intervention) -> None:
        """Carry out the intervention, if a fresh read of the node calls for the same one."""
        client, state = self._context.client, upgrades.state_of(seen)
        node = read_gpu_node(client, seen.name, self._first, seen.operator)
        fresh = self._planner.remedy(node, self._context.reader.diagnose(node)) if node else None
        if node is None or not isinstance(fresh, Intervention) or fresh.what != intervention.what:
            return
        if not self._planner.is_still_allowed(node):
            return
        self._planner.note_tried(node.name, fresh)
        for pod in fresh.stuck:
            client.delete(PODS, pod, force=True)
        if fresh.pod:
            client.delete(PODS, fresh.pod)
        if fresh.requeues:
            requeue = {"metadata": {"labels": {UPGRADE_STATE: upgrades.REQUIRED}}}
            client.update(
                NODES, node.node, lambda now: requeue if now.labels.get(UPGRADE_STATE, upgrades.DONE) == state else None
            )
        self._context.outcome.add(node.name, intervention.result)
        self._journal.say(node.name, intervention.what)

    def _why_stop_waiting(self, node: GpuNode, wait: Wait, idle: float) -> NodeResult | None:
        """Return a result if we should stop waiting for NVIDIA's controller, which then goes on without us."""
        options = self._planner.settings[node.name].rollout
        limit = options.node_timeout or time_to_working(node)
        if self._context.abandoned():
            return STOPPED
        if closed := window_closed(options, self._planner.started, node.now):
            return NodeResult.of(
                Status.SKIPPED, Code.WINDOW_CLOSED, f"left to the operator's upgrade controller: {closed.reason}"
            )
        if idle <= limit:
            return None
        state = upgrades.state_of(node)
        is_expected = state in (upgrades.REQUIRED, "wait-for-jobs-required")
        reason = f"still {state} after {format_duration(limit)} in which no node moved ({wait.awaited})"
        return NodeResult.of(Status.SKIPPED if is_expected else Status.FAILED, Code.UPGRADE_STUCK, reason)


def _report_upgrade(outcome: Outcome, before: GpuNode) -> None:
    """Report the controller's upgrade of the node as a change, if the node needed one at the start of the run."""
    running, target = running_version(before), target_of(before)
    if target and (upgrades.has_outdated_pod(before) or upgrades.state_of(before) != upgrades.DONE):
        text = f"driver {target.version}, by the operator's upgrade controller"
        outcome.add(before.name, NodeResult.of(Status.CHANGED, Code.UPGRADED_BY_OPERATOR, text))
        outcome.diff.append(Change(f"node {before.name}", {"driver": running}, {"driver": target.version}))
