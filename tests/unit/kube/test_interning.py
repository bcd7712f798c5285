"""What keeps a large fleet, and a long watch, within their memory."""

from plugins.module_utils._kube import interning
from tests.unit.builders import node, pod


def test_pods_share_what_they_have_alike_and_nothing_else(monkeypatch):
    monkeypatch.setattr(interning, "_known", {})
    first, second, other = (pod(tolerations=[{"key": key}]) for key in "aab")
    assert first.tolerations is second.tolerations
    assert other.tolerations == [{"key": "b"}]


def test_nodes_that_come_and_go_are_not_remembered_for_ever():
    for number in range(3 * interning.MOST):
        node(labels={"kubernetes.io/hostname": f"node-{number}"})
    assert len(interning._known) <= interning.MOST
