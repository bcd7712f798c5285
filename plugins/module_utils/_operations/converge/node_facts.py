"""The entries of gpu_fleet_info's results `gpu_nodes` and `operator`."""

from __future__ import annotations

from dataclasses import asdict

from ..._common.text import pairs
from ..._config.targets import Targets
from ..._gpu import labels
from ..._gpu.clouds import cloud_pool
from ..._gpu.drivers.versions import configured_version, is_outdated, target_of, working_version
from ..._gpu.fleet import GpuNode
from ..._gpu.mig.layout import has_selected_layout
from ..._gpu.mig.slices import slices_by_gpu
from ..._gpu.operands import Operand
from ..._gpu.operator import HELM_RELEASE, Operator
from ..._gpu.supply import dra
from ..._gpu.supply.kinds import kind_of, unknown_resources
from ..._gpu.supply.state import physical_gpus
from ..._kube.objects import Json
from ..._kube.taints import Taint
from ..._rollout.stored.record import Record, readable_record
from ..hardware.findings import Examined


def node_facts(examined: Examined) -> Json:
    node, diagnosis, hardware = examined.node, examined.diagnosis, examined.verdict
    pod, target, record = node.pod(Operand.DRIVER), target_of(node), readable_record(node.node)
    ids = [diagnosis.cause.id] if diagnosis else [finding.id for finding in examined.findings]
    return {
        "name": node.name,
        "health": ids[0] if ids else "healthy" if node.has_gpu else "no-gpu",
        "hardware": hardware.state.value,
        "ready": node.node.ready,
        "cordoned": node.node.cordoned,
        "product": node.labels.get(labels.PRODUCT) or _product_in_slices(node),
        "supply": kind_of(node).name if node.has_gpu else None,
        "gpus": physical_gpus(node),
        "resources": node.resources or _unknown_offers(node),
        "driver_version": working_version(node),
        "driver_outdated": bool(pod and target and is_outdated(pod, target)),
        "mig_config": node.labels.get(labels.MIG_CONFIG),
        "taints": [str(Taint.from_api(taint)) for taint in node.node.taints],
        "rollout": _record_facts(record) if record else None,
    }


def _unknown_offers(node: GpuNode) -> dict[str, int]:
    return {name: node.node.allocatable[name] for name in unknown_resources(node, node.node.allocatable)}


def _product_in_slices(node: GpuNode) -> str | None:
    """Return the product's name as GPU feature discovery would spell it."""
    return next((name.replace(" ", "-") for name in dra.attribute(node.node, "productName")), None)


def _record_facts(record: Record) -> Json:
    goals = list(record.goals or [record.goal])
    return {
        **asdict(record),
        "phase": record.phase.value,
        "holds": list(record.holds),
        "jobs": list(record.jobs),
        "goals": goals,
        "state": record.state,
    }


def node_details(examined: Examined, targets: Targets) -> Json:
    node = examined.node
    declared = [pool.name for pool in targets.pools if pool.selection.covers(node.node)]
    return {
        "pools": declared or list(filter(None, [cloud_pool(node.labels)])),
        "address": node.node.address or None,
        "os": node.node.os_image or labels.system_of(node.node) or None,
        "kernel": node.node.kernel or node.labels.get(labels.KERNEL),
        "hardware_evidence": examined.verdict.evidence
        or [f"It offers {pairs(node.resources)}, with no sign of a fault."],
        "mig_layout": slices_by_gpu(node),
        "mig_in_place": has_selected_layout(node),
    }


def operator_facts(operator: Operator | None) -> Json:
    if operator is None or operator.policy is None:
        return {"installed": False}
    return {
        "installed": True,
        "namespace": operator.namespace,
        "release": operator.policy.annotations.get(HELM_RELEASE),
        "version": operator.policy.labels.get("app.kubernetes.io/version"),
        "driver_version": configured_version(operator) if operator.enables(Operand.DRIVER) else None,
        "auto_upgrade": operator.upgrades_drivers,
        "mig_strategy": operator.mig_strategy,
    }
