"""Checks values that make, or stop making, a GPUCluster, under which GPUs reach pods through DRA."""

from __future__ import annotations

from collections.abc import Iterator

from ...._common.outcome import Finding, Severity
from ...._kube.helm.tree import lookup, nested
from ...._kube.objects import Json
from ...operator import Operator
from .driver import is_older
from .driver_objects import CRD

DEPLOYS_DRA, DEPLOYS_POLICY = "gpuCluster.deployCR", "clusterPolicy.deployCR"
OLDEST_DRIVER = "580"
# What only a ClusterPolicy's operands read, with the operand that a GPUCluster lacks.
UNUSED = {"devicePlugin.config.name": "device plugin", "migManager.config.name": "MIG manager"}


def dra_findings(values: Json, operator: Operator | None) -> Iterator[Finding]:
    """Yield the findings about values that the chart, the operator or the DRA driver would not work with."""
    has_dra = operator is not None and operator.uses_dra
    # Without a Helm release, the values do not say which of the two objects exists.
    if lookup(values, DEPLOYS_DRA) or (has_dra and lookup(values, DEPLOYS_DRA) is None):
        yield from _mode_findings(values)
        yield from _driver_findings(values, operator)
        for path, operand in UNUSED.items():
            if lookup(values, path):
                message = f"A GPUCluster runs no {operand}, so nothing reads this config."
                yield Finding("dra-ignores-value", Severity.WARNING, path, message, "Remove it.")
    elif has_dra and lookup(values, DEPLOYS_POLICY):
        message = "Helm keeps the GPUCluster, and the operator stops while a ClusterPolicy exists beside it."
        remedy = "Empty the GPU nodes, and first run: kubectl delete gpucluster gpu-cluster"
        yield Finding("dra-values-invalid", Severity.ERROR, DEPLOYS_POLICY, message, remedy)


def _mode_findings(values: Json) -> Iterator[Finding]:
    if lookup(values, DEPLOYS_POLICY):
        message = "The chart refuses to make both a ClusterPolicy and a GPUCluster."
        remedy, fix = f"Set {DEPLOYS_POLICY}: false.", nested(DEPLOYS_POLICY, False)
        yield Finding("dra-values-invalid", Severity.ERROR, DEPLOYS_POLICY, message, remedy, fix)
    if lookup(values, "driver.enabled") is not False and not lookup(values, f"{CRD}.enabled"):
        message = "A GPUCluster runs no driver itself: it takes NVIDIADriver objects, or a driver on the host."
        remedy, fix = f"Set {CRD}.enabled: true, or driver.enabled: false.", nested(f"{CRD}.enabled", True)
        yield Finding("dra-values-invalid", Severity.ERROR, f"{CRD}.enabled", message, remedy, fix)


def _driver_findings(values: Json, operator: Operator | None) -> Iterator[Finding]:
    default = operator.default_driver if operator else None
    versions = {
        f"NVIDIADriver {driver.name}": lookup(driver.body, "spec.version")
        for driver in (operator.drivers if operator else None) or ()
        if driver is not default
    }
    if lookup(values, "driver.enabled") is not False and lookup(values, f"{CRD}.deployDefaultCR") is not False:
        versions["driver.version"] = lookup(values, "driver.version")
    for subject, version in versions.items():
        yield from too_old_for_dra(subject, str(version or ""))


def too_old_for_dra(subject: str, version: str) -> Iterator[Finding]:
    if is_older(version, OLDEST_DRIVER):
        message = f"DRA needs driver {OLDEST_DRIVER} or newer, and this is {version}."
        yield Finding("dra-needs-newer-driver", Severity.ERROR, subject, message, "Choose a newer driver.")
