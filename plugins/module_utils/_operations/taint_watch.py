"""gpu_node_taint's `watch`: noticing the nodes whose taints may need another look."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing

from .._cluster.context import Context
from .._gpu.fleet import Fleet
from .._kube.client import EVERYTHING
from .._kube.mirror import Changes, Mirror
from .._kube.objects import Node
from .._kube.resources import DAEMONSETS, NODES


def _what_matters(node: Node) -> object:
    """A heartbeat changes none of this, and so causes no request."""
    return node.uid, node.labels, node.taints, sorted(node.capacity)


def changed_nodes(context: Context, since: Fleet, seconds: float) -> Iterator[Fleet]:
    """Yield fleets of just the nodes that are new or changed, or of all after a DaemonSet's tolerations change."""
    deadline, changes = time.monotonic() + seconds, Changes()
    seen = {name: _what_matters(node) for name, node in since.nodes.items()}
    tolerations = {daemonset.key: daemonset.tolerations for daemonset in since.daemonsets}
    with ExitStack() as stack:
        nodes = stack.enter_context(closing(Mirror(context.client, NODES, EVERYTHING, changes)))
        daemonsets = stack.enter_context(closing(Mirror(context.client, DAEMONSETS, EVERYTHING, changes)))
        while not context.abandoned() and (left := deadline - time.monotonic()) > 0:
            count, live, current = changes.count, daemonsets.all(), nodes.all()
            if tolerations != (tolerations := {daemonset.key: daemonset.tolerations for daemonset in live}):
                seen = {}
            changed = {node.name: node for node in current if seen.get(node.name) != _what_matters(node)}
            seen = {node.name: _what_matters(node) for node in current}
            if changed:
                yield Fleet(changed, context.client.now(), live)
            changes.pause_until_beyond(count, left)
