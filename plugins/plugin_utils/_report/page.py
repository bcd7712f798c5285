# Copyright: the gpuops.fleet contributors
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Renders the report as one self-contained HTML page. Jinja escapes all text, and Ansible's templating sees none."""

from __future__ import annotations

import json
import secrets
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from ...module_utils._ansible.finding_groups import count_of, group_findings, remedy_of
from ...module_utils._common.documents import dump
from ...module_utils._common.outcome import Severity, Status
from ...module_utils._common.text import counted, listed, pairs
from ...module_utils._gpu.mig.models import bare_product
from . import ticket
from .results import Result
from .verdicts import WORKING

MOST_NAMES = 32
TONES = (*(severity.value for severity in Severity), "out", "good")  # CSS classes, worst first


def render(document: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        counted=counted, listed=listed, pairs=pairs, yaml=dump, count_of=count_of, remedy_of=remedy_of
    )
    clusters = [_cluster(name, cluster) for name, cluster in document["clusters"].items()]
    clusters.sort(key=lambda cluster: TONES.index(cluster["tone"]))
    return environment.get_template("page.html").render(clusters=clusters, nonce=secrets.token_hex(16))


def _cluster(name: str, cluster: Result) -> dict[str, Any]:
    """Return what the template shows of one cluster, from its complete report."""
    findings = sorted(cluster["findings"], key=lambda finding: TONES.index(finding["severity"]))
    severities = {finding["subject"]: finding["severity"] for finding in reversed(findings)}
    nodes = [{**node, "tone": _tone(node, severities.get(node["name"]))} for node in cluster["gpu_nodes"]]
    nodes.sort(key=lambda node: (TONES.index(node["tone"]), node["name"]))
    unfinished = [node for node in cluster["nodes"] if node["status"] != Status.CHANGED]
    batches = cluster.get("batches", ())
    worst = next((finding["severity"] for finding in findings if finding["severity"] != Severity.INFO), None)
    return {
        **cluster,
        "name": name,
        "tone": "error" if cluster["failure"] or cluster["errors"] else worst or ("warning" if unfinished else "good"),
        "problems": group_findings(findings),
        "unfinished": _by_reason(unfinished),
        "changed": _by_reason([node for node in cluster["nodes"] if node["status"] == Status.CHANGED]),
        "order": ticket.batch_rows(batches, MOST_NAMES),
        "jobs": ticket.job_rows(batches, MOST_NAMES),
        "cost": ticket.cost(batches, cluster.get("estimate")),
        "gpu_nodes": nodes,
        "gpus": sum(node["gpus"] or 0 for node in nodes),
        "working": sum(node["health"] == "healthy" for node in nodes),
        "broken": sum(node["health"] not in WORKING for node in nodes),
        "cordoned": sum(node["cordoned"] for node in nodes),
        "drivers": Counter(node["driver_version"] for node in nodes if node["driver_version"]).most_common(),
        "products": _by_product(nodes),
        "layouts": _layouts(nodes),
    }


def _tone(node: Result, severity: str | None) -> str:
    """Return the node's CSS class. `severity` is that of its worst finding."""
    if node["health"] not in WORKING:
        return severity or "warning"
    return "out" if node["cordoned"] else "good"


def _by_reason(nodes: Sequence[Result]) -> list[tuple[str, str, list[str]]]:
    names = defaultdict(list)
    for node in nodes:
        names[node["status"], node["reason"]].append(node["name"])
    return [(status, reason, own) for (status, reason), own in names.items()]


def _by_product(nodes: Sequence[Result]) -> list[tuple[str, list[Result]]]:
    products = defaultdict(list)
    for node in nodes:
        products[bare_product(node["product"] or "No product label")].append(node)
    return sorted(products.items())


def _layouts(nodes: Sequence[Result]) -> list[list[Result]]:
    """Group the nodes with the same MIG layout, which share one drawing. Nodes that lack their layout come first."""
    groups = defaultdict(list)
    for node in (node for node in nodes if node["mig_layout"]):
        kind = (bare_product(node["product"] or ""), str(node["mig_config"]), json.dumps(node["mig_layout"]))
        groups[(node["mig_in_place"] is not False, node["mig_in_place"] is None, *kind)].append(node)
    return [groups[key] for key in sorted(groups)]
