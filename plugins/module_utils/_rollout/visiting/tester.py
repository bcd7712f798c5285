"""Runs the acceptance test of one visit. `advance_test.py` decides when."""

from __future__ import annotations

from contextlib import suppress

from ..._common.codes import Code
from ..._common.errors import FleetError
from ..._common.outcome import NodeResult, Reason, Status
from ..._kube.pods import Pod
from ..model import NodeView
from ..running.parts import Engine
from . import acceptance
from .visit import EndTest, Stage, Visit

SLACK = 60  # seconds beyond the pod's own deadline, so that the kubelet ends the pod and its log can be quoted


class Tester:
    def __init__(self, engine: Engine, visit: Visit) -> None:
        self._engine, self._cluster, self._visit = engine, engine.cluster, visit

    def start(self, node: NodeView) -> None:
        visit, test = self._visit, self._visit.test
        if not acceptance.is_testable(node.gpu):
            visit.is_tested, visit.test_result = True, NodeResult.noting(acceptance.skipped_finding(node.gpu))
            return
        self._cluster.announce_run()  # or another run would take the pod for a dead run's
        visit.test_pod = self._cluster.launch(acceptance.launch_for(node.gpu, test))
        visit.begin(Stage.TESTING, self._engine.clock.monotonic(), test.timeout + SLACK)
        self._engine.journal.say(node.name, f"running the acceptance test {test}")

    def end(self, command: EndTest) -> str | None:
        """Judge the test and remove its pod. Return why it failed, or None."""
        visit, pod = self._visit, command.pod
        failure = command.problem or (pod and acceptance.why_failed(visit.test, pod, self._log_of(pod)))
        self._cluster.stop_watching(visit.name)
        self.clean_up()
        if failure:
            return f"the acceptance test {visit.test} failed: {failure}"
        passed = Reason(Code.TEST_PASSED, f"the acceptance test {visit.test} passed")
        visit.is_tested, visit.test_result = True, NodeResult(Status.OK, reasons=(passed,))
        return None

    def clean_up(self) -> None:
        """Remove the test's pod. After an error, the next visit to the node does."""
        pod, self._visit.test_pod = self._visit.test_pod, None
        with suppress(FleetError):
            if pod:
                self._cluster.delete(pod)

    def _log_of(self, pod: Pod) -> str:
        with suppress(FleetError):  # a pod that the kubelet refused has none
            return self._cluster.read_log(pod)
        return ""
