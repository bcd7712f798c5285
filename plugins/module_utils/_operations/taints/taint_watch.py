"""Implements gpu_node_taint's option `watch`: finds the nodes whose taints may need to be checked again."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Callable

from ..._cluster.context import Context
from ..._gpu.fleet import Fleet
from ..._kube.api.client import EVERYTHING
from ..._kube.api.mirror import Changes, Mirror
from ..._kube.api.resources import DAEMONSETS, NODES
from ..._kube.objects import Node

RETRY_EVERY = 10


def _relevant_fields(node: Node) -> object:
    """Return the fields of a node that its taints depend on. A heartbeat changes none of them, so causes no request."""
    return node.uid, node.labels, node.taints, sorted(node.capacity)


def changed_nodes(
    context: Context, since: Fleet, seconds: float, unfinished: Callable[[], set[str]]
) -> Iterator[tuple[Fleet, set[str]]]:
    """Yield a fleet of the nodes that are new, changed or due for a retry, and the names of the deleted nodes."""
    deadline, retried, changes = time.monotonic() + seconds, time.monotonic(), Changes()
    seen = {name: _relevant_fields(node) for name, node in since.nodes.items()}
    tolerations = {daemonset.key: daemonset.tolerations for daemonset in since.daemonsets}
    with ExitStack() as stack:
        nodes = stack.enter_context(closing(Mirror(context.client, NODES, EVERYTHING, changes)))
        daemonsets = stack.enter_context(closing(Mirror(context.client, DAEMONSETS, EVERYTHING, changes)))
        while not context.abandoned() and (left := deadline - time.monotonic()) > 0:
            count, live, current = changes.count, daemonsets.all(), list(map(since.completed, nodes.all()))
            present = {node.name: _relevant_fields(node) for node in current}
            due = {name for name, state in present.items() if seen.get(name) != state}
            earlier, tolerations = tolerations, {daemonset.key: daemonset.tolerations for daemonset in live}
            if tolerations != earlier or time.monotonic() - retried > RETRY_EVERY:
                due, retried = due | unfinished(), time.monotonic()
            changed, gone = {node.name: node for node in current if node.name in due}, seen.keys() - present.keys()
            seen = present
            if changed or gone:
                yield Fleet(changed, context.client.now(), live, since.operator), gone
            changes.wait_for_change_after(count, left)
