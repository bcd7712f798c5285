"""Creates Events on Nodes, which `kubectl describe node` shows."""

from __future__ import annotations

import time

from ..._common.text import shortened
from ..._common.times import format_timestamp
from ..objects import Node
from .client import FIELD_MANAGER, Client
from .resources import EVENTS

NAMESPACE = "default"  # Events about cluster-scoped objects are stored here


def record_event(client: Client, node: Node, reason: str, message: str, is_warning: bool) -> None:
    """Create an Event on the node. We choose the Event's name, so that a retried request creates no second Event."""
    now = format_timestamp(client.now())
    event = {
        "metadata": {"name": f"{node.name[:230].rstrip('.-')}.{time.time_ns():x}"},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid},
        "type": "Warning" if is_warning else "Normal",
        "reason": reason,
        "message": shortened(message, 1000),
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    client.create(EVENTS, event, NAMESPACE)
