"""Checks whether the operator has passed its settings on to its DaemonSets.

The operator's own status cannot answer this, because it is stale just after a change.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._common.outcome import Finding, Severity
from ..._common.text import listed, shortened
from ..._kube.helm.tree import lookup
from ..._kube.objects import DaemonSet, Document, Json, condition
from ..._kube.pods import mounted_config_maps
from ..._kube.quantities import parse_quantity
from ..drivers.objects import gets_operators_driver, spec_of
from ..drivers.versions import driver_container
from ..fleet import Fleet
from ..operands import SETTINGS_KEY, Operand, operand_of
from ..operator import Operator

SKIPPED_LABELS = ("app", "app.kubernetes.io/part-of")  # the operator ignores them in daemonsets.labels
PRECOMPILED = "nvidia.com/precompiled"
SIDECARS = {"rdma": "nvidia-peermem-ctr", "gds": "nvidia-fs-ctr", "gdrcopy": "nvidia-gdrcopy-ctr"}
BUILD_CONFIG_MAPS = ("repoConfig.configMapName", "repoConfig.name", "certConfig.name")  # only a build needs them
RESOURCES = [f"resources.{kind}.{name}" for kind in ("limits", "requests") for name in ("cpu", "memory")]


def lagging(operator: Operator) -> list[str]:
    """Return the names of the DaemonSets whose template is outdated, or not yet seen by the DaemonSet controller."""
    return [ds.name for ds in operator.daemonsets if not ds.observed or _outdated_settings(ds, operator)]


def drivers_behind(fleet: Fleet) -> dict[str, list[str]]:
    """Return the settings in which each driver DaemonSet differs from its ClusterPolicy or NVIDIADriver, by name."""
    operator = fleet.operator
    if operator is None:
        return {}
    daemonsets = operator.daemonsets_of(Operand.DRIVER)
    is_wanted = any(map(gets_operators_driver, fleet.nodes.values()))
    has_source = operator.default_driver or not operator.uses_driver_objects
    if is_wanted and has_source and operator.enables(Operand.DRIVER) and not daemonsets:
        return {"the driver's DaemonSet": ["it does not exist"]}
    return {ds.name: settings for ds in daemonsets if (settings := _outdated_settings(ds, operator))}


def lag_findings(fleet: Fleet) -> Iterator[Finding]:
    """Yield a finding for whatever keeps the driver's settings from reaching the nodes.

    These findings keep such a fleet from being reported as converged.
    """
    operator = fleet.operator
    if operator is None or operator.policy is None:
        return
    if behind := drivers_behind(fleet):
        what = listed(f"{name} ({listed(settings)})" for name, settings in behind.items())
        yield operator_lagging(operator, f"The operator has not passed the driver's settings on to {what}.")
    yield from refused_driver_objects(operator)
    if not behind and is_operator_down_since_a_change(fleet):
        message = "It has no Ready pod, and its settings are newer than the driver's DaemonSet."
        remedy = f"See why: kubectl describe pods --namespace {operator.namespace} --selector app=gpu-operator"
        yield Finding("operator-not-running", Severity.WARNING, "operator", message, remedy)
    if operator.drivers is None:
        message = "This identity may not list them, so we cannot tell whether their settings have reached the nodes."
        remedy = (
            "Run `ansible-playbook gpuops.fleet.access` again, or grant list and watch on nvidiadrivers.nvidia.com."
        )
        yield Finding("nvidiadrivers-unreadable", Severity.WARNING, "NVIDIADriver objects", message, remedy)


def has_ready_operator_pod(fleet: Fleet) -> bool:
    return any(pod.ready for pod in fleet.operator_pods)


def is_operator_down_since_a_change(fleet: Fleet) -> bool:
    """Return whether the operator has no Ready pod, and its settings are newer than the driver DaemonSets.

    A change may then be waiting for the operator. If the change removed a setting, there is no other sign of it.
    """
    operator = fleet.operator
    if operator is None or operator.policy is None or not operator.revisions:
        return False
    writers = [writer for each in (operator.policy, *(operator.drivers or ())) for writer in each.writers]
    changed = max((writer.time for writer in writers if writer.spec), default=0)
    return not has_ready_operator_pod(fleet) and changed > max(revision.created for revision in operator.revisions)


def refused_driver_objects(operator: Operator | None) -> Iterator[Finding]:
    """Yield a finding for each NVIDIADriver that reports an error, such as overlapping node selectors.

    DriverNotReady is skipped, because an outdated pod is not a fault of the object.
    """
    for driver in (operator.drivers if operator else None) or ():
        error = condition(driver.body, "Error")
        if error.get("status") == "True" and error.get("reason") != "DriverNotReady":
            message = f'The operator reports {error.get("reason")}: "{shortened(error.get("message", ""))}".'
            remedy = f"No new setting reaches its nodes until that is fixed: kubectl edit nvidiadriver {driver.name}"
            yield Finding("nvidiadriver-error", Severity.ERROR, f"NVIDIADriver {driver.name}", message, remedy)


def operator_lagging(operator: Operator, message: str) -> Finding:
    remedy = f"Read its log: kubectl logs --namespace {operator.namespace} deployment/gpu-operator"
    return Finding("operator-lagging", Severity.ERROR, operator.policy.name if operator.policy else "", message, remedy)


def _outdated_settings(daemonset: DaemonSet, operator: Operator) -> list[str]:
    """Return the names of the settings that the DaemonSet's template does not have yet.

    A driver DaemonSet that wants no pods is not compared, because the operator does not update it.
    """
    spec, operand = operator.spec, operand_of(daemonset.pod_labels)
    if daemonset.controller == "NVIDIADriver":
        owner = operator.driver_named(daemonset.controller_name)
        return _outdated_against_driver_object(daemonset, owner) if owner and daemonset.desired else []
    if daemonset.controller not in ("ClusterPolicy", "GPUCluster"):
        return []
    found = list(_outdated_common(daemonset, spec.get("daemonsets") or {}))
    if operand is Operand.DRIVER:
        if not daemonset.desired:
            return []
        if operator.uses_driver_objects or not operator.enables(operand):
            return ["it should be gone"]
        sidecars = {name: spec[name] for name in SIDECARS if name in spec}
        found += _outdated_of_driver(daemonset, {**(spec.get("driver") or {}), **sidecars})
    elif operand in (Operand.MIG_MANAGER, Operand.PLUGIN):
        name = lookup(spec, f"{SETTINGS_KEY[operand]}.config.name")
        found += ["config.name"] if name and name not in mounted_config_maps(daemonset.pod_spec) else []
    return found


def _outdated_against_driver_object(daemonset: DaemonSet, owner: Document) -> list[str]:
    spec = spec_of(owner)
    return [*_outdated_common(daemonset, spec), *_outdated_of_driver(daemonset, spec)]


def _outdated_common(daemonset: DaemonSet, settings: Json) -> Iterator[str]:
    """Return the outdated ones among the settings that every operand's DaemonSet has."""
    labels = {key: value for key, value in (settings.get("labels") or {}).items() if key not in SKIPPED_LABELS}
    present = list(map(_set_fields, daemonset.tolerations))
    is_shown = {
        "tolerations": all(_set_fields(wanted) in present for wanted in settings.get("tolerations") or ()),
        # An operand may overwrite a label with a value of its own, but none overwrites the chart's version.
        "labels": labels.keys() <= daemonset.pod_labels.keys(),
        "the chart's version": labels.get("helm.sh/chart") in (None, daemonset.pod_labels.get("helm.sh/chart")),
        "priorityClassName": settings.get("priorityClassName")
        in (None, "", daemonset.pod_spec.get("priorityClassName")),
        "annotations": (settings.get("annotations") or {}).items() <= daemonset.pod_annotations.items(),
    }
    return (name for name, shown in is_shown.items() if not shown)


