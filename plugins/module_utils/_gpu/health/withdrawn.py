"""The signs of GPUs that the device plugin has marked unhealthy, which leaves allocatable below capacity."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._common.text import listed
from ..diagnosis.pace import may_lag
from ..diagnosis.quoting import quoted
from ..fleet import GpuNode
from ..labels import COUNT, MIG_RESOURCE
from ..mig.layout import has_selected_layout
from ..supply.resources import gpu_resources
from ..supply.state import expected_whole_gpus
from . import xids
from .signs import Remedy, Sign

MARKING = re.compile(r"marking .*unhealthy", re.I)
CANNOT_WATCH = re.compile(r"Not Supported|Insufficient Permissions|Function Not Found")  # nothing is wrong with the GPU
LOST = re.compile(r"GPU is lost|GPU_IS_LOST")
DEVICE = re.compile(r"on Device=([\w-]+)")


def short_resources(node: GpuNode) -> dict[str, int]:
    """Return the capacity of each GPU resource that is not all allocatable."""
    capacity, offered = gpu_resources(node.node.capacity, node.node), node.allocatable_gpus
    return {name: count for name, count in capacity.items() if offered.get(name, 0) < count}


def withdrawn_signs(node: GpuNode, log: str) -> list[Sign]:
    """Return the signs of a node that lacks resources. `log` is its device plugin's.

    A plugin that is down or registers again withdraws all of a resource too, and the kubelet keeps the capacity of one
    that is gone for some minutes. So a resource of which nothing is offered is a fault only if the log says why.
    """
    short, offered = short_resources(node), node.allocatable_gpus
    in_part = {name: count for name, count in short.items() if name in offered}
    counts = listed([f"{count - offered.get(name, 0)} of {count} {name}" for name, count in (in_part or short).items()])
    start = f"Its device plugin has marked {counts} as unhealthy"
    signs = list(logged_signs(start, log))
    if in_part and not signs:
        return [Sign(f"{start}.", Remedy.RESET)]
    if in_part and not any(sign.is_fault for sign in signs) and _has_unexplained_gpus(node, log):
        signs.append(Sign("Its log gives a reason for only some of those GPUs.", Remedy.RESET))
    return signs


def logged_signs(start: str, log: str) -> Iterator[Sign]:
    """Yield a sign for the XIDs in a device plugin's log, and one for its gravest other reason to withdraw a GPU."""
    if codes := frozenset(xids.mentioned_in(log)):
        remedy = xids.remedy_for(codes, if_unclear=Remedy.RESET)
        remedy = Remedy.RESTART_PLUGIN if remedy is Remedy.NONE else remedy
        yield Sign(f"{start}, after {xids.describe(codes)}.", remedy, codes, f"{start} for the same Xid.")
    marks = (line for line in reversed(log.splitlines()) if MARKING.search(line))
    if others := [line for line in marks if not xids.mentioned_in(line) and not CANNOT_WATCH.search(line)]:
        lost = next(filter(LOST.search, others), None)
        evidence = f"{'The plugin also' if codes else f'{start}, and'} logged {quoted(lost or others[0])}."
        yield Sign(evidence, Remedy.REBOOT if lost else Remedy.RESET)


def unoffered_mig_sign(node: GpuNode) -> Sign | None:
    """Return a sign if a MIG node offers nothing of one resource, and no known layout shows that to be a leftover."""
    short = short_resources(node)
    is_sliced = any(name.startswith(MIG_RESOURCE) for name in node.node.capacity)
    if not (short and is_sliced and node.resources) or may_lag(node) or has_selected_layout(node):
        return None
    return Sign(f"It offers none of its {listed([f'{count} {name}' for name, count in short.items()])}.")


def _has_unexplained_gpus(node: GpuNode, log: str) -> bool:
    """Return whether more whole GPUs are withdrawn than the log names."""
    expected, named = expected_whole_gpus(node), set(DEVICE.findall(log))
    if not expected or not named:
        return False
    replicas = sum(expected.values()) // int(node.labels[COUNT])
    short, offered = short_resources(node), node.allocatable_gpus
    withdrawn = sum(count - offered.get(name, 0) for name, count in short.items() if name in expected)
    return withdrawn > len(named) * replicas
