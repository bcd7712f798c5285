"""Installs, tests, updates and removes the admission policy that taints nodes when they register.

An API server can store the policy and never apply it. So a Node is created as a dry run, and once the policy has
mutated that Node, an annotation on the policy records this. A converged fleet then needs no further dry run.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from ..._common.outcome import Change, Finding, Outcome, Severity
from ..._common.stored import PREFIX
from ..._common.text import listed
from ..._config.targets import Targets
from ..._gpu.drivers.objects import LABEL as DRIVER_LABEL
from ..._gpu.drivers.objects import object_of_pool
from ..._gpu.fleet import Fleet
from ..._gpu.operands import is_essential
from ..._gpu.placement.tolerations import not_tolerated
from ..._kube.api.client import Client
from ..._kube.api.errors import ApiError
from ..._kube.api.permissions import allowing, missing_permissions
from ..._kube.api.resources import NODES, Resource
from ..._kube.objects import Document, Json, parse_document
from ..._kube.taints import is_tolerated
from .admission_policy import BINDING_SPEC, POLICY_NAME, RESERVED_LABEL, TRIAL_LABEL, fingerprint_of, policy_spec

GROUP, VERSIONS = "admissionregistration.k8s.io", ("v1", "v1beta1", "v1alpha1")
POLICIES, BINDINGS = "mutatingadmissionpolicies", "mutatingadmissionpolicybindings"
ANY_NODE = {"kubernetes.io/os", "kubernetes.io/arch"}
SUMMARY = PREFIX + "declared-taints"  # an annotation for people to read, and for the diff
PROVEN = PREFIX + "proven"  # an annotation with the fingerprint of the policy that passed the dry run
TRIAL_NODE = {"metadata": {"name": "gpuops-fleet-trial", "labels": {TRIAL_LABEL: ""}}}
TO_TRY = allowing("create", NODES)
TAKES_EFFECT_WITHIN, TRY_EVERY = 30, 0.25  # seconds; an API server loads a changed policy in about one
SUBJECT, DIFF_SUBJECT = "taint_at_admission", f"admission policy {POLICY_NAME}"
ALTERNATIVES = "the taint in the node pool's own settings, or run gpu_node_taint with watch."


@dataclass(frozen=True)
class Write:
    """A pending create, update or delete of the policy or of its binding."""

    resource: Resource[Document]
    live: Document | None
    spec: Json | None  # None deletes the object
    summary: str

    def apply(self, client: Client) -> None:
        body = {"metadata": {"name": POLICY_NAME, "annotations": {SUMMARY: self.summary}}, "spec": self.spec}
        if self.live is None:
            client.create(self.resource, body)
        elif self.spec is None:
            client.delete(self.resource, self.live)
        else:
            client.update(self.resource, self.live, lambda _: body)


@dataclass(frozen=True)
class Proof:
    """Tests whether the API server applies one version of the policy, and records the result on the policy."""

    policies: Resource[Document]
    fingerprint: str

    def attempt(self, client: Client, outcome: Outcome, patience: float) -> bool:
        """Return whether the policy mutates a Node that is created as a dry run, trying for `patience` seconds.

        If it does not, a finding in the outcome says why, and what to do.
        """
        if missing_permissions(client, TO_TRY):
            if not self.policies.api_version.endswith("/v1"):  # v1 is served only where the feature is on
                remedy = "Allow it to create nodes, as the role gpuops.fleet.access does with taint_at_admission."
                outcome.note(_unproven("This identity may not create a Node as a dry run", remedy))
            return False
        deadline = time.monotonic() + patience
        try:
            while client.try_create(NODES, TRIAL_NODE).labels.get(TRIAL_LABEL) != self.fingerprint:
                if time.monotonic() >= deadline:
                    remedy = (
                        f"Start kube-apiserver with --feature-gates=MutatingAdmissionPolicy=true. Or set {ALTERNATIVES}"
                    )
                    outcome.note(_unproven("The policy did not act on a Node that was created as a dry run", remedy))
                    return False
                time.sleep(TRY_EVERY)
        except ApiError as error:
            remedy = f"Let the cluster admit a dry run of the Node gpuops-fleet-trial. Or set {ALTERNATIVES}"
            outcome.note(_unproven(f"A dry run of creating a Node failed ({error.status}: {error.detail})", remedy))
            return False
        return True

    def record(self, client: Client, is_proven: bool) -> None:
        """Set or remove the annotation which says that this version of the policy passed the test."""
        mark = self.fingerprint if is_proven else None
        patch = {"metadata": {"annotations": {PROVEN: mark}}}
        if policy := client.get(self.policies, POLICY_NAME):
            client.update(self.policies, policy, lambda now: None if now.annotations.get(PROVEN) == mark else patch)


def _unproven(why: str, remedy: str) -> Finding:
    message = f"{why}, so new nodes may not be born tainted."
    return Finding("admission-unproven", Severity.WARNING, SUBJECT, message, remedy)


@dataclass(frozen=True)
class Plan:
    """The writes that bring the policy and its binding up to date, and the test that follows them."""

    writes: list[Write] = field(default_factory=list)
    proof: Proof | None = None  # run after the writes; with no writes it has passed already, and is only recorded

    def execute(self, client: Client, outcome: Outcome) -> None:
        for write in self.writes:
            write.apply(client)
            outcome.changed = True
        if self.proof:
            self.proof.record(client, not self.writes or self.proof.attempt(client, outcome, TAKES_EFFECT_WITHIN))


def predict(client: Client, fleet: Fleet, targets: Targets, wanted: bool | None) -> tuple[Outcome, Plan]:
    """Return the predicted outcome and the plan for the policy. If `wanted` is None, the policy is left as it is."""
    outcome = Outcome()
    # A run that is limited to some nodes by name says nothing about future nodes.
    if wanted is None or (wanted and targets.selection.names is not None):
        return outcome, Plan()
    versions = (f"{GROUP}/{version}" for version in VERSIONS)
    served = next((version for version in versions if client.serves(Resource(version, POLICIES, parse_document))), None)
    if served is None:
        if wanted:
            message = "This cluster does not serve MutatingAdmissionPolicy, so new nodes are not born tainted."
            outcome.note(Finding("admission-not-served", Severity.WARNING, SUBJECT, message, f"Set {ALTERNATIVES}"))
        return outcome, Plan()
    objects = {pool.name: object_of_pool(fleet.operator, pool.name) for pool in targets.pools}
    drivers = {pool: driver.name for pool, driver in objects.items() if driver}
    spec = policy_spec(targets, drivers) if wanted else None
    declared = (label for each in targets.declared("labels") for label in each.items())
    labels = [f"label {key}={value}" for key, value in declared if not RESERVED_LABEL.match(key)]
    labels += [f"label {DRIVER_LABEL}={name}" for name in drivers.values()]
    summary = listed([*sorted(set(map(str, targets.taints))), *sorted(set(labels))], 50)
    writes, marks = [], {}
    for plural, desired in ((POLICIES, spec), (BINDINGS, spec and BINDING_SPEC)):
        resource = Resource(served, plural, parse_document)
        live = client.get(resource, POLICY_NAME)
        marks[plural] = live.annotations.get(PROVEN) if live else None
        is_current = live and desired and all(live.body["spec"].get(key) == value for key, value in desired.items())
        if (live or desired) and not is_current:
            writes.append(Write(resource, live, desired, summary))
    if writes:
        outcome.changed = True
        was = next((write.live.annotations.get(SUMMARY) for write in writes if write.live), None)
        after = {"taints": summary, **({"rules": "changed"} if was == summary else {})} if spec else {}
        outcome.diff.append(Change(DIFF_SUBJECT, {"taints": was} if was else {}, after))
    if spec is None:
        return outcome, Plan(writes)
    proof = Proof(Resource(served, POLICIES, parse_document), fingerprint_of(spec))
    if writes:
        _check_tolerations(outcome, fleet, targets)
        message = "Whether the API server applies the policy is known only once it is written."
        outcome.note(Finding("not-known-yet", Severity.INFO, SUBJECT, message, "A real run puts it to a trial."))
        return outcome, Plan(writes, proof)
    if marks[POLICIES] == proof.fingerprint or not proof.attempt(client, outcome, patience=0):
        return outcome, Plan()
    outcome.changed = True
    outcome.diff.append(Change(DIFF_SUBJECT, {"proven": False}, {"proven": True}))
    return outcome, Plan(proof=proof)


def _check_tolerations(outcome: Outcome, fleet: Fleet, targets: Targets) -> None:
    """Add a finding for each declared taint that would keep a DaemonSet off new nodes.

    There may be no node to test against yet, so this checks the GPU stack and the DaemonSets that run on every node.
    """
    relevant = [
        ds for ds in fleet.daemonsets if is_essential(ds) or set(ds.pod_spec.get("nodeSelector") or ()) <= ANY_NODE
    ]
    for options in (targets.defaults, *({**targets.defaults, **pool.overrides} for pool in targets.pools)):
        check = options.get("toleration_check", "fail")
        for taint in options.get("taints", ()) if check != "skip" else ():
            if kept_off := [ds for ds in relevant if not is_tolerated(taint, ds.tolerations)]:
                severity = Severity.ERROR if check == "fail" and any(map(is_essential, kept_off)) else Severity.WARNING
                outcome.note(not_tolerated(taint, severity, kept_off, targets.taints, fleet.operator))
