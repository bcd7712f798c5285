"""Turns a notification of Alertmanager into one event for each node, with nothing in it but two checked names.

ansible-rulebook runs this file by its path, so it can import nothing from the collection.
"""

from __future__ import annotations

import logging
import re
from typing import Any

DOCUMENTATION = r"""
short_description: Make one event for each node that a firing alert names
description:
  - Reads the body of Alertmanager's webhook from C(payload), where C(eda.builtin.webhook) puts it.
  - Each event has only C(cluster) and C(node), from the labels of those names. Ansible would run a template in any
    other part of an alert that a playbook reads, so the rest is dropped.
  - An alert whose labels are not plain names is dropped with a warning.
options:
  alert_names:
    description: The values of the label C(alertname) to answer.
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- eda.builtin.webhook:
    host: 127.0.0.1
    port: 5000
  filters:
    - gpuops.fleet.node_alerts:
        alert_names: [GpuFleetGpuFault]
"""

LONGEST = 253
FORMS = {
    "cluster": re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:/@-]*"),  # an inventory host, which may be named as its context
    "node": re.compile(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?"),
}
logger = logging.getLogger("gpuops.fleet.node_alerts")


def main(event: dict[str, Any], alert_names: list[str]) -> list[dict[str, str]]:
    """Return the events for one notification."""
    names = [alert_names] if isinstance(alert_names, str) else alert_names
    alerts = _field(event.get("payload"), "alerts")
    if not isinstance(alerts, list):
        logger.warning("Ignored a request that has no list of alerts.")
        return []
    events = []
    for alert in alerts:
        labels = _field(alert, "labels")
        if _field(alert, "status") != "firing" or _field(labels, "alertname") not in names:
            continue
        if wrong := [label for label, form in FORMS.items() if not _is_name(labels.get(label), form)]:
            logger.warning("Ignored an alert %s: its label %s is not one name.", labels["alertname"], wrong[0])
        else:
            events.append({label: labels[label] for label in FORMS})
    return events


def _field(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None


def _is_name(value: Any, form: re.Pattern[str]) -> bool:
    return isinstance(value, str) and len(value) <= LONGEST and bool(form.fullmatch(value))
