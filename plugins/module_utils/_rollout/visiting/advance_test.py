"""The commands of a visit that concern our own pods: the acceptance test, and what dead runs have left. Pure."""

from __future__ import annotations

from ..._common.stored import RUN_LABEL
from ..._common.times import format_duration
from ..._config.rollout_options import AcceptanceTest
from ..._kube.pods import Pod
from ..model import Fail, NodeView, Run, Wait
from ..planning.drain import names
from ..planning.faults import why_untreated
from .acceptance import is_testable
from .launched import START_ALLOWANCE, why_not_started
from .release import Release
from .visit import EndTest, RemoveLeftovers, StartTest, Visit


def remove_leftovers(visit: Visit, node: NodeView, run: Run) -> RemoveLeftovers | None:
    others, own = node.state.live_runs - {run.id}, visit.test_pod.uid if visit.test_pod else None
    launched = node.occupants.launched if node.occupants else ()
    left = [pod for pod in launched if pod.labels[RUN_LABEL] not in others and pod.uid != own and not pod.terminating]
    return RemoveLeftovers(tuple(left)) if left else None


def before_release(visit: Visit, node: NodeView, release: Release) -> StartTest | Wait | Fail | None:
    """Return what must still happen on a verified node, or None if it may be released."""
    if node.occupants and (running := [pod for pod in node.occupants.launched if not pod.finished]):
        return Wait(f"{names(running)} to end")
    if visit.is_tested:
        return None
    if visit.plan.returning and (cause := why_still_quarantined(node, visit.test, release, visit.has_changed_node)):
        return Fail(cause)
    if not wants_test(node, visit.test, release, visit.has_changed_node):
        return None
    if cause := why_no_test(node):
        return Wait(cause) if visit.has_changed_node else Fail(cause)
    return StartTest()


def wants_test(node: NodeView, test: AcceptanceTest, release: Release, is_changed: bool) -> bool:
    """Return whether the node must pass the acceptance test before its release.

    A node that a person asks back is not tested while another hold keeps it out, since lifting that hold will test it.
    """
    return bool(test.image) and node.gpu.has_gpu and (is_changed or release.after is None)


def why_no_test(node: NodeView) -> str | None:
    """Return why the acceptance test cannot run just now."""
    occupants = node.occupants
    if occupants and (users := list(filter(occupants.is_given_gpu, occupants.gpu_users()))):
        return f"{names(users)} has GPUs that the acceptance test needs; wait, or set acceptance_test: none"
    return None


def why_still_quarantined(node: NodeView, test: AcceptanceTest, release: Release, is_changed: bool) -> str | None:
    """Return why a person's request does not end the node's quarantine, unless a test is going to decide that."""
    is_lifted = node.record and node.record.is_quarantined and not (release.after and release.after.is_quarantined)
    is_to_be_tested = wants_test(node, test, release, is_changed) and is_testable(node.gpu)
    return why_untreated(node.node) if is_lifted and not is_to_be_tested else None


def follow_test(visit: Visit, node: NodeView, now: float) -> EndTest | Wait:
    """Return the end of the test once its pod has finished or never will."""
    if node.occupants is None or visit.test_pod is None:
        raise ValueError("A test needs its pod, and a view with the launched pods.")
    pod = next((pod for pod in node.occupants.launched if pod.uid == visit.test_pod.uid), None)
    if pod and pod.finished:
        return EndTest(pod)
    if pod is None and not visit.test_pod.node:
        return _await_scheduler(visit.test_pod, node.gpu.now)
    if pod is None or pod.terminating:
        return EndTest(None, f"someone deleted {visit.test_pod.key}")
    late = f"{pod.key} did not end within {format_duration(visit.test.timeout)}" if now >= visit.deadline else None
    if problem := why_not_started(pod, node.gpu.now) or late:
        return EndTest(None, problem)
    return Wait(f"{pod.key} to end")


def _await_scheduler(pod: Pod, now: float) -> EndTest | Wait:
    """Wait for a test pod that is not bound yet, and that the node's view therefore lacks."""
    if now - pod.created < START_ALLOWANCE:
        return Wait(f"{pod.key} to be scheduled")
    return EndTest(None, f"{pod.key} was not scheduled; `kubectl get events -n {pod.namespace}` says why")
