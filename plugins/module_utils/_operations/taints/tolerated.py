"""Which taints the GPU stack must tolerate: the declared ones, and undeclared ones only when asked."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ..._common.errors import InputError, located
from ..._common.outcome import Finding, Severity
from ..._common.text import listed
from ..._config.targets import Selection, Targets
from ..._gpu.fleet import Fleet
from ..._gpu.operands import is_essential
from ..._gpu.placement.eksctl import gpu_group_taints
from ..._gpu.placement.tolerations import fixing_values, lasting_taints, not_tolerating
from ..._kube.objects import DaemonSet
from ..._kube.taints import Taint, covering, is_tolerated


@dataclass(frozen=True)
class Tolerated:
    """The taints to tolerate. `adopts` is the option adopt_taints, which adds undeclared taints found on the nodes."""

    targets: Targets
    declared: Sequence[Taint]
    adopts: bool

    @classmethod
    def parse(cls, params: Mapping[str, Any], targets: Targets) -> Tolerated:
        groups = {}
        if params["eksctl_config"] is not None:
            with located("eksctl_config"):
                if not (groups := gpu_group_taints(params["eksctl_config"])):
                    raise InputError("no node group has an NVIDIA instance type; declare the taints in taints instead.")
        return cls(
            targets, [*targets.taints, *(taint for group in groups.values() for taint in group)], params["adopt_taints"]
        )

    def taints(self, fleet: Fleet) -> list[Taint]:
        return [*self.declared, *(self._undeclared(fleet) if self.adopts else ())]

    def by_node(self, fleet: Fleet) -> dict[str, Sequence[Taint]]:
        """Return the taints that each node should get.

        This covers the whole fleet, because the values apply to all of it.
        """
        settings = replace(self.targets, selection=Selection()).resolve(fleet.nodes)
        if self.targets.selection.is_given:  # the selection may name nodes that have no GPU
            settings.update(self.targets.resolve(fleet.nodes, are_all=False))
        return {name: own.taints for name, own in settings.items() if own.taints}

    def findings(self, fleet: Fleet) -> Iterator[Finding]:
        """Yield a warning for each undeclared taint that keeps the GPU stack off a node.

        Such a taint is only reported, because it may be a quarantine, and tolerating it can restart every driver.
        """
        for taint, (nodes, daemonsets) in ({} if self.adopts else self._undeclared(fleet)).items():
            yield Finding(
                "taint-not-tolerated",
                Severity.WARNING,
                str(taint),
                f"This undeclared taint on {listed(nodes)} keeps new pods of {listed(daemonsets, 3)} away.",
                "Unless it is a quarantine, declare it or set gpu_fleet_adopt_taints: true.",
                fixing_values(daemonsets.values(), [taint], fleet.operator),
            )

    def _undeclared(self, fleet: Fleet) -> dict[Taint, tuple[list[str], dict[str, DaemonSet]]]:
        essential = [ds for ds in fleet.daemonsets if is_essential(ds)]
        planned = {ds.key: covering(ds.tolerations, self.declared) for ds in essential}

        @cache
        def lacking(taint: Taint) -> list[DaemonSet]:
            return [daemonset for daemonset in essential if not is_tolerated(taint, planned[daemonset.key])]

        found: dict[Taint, tuple[list[str], dict[str, DaemonSet]]] = {}
        tainted = {name: node for name, node in fleet.nodes.items() if any(map(lacking, lasting_taints(node)))}
        for name in self.targets.resolve(tainted, are_all=False):
            for taint in lasting_taints(tainted[name]):
                if kept_off := not_tolerating(lacking(taint), tainted[name], taint):
                    nodes, daemonsets = found.setdefault(taint, ([], {}))
                    nodes.append(name)
                    daemonsets.update({daemonset.key: daemonset for daemonset in kept_off})
        return found
