"""Predicts how one node's visit would end: a visit that changes the node, or one that a person asks for. Pure."""

from __future__ import annotations

from dataclasses import replace

from ..._common.codes import Code
from ..._common.outcome import OK, NodeResult, Outcome, Status, merged
from ..._common.times import format_duration
from ..._config.rollout_options import AcceptanceTest
from ..._gpu.diagnosis.causes import KEPT_OFF_BY_HOLD
from ..._gpu.occupants import Occupants
from ..model import NodePlan, NodeView
from ..scheduling.candidate import Candidate
from ..scheduling.others import other_tool
from ..stored.marks import Marks, change_of
from ..visiting import results
from ..visiting.acceptance import acceptance_test_of, is_testable
from ..visiting.advance_test import wants_test, why_no_test, why_still_quarantined
from ..visiting.release import Release, after_work, plan_release
from ..work import Rollout
from .drain import DrainPlan
from .plan import plan_follow_up


def why_drain_fails(candidate: Candidate) -> NodeResult | None:
    """Return the result for a drain that is likely to time out.

    A real run tries even such a drain, because some disruption budgets open only once the node is cordoned.
    """
    drain = candidate.drain
    if drain is None or drain.hindrances == drain.in_turns:
        return None
    limit = format_duration(candidate.options.drain.timeout)
    text = f"the drain fails unless this changes within {limit}: {'; '.join(drain.hindrances)}"
    return NodeResult.of(Status.BLOCKED, Code.DRAIN_BLOCKED, text)


def result_of_visit(candidate: Candidate, drain: DrainPlan, is_return: bool) -> NodeResult:
    """Return the result of a visit whose drain and actions succeed."""
    plan, now, timeout = candidate.plan, candidate.node.gpu.now, candidate.options.drain.timeout
    return merged(
        results.performed(plan.actions, drain.to_evict),
        results.disturbed(drain.to_evict, candidate.index, now),
        results.awaited(drain.jobs, candidate.index, now, timeout),
        results.in_turns(drain, format_duration(timeout)),
        OK if plan.hold or is_return else _result_of_release(candidate),
        NodeResult.noting(results.holders_finding(plan.node, drain.holders)),
        NodeResult.noting(results.tolerations_finding(plan.node, drain)),
    )


def predict_return(
    node: NodeView, occupants: Occupants | None, rollout: Rollout, marks: Marks, outcome: Outcome
) -> NodePlan | None:
    """Add to the outcome a node that a person asks back. Return the plan that restores its layout, if it needs one."""
    request = rollout.returns[node.name]
    diagnosis, tool = (node.diagnosis, other_tool(node, for_a_person=True)) if request.verify else (None, None)
    if diagnosis and diagnosis.cause is KEPT_OFF_BY_HOLD:  # a real run lifts the taint
        diagnosis = None
    restoration = plan_follow_up(node, rollout, ()) if diagnosis else OK
    restores = isinstance(restoration, NodePlan)
    if isinstance(restoration, NodeResult) and restoration.status.fails:
        outcome.add(node.name, restoration)
    elif tool or (diagnosis and not diagnosis.is_transient and not restores):
        text = f"it stays cordoned for as long as this lasts: {tool or diagnosis}"
        finding = diagnosis.finding if diagnosis else None
        outcome.add(node.name, NodeResult.of(Status.BLOCKED, Code.NOT_VERIFIED, text, finding))
    elif isinstance(release := plan_release(node.node, request), Release):
        test = acceptance_test_of(rollout.targets[node.name].rollout)
        tested = (
            _result_of_checks(replace(node, occupants=occupants), test, release, restores) if request.verify else OK
        )
        if tested.status.fails:
            outcome.add(node.name, tested)
        else:
            outcome.add(node.name, merged(release.result(node.name), tested))
            outcome.diff.append(change_of(node.node, release.patch_for(node.node, marks)))
    return restoration if isinstance(restoration, NodePlan) else None


def _result_of_checks(node: NodeView, test: AcceptanceTest, release: Release, is_changed: bool) -> NodeResult:
    """Return what keeps a healthy node from returning, such as its quarantine, or else the test that it must pass."""
    obstacle = why_still_quarantined(node, test, release, is_changed)
    obstacle = obstacle or (why_no_test(node) if wants_test(node, test, release, is_changed) else None)
    if obstacle:
        text = f"it stays cordoned, because its GPUs are not verified ({obstacle})"
        return NodeResult.of(Status.BLOCKED, Code.NOT_VERIFIED, text)
    return _result_of_test(node, test, release, is_changed)


def _result_of_release(candidate: Candidate) -> NodeResult:
    """Return what the visit would say of the node's test, and of holds that keep the node closed."""
    node, test = candidate.node, acceptance_test_of(candidate.options)
    holds = set(node.record.holds if node.record else ()) - set(after_work(candidate.plan.actions).holds)
    after = replace(node.record, holds=tuple(sorted(holds))).finished() if node.record else None
    release = Release(after, stays_cordoned=after is not None)
    return merged(release.after_rollout(node.name), _result_of_test(node, test, release, is_changed=True))


def _result_of_test(node: NodeView, test: AcceptanceTest, release: Release, is_changed: bool) -> NodeResult:
    runs = wants_test(node, test, release, is_changed) and is_testable(node.gpu)
    return results.if_test_passes(test) if runs else OK
