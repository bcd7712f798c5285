"""The commands and values that remedies quote, and the names that are filled in so that they can be pasted."""

from __future__ import annotations

import json
from typing import Any

from ..._kube.helm.tree import nested
from ..drivers.versions import CONTAINER
from ..fleet import GpuNode
from ..operands import Operand
from ..operator import DEFAULT_NAMESPACE

PLAYBOOK, ON_NODE = "ansible-playbook gpuops.fleet.", " -e gpu_fleet_nodes={node}"
ACCESS = f"{PLAYBOOK}access -e gpu_fleet_access_tier="
CONVERGE = f"{PLAYBOOK}converge"
RECOVER = f"{PLAYBOOK}driver_recovery"
CORDON = f"{PLAYBOOK}cordon{ON_NODE}"
UNCORDON = f"{PLAYBOOK}uncordon{ON_NODE}"
REPAIR = f"{RECOVER}{ON_NODE} -e gpu_fleet_on_gpu_fault=repair"
REBOOT = f"reboot the node: {PLAYBOOK}reboot{ON_NODE} -e gpu_fleet_reboot_method=pod"
BUNDLE = f"{PLAYBOOK}support_bundle{ON_NODE}"
KUBECTL = "kubectl -n {namespace}"
DRIVER_PODS = "-l app.kubernetes.io/component=nvidia-driver"
THERE = "--field-selector spec.nodeName={node}"
SMI = "{nvidia-smi}"
SMI_IN_POD = f"{KUBECTL} exec $({KUBECTL} get pods {DRIVER_PODS} {THERE} -o name) -c {CONTAINER} -- nvidia-smi"


def logs_of(app: str) -> str:
    return f"{KUBECTL} logs -l app={app} --all-containers --prefix --tail=100"


def in_values(path: str, value: Any) -> str:
    """Return the words that tell how to set one of the operator's values in the fleet file."""
    return f"add {json.dumps(nested(path, value))} to gpu_fleet_operator_values"


def filled(remedy: str, node: GpuNode) -> str:
    """Return the remedy with the names of this node and of its operator's namespace."""
    if SMI in remedy:
        remedy = remedy.replace(SMI, SMI_IN_POD if node.pod(Operand.DRIVER) else "run nvidia-smi on its host.")
    namespace = node.operator.namespace if node.operator else DEFAULT_NAMESPACE
    return remedy.replace("{node}", node.name).replace("{namespace}", namespace)
