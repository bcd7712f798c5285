"""The MutatingAdmissionPolicy that taints a node in the very request that registers it. Pure.

It acts on CREATE alone. NodeRestriction refuses a kubelet's own update if a policy adds a taint to it, and a taint
added to a running node would skip the checks for shut-out operands and evicted pods.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable

from ..._common.stored import FORMAT, PREFIX
from ..._config.targets import Selection, Targets
from ..._gpu.clouds import GPU_LABELS
from ..._gpu.labels import DISCOVERED, PCI_PRESENT, PRESENT, PRODUCT
from ..._gpu.tainting import ANNOTATION
from ..._kube.names import NAME
from ..._kube.objects import Json
from ..._kube.selectors import Requirement
from ..._kube.taints import Taint

POLICY_NAME = "gpuops-fleet-taints"
# Here and in the policy, None clears a field that someone may have added, and that would narrow or disable it.
BINDING_SPEC = {"policyName": POLICY_NAME, "matchResources": None, "paramRef": None}
TRIAL_LABEL = PREFIX + "trial"  # on a node that has this label, the policy sets it to its own fingerprint


def _text(value: str) -> str:
    """Whatever a user wrote enters an expression only through this, as a string literal."""
    return json.dumps(value, ensure_ascii=False)


def _any(conditions: Iterable[str]) -> str:
    return f"({' || '.join(conditions) or 'false'})"


def _all(conditions: Iterable[str]) -> str:
    return f"({' && '.join(conditions) or 'true'})"


def _has(key: str) -> str:
    return f"({_text(key)} in variables.labels)"


def _label(key: str) -> str:
    return f"string(variables.labels[{_text(key)}])"


def _requirement(requirement: Requirement) -> str:
    has, label, values = _has(requirement.key), _label(requirement.key), requirement.values
    if requirement.operator in ("Gt", "Lt"):
        comparison = f"int({label}) {'>' if requirement.operator == 'Gt' else '<'} {int(values[0])}"
        return _all([has, f"{label}.matches('^[0-9]{{1,18}}$')", comparison])
    holds = _all([has, f"{label} in [{', '.join(map(_text, values))}]"]) if values else has
    return holds if requirement.operator in ("In", "Exists") else f"!{holds}"


def _is_decided(selection: Selection) -> str:
    """At birth a node has none of GPU feature discovery's labels, and `!=` on one of them must not match."""
    requirements = selection.selector.requirements if selection.selector else ()
    late = [requirement for requirement in requirements if DISCOVERED.match(requirement.key)]
    ruled_out = (_all([*([_has(r.key)] if r in late else []), f"!{_requirement(r)}"]) for r in requirements)
    return _any(["!variables.showsGpu", _has(PRODUCT), _all(_has(r.key) for r in late), *ruled_out])


def _covers(selection: Selection) -> str:
    if selection.names is not None:
        return f"(object.metadata.name in [{', '.join(map(_text, sorted(selection.names)))}])"
    requirements = selection.selector.requirements if selection.selector else ()
    return _all([_is_decided(selection), *map(_requirement, requirements)])


def _shows_gpu() -> str:
    labelled = [_requirement(Requirement(key, "In", ("true",))) for key in (PRESENT, *PCI_PRESENT)]
    hinted = [_all([_has(key), f"{_label(key)}.matches({_text(pattern)})"]) for key, pattern in GPU_LABELS.items()]
    return _any([*labelled, _has(PRODUCT), *hinted])


def _gets_default_taints(targets: Targets) -> str:
    in_a_pool = (_covers(pool.selection) for pool in targets.pools)
    covered = "true" if targets.selection.is_given else _any(["variables.showsGpu", *in_a_pool])
    own = [pool.selection for pool in targets.pools if "taints" in pool.overrides]
    return _all([covered, *map(_is_decided, own), f"!{_any(map(_covers, own))}"])


def _choice(condition: str, taint: Taint, otherwise: str) -> str:
    value = _label(taint.value_from_label) if taint.value_from_label else _text(taint.value)
    if taint.strip_suffixes:
        value = f"{value}.split('-MIG-')[0].split('-SHARED')[0]"
    if taint.value_from_label:  # an invalid value would make the API server refuse the node
        condition = _all([condition, _has(taint.value_from_label), f"{value}.matches({_text(f'^({NAME})?$')})"])
    entry = f"{{'key': {_text(taint.key)}, 'value': {value}, 'effect': {_text(taint.effect)}}}"
    return f"({condition} ? [{entry}] : {otherwise})"


def fingerprint_of(spec: Json) -> str:
    """What this very version of the policy answers a trial with."""
    return str(json.loads(spec["variables"][-1]["expression"]))


def policy_spec(targets: Targets) -> Json | None:
    """None where no taint is declared."""
    layers = [(_gets_default_taints(targets), targets.defaults)]
    layers += [(_covers(pool.selection), pool.overrides) for pool in targets.pools]
    conditions = {f"layer{index}": _all([_covers(targets.selection), cel]) for index, (cel, _) in enumerate(layers)}
    # One choice for each key and effect: a duplicate would make the API server refuse the node.
    choices: dict[str, str] = {}
    for name, (_, options) in zip(conditions, layers):
        for taint in options.get("taints", ()):
            choices[taint.identity] = _choice(f"variables.{name}", taint, choices.get(taint.identity, "[]"))
    if not choices:
        return None
    variables = {
        "labels": "has(object.metadata.labels) ? object.metadata.labels : {}",
        "showsGpu": _shows_gpu(),
        **conditions,
        "tainted": "has(object.spec) && has(object.spec.taints)",
        "added": f"({' + '.join(choices.values())}).filter(t, !variables.tainted || "
        "!object.spec.taints.exists(e, e.key == t['key'] && e.effect == t['effect']))",
        # The note that lets a later prune remove them.
        "note": f"""'{{"format":{FORMAT},"taints":[' + """
        """variables.added.map(t, '"' + t['key'] + ':' + t['effect'] + '"').join(',') + ']}'""",
    }
    variables["fingerprint"] = _text(hashlib.sha256(json.dumps(variables).encode()).hexdigest()[:16])
    note_path = "/metadata/annotations/" + ANNOTATION.replace("/", "~1")
    trial_path = "/metadata/labels/" + TRIAL_LABEL.replace("/", "~1")
    # One expression, so that a trial is answered only if the part that taints can be evaluated too.
    patch = (
        f"({_has(TRIAL_LABEL)} ? [JSONPatch{{op: 'add', path: '{trial_path}', value: variables.fingerprint}}] : []) + "
        "(variables.added.size() == 0 ? [] : "
        "(variables.tainted ? [] : [JSONPatch{op: 'add', path: '/spec/taints', value: []}]) + "
        "variables.added.map(t, JSONPatch{op: 'add', path: '/spec/taints/-', value: t}) + "
        "(has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) + "
        f"[JSONPatch{{op: 'add', path: '{note_path}', value: variables.note}}])"
    )
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"], "scope": "*"}
    return {
        "failurePolicy": "Ignore",  # an untainted node is better than none
        "reinvocationPolicy": "Never",
        "matchConditions": None,
        "paramKind": None,
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
            "resourceRules": [rule],
        },
        "variables": [{"name": name, "expression": expression} for name, expression in variables.items()],
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }
