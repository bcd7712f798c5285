"""Rolls a pool back from a driver version whose canary failed, and keeps later runs from trying it again."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Callable

from ..._cluster.reader import ClusterReader
from ..._common.outcome import Finding, Severity
from ..._gpu.drivers.objects import Declaration, foreign_objects, how_to_change, nodes_of, spec_of
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.operands import DEFAULT_DRIVER
from ..._gpu.operator import Operator
from ..._rollout.stored.state import Rejection, SharedState
from ..driver.rollback import judge_version, rejection_finding, stored_rejection
from .findings import NOT_OURS
from .request import DriverRequest


@dataclass(frozen=True)
class PoolRollback:
    pool: str
    rejection: Rejection

    @property
    def finding(self) -> Finding:
        subject = f"pool {self.pool}: driver.version"
        return rejection_finding(self.rejection, subject, "the pool keeps its earlier driver")


def rolled_back(
    stored: Declaration, reader: ClusterReader, nodes: Sequence[GpuNode], fleet: Fleet, state: SharedState
) -> PoolRollback | None:
    """Return the rollback, if the object's version has failed while it is still being rolled out.

    A version that works on some nodes is given up only while others still run the pool's earlier one. Otherwise one
    new node of another kind could take a whole pool back. A version that worked with other settings is not to blame.
    """
    version, earlier = (str((fields or {}).get("version")) for fields in (stored.fields, stored.earlier))
    verdict = judge_version(version, reader, nodes, fleet, state)
    is_under_way = earlier != version and (not verdict.is_proven or earlier in verdict.others)
    return PoolRollback(stored.pool, verdict.rejection) if verdict.rejection and is_under_way else None


def held_back(pool: str, version: str, request: DriverRequest, state: SharedState) -> PoolRollback | None:
    """Return the rollback of an earlier run that keeps this version from the pool, or None."""
    retries_before = (request.started_at or math.inf) if request.option(pool, "retry_failed") else 0
    rejection = stored_rejection(version, state, retries_before)
    return PoolRollback(pool, rejection) if rejection else None


def foreign_rollbacks(
    reader: ClusterReader, fleet: Fleet, operator: Operator, state: Callable[[], SharedState]
) -> Iterator[Finding]:
    """Yield the change that rolls back each failed version in an object that someone else keeps."""
    for driver in (driver for driver in foreign_objects(operator) if driver.name != DEFAULT_DRIVER):
        version = str(spec_of(driver).get("version"))
        verdict = judge_version(version, reader, nodes_of(driver.name, fleet), fleet, state())
        if verdict.rejection:
            earlier = verdict.others.most_common(1)[0][0] if verdict.others else "THE-EARLIER-VERSION"
            message = f"Its version {version} failed on {verdict.rejection.node}, but rollback_driver does not change "
            message += "an object that someone else keeps."
            remedy = how_to_change(driver, {"version": earlier})
            yield Finding(NOT_OURS, Severity.WARNING, f"NVIDIADriver {driver.name}", message, remedy)
