"""Whether the operator has passed its ClusterPolicy on. The policy's own status is stale just after a change."""

from __future__ import annotations

from ..._kube.objects import DaemonSet, Json
from ..._kube.pods import mounted_config_maps
from ..._kube.quantities import parse_quantity
from ..driver import driver_container
from ..fleet import Operator
from ..operands import SETTINGS_KEY, Operand, operand_of
from .tree import lookup

CHART_LABEL = "helm.sh/chart"


def lagging(operator: Operator) -> list[str]:
    """The DaemonSets whose template, or whose controller, is still behind."""
    return [
        daemonset.name
        for daemonset in operator.daemonsets
        if not daemonset.observed or (daemonset.controller == "ClusterPolicy" and not _shows(daemonset, operator.spec))
    ]


def _shows(daemonset: DaemonSet, spec: Json) -> bool:
    common, operand = spec.get("daemonsets", {}), operand_of(daemonset.pod_labels)
    has_config = operand in (Operand.MIG_MANAGER, Operand.PLUGIN)
    config_map = lookup(spec, f"{SETTINGS_KEY[operand]}.config.name") if operand and has_config else None
    chart = (common.get("labels") or {}).get(CHART_LABEL)
    return (
        all(
            _set_fields(wanted) in map(_set_fields, daemonset.tolerations) for wanted in common.get("tolerations") or ()
        )
        and (common.get("labels") or {}).keys() <= daemonset.pod_labels.keys()
        and (common.get("annotations") or {}).items() <= daemonset.pod_annotations.items()
        and chart in (None, daemonset.pod_labels.get(CHART_LABEL))
        and (not config_map or config_map in mounted_config_maps(daemonset.pod_spec))
        and (operand is not Operand.DRIVER or _shows_driver(driver_container(daemonset), spec.get("driver", {})))
    )


def _shows_driver(container: Json, settings: Json) -> bool:
    probe = container.get("startupProbe", {})
    env = {entry["name"]: entry.get("value", "") for entry in container.get("env", ())}
    return (
        str(settings.get("version") or "") in container["image"]
        and all(probe.get(name) == value for name, value in _set_fields(settings.get("startupProbe") or {}).items())
        and all(env.get(entry["name"]) == entry.get("value", "") for entry in settings.get("env") or ())
        and all(
            parse_quantity(lookup(container, path) or 0) == parse_quantity(lookup(settings, path))
            for path in (f"resources.{kind}.{name}" for kind in ("limits", "requests") for name in ("cpu", "memory"))
            if lookup(settings, path)
        )
    )


def _set_fields(mapping: Json) -> Json:
    """The API server drops empty fields from built-in objects, but not from a custom resource."""
    return {name: value for name, value in mapping.items() if value}
