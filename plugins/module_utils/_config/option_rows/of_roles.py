"""The variables that the roles read, and no module takes."""

from __future__ import annotations

from ..schema import Option

# Variables that the roles read themselves.
REPORT_VARIABLES = (
    Option(
        "report_json",
        "str",
        "A file on the controller to write the report to as JSON. It covers every cluster of the playbook.",
    ),
    Option("report_html", "str", "A file on the controller to write the report to as one HTML page."),
    Option(
        "report_metrics",
        "str",
        "A file on the controller to write metrics to, in Prometheus' text format. It needs the Python library "
        "C(prometheus_client).",
    ),
    Option(
        "fail_on",
        "str",
        "Fail the play if the fleet has a finding that is this severe or worse, so that a schedule can page.",
        default="never",
        choices=("never", "error", "warning"),
    ),
    Option(
        "fail_on_drift",
        "bool",
        "Fail if the cluster, as the run leaves it, differs from what is declared. Meant for check mode.",
        default=False,
    ),
)
MAINTENANCE_VARIABLES = (
    Option(
        "maintenance_tasks", "str", "A file of tasks, which run on the host. A relative path starts at the playbook."
    ),
    Option("node", "str", "The host's name as a Node. By default, its name in the inventory."),
)
