"""gpu_node_drain with `state: uncordoned`. Verifies nodes and returns them, with their MIG layout if asked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..._cluster.context import Context
from ..._cluster.snapshot import read_fleet
from ..._common.outcome import Finding, Severity
from ..._config.rollout_options import DrainOptions
from ..._config.settings import NodeSettings
from ..._config.targets import Targets
from ..._gpu.drivers.versions import time_to_working
from ..._gpu.fleet import GpuNode
from ..._gpu.labels import MIG_CONFIG
from ..._rollout.deletions import DeletionAllowance
from ..._rollout.engine import roll
from ..._rollout.model import ReturnRequest
from ..._rollout.stored.record import readable_record
from ..._rollout.work import Rollout
from ..mig.work import MigWork


def run(
    context: Context, params: Mapping[str, Any], targets: Targets, reason: str, deletions: DeletionAllowance
) -> None:
    fleet, only_hold = read_fleet(context), reason if params["keep_other_holds"] else None
    context.outcome.note(*targets.selection_gaps(fleet.nodes))
    settings, returns = {}, {}
    for name, own in targets.resolve(fleet.nodes).items():
        node, record = fleet.gpu_node(name), readable_record(fleet.nodes[name])
        settings[name], returns[name] = for_restoring(own, node), request_for(node, own, params, only_hold)
        if only_hold and not context.check_mode and not (record and only_hold in record.holds):
            message = f"It was not held for {only_hold}; someone may have returned it early."
            remedy = "Check the reason, and its GPUs."
            context.outcome.note(Finding("hold-not-found", Severity.WARNING, name, message, remedy))
    layouts = MigWork(settings if params["restore_mig"] else {}, context.reader.mig_managers)
    roll(context, Rollout([layouts], settings, fleet.now, deletions, returns), fleet)


def request_for(node: GpuNode, own: NodeSettings, params: Mapping[str, Any], only_hold: str | None) -> ReturnRequest:
    """Return what is asked for one node. A hold that is set later, as by the playbook cordon, is not lifted.

    Someone else's cordon that has been lifted is not put back, except by the maintenance whose own reboot lifted it.
    """
    record = readable_record(node.node)
    return ReturnRequest(
        holds=(only_hold,) if only_hold else record.holds if record else (),
        lifts_any_cordon=params["lift_any_cordon"],
        forgets_foreign_cordon=not node.node.cordoned and not only_hold,
        expects_others=bool(only_hold),
        verify=params["verify"] and not (record and record.is_reservation),  # nothing has been done to such a node
        timeout=own.rollout.node_timeout or time_to_working(node),
    )


def for_restoring(own: NodeSettings, node: GpuNode) -> NodeSettings:
    """Return the settings under which a node gets back the layout that its label selects.

    A person has worked on the node, and it is out of service already, so earlier failures and windows do not apply.
    But returning a node is no consent to evict from it.
    """
    rollout = replace(
        own.rollout, retry_own=True, start_within=None, start_before=None, is_named=True, drain=DrainOptions()
    )
    return replace(own, mig_config=node.labels.get(MIG_CONFIG), rollout=rollout, undecided=())
