"""What a quarantined node's stored faults mean for its return. Pure."""

from __future__ import annotations

from ..._common.stored import UnreadableFormat
from ..._gpu.health.history import ANNOTATION, Fault, read_faults
from ..._gpu.health.signs import Remedy
from ..._kube.objects import Node

WAYS_ON = "set acceptance_test to have it tested, or verify: false to return it as it is"
NEEDS = {Remedy.RESET: "a reset or a reboot", Remedy.REBOOT: "a reboot"}


def is_treated(fault: Fault, node: Node) -> bool:
    return fault.needs is not Remedy.PERSON and (fault.was_reset or fault.was_rebooted(node))


def why_untreated(node: Node) -> str | None:
    """Return why the absence of signs proves nothing: a restart of the device plugin hides any fault."""
    try:
        faults = read_faults(node)
    except UnreadableFormat:
        return f"its annotation {ANNOTATION} cannot be read, so its fault may remain; {WAYS_ON}"
    if not faults or is_treated(fault := faults[-1], node):
        return None
    needs = NEEDS.get(fault.needs, "a check of the hardware")
    return f'its fault of {fault.since} still needs {needs}: "{fault.evidence.rstrip(".")}"; {WAYS_ON}'
