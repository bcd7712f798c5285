"""Finds which of the operands that start after the driver blocks the others, and why."""

from __future__ import annotations

from ..._common.text import shortened
from ..._kube.pods import Pod
from ..fleet import GpuNode
from ..operands import Operand
from ..supply.kinds import kind_of
from . import causes
from .causes import Diagnosis
from .driver_pod import CANNOT_PULL, failing_container
from .source import DiagnosisSource

CHAIN = (Operand.TOOLKIT, Operand.VALIDATOR, Operand.PLUGIN, Operand.GFD, Operand.MIG_MANAGER)
CRASH_LOOP_RESTARTS = 3  # operands fail once or twice while their dependencies are starting
RUNTIME_ALLOWANCE = 120  # seconds for containerd to restart after the toolkit has configured it
NO_RUNTIME = 'no runtime for "nvidia" is configured'


def earliest_unready(node: GpuNode) -> Operand | None:
    """Return the operand that is not Ready and that the others wait for, or None if all are Ready.

    The later operands wait for the validator, except during its last step, in which the validator waits for the device
    plugin.
    """
    chain = (*kind_of(node).operands, *CHAIN)
    unready = [operand for operand in chain if node.expects(operand) and not node.is_running(operand)]
    validator = node.pod(Operand.VALIDATOR)
    step = next((c.name for c in validator.containers if c.is_init and not c.ready), None) if validator else None
    if validator and step in ("plugin-validation", None):
        unready.sort(key=lambda operand: operand is Operand.VALIDATOR)
    return unready[0] if unready else None


def diagnose_operand_pod(node: GpuNode, pod: Pod, source: DiagnosisSource) -> Diagnosis | None:
    """Return why the operand's pod is not Ready, or None if the pod may just be starting."""
    toolkit, failing = node.pod(Operand.TOOLKIT), failing_container(pod)
    if failing and failing.restarts >= CRASH_LOOP_RESTARTS:
        is_stale = failing.name == "toolkit-validation" and toolkit is not None and toolkit.ready
        return (causes.TOOLKIT_STALE if is_stale else causes.OPERAND_NOT_READY).on(
            node, f"In {pod.name}, {source.ending(pod, failing)}"
        )
    for container in pod.containers:
        if container.waiting_for in CANNOT_PULL:
            said = shortened(container.waiting_message)
            return causes.OPERAND_NOT_READY.on(node, f'{pod.name} cannot pull {container.image}: "{said}".')
    settled = max(toolkit.ready_changed if toolkit else 0, pod.created) + RUNTIME_ALLOWANCE
    event = source.event_matching(pod, NO_RUNTIME) if pod.phase == "Pending" and node.now > settled else None
    if event and event.last_seen > settled:
        return causes.RUNTIME_MISSING.on(
            node, f'The driver and the toolkit are up, yet {pod.name} gets "{shortened(event.message)}".'
        )
    return None
