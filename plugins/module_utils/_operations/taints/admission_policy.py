"""Builds the MutatingAdmissionPolicy that taints and labels a node in the request that registers it. No API calls.

The policy acts only on CREATE. NodeRestriction rejects a kubelet's own update if a policy adds a taint to it, and a
taint that is added to a running node would skip our checks for operands that it keeps off and pods that it evicts.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping

from ..._common.stored import FORMAT, PREFIX
from ..._config.targets import Selection, Targets
from ..._gpu.clouds import GPU_LABELS
from ..._gpu.drivers.objects import LABEL as DRIVER_LABEL
from ..._gpu.labels import DISCOVERED, PCI_PRESENT, PRESENT, PRODUCT
from ..._gpu.placement.labelling import ANNOTATION as LABELS_ANNOTATION
from ..._gpu.placement.tainting import ANNOTATION
from ..._kube.names import NAME
from ..._kube.objects import Json
from ..._kube.selectors import Requirement
from ..._kube.taints import Taint

POLICY_NAME = "gpuops-fleet-taints"
# Here and in the policy, None clears a field that someone may have added and that would narrow or disable the policy.
BINDING_SPEC = {"policyName": POLICY_NAME, "matchResources": None, "paramRef": None}
# NodeRestriction refuses a kubelet's node that has most such labels, also if a policy has added them. A run sets them.
RESERVED_LABEL = re.compile(r"([^/]*\.)?(kubernetes|k8s)\.io/")
TRIAL_LABEL = PREFIX + "trial"  # the policy sets this label, if a node has it, to its own fingerprint


def _cel_string(value: str) -> str:
    """Return the value as a CEL string literal. All text from the user enters an expression through this function."""
    return json.dumps(value, ensure_ascii=False)


def _any(conditions: Iterable[str]) -> str:
    return f"({' || '.join(conditions) or 'false'})"


def _all(conditions: Iterable[str]) -> str:
    return f"({' && '.join(conditions) or 'true'})"


def _has(key: str) -> str:
    return f"({_cel_string(key)} in variables.labels)"


def _label(key: str) -> str:
    return f"string(variables.labels[{_cel_string(key)}])"


def _requirement(requirement: Requirement) -> str:
    has, label, values = _has(requirement.key), _label(requirement.key), requirement.values
    if requirement.operator in ("Gt", "Lt"):
        comparison = f"int({label}) {'>' if requirement.operator == 'Gt' else '<'} {int(values[0])}"
        return _all([has, f"{label}.matches('^[0-9]{{1,18}}$')", comparison])
    holds = _all([has, f"{label} in [{', '.join(map(_cel_string, values))}]"]) if values else has
    return holds if requirement.operator in ("In", "Exists") else f"!{holds}"


def _is_decided(selection: Selection) -> str:
    """Return a CEL condition for whether the node's labels are enough to tell if the selection covers it.

    A node that registers has none of GPU feature discovery's labels yet, and `!=` on such a label must not match.
    """
    requirements = selection.selector.requirements if selection.selector else ()
    late = [requirement for requirement in requirements if DISCOVERED.match(requirement.key)]
    ruled_out = (_all([*([_has(r.key)] if r in late else []), f"!{_requirement(r)}"]) for r in requirements)
    return _any(["!variables.showsGpu", _has(PRODUCT), _all(_has(r.key) for r in late), *ruled_out])


def _covers(selection: Selection) -> str:
    if selection.names is not None:
        return f"(object.metadata.name in [{', '.join(map(_cel_string, sorted(selection.names)))}])"
    requirements = selection.selector.requirements if selection.selector else ()
    return _all([_is_decided(selection), *map(_requirement, requirements)])


def _shows_gpu() -> str:
    labelled = [_requirement(Requirement(key, "In", ("true",))) for key in (PRESENT, *PCI_PRESENT)]
    hinted = [
        _all([_has(key), f"{_label(key)}.matches({_cel_string(pattern)})"]) for key, pattern in GPU_LABELS.items()
    ]
    return _any([*labelled, _has(PRODUCT), *hinted])


def _gets_default(option: str, targets: Targets) -> str:
    in_a_pool = (_covers(pool.selection) for pool in targets.pools)
    covered = "true" if targets.selection.is_given else _any(["variables.showsGpu", *in_a_pool])
    own = [pool.selection for pool in targets.pools if option in pool.overrides]
    return _all([covered, *map(_is_decided, own), f"!{_any(map(_covers, own))}"])


def _choice(condition: str, taint: Taint, otherwise: str) -> str:
    """Return a CEL expression that gives a list with the taint if the condition holds, and else `otherwise`."""
    value = _label(taint.value_from_label) if taint.value_from_label else _cel_string(taint.value)
    if taint.strip_suffixes:
        value = f"{value}.split('-MIG-')[0].split('-SHARED')[0]"
    if taint.value_from_label:  # an invalid value would make the API server refuse the node
        condition = _all([condition, _has(taint.value_from_label), f"{value}.matches({_cel_string(f'^({NAME})?$')})"])
    entry = f"{{'key': {_cel_string(taint.key)}, 'value': {value}, 'effect': {_cel_string(taint.effect)}}}"
    return f"({condition} ? [{entry}] : {otherwise})"


def fingerprint_of(spec: Json) -> str:
    """Return the fingerprint that this version of the policy puts on the trial Node."""
    return str(json.loads(spec["variables"][-1]["expression"]))


def _labels_to_add(targets: Targets, drivers: Mapping[str, str]) -> str | None:
    """Return a CEL expression for the labels that a node lacks, as a list of key, value and path, or None if none."""
    layers = [(_gets_default("labels", targets), targets.defaults.get("labels", {}))]
    for pool in targets.pools:
        driver = {DRIVER_LABEL: drivers[pool.name]} if pool.name in drivers else {}
        layers.append((_covers(pool.selection), {**pool.overrides.get("labels", {}), **driver}))
    choices: dict[str, str] = {}
    for condition, labels in layers:
        for key, value in labels.items():
            if RESERVED_LABEL.match(key):
                continue
            fields = {"key": key, "value": value, "path": "/metadata/labels/" + key.replace("/", "~1")}
            entry = ", ".join(f"'{name}': {_cel_string(text)}" for name, text in fields.items())
            applies = _all([_covers(targets.selection), condition, f"!{_has(key)}"])
            choices[key] = f"({applies} ? [{{{entry}}}] : {choices.get(key, '[]')})"
    return " + ".join(choices.values()) or None


def _label_patches() -> str:
    """Return the CEL that adds `variables.newLabels`, and the annotation that lists them for a later prune."""
    ours = f"variables.newLabels.filter(l, l['key'] != {_cel_string(DRIVER_LABEL)})"
    note = f"""'{{"format":{FORMAT},"labels":[' + {ours}.map(l, '"' + l['key'] + '"').join(',') + ']}}'"""
    note_path = "/metadata/annotations/" + LABELS_ANNOTATION.replace("/", "~1")
    return (
        " + (variables.newLabels.size() == 0 || has(object.metadata.labels) ? [] : "
        "[JSONPatch{op: 'add', path: '/metadata/labels', value: {}}]) + "
        "variables.newLabels.map(l, JSONPatch{op: 'add', path: l['path'], value: l['value']}) + "
        f"({ours}.size() == 0 ? [] : (has(object.metadata.annotations) || variables.added.size() > 0 ? [] : "
        "[JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) + "
        f"[JSONPatch{{op: 'add', path: '{note_path}', value: {note}}}])"
    )


def policy_spec(targets: Targets, drivers: Mapping[str, str]) -> Json | None:
    """Return the spec of the policy, or None if it would do nothing. `drivers` names each pool's NVIDIADriver."""
    layers = [(_gets_default("taints", targets), targets.defaults)]
    layers += [(_covers(pool.selection), pool.overrides) for pool in targets.pools]
    conditions = {f"layer{index}": _all([_covers(targets.selection), cel]) for index, (cel, _) in enumerate(layers)}
    # Build one expression for each key and effect, because a duplicate taint would make the API server reject the node.
    choices: dict[str, str] = {}
    for name, (_, options) in zip(conditions, layers):
        for taint in options.get("taints", ()):
            choices[taint.identity] = _choice(f"variables.{name}", taint, choices.get(taint.identity, "[]"))
    labels = _labels_to_add(targets, drivers)
    if not choices and not labels:
        return None
    # An empty list has no type of element, which the expressions below need.
    taints = " + ".join(choices.values()) or "[{'key': '', 'effect': ''}].filter(t, false)"
    variables = {
        "labels": "has(object.metadata.labels) ? object.metadata.labels : {}",
        "showsGpu": _shows_gpu(),
        **conditions,
        "tainted": "has(object.spec) && has(object.spec.taints)",
        "added": f"({taints}).filter(t, !variables.tainted || "
        "!object.spec.taints.exists(e, e.key == t['key'] && e.effect == t['effect']))",
        # The annotation that lists these taints as ours, so that a later prune may remove them.
        "note": f"""'{{"format":{FORMAT},"taints":[' + """
        """variables.added.map(t, '"' + t['key'] + ':' + t['effect'] + '"').join(',') + ']}'""",
        **({"newLabels": labels} if labels else {}),
    }
    variables["fingerprint"] = _cel_string(hashlib.sha256(json.dumps(variables).encode()).hexdigest()[:16])
    note_path = "/metadata/annotations/" + ANNOTATION.replace("/", "~1")
    trial_path = "/metadata/labels/" + TRIAL_LABEL.replace("/", "~1")
    # One expression for both, so that the trial succeeds only if the part that adds taints can be evaluated too.
    patch = (
        f"({_has(TRIAL_LABEL)} ? [JSONPatch{{op: 'add', path: '{trial_path}', value: variables.fingerprint}}] : []) + "
        "(variables.added.size() == 0 ? [] : "
        "(variables.tainted ? [] : [JSONPatch{op: 'add', path: '/spec/taints', value: []}]) + "
        "variables.added.map(t, JSONPatch{op: 'add', path: '/spec/taints/-', value: t}) + "
        "(has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) + "
        f"[JSONPatch{{op: 'add', path: '{note_path}', value: variables.note}}])"
    ) + (_label_patches() if labels else "")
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
