"""Changing a node's MIG layout through the engine."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ..._cluster.mig_managers import MigManagers
from ..._common.codes import Code
from ..._common.outcome import OK, Change, NodeResult, Outcome, Status
from ..._common.stored import UnreadableFormat
from ..._common.text import pairs
from ..._config.settings import NodeSettings
from ..._gpu.diagnosis import causes
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.drivers.versions import time_to_working
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import MIG_CONFIG, MIG_STATE, PRODUCT, counts_mig_devices
from ..._gpu.mig import applied, manager
from ..._gpu.mig.config import fingerprint
from ..._gpu.mig.layout import expected_resources, gpu_count, has_selected_layout, selected_definition
from ..._gpu.mig.models import bare_product
from ..._gpu.mig.request import MigRequest, has_gpu_labels, request_for
from ..._gpu.mig.sources import OUR_CONFIG_MAP, custom_config_map, manager_setting
from ..._gpu.operands import Operand
from ..._rollout.goals import MIG, Goal
from ..._rollout.model import Action, Done, Fail, NodeView, Verdict, Wait
from ..._rollout.stored.record import readable_record
from ..._rollout.work import ActionFailed, ClaimedNode, Work
from . import methods as mig_methods

NODE_TIMEOUT = 900
# A restarting plugin, a broken driver or one unhealthy device is not cured by a drain.
CURED_BY_REAPPLYING = (causes.MIG_DRIFT, causes.MIG_STUCK, causes.NO_GPUS)
ALLOWING_A_NEW_LAYOUT = (
    *CURED_BY_REAPPLYING,
    causes.MIG_REBOOT_NEEDED,
    causes.OPERAND_NOT_READY,
    causes.PLUGIN_OUTDATED,
)
BY_EXEC = " by exec"


def check_requests(fleet: Fleet, settings: Mapping[str, NodeSettings]) -> Outcome:
    """Return what is wrong with the configs. One that cannot work on a node is a mistake, so no node is touched."""
    outcome = Outcome()
    for name, own in settings.items():
        request = request_for(fleet.gpu_node(name), own.mig_config) if own.mig_config else OK
        if isinstance(request, MigRequest):
            outcome.note(*request.warnings)
        elif request.findings:
            outcome.add(name, request)
    return outcome


def gpu_cohort(node: GpuNode) -> str:
    """Return the number and model of the node's GPUs. Nodes that agree on both share a canary."""
    return f"{gpu_count(node)} x {bare_product(node.labels.get(PRODUCT, ''))}"


def awaiting_manager(fleet: Fleet, settings: Mapping[str, NodeSettings]) -> Iterator[GpuNode]:
    """Yield the nodes whose manager is to apply another config. Their plans ask whether that manager hangs."""
    for name, own in settings.items():
        node = fleet.gpu_node(name)
        if own.mig_config and own.mig_method != "exec" and node.labels.get(MIG_CONFIG) != own.mig_config:
            request = request_for(node, own.mig_config)
            if isinstance(request, MigRequest) and node.labels.get(MIG_CONFIG) != request.entry:
                yield node


