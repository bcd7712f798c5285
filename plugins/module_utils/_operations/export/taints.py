"""Chooses the taints that a pool can declare: those that all its nodes have, and that the GPU stack tolerates."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._common.stored import PREFIX
from ..._common.text import listed
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.labels import PRODUCT
from ..._gpu.placement.tainting import plan_present
from ..._gpu.placement.tolerations import lasting_taints, operator_tolerates
from ..._gpu.values.additions.tolerations import toleration_values
from ..._kube.objects import Json
from ..._kube.taints import Taint, is_tolerated
from ..._rollout.scheduling.others import BY_TAINT
from ..taints.daemonset_tolerations import choose
from .model import ExportedPool

OF_KUBERNETES = re.compile(r"([^/]*\.)?(kubernetes\.io|k8s\.io)/")
# Taints that last, but that another controller sets and removes. By the start of the key.
OF_CONTROLLERS = (
    *BY_TAINT,
    PREFIX,
    *("cloud.google.com/", "node.gke.io/", "sandbox.gke.io/", "components.gke.io/"),
    *("eks.amazonaws.com/", "karpenter.k8s.aws/", "kubernetes.azure.com/", "node.cluster.x-k8s.io/"),
    *("node.cilium.io/", "weave.works/", "skyhook.nvidia.com", "dgxc.nvidia.com/", "UpdateInProgress"),
)


def declare_taints(pool: ExportedPool, fleet: Fleet, values: Json | None) -> None:
    """Give the pool its taints, and a note on each that is left out. `values` are those in force, if known."""
    own = {node.name: {taint.identity: taint for taint in _of_a_person(node)} for node in pool.members}
    declared = []
    for identity, taint in sorted({key: taint for taints in own.values() for key, taint in taints.items()}.items()):
        if lacking := [name for name, taints in own.items() if identity not in taints]:
            having = [name for name, taints in own.items() if identity in taints]
            pool.notes.append(
                f"The nodes disagree on the taint {identity}, so it is not declared: "
                f"it is on {listed(having, 3)}, but not on {listed(lacking, 3)}."
            )
            continue
        seen = sorted({taints[identity].value for taints in own.values()})
        forms = [form for form in _forms(taint, pool.members, len(seen) > 1) if _is_on_all(form, pool.members)]
        if tolerated := next((form for form in forms if _is_tolerated(form, fleet, values)), None):
            declared.append(_written(tolerated))
        elif forms:
            pool.notes.append(
                f"The taint {forms[-1]} is not declared, because the GPU stack does not tolerate it. "
                "Declaring it adds the tolerations, which can restart drivers."
            )
        else:
            pool.notes.append(
                f"The nodes disagree on the value of the taint {identity}, so it is not declared: "
                f"{listed((value or 'no value' for value in seen), 3)}."
            )
    if declared:
        pool.options["taints"] = declared


def _of_a_person(node: GpuNode) -> Iterator[Taint]:
    taints = lasting_taints(node.node)
    return (taint for taint in taints if not (OF_KUBERNETES.match(taint.key) or taint.key.startswith(OF_CONTROLLERS)))


def _forms(taint: Taint, members: Sequence[GpuNode], varies: bool) -> Iterator[Taint]:
    """Yield the ways in which the taint might be declared, the best first.

    A value that is the same on all members is not taken to follow a label, unless that label is the GPU's name.
    """
    following = Taint(taint.key, taint.effect, value_from_label=PRODUCT)
    if any(PRODUCT in node.labels for node in members):
        yield from (following, replace(following, strip_suffixes=True))
    shared = set(members[0].labels).intersection(*(node.labels for node in members)) if varies else set()
    for label in sorted(shared, key=lambda label: (label != taint.key, label)):
        yield replace(following, value_from_label=label)
    yield taint


def _is_on_all(taint: Taint, members: Sequence[GpuNode]) -> bool:
    bare = (replace(node.node, annotations={}) for node in members)  # our record of taints may be unreadable
    return not any(plan_present(node, [taint], prune=False).has_changes for node in bare)


def _is_tolerated(taint: Taint, fleet: Fleet, values: Json | None) -> bool:
    """Return whether a converge that declares the taint would add no toleration anywhere."""
    if fleet.operator and not operator_tolerates(fleet.operator, [taint]):
        return False
    stand_alone = all(is_tolerated(taint, daemonset.tolerations) for daemonset in choose(fleet, None))
    return stand_alone and not (values and toleration_values(values, [taint]))


def _written(taint: Taint) -> str | Json:
    if not taint.value_from_label:
        return str(taint)
    strips = {"strip_suffixes": True} if taint.strip_suffixes else {}
    return {"key": taint.key, "value_from_label": taint.value_from_label, **strips, "effect": taint.effect}
