"""Installing, updating and removing the policy that taints nodes at birth."""

from __future__ import annotations

from dataclasses import dataclass

from .._common.outcome import Change, Finding, Outcome, Severity
from .._common.stored import PREFIX
from .._common.text import listed
from .._gpu.fleet import Fleet
from .._gpu.operands import is_essential
from .._gpu.tolerations import not_tolerated
from .._kube.client import Client
from .._kube.objects import Document, Json, parse_document
from .._kube.resources import Resource
from .._kube.taints import is_tolerated
from .admission_policy import BINDING_SPEC, POLICY_NAME, policy_spec
from .targets import Targets

GROUP, VERSIONS = "admissionregistration.k8s.io", ("v1", "v1beta1", "v1alpha1")
POLICIES, BINDINGS = "mutatingadmissionpolicies", "mutatingadmissionpolicybindings"
ANY_NODE = {"kubernetes.io/os", "kubernetes.io/arch"}
SUMMARY = PREFIX + "declared-taints"  # for people, and for the diff


@dataclass(frozen=True)
class Write:
    resource: Resource[Document]
    live: Document | None
    spec: Json | None  # None deletes it
    summary: str

    def apply(self, client: Client) -> None:
        body = {"metadata": {"name": POLICY_NAME, "annotations": {SUMMARY: self.summary}}, "spec": self.spec}
        if self.live is None:
            client.create(self.resource, body)
        elif self.spec is None:
            client.delete(self.resource, self.live)
        else:
            client.update(self.resource, self.live, lambda _: body)


def predict(client: Client, fleet: Fleet, targets: Targets, wanted: bool | None) -> tuple[Outcome, list[Write]]:
    outcome = Outcome()
    # A run that is limited to some nodes by name says nothing about the nodes to come.
    if wanted is None or (wanted and targets.selection.names is not None):
        return outcome, []
    versions = (f"{GROUP}/{version}" for version in VERSIONS)
    served = next((version for version in versions if client.serves(Resource(version, POLICIES, parse_document))), None)
    if served is None:
        if wanted:
            message = "This cluster does not serve MutatingAdmissionPolicy, so new nodes are not born tainted."
            remedy = "Set the taint in the node pool's own settings, or run gpu_node_taint with watch."
            outcome.note(Finding("admission-not-served", Severity.WARNING, "taint_at_admission", message, remedy))
        return outcome, []
    spec, summary = policy_spec(targets) if wanted else None, listed(sorted(set(map(str, targets.taints))), 50)
    writes = []
    for plural, desired in ((POLICIES, spec), (BINDINGS, spec and BINDING_SPEC)):
        resource = Resource(served, plural, parse_document)
        live = client.get(resource, POLICY_NAME)
        is_current = live and desired and all(live.body["spec"].get(key) == value for key, value in desired.items())
        if (live or desired) and not is_current:
            writes.append(Write(resource, live, desired, summary))
    if writes:
        outcome.changed = True
        was = next((write.live.annotations.get(SUMMARY) for write in writes if write.live), None)
        after = {"taints": summary, **({"pools": "changed"} if was == summary else {})} if spec else {}
        outcome.diff.append(Change(f"admission policy {POLICY_NAME}", {"taints": was} if was else {}, after))
    if writes and spec:
        _check_tolerations(outcome, fleet, targets)
    return outcome, writes


def _check_tolerations(outcome: Outcome, fleet: Fleet, targets: Targets) -> None:
    """There may be no node to test against yet, so test the GPU stack and whatever runs on every node."""
    relevant = [
        ds for ds in fleet.daemonsets if is_essential(ds) or set(ds.pod_spec.get("nodeSelector") or ()) <= ANY_NODE
    ]
    for options in (targets.defaults, *({**targets.defaults, **pool.overrides} for pool in targets.pools)):
        check = options.get("toleration_check", "fail")
        for taint in options.get("taints", ()) if check != "skip" else ():
            if kept_off := [ds for ds in relevant if not is_tolerated(taint, ds.tolerations)]:
                severity = Severity.ERROR if check == "fail" and any(map(is_essential, kept_off)) else Severity.WARNING
                outcome.note(not_tolerated(taint, severity, kept_off, targets.taints, fleet.operator))
