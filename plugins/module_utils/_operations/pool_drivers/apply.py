"""Writes the pools' NVIDIADriver objects."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ..._cluster.context import Context
from ..._cluster.settling import await_new_templates, read_after_propagation
from ..._cluster.snapshot import NVIDIA_DRIVERS, read_fleet
from ..._common.errors import FleetError
from ..._common.outcome import Finding, Severity
from ..._common.text import listed
from ..._gpu.drivers.objects import LABEL, declaration_of, has_unheeded_label, nodes_of, our_objects, spec_of
from ..._gpu.fleet import Fleet
from ..._gpu.values.drift import differing_fields
from ..._kube.api.client import Scope
from ..._kube.api.errors import unless_forbidden
from ..._kube.api.permissions import allowing, missing_permissions
from ..._kube.api.resources import DAEMONSETS, NODES
from ..._kube.objects import Json, Node
from ..._rollout.stored.ledger import StateStore
from ..._rollout.stored.record import readable_record
from .plan import ObjectsPlan, plan_objects
from .request import DriverRequest
from .specs import ObjectWrite, comparable


def require_permissions(context: Context, plan: ObjectsPlan) -> None:
    verbs = {"delete" if write.spec is None else "patch" if write.live else "create" for write in plan.writes}
    if verbs and (missing := missing_permissions(context.client, allowing(" ".join(verbs), NVIDIA_DRIVERS))):
        raise FleetError(
            f"Not allowed to {listed(map(str, missing))}, so nothing was changed; grant that to this identity, "
            "or change a pool's driver with the identity that runs Helm."
        )


def carry_out(context: Context, request: DriverRequest, plan: ObjectsPlan) -> None:
    """Make the plan's writes, in an order that replaces no working driver pod."""
    for rejection in plan.rejections:  # first, in case this run is killed before the object has its earlier version
        StateStore(context.client).reject(rejection)
    remove_unheeded_labels(context, plan)
    namespace = plan.fleet.operator_namespace
    before = context.client.list(DAEMONSETS, Scope(namespace)) if namespace and plan.writes else ()
    # Retired objects come first, so that a killed run leaves no pool with two current ones.
    for write in sorted(plan.writes, key=lambda write: write.declaration.fields is not None):
        if request.is_first_install and write.live is None:
            _label(context, _unused_members(context, request, write, plan.fleet), write.name)
        if write.live and write.spec:  # a selector that was edited by hand may have brought it nodes without our label
            _label(context, [node.node for node in nodes_of(write.name, plan.fleet)], write.name)
        _write(context, write)
        context.outcome.changed = True
    changing = {write.name for write in plan.writes if write.changes_pods}
    await_new_templates(context, [daemonset for daemonset in before if daemonset.controller_name in changing])


def remove_unheeded_labels(context: Context, plan: ObjectsPlan) -> None:
    """Take our label off the nodes that have not moved, ahead of any change that would make the operator act on it."""
    for name in plan.mislabelled:
        context.client.update(NODES, plan.fleet.nodes[name], _without_unheeded_label)
        context.outcome.changed = True


def converge_objects(context: Context, request: DriverRequest, fleet: Fleet) -> Fleet | None:
    """Plan and write the objects ahead of a rollout. Return the fleet to roll, or None if the request is refused."""
    plan = plan_objects(context, request, fleet)
    context.outcome.absorb(plan.outcome.as_refused() if plan.is_refused else replace(plan.outcome, changed=False))
    if plan.is_refused:
        return None
    if context.check_mode or not plan.outcome.changed:
        context.outcome.changed |= plan.outcome.changed
        return plan.fleet
    require_permissions(context, plan)
    carry_out(context, request, plan)
    has_failed = any(error not in plan.outcome.errors for error in context.outcome.errors)
    return None if has_failed else read_after_propagation(context)


def delete_emptied_objects(context: Context, request: DriverRequest, before: Fleet) -> None:
    """Delete the retired objects whose last node a rollout has moved away."""
    if all(declaration_of(driver).fields for driver in our_objects(before.operator)):
        return
    plan = plan_objects(context, request, read_fleet(context))
    if not plan.is_refused and all(write.spec is None for write in plan.writes):
        with unless_forbidden():  # the next plan then names the right that is missing
            carry_out(context, request, plan)
            context.outcome.diff += plan.outcome.diff


def _without_unheeded_label(node: Node) -> Json | None:
    """Return the patch that removes our label, unless the operator has acted on it meanwhile."""
    return {"metadata": {"labels": {LABEL: None}}} if has_unheeded_label(node) else None


def _unused_members(context: Context, request: DriverRequest, write: ObjectWrite, fleet: Fleet) -> list[Node]:
    """Return the pool's members that no GPU pod uses, on which a new operator can start with the pool's driver."""
    settings, pool = request.targets.resolve(fleet.nodes), write.declaration.pool
    members = [name for name, own in settings.items() if own.driver and own.driver.pool == pool]
    occupants = context.reader.occupancy.occupants_of_each(members)
    return [fleet.nodes[name] for name in members if not occupants[name].gpu_users()]


def _label(context: Context, nodes: Iterable[Node], name: str) -> None:
    """Give our label to those of the nodes that lack it, unless a run is working on them."""

    def change(node: Node) -> Json | None:
        is_taken = (record := readable_record(node)) is not None and record.in_progress and record.applied
        return None if LABEL in node.labels or is_taken else {"metadata": {"labels": {LABEL: name}}}

    for node in nodes:
        context.client.update(NODES, node, change)


def _write(context: Context, write: ObjectWrite) -> None:
    """Create, patch or delete the object, and report the fields that the API server has dropped."""
    client, written = context.client, None
    if write.live is None:
        written = client.create(NVIDIA_DRIVERS, write.as_body())
    elif write.spec is None:
        client.delete(NVIDIA_DRIVERS, write.live)
    else:
        written = client.update(NVIDIA_DRIVERS, write.live, write.as_patch)
    if written and (dropped := differing_fields(comparable(write.spec or {}), spec_of(written))):
        subject = f"NVIDIADriver {write.name}"
        message = f"The API server dropped {listed(map('.'.join, dropped))}, which this operator does not know."
        remedy = f"Correct the driver of the pool {write.declaration.pool}."
        context.outcome.note(Finding("policy-fields-dropped", Severity.ERROR, subject, message, remedy))
