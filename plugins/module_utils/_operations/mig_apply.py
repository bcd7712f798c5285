"""mig_config_apply."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._cluster.context import Context
from .._cluster.snapshot import read_fleet
from .._common.errors import InputError
from .._common.outcome import OK, Change, Finding, NodeResult, Outcome, Severity, Status
from .._common.text import did_you_mean, listed, pairs
from .._gpu.diagnosis import causes
from .._gpu.diagnosis.causes import Diagnosis
from .._gpu.fleet import Fleet, GpuNode
from .._gpu.labels import MIG_CAPABLE, MIG_CONFIG, MIG_STATE, PRODUCT, has_gpu
from .._gpu.mig.config import Definition, fingerprint
from .._gpu.mig.layout import expected_resources, has_selected_layout, problems
from .._gpu.mig.sources import custom_config_map, definitions_for
from .._gpu.operands import Operand
from .._kube.objects import Pod
from .._kube.resources import PODS
from .._rollout.engine import roll
from .._rollout.options import RolloutOptions
from .._rollout.work import Hands, Need, NodeFailure
from .settings import NodeSettings
from .targets import Targets

NODE_TIMEOUT = 900
# A restarting plugin, a broken driver or one unhealthy device is not cured by a drain.
CURED_BY_REAPPLYING = (causes.MIG_DRIFT, causes.NO_GPUS)
NO_BAR_TO_A_NEW_LAYOUT = (*CURED_BY_REAPPLYING, causes.OPERAND_NOT_READY)


def run(context: Context, params: Mapping[str, Any]) -> None:
    targets = Targets.parse({**params, "mig_config": params["config"], "mig_method": params["method"]})
    if not targets.declared("mig_config"):
        raise InputError("config: name one, here or as mig_config in a pool.")
    fleet = read_fleet(context.client)
    work = MigWork(targets.resolve(fleet.nodes))
    context.outcome.note(*targets.gaps(fleet.nodes))
    refusals = work.refusals(fleet)
    if refusals.errors:
        context.outcome.absorb(refusals)
    else:
        roll(context, work, work.rollouts, fleet, started=params.get("started_at") or fleet.now)


class MigWork:
    name = "mig"

    def __init__(self, settings: Mapping[str, NodeSettings]) -> None:
        self._configs = {name: own.mig_config for name, own in settings.items() if own.mig_config}
        self.rollouts: dict[str, RolloutOptions] = {name: settings[name].rollout for name in self._configs}

    def refusals(self, fleet: Fleet) -> Outcome:
        """A config that cannot work on one of its nodes is a mistake in the request, so no node is touched."""
        outcome = Outcome()
        for name in self._configs:
            if isinstance(refusal := self._definition(fleet.gpu_node(name)), NodeResult) and refusal.finding:
                outcome.add(name, refusal)
        return outcome

    def assess(self, node: GpuNode, diagnosis: Diagnosis | None) -> Need | NodeResult:
        name, definition = self._configs[node.name], self._definition(node)
        if isinstance(definition, NodeResult):
            return definition
        is_selected = node.labels.get(MIG_CONFIG) == name
        in_place = has_selected_layout(node)
        if is_selected and (
            in_place or (in_place is None and node.resources and node.labels.get(MIG_STATE) == "success")
        ):
            return OK
        if diagnosis and diagnosis.cause not in (CURED_BY_REAPPLYING if is_selected else NO_BAR_TO_A_NEW_LAYOUT):
            return NodeResult(Status.SKIPPED, f"MIG config {name} has to wait ({diagnosis})")
        if not node.expects(Operand.MIG_MANAGER) or not (node.resources or node.expects(Operand.PLUGIN)):
            return NodeResult(Status.SKIPPED, f"MIG config {name} needs a MIG manager and a device plugin on the node")
        expected = expected_resources(node, definition)
        before = {"mig config": node.labels.get(MIG_CONFIG), "resources": node.resources}
        after = {"mig config": name, "resources": "not known yet" if expected is None else expected}
        return Need(
            goal=f"MIG config {name} ({fingerprint(definition)})",
            summary=f"MIG config {name} {'restored' if is_selected else 'applied'}",
            change=Change(f"node {node.name}", before, after),
            timeout=NODE_TIMEOUT,
            is_repair=is_selected or not node.resources,
        )

    def apply(self, hands: Hands) -> None:
        """The manager acts when its label changes and when it starts, so a retry has to restart it."""
        node = hands.look()
        name, manager = self._configs[node.name], node.pod(Operand.MIG_MANAGER)
        if manager and (node.labels.get(MIG_CONFIG) == name or _may_have_old_file(node, manager)):
            # The state goes first: the old answer must not be taken for the answer to this request.
            hands.patch_node({"metadata": {"labels": {MIG_STATE: None}}})
            hands.client.delete(PODS, manager)
            hands.wait(
                lambda now: "the old MIG manager is stopping" if manager.uid in {p.uid for p in now.pods} else None
            )
        if node.labels.get(MIG_CONFIG) != name:
            hands.patch_node({"metadata": {"labels": {MIG_CONFIG: name, MIG_STATE: None}}})

    def missing(self, node: GpuNode, diagnosis: Diagnosis | None) -> str | None:
        name, state = self._configs[node.name], node.labels.get(MIG_STATE)
        if node.labels.get(MIG_CONFIG) != name:
            raise NodeFailure(f"someone else changed the label {MIG_CONFIG} to {node.labels.get(MIG_CONFIG)}")
        if state == "failed":
            manager = node.pod(Operand.MIG_MANAGER)
            raise NodeFailure(
                f"the MIG manager reports failed; read the log of {manager.name if manager else 'its pod'}"
            )
        if state != "success":
            return f"the MIG manager {f'reports {state}' if state else 'has not answered'}"
        if diagnosis and diagnosis.cause is causes.MIG_DRIFT:
            raise NodeFailure(str(diagnosis), diagnosis.finding)
        return f"it offers {pairs(node.resources)}" if has_selected_layout(node) is False else None

    def _definition(self, node: GpuNode) -> Definition | NodeResult:
        name, operator = self._configs[node.name], node.operator
        if operator is None or not operator.enables(Operand.MIG_MANAGER):
            remedy = "Install the GPU Operator, with migManager.enabled."
            finding = Finding("mig-manager-missing", Severity.ERROR, "migManager", "No MIG manager runs here.", remedy)
            return NodeResult(Status.BLOCKED, "the cluster has no MIG manager", finding)
        if node.labels.get(MIG_CAPABLE) == "false":
            return NodeResult(Status.SKIPPED, f"{node.labels.get(PRODUCT)} cannot do MIG")
        try:
            definitions = definitions_for(operator, node.name)
        except InputError as error:
            return _invalid(node, str(error).rstrip("."), "Correct the ConfigMap.")
        if name not in definitions:
            hint = (
                did_you_mean(name, definitions).strip() or f"Define it in mig_configs, or use {listed(definitions, 8)}."
            )
            return _invalid(node, f"its MIG manager knows no config {name}", hint)
        if PRODUCT not in node.labels or MIG_CAPABLE not in node.labels:
            cause = "its GPU labels have arrived" if has_gpu(node.node) or not operator.policy else "it shows a GPU"
            return NodeResult(Status.SKIPPED, f"MIG config {name} cannot be checked until {cause}")
        if found := list(problems(node, definitions[name])):
            return _invalid(
                node, f"MIG config {name} cannot work: {'; '.join(found)}", "Correct the config or the selector."
            )
        return definitions[name]


def _invalid(node: GpuNode, problem: str, remedy: str) -> NodeResult:
    message = f"{problem[0].upper()}{problem[1:]}."
    return NodeResult(
        Status.BLOCKED, problem, Finding("mig-layout-invalid", Severity.ERROR, node.name, message, remedy)
    )


def _may_have_old_file(node: GpuNode, manager: Pod) -> bool:
    """A running pod gets an edited ConfigMap only after a minute or so, and nothing shows when."""
    name = custom_config_map(node.operator) if node.operator else None
    files = node.operator.config_maps.get(name) if node.operator and name else None
    return files is not None and (name not in manager.config_maps or manager.created <= files.last_written)
