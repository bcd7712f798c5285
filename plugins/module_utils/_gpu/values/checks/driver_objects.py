"""Finds driver values that do not have their usual effect once NVIDIADriver objects are enabled."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Sequence

from ...._common.outcome import Finding, Severity
from ...._common.text import listed
from ...._kube.helm.tree import lookup, nested
from ...._kube.objects import Json
from ...operator import Operator

CRD = "driver.nvidiaDriverCRD"
CLUSTER_POLICY_KEYS = ("enabled", "nvidiaDriverCRD", "useNvidiaDriverCRD")
IMMUTABLE = {"driver.usePrecompiled": "usePrecompiled", f"{CRD}.driverType": "driverType"}  # by values path
HONOURS_DRIVER_ENABLED = (25, 10, 1)  # the first chart that creates no NVIDIADriver while the driver is off


def deployed_although_off(values: Json, chart_version: str | None) -> Iterator[Finding]:
    """Yield a warning if an old chart creates an NVIDIADriver although `driver.enabled` is false."""
    found = re.search(r"(\d\d)\.(\d+)(?:\.(\d+))?", chart_version or "")
    is_older = found is not None and tuple(int(part or 0) for part in found.groups()) < HONOURS_DRIVER_ENABLED
    if is_older and lookup(values, "driver.enabled") is False and _asks_for_default(values):
        message = f"The chart {chart_version} still creates an NVIDIADriver, which installs drivers."
        remedy, fix = f"Set {CRD}.enabled: false.", nested(f"{CRD}.enabled", False)
        yield Finding("driver-deployed-anyway", Severity.WARNING, "driver.enabled", message, remedy, fix)


def unused_values(
    declared: Json, values: Json, changed: Sequence[str], operator: Operator, has_chart: bool
) -> Iterator[Finding]:
    """Yield a finding for each driver value that no NVIDIADriver gets.

    Only the chart's own object follows the values.
    """
    if not lookup(values, f"{CRD}.enabled") or (has_chart and _asks_for_default(values)):
        return
    specs = {driver.name: driver.body.get("spec", {}) for driver in operator.drivers or ()}
    for key, value in (declared.get("driver") or {}).items():
        is_new = any(path.split(".")[:2] == ["driver", key] for path in changed)
        if key in CLUSTER_POLICY_KEYS or (key == "upgradePolicy" and not any(key in spec for spec in specs.values())):
            continue
        others = [name for name, spec in specs.items() if spec.get(key) != value]
        if value and others and (is_new or key == "version"):
            message = f"This reaches no node, because no chart makes the NVIDIADriver objects ({listed(others)})."
            patch = shlex.quote(json.dumps({"spec": {key: value}}))
            remedy = f"Leave it out, and run: kubectl patch nvidiadriver {others[0]} --type merge --patch {patch}"
            severity = Severity.ERROR if is_new else Severity.WARNING
            yield Finding("driver-values-unused", severity, f"driver.{key}", message, remedy)


def immutable_changes(values: Json, operator: Operator | None) -> Iterator[Finding]:
    """Yield an error for each value that would change a field which the API server keeps fixed in the chart's object.

    Helm would fail on it, after it has applied the other values.
    """
    default = operator.default_driver if operator else None
    if default is None or not renders_default_driver(values):
        return
    for path, field in IMMUTABLE.items():
        live, wanted = lookup(default.body, f"spec.{field}"), lookup(values, path)
        if None not in (live, wanted) and live != wanted:
            message = f"The API server refuses to change {field} of the NVIDIADriver {default.name}."
            remedy = f"Leave it as it is, or empty the nodes and first run: kubectl delete nvidiadriver {default.name}"
            yield Finding("driver-field-immutable", Severity.ERROR, path, message, remedy)


def renders_default_driver(values: Json) -> bool:
    """Return whether a current chart renders its default NVIDIADriver from these values."""
    return _asks_for_default(values) and lookup(values, "driver.enabled") is not False


def _asks_for_default(values: Json) -> bool:
    return bool(lookup(values, f"{CRD}.enabled")) and lookup(values, f"{CRD}.deployDefaultCR") is not False
