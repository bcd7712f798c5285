"""Moving a node from one NVIDIADriver to another, which replaces its driver pod."""

from __future__ import annotations

import hashlib
import json

from ..._config.pool_options import PoolDriver
from ..._gpu.drivers.objects import (
    LABEL,
    declaration_of,
    fallback_object,
    foreign_objects,
    gets_operators_driver,
    is_ours,
    object_of_pool,
    owner_of,
    selects,
    spec_of,
)
from ..._gpu.drivers.versions import DriverTarget
from ..._gpu.fleet import GpuNode
from ..._gpu.labels import DRIVER_OWNER
from ..._kube.objects import Document, Json


def destination(node: GpuNode, declared: PoolDriver | None) -> Document | None:
    """Return the NVIDIADriver that the node has to move to, or None if it stays where it is.

    A node that someone else's object selects always stays, because our label would make two objects select it.
    """
    operator = node.operator
    if declared is None or not operator or not operator.uses_driver_objects or not gets_operators_driver(node.node):
        return None
    owner = operator.driver_named(owner_of(node) or "")
    if owner is None or any(selects(driver, node.node) for driver in foreign_objects(operator)):
        return None
    if declared.fields and (own := object_of_pool(operator, declared.pool)):
        return own if own.name != owner.name else None
    goes_back = is_ours(owner) and not (declared.fields and declaration_of(owner).fields)
    return fallback_object(operator) if goes_back else None


def target_in(driver: Document) -> DriverTarget:
    """Return the target of a move. An object without nodes has no DaemonSet, so its spec stands in for a revision."""
    spec = spec_of(driver)
    digest = hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:8]
    return DriverTarget(str(spec.get("version")), f"to-{driver.name}-{digest}")


def moving_patch(node: GpuNode, name: str) -> Json | None:
    """Return the patch that moves the node to this object, or None if that has been done.

    The operator does not notice a new label alone, but does notice that its own is gone.
    """
    driver = node.operator.driver_named(name) if node.operator else None
    label = name if driver and is_ours(driver) else None
    if node.labels.get(LABEL) == label and node.labels.get(DRIVER_OWNER) in (None, name):
        return None
    return {"metadata": {"labels": {LABEL: label, DRIVER_OWNER: None}}}
