"""Predicts the fleet as it will be once new values are in force, for the later steps of a plan."""

from __future__ import annotations

from dataclasses import replace

from ...._kube.helm.tree import differences, lookup, merge
from ...._kube.objects import DaemonSet, Json
from ...fleet import Fleet
from ...operands import Operand, is_of_own_driver_object
from ...operator import ConfigFiles, Operator
from ...placement.tolerations import set_by_values, values_list_of
from ..chart.default_driver import assuming_default_driver
from ..chart.policy import as_spec, embedded_config_maps
from .effects import UPGRADE_POLICY, Impact, _affects_driver


def assuming_values(fleet: Fleet, before: Json, after: Json, impact: Impact, namespace: str) -> Fleet:
    """Return the fleet as it will be once Helm and the operator have acted, for the later steps of a plan."""
    _, change = differences(before, after)

    def updated(daemonset: DaemonSet) -> DaemonSet:
        path = values_list_of(daemonset) if set_by_values(daemonset, fleet.operator) else None
        tolerations = lookup(change, path) if path else None
        return daemonset.with_tolerations(tolerations) if tolerations else daemonset

    operator = fleet.operator or Operator(namespace, before)
    created = {name: ConfigFiles(data) for name, data in embedded_config_maps(after).items()}
    causes = [tuple(path.split(".")) for path in impact.rolling_causes if not path.startswith(UPGRADE_POLICY)]
    drivers = operator.daemonsets_of(Operand.DRIVER)
    planned = replace(
        operator,
        spec=merge(operator.spec, as_spec(change)),
        daemonsets=[updated(daemonset) for daemonset in operator.daemonsets],
        drivers=None if operator.drivers is None else assuming_default_driver(operator.drivers, before, after),
        config_maps={**operator.config_maps, **created},
        planned_templates=frozenset(ds.name for ds in drivers if _affects_driver(is_of_own_driver_object(ds), causes)),
    )
    return replace(fleet, operator=planned, daemonsets=[updated(daemonset) for daemonset in fleet.daemonsets])
