"""Refuses a way of sharing that cannot work on a node, before any node is touched."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..._common.codes import Code
from ..._common.outcome import Finding, NodeResult, Outcome, Severity, Status
from ..._common.text import listed
from ..._config.settings import NodeSettings
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import PRODUCT
from ..._gpu.mig.layout import entries_by_gpu, selected_definition
from ..._gpu.mig.request import MigRequest, request_for
from ..._gpu.operands import Operand
from ..._gpu.placement.labelling import stack_changes
from ..._gpu.sharing.settings import MPS, SHARED_SUFFIX, Sharing, sharing_in_force

COMPUTE_MAJOR, COMPUTE_MINOR = "nvidia.com/gpu.compute.major", "nvidia.com/gpu.compute.minor"
MOST_MPS_REPLICAS_BEFORE_TURING = 16


def check_sharing(fleet: Fleet, sharing: Mapping[str, NodeSettings], layouts: Mapping[str, NodeSettings]) -> Outcome:
    """Return what is wrong with the sharing and the MIG layout that each node would end up with.

    `sharing` and `layouts` hold the nodes whose declared sharing, and whose declared layout, the run looks after.
    """
    outcome = Outcome()
    for name in {**sharing, **layouts}:
        declared = sharing[name].sharing if name in sharing else None
        config = layouts[name].mig_config if name in layouts else None
        node = fleet.gpu_node(name) if declared or config else None
        for problem, remedy in _problems(node, declared, config, fleet) if node else ():
            finding = Finding("sharing-impossible", Severity.ERROR, name, f"{problem}.", remedy)
            outcome.add(name, NodeResult.of(Status.BLOCKED, Code.SHARING_UNAVAILABLE, problem, finding))
        if node and (product := _new_product(node, declared)):
            message = f"Sharing changes the label {PRODUCT} to {product}. Pools and taints are unaffected, but pods "
            message += "that select the old name no longer land there."
            remedy = "Let such pods select both names, or a label that you give the pool in `labels`."
            outcome.note(Finding("product-label-renamed", Severity.WARNING, node.labels[PRODUCT], message, remedy))
    return outcome


def _problems(node: GpuNode, declared: Sharing | None, config: str | None, fleet: Fleet) -> Iterator[tuple[str, str]]:
    """Yield each reason why the node cannot have this sharing with this MIG config, and its remedy."""
    if (wanted := declared or sharing_in_force(node)) and wanted.method == MPS and node.operator:
        if node.operator.mig_strategy == "mixed":
            yield "The device plugin refuses MPS under mig.strategy mixed", "Use time_slicing, or the strategy single."
        elif _will_be_sliced(node, config):
            yield "The device plugin refuses MPS on MIG devices", "Use time_slicing there, or mig_config: all-disabled."
        elif wanted.replicas > MOST_MPS_REPLICAS_BEFORE_TURING and _is_before_turing(node):
            yield f"MPS allows {MOST_MPS_REPLICAS_BEFORE_TURING} replicas on this model", "Lower the number."
    product = _new_product(node, declared)
    if product and (affected := stack_changes(node.node, {**node.labels, PRODUCT: product}, fleet)):
        problem = f"Sharing changes the label {PRODUCT} to {product}, on which {listed(affected)} selects"
        yield problem, "Let that select on another label first."


def _new_product(node: GpuNode, declared: Sharing | None) -> str | None:
    """Return the value that the product label gets from the declared sharing, if that is another than it has."""
    current, product = sharing_in_force(node), node.labels.get(PRODUCT)
    if not (declared and product and node.expects(Operand.PLUGIN)):
        return None
    if current and bool(current.method) == bool(declared.method):  # the label says only whether GPUs are shared
        return None
    renamed = product.removesuffix(SHARED_SUFFIX) + (SHARED_SUFFIX if declared.method else "")
    return renamed if renamed != product else None


def _will_be_sliced(node: GpuNode, config: str | None) -> bool:
    request = request_for(node, config) if config else None
    definition = request.definition if isinstance(request, MigRequest) else selected_definition(node)
    return any(entry and entry.enabled for entry in entries_by_gpu(node, definition or ()))


def _is_before_turing(node: GpuNode) -> bool:
    major, minor = (node.labels.get(label, "") for label in (COMPUTE_MAJOR, COMPUTE_MINOR))
    return major.isdigit() and minor.isdigit() and (int(major), int(minor)) < (7, 5)
