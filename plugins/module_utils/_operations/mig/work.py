"""mig_config_apply."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._cluster.context import Context
from ..._cluster.mig_managers import MigManagers
from ..._cluster.snapshot import read_fleet
from ..._common.codes import Code
from ..._common.errors import InputError
from ..._common.outcome import OK, Change, NodeResult, Outcome, Status
from ..._common.stored import UnreadableFormat
from ..._common.text import pairs
from ..._config.rollout_options import RolloutOptions
from ..._config.settings import NodeSettings
from ..._config.targets import Targets
from ..._gpu.diagnosis import causes
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.driver import time_to_working
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import MIG_CONFIG, MIG_STATE, PRODUCT
from ..._gpu.mig import applied, manager
from ..._gpu.mig.config import fingerprint
from ..._gpu.mig.layout import expected_resources, has_selected_layout, selected_definition
from ..._gpu.mig.request import MigRequest, has_gpu_labels, request_for
from ..._gpu.mig.sources import OUR_CONFIG_MAP, custom_config_map, manager_setting
from ..._gpu.operands import Operand
from ..._rollout.engine import roll
from ..._rollout.record import readable_record
from ..._rollout.work import Hands, Need, NodeFailure
from . import methods as mig_methods

NODE_TIMEOUT = 900
# A restarting plugin, a broken driver or one unhealthy device is not cured by a drain.
CURED_BY_REAPPLYING = (causes.MIG_DRIFT, causes.MIG_STUCK, causes.NO_GPUS)
NO_BAR_TO_A_NEW_LAYOUT = (
    *CURED_BY_REAPPLYING,
    causes.MIG_REBOOT_NEEDED,
    causes.OPERAND_NOT_READY,
    causes.PLUGIN_OUTDATED,
)


def run(context: Context, params: Mapping[str, Any]) -> None:
    targets = Targets.parse({**params, "mig_config": params["config"], "mig_method": params["method"]})
    if not targets.declared("mig_config"):
        raise InputError("config: name one, here or as mig_config in a pool.")
    fleet = read_fleet(context.client)
    work = MigWork(targets.resolve(fleet.nodes), context.reader.mig_managers)
    checked = work.check(fleet)
    context.outcome.note(*targets.gaps(fleet.nodes))
    context.outcome.absorb(checked)
    if not checked.errors:
        roll(context, work, work.rollouts, fleet, started=params.get("started_at") or fleet.now)


class MigWork:
    name = "mig"

    def __init__(self, settings: Mapping[str, NodeSettings], managers: MigManagers) -> None:
        self._settings = {name: own for name, own in settings.items() if own.mig_config}
        self._managers = managers
        self._asked_for: dict[str, str] = {}  # the entry, by node
        self.rollouts: dict[str, RolloutOptions] = {name: own.rollout for name, own in self._settings.items()}

    def check(self, fleet: Fleet) -> Outcome:
        """A config that cannot work on one of its nodes is a mistake in the request, so no node is touched."""
        outcome = Outcome()
        for name in self._settings:
            request = self._request(fleet.gpu_node(name))
            if isinstance(request, MigRequest):
                outcome.note(*request.warnings)
            elif request.finding:
                outcome.add(name, request)
        return outcome

    def assess(self, node: GpuNode, diagnosis: Diagnosis | None) -> Need | NodeResult:
        request = self._request(node)
        if isinstance(request, NodeResult):
            return request
        try:
            applied.read_note(node.node)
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
        if hang := self._hang(node, fresh_for=float("inf")):
            return NodeResult.of(Status.BLOCKED, Code.MIG_UNAVAILABLE, f"{hang}; {causes.USE_EXEC}", hang.finding)
        return self._need(node, request, is_selected)

    def apply(self, hands: Hands) -> None:
        node = mig_methods.clear_up_after_manager(hands)
        request = self._request(node)
        if (
            isinstance(request, MigRequest)
            and node.labels.get(MIG_CONFIG) != request.entry
            and not has_gpu_labels(node)
        ):
            # Paused operands took the labels with them, and a new layout is never applied unchecked.
            node = hands.wait(lambda now: None if has_gpu_labels(now) else "its GPU labels have not arrived")
            request = self._request(node)
        if isinstance(request, NodeResult):
            raise NodeFailure(request.reason, request.finding)
        self._asked_for[node.name] = request.entry
        if self._uses_exec(node):
            mig_methods.by_exec(hands, node, self._managers, request.entry)
        else:
            mig_methods.by_label(hands, node, request.entry)

    def missing(self, node: GpuNode, diagnosis: Diagnosis | None) -> str | None:
        state = node.labels.get(MIG_STATE)
        if node.labels.get(MIG_CONFIG) != self._asked_for[node.name]:
            raise NodeFailure(f"someone else changed the label {MIG_CONFIG} to {node.labels.get(MIG_CONFIG)}")
        if state == "failed":
            raise self._managers_failure(node)
        if state is None and (hang := self._hang(node)):
            raise NodeFailure(f"{hang}; {causes.USE_EXEC}", hang.finding)
        if (
            state is None
            and (log := self._managers.log(node)).is_idle
            and log.error
            and log.config == self._asked_for[node.name]
        ):
            raise NodeFailure(f'the MIG manager gave up before it set a state: "{log.error}"')
        if diagnosis and (
            diagnosis.cause is causes.MIG_STUCK or (state == "success" and diagnosis.cause is causes.MIG_DRIFT)
        ):
            raise NodeFailure(str(diagnosis), diagnosis.finding)
        if state != "success":
            return f"the MIG manager {f'reports {state}' if state else 'has not answered'}"
        return f"it offers {pairs(node.resources)}" if has_selected_layout(node) is False else None

    def conclude(self, hands: Hands, node: GpuNode) -> None:
        if definition := selected_definition(node):
            hands.patch_node({"metadata": {"annotations": applied.note_of(node, definition)}})

    def _request(self, node: GpuNode) -> MigRequest | NodeResult:
        return request_for(node, str(self._settings[node.name].mig_config))

    def _uses_exec(self, node: GpuNode) -> bool:
        return self._settings[node.name].mig_method == "exec"

    def _was_edited_unseen(self, node: GpuNode, request: MigRequest) -> bool:
        """Under `single`, 14 devices are two GPUs in sevens or seven in twos. With no note of ours, ask mig-parted."""
        name = custom_config_map(node.operator) if node.operator else None
        files = node.operator.config_maps.get(name) if node.operator and name and name != OUR_CONFIG_MAP else None
        plugin, is_ambiguous = (
            node.pod(Operand.PLUGIN),
            "-MIG-" in node.labels[PRODUCT] and not applied.noted_layout(node.node),
        )
        if not (is_ambiguous and files and plugin):
            return False
        return files.last_written >= plugin.created and self._managers.has_lost(node, request.entry)

    def _may_proceed(self, node: GpuNode, diagnosis: Diagnosis, request: MigRequest, is_selected: bool) -> bool:
        if diagnosis.cause in (CURED_BY_REAPPLYING if is_selected else NO_BAR_TO_A_NEW_LAYOUT):
            return True
        pod = node.pod(Operand.MIG_MANAGER)
        if diagnosis.cause not in (causes.OPERAND_STARTING, causes.OPERAND_NOT_READY) or not (pod and pod.ready):
            return False
        if not is_selected:  # what an interrupted run left is not worth waiting for
            return bool((record := readable_record(node.node)) and record.work == self.name and record.applied)
        # The resources cannot yet tell a lost layout from a plugin that is starting, but mig-parted can.
        can_ask = self._uses_exec(node) and has_selected_layout(node) is False
        return can_ask and self._managers.has_lost(node, request.entry)

    def _hang(self, node: GpuNode, **freshness: float) -> Diagnosis | None:
        if self._uses_exec(node):
            return None
        if version := manager.is_bound_to_hang(node):
            return causes.MIG_MANAGER_HUNG.on(node, f"MIG manager {version} hangs on Talos, which has no systemd.")
        log = self._managers.log(node, **freshness)
        if log.lacks_systemd:
            return causes.MIG_MANAGER_HUNG.on(node, f'Its MIG manager needs systemd, and logged "{log.error}".')
        if log.is_hung:
            return causes.MIG_MANAGER_HUNG.on(node, f'The log of its MIG manager stops at "{manager.STARTED}".')
        return None

    def _managers_failure(self, node: GpuNode) -> NodeFailure:
        log, pod = self._managers.log(node, fresh_for=0), node.pod(Operand.MIG_MANAGER)
        said = f': "{log.error}"' if log.error else f"; read the log of {pod.name if pod else 'its pod'}"
        cause = f"the MIG manager reports failed{said}"
        if log.needs_reboot:
            diagnosis = causes.MIG_REBOOT_NEEDED.on(node, f"The new MIG mode needs a reboot, and {cause}.")
            return NodeFailure(str(diagnosis), diagnosis.finding)
        return NodeFailure(cause)

    def _need(self, node: GpuNode, request: MigRequest, is_selected: bool) -> Need:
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
        return Need(
            goal=f"MIG config {request.name} ({fingerprint(request.definition)})" + " by exec" * self._uses_exec(node),
            summary=f"MIG config {request.name} {'restored' if is_selected and not is_edit else 'applied'}",
            change=Change(f"node {node.name}", before, after),
            timeout=NODE_TIMEOUT + (time_to_working(node) if may_reboot else 0),
            is_repair=(is_selected and not is_edit) or not node.resources,
            uses_exec=self._uses_exec(node),
        )


def _is_converged(node: GpuNode, request: MigRequest) -> bool:
    in_place = has_selected_layout(node)
    if in_place is None:  # the resources cannot be predicted, which leaves only the manager's word
        in_place = (
            bool(node.resources) and node.labels.get(MIG_STATE) == "success" and not applied.has_lost_devices(node)
        )
    return in_place and not applied.was_redefined(node, request.definition)