def _outdated_of_driver(daemonset: DaemonSet, settings: Json) -> Iterator[str]:
    """Return the outdated ones among the settings that only a driver's DaemonSet has."""
    pod, container = daemonset.pod_spec, driver_container(daemonset)
    manager: Json = next(iter(pod.get("initContainers") or ()), {})
    names = {each["name"] for each in pod["containers"]}
    pull_secrets = [secret.get("name") for secret in pod.get("imagePullSecrets") or ()]
    secrets = [lookup(source, "secretRef.name") for source in container.get("envFrom") or ()]
    config_maps = ("kernelModuleConfig.name", *(() if settings.get("usePrecompiled") else BUILD_CONFIG_MAPS))
    module_type, probe = settings.get("kernelModuleType"), _set_fields(settings.get("startupProbe") or {})
    is_shown = {
        **_image_and_env(container, settings),
        **{f"manager.{key}": shown for key, shown in _image_and_env(manager, settings.get("manager") or {}).items()},
        "usePrecompiled": (daemonset.pod_labels.get(PRECOMPILED) == "true") == bool(settings.get("usePrecompiled")),
        # An operator older than v25.3 sets no such variable.
        "kernelModuleType": not module_type or _env_of(container).get("KERNEL_MODULE_TYPE", module_type) == module_type,
        "startupProbe": all(lookup(container, f"startupProbe.{key}") == value for key, value in probe.items()),
        "imagePullSecrets": all(name in pull_secrets for name in settings.get("imagePullSecrets") or ()),
        "args": all(argument in container.get("args", ()) for argument in settings.get("args") or ()),
        "secretEnv": settings.get("secretEnv") in (None, "", *secrets),
        "hostNetwork": not settings.get("hostNetwork") or pod.get("hostNetwork"),
        **{
            f"{key}.enabled": bool(lookup(settings, f"{key}.enabled")) == (name in names)
            for key, name in SIDECARS.items()
        },
        **{path: lookup(settings, path) in (None, "", *mounted_config_maps(pod)) for path in config_maps},
        **{
            path: parse_quantity(lookup(container, path) or 0) == parse_quantity(lookup(settings, path))
            for path in RESOURCES
            if lookup(settings, path)
        },
    }
    return (name for name, shown in is_shown.items() if not shown)


def _image_and_env(container: Json, settings: Json) -> dict[str, bool]:
    """Return whether the container has the version, the image and the env of the settings, for each of the three.

    A driver's tag has the operating system after the version. The repository is not compared, because admission may
    have pointed the image at a mirror.
    """
    image, env = container.get("image", ""), _env_of(container)
    name, version = settings.get("image"), str(settings.get("version") or "")
    return {
        "version": not version or bool(re.search(f"[:@]{re.escape(version)}(-|$)", image)),
        "image": not (version and name) or f"/{name}:" in image or f"/{name}@" in image,
        "env": all(env.get(key, "") == value for key, value in _env_of(settings).items()),
    }


def _env_of(holder: Json) -> dict[str, str]:
    return {entry.get("name", ""): entry.get("value") or "" for entry in holder.get("env") or ()}


def _set_fields(mapping: Json) -> Json:
    """Return the fields that are not empty. The API server drops empty ones from built-in objects, but not from CRs."""
    return {name: value for name, value in mapping.items() if value}