class MigWork(Work):
    """Applies each node's declared MIG config, and applies it again where the layout was lost or edited."""

    kind = MIG
    cures = (causes.MIG_DRIFT, causes.MIG_STUCK, causes.MIG_REBOOT_NEEDED, causes.PLUGIN_OUTDATED)

    def __init__(self, settings: Mapping[str, NodeSettings], managers: MigManagers) -> None:
        self._settings = {name: own for name, own in settings.items() if own.mig_config}
        self._managers = managers

    def plan(self, node: NodeView) -> Action | NodeResult | None:
        return self._plan(node.gpu, node.diagnosis) if node.name in self._settings else None

    def _plan(self, node: GpuNode, diagnosis: Diagnosis | None) -> Action | NodeResult:
        request = self._request(node)
        if isinstance(request, NodeResult):
            return request
        try:
            applied.read_layout_annotation(node.node)
        except UnreadableFormat as error:  # then an edited definition could pass for the one that is in place
            return NodeResult.of(Status.SKIPPED, Code.STATE_UNREADABLE, str(error))
        is_selected = node.labels.get(MIG_CONFIG) == request.entry
        is_stuck = diagnosis is not None and diagnosis.cause is causes.MIG_STUCK
        if not is_stuck and not has_gpu_labels(node):
            return NodeResult.of(
                Status.SKIPPED, Code.LABELS_AWAITED, f"MIG config {request.name} is waiting for the node's GPU labels"
            )
        if is_selected and not is_stuck and _is_converged(node, request) and not self._was_edited_unseen(node, request):
            return OK
        if diagnosis and not self._may_proceed(node, diagnosis, request, is_selected):
            if diagnosis.cause is causes.MIG_REBOOT_NEEDED:
                return NodeResult.of(Status.BLOCKED, Code.NODE_UNHEALTHY, str(diagnosis), diagnosis.finding)
            return NodeResult.of(
                Status.SKIPPED, Code.NODE_UNHEALTHY, f"MIG config {request.name} has to wait ({diagnosis})"
            )
        if not node.expects(Operand.MIG_MANAGER) or not (node.resources or is_stuck or node.expects(Operand.PLUGIN)):
            return NodeResult.of(
                Status.SKIPPED,
                Code.MIG_UNAVAILABLE,
                f"MIG config {request.name} needs a MIG manager and a device plugin",
            )
        if not self._uses_exec(node) and (hang := self._hang(node, fresh_for=float("inf"))):
            return NodeResult.of(Status.BLOCKED, Code.MIG_UNAVAILABLE, f"{hang}; {causes.USE_EXEC}", hang.finding)
        return self._action(node, request, is_selected)

    def is_current(self, action: Action, node: NodeView) -> bool:
        request = self._request(node.gpu)
        if isinstance(request, NodeResult):
            return False
        # Without its GPU labels, a node's request cannot tell that an earlier entry lays its GPUs out alike.
        return not has_gpu_labels(node.gpu) or self._target(node.gpu, request) == action.goal.target

    def perform(self, action: Action, claimed: ClaimedNode) -> None:
        node, entry = mig_methods.clean_up_after_manager(claimed), action.args["entry"]
        if node.labels.get(MIG_CONFIG) != entry and not has_gpu_labels(node):
            # Paused operands took the labels with them, and a new layout is never applied unchecked.
            node = claimed.wait(lambda now: None if has_gpu_labels(now) else "its GPU labels have not arrived")
        if isinstance(request := self._request(node), NodeResult):
            raise ActionFailed(request.reason or "it cannot do MIG", *request.findings)
        if action.uses_exec:
            mig_methods.by_exec(claimed, node, self._managers, entry)
        else:
            mig_methods.by_label(claimed, node, entry)

    def check(self, action: Action, node: NodeView) -> Verdict:
        return self._check(action, node.gpu, node.diagnosis)

    def _check(self, action: Action, node: GpuNode, diagnosis: Diagnosis | None) -> Verdict:
        entry = action.args["entry"]
        state, cause = node.labels.get(MIG_STATE), diagnosis.cause if diagnosis else None
        if node.labels.get(MIG_CONFIG) != entry:
            return Fail(f"someone else changed the label {MIG_CONFIG} to {node.labels.get(MIG_CONFIG)}")
        if state == "failed":
            return self._managers_failure(node)
        if state is None and not action.uses_exec and (hang := self._hang(node)):
            return Fail(f"{hang}; {causes.USE_EXEC}", hang.finding)
        if state is None and (log := self._managers.log(node)).is_idle and log.error and log.config == entry:
            return Fail(f'the MIG manager gave up before it set a state: "{log.error}"')
        if diagnosis and (cause is causes.MIG_STUCK or (state == "success" and cause is causes.MIG_DRIFT)):
            return Fail(str(diagnosis), diagnosis.finding)
        if state != "success":
            return Wait(f"the MIG manager {f'reports {state}' if state else 'has not answered'}")
        return Wait(f"it offers {pairs(node.resources)}") if has_selected_layout(node) is False else Done()

    def resume(self, goal: Goal, node: NodeView) -> Action | None:
        """Return the action that checks the manager's answer, since two layouts can offer the same resources."""
        args, change = {"entry": node.gpu.labels.get(MIG_CONFIG)}, Change(f"node {node.name}", {}, {})
        return Action(
            goal, Code.MIG_APPLIED, str(goal), change, NODE_TIMEOUT, args, uses_exec=goal.target.endswith(BY_EXEC)
        )

    def annotations(self, node: NodeView) -> dict[str, str]:
        definition = selected_definition(node.gpu)
        return applied.layout_annotation(node.gpu, definition) if definition else {}

    def _request(self, node: GpuNode) -> MigRequest | NodeResult:
        return request_for(node, str(self._settings[node.name].mig_config))

    def _uses_exec(self, node: GpuNode) -> bool:
        return self._settings[node.name].mig_method == "exec"

    def _was_edited_unseen(self, node: GpuNode, request: MigRequest) -> bool:
        """Return whether the definition was edited in a way that the node's resources cannot show.

        Under the strategy `single`, 14 devices may be two GPUs with seven slices each, or seven GPUs with two. Unless
        our annotation records the layout, mig-parted is asked.
        """
        name = custom_config_map(node.operator) if node.operator else None
        files = node.operator.config_maps.get(name) if node.operator and name and name != OUR_CONFIG_MAP else None
        plugin = node.pod(Operand.PLUGIN)
        is_ambiguous = counts_mig_devices(node.node) and not applied.recorded_layout(node.node)
        if not (is_ambiguous and files and plugin):
            return False
        return files.last_written >= plugin.created and self._managers.has_lost(node, request.entry)

    def _may_proceed(self, node: GpuNode, diagnosis: Diagnosis, request: MigRequest, is_selected: bool) -> bool:
        """Return whether the config may be applied although the node has this diagnosis."""
        if diagnosis.cause in (CURED_BY_REAPPLYING if is_selected else ALLOWING_A_NEW_LAYOUT):
            return True
        pod = node.pod(Operand.MIG_MANAGER)
        if diagnosis.cause not in (causes.OPERAND_STARTING, causes.OPERAND_NOT_READY) or not (pod and pod.ready):
            return False
        if not is_selected:  # what an interrupted run left is not worth waiting for
            return bool((record := readable_record(node.node)) and MIG in record.unverified)
        # The resources cannot yet tell a lost layout from a plugin that is starting, but mig-parted can.
        can_ask = self._uses_exec(node) and has_selected_layout(node) is False
        return can_ask and self._managers.has_lost(node, request.entry)

    def _hang(self, node: GpuNode, **freshness: float) -> Diagnosis | None:
        """Return the diagnosis of a MIG manager that hangs, or will hang once it gets a new label."""
        if version := manager.will_hang(node):
            return causes.MIG_MANAGER_HUNG.on(node, f"MIG manager {version} hangs on Talos, which has no systemd.")
        log = self._managers.log(node, **freshness)
        if log.lacks_systemd:
            return causes.MIG_MANAGER_HUNG.on(node, f'Its MIG manager needs systemd, and logged "{log.error}".')
        if log.is_hung:
            return causes.MIG_MANAGER_HUNG.on(node, f'The log of its MIG manager stops at "{manager.STARTED}".')
        return None

    def _managers_failure(self, node: GpuNode) -> Fail:
        log, pod = self._managers.log(node, fresh_for=0), node.pod(Operand.MIG_MANAGER)
        said = f': "{log.error}"' if log.error else f"; read the log of {pod.name if pod else 'its pod'}"
        cause = f"the MIG manager reports failed{said}"
        if log.needs_reboot:
            diagnosis = causes.MIG_REBOOT_NEEDED.on(node, f"The new MIG mode needs a reboot, and {cause}.")
            return Fail(str(diagnosis), diagnosis.finding)
        return Fail(cause)

    def _target(self, node: GpuNode, request: MigRequest) -> str:
        """Return the goal's target. It names the method, because exec may work where a hung manager has failed."""
        return f"{request.name} ({fingerprint(request.definition)})" + (BY_EXEC if self._uses_exec(node) else "")

    def _action(self, node: GpuNode, request: MigRequest, is_selected: bool) -> Action:
        expected = expected_resources(node, request.definition)
        before = {"mig config": node.labels.get(MIG_CONFIG), "resources": node.resources}
        after: dict[str, Any] = {
            "mig config": request.entry,
            "resources": "not known yet" if expected is None else expected,
        }
        if expected == node.resources:
            after["gpus"] = applied.layout_of(node, request.definition)
        may_reboot = node.operator is not None and manager_setting(node.operator, "WITH_REBOOT") == "true"
        is_edit = is_selected and applied.was_redefined(node, request.definition)
        return Action(
            goal=Goal(MIG, self._target(node, request), cohort=gpu_cohort(node)),
            code=Code.MIG_APPLIED,
            args={"entry": request.entry},
            summary=f"MIG config {request.name} {'restored' if is_selected and not is_edit else 'applied'}",
            change=Change(f"node {node.name}", before, after),
            timeout=NODE_TIMEOUT + (time_to_working(node) if may_reboot else 0),
            is_repair=(is_selected and not is_edit) or not node.resources,
            uses_exec=self._uses_exec(node),
        )


def _is_converged(node: GpuNode, request: MigRequest) -> bool:
    in_place = has_selected_layout(node)
    if in_place is None:  # the resources cannot be predicted, so the manager's state has to be trusted
        in_place = (
            bool(node.resources) and node.labels.get(MIG_STATE) == "success" and not applied.has_lost_devices(node)
        )
    return in_place and not applied.was_redefined(node, request.definition)
