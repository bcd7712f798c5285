"""Whether a node's GPUs reach pods, as far as its resources can show."""

from __future__ import annotations

from enum import Enum, auto

from ..._kube.objects import Node
from ..._kube.selectors import may_run_on
from ..fleet import Fleet
from ..labels import DEPLOY, asks_for_gpu, gpu_resources
from ..operands import Operand, is_essential, is_operator_owned, operand_of


class Supply(Enum):
    SERVING = auto()
    OUT = auto()
    UNKNOWN = auto()  # no device plugin belongs there, so the GPUs may reach pods in another way, such as DRA


def supply_of(node: Node, fleet: Fleet) -> Supply:
    if gpu_resources(node.allocatable):
        return Supply.SERVING
    has_plugin = asks_for_gpu(node.capacity) or _gets_operators_plugin(node, fleet) or _gets_own_plugin(node, fleet)
    return Supply.OUT if has_plugin else Supply.UNKNOWN


def _gets_operators_plugin(node: Node, fleet: Fleet) -> bool:
    """Return whether the operator runs its device plugin on the node, or will once it has labelled a new node."""
    if not fleet.operator or not fleet.operator.enables(Operand.PLUGIN):
        return False
    is_labelled = any(label.startswith(DEPLOY) for label in node.labels)
    return not is_labelled or node.labels.get(DEPLOY + Operand.PLUGIN.value, "false") != "false"


def _gets_own_plugin(node: Node, fleet: Fleet) -> bool:
    """Return whether a device plugin that was installed apart from the operator belongs on the node."""
    stand_alone = (each for each in fleet.daemonsets if is_essential(each) and not is_operator_owned(each))
    plugins = (each for each in stand_alone if operand_of(each.pod_labels) in (None, Operand.PLUGIN))
    return any(may_run_on(plugin.pod_spec, node) for plugin in plugins)
