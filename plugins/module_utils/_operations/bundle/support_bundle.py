"""gpu_support_bundle: writes one archive with the findings, objects, Events and logs of chosen or troubled nodes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from ..._cluster.context import Context
from ..._cluster.snapshot import read_fleet
from ..._common.documents import dump
from ..._common.errors import FleetError, InputError, located
from ..._common.files import replace_private_file, start_of_file
from ..._common.outcome import Change, Outcome, Severity
from ..._common.text import counted, listed
from ..._common.times import format_timestamp
from ..._config.targets import Selection, Targets
from ..._gpu.fleet import Fleet
from ..._kube.api.client import CONCURRENCY
from ..._kube.api.errors import ApiError
from ..._kube.pods import parse_pod
from ..._kube.quantities import parse_quantity
from ..converge.fleet_info import inspect
from .archive import NO_ROOM, Archive, member_name
from .choice import MOST_NODES, in_turns, suspects, with_findings
from .parts import Content, Part, Parts
from .redaction import Redactor

SMALLEST, LARGEST = 64 * 2**10, 2**30
MOST_REQUESTS = 1000  # for logs and Events
GZIP = b"\x1f\x8b"
GUIDE = """
findings.yaml    what is wrong, and the remedies
nodes/NAME/      health and hardware evidence, the Node, its Events, and the GPU stack's pods with their logs
operator/        the operator's settings, configs, pod and log
daemonsets/      the GPU stack's DaemonSets
events/          warnings about the GPU stack on any node
records/         failures, pauses and live runs of gpuops.fleet; a node's own record is among its annotations

It holds no Secret, and no spec or log of a user's pod. Findings and records can name users' pods and jobs.
<hidden> stands for a secret. Secrets are recognised by name or form, so look through the files before you send them.
Nothing was run on a node, so there is no output of nvidia-bug-report.sh or nvidia-smi."""


@dataclass(frozen=True)
class Survey:
    """The diagnosis, the `nodes` that go into the bundle, and those that should but exceed its limit."""

    fleet: Fleet
    found: Outcome
    nodes: list[str]
    left_out: list[str]


def run(context: Context, params: Mapping[str, Any]) -> None:
    path, targets = Path(params["support_bundle_dest"]).absolute(), Targets.parse(params)
    with located("support_bundle_size"):
        size = _parse_size(params["support_bundle_size"])
    with located("support_bundle_dest"):
        if start_of_file(path, len(GZIP)) not in (None, b"", GZIP):
            raise InputError(f"{path} exists and is no archive, so it was left alone; give another path.")
    survey, outcome = _survey(context, targets), context.outcome
    outcome.note(*targets.selection_gaps(survey.fleet.nodes))
    outcome.returns.update(path=str(path), bundled_nodes=survey.nodes, nodes_left_out=len(survey.left_out))
    if not context.check_mode:
        archive = Archive(size, survey.fleet.now)
        _fill(archive, context, survey, params)
        content = archive.finish(_introduction(survey, targets.selection.is_given))
        with located("support_bundle_dest"):
            replace_private_file(path, content)
        outcome.returns.update(size=len(content), incomplete_files=sum(map(len, archive.gaps.values())))
    outcome.changed = True
    outcome.diff.append(Change(str(path), {}, {"nodes": survey.nodes}))


def _parse_size(text: str) -> int:
    try:
        size = int(parse_quantity(text.strip().removesuffix("B")))
    except (ValueError, ArithmeticError):
        size = 0
    if not SMALLEST <= size <= LARGEST:
        raise InputError(f"{text!r} is not a size from 64Ki to 1Gi, such as 20Mi.")
    return size


def _survey(context: Context, targets: Targets) -> Survey:
    """Diagnose the nodes. That reads logs, so of many nodes only those that look worst in a snapshot are taken."""
    fleet = targets.marking_members(read_fleet(context))
    names, is_chosen = list(targets.resolve(fleet.nodes)), targets.selection.is_given
    left_out: list[str] = []
    if len(names) > MOST_NODES:
        troubled = in_turns(suspects(fleet, names))
        ranked = list(dict.fromkeys([*troubled, *names]))
        names, left_out = ranked[:MOST_NODES], (ranked if is_chosen else troubled)[MOST_NODES:]
        targets = replace(targets, selection=Selection(frozenset(names)))
    diagnosing = Context(lambda: context.client, declared=context.declared)
    inspect(diagnosing, targets, detailed=True)
    nodes = with_findings(diagnosing.outcome.findings, names)
    return Survey(fleet, diagnosing.outcome, list(dict.fromkeys([*nodes, *(names if is_chosen else ())])), left_out)


def _fill(archive: Archive, context: Context, survey: Survey, params: Mapping[str, Any]) -> None:
    """Add the files, the most useful first.

    All objects are read before any file is written, because a secret in one of them may show in any other file.
    """
    parts = Parts(context.client, survey.fleet, survey.nodes)
    objects = dict(_read_each(list(parts.objects())))
    redactor = Redactor([dict(params), *(content.data for content in objects.values())])
    of_pods = [name for name in objects if name.endswith("/pods.yaml")]
    urgent, others = parts.evidence([parse_pod(raw) for name in of_pods for raw in objects[name].data or ()])
    bulky = {name: objects.pop(name) for name in list(objects) if name in of_pods or name.startswith("daemonsets/")}
    files = chain(
        _of_diagnosis(survey),
        objects.items(),
        _read_within(urgent, MOST_REQUESTS, archive),
        bulky.items(),
        _read_within(others, MOST_REQUESTS - len(urgent), archive),
    )
    for name, content in files:
        _add(archive, redactor, name, content)


def _add(archive: Archive, redactor: Redactor, name: str, content: Content) -> None:
    if content.gap:
        archive.note(name, redactor.data(content.gap))
    if content.data and archive.is_full:
        archive.note(name, NO_ROOM)
    elif content.data:
        is_log = isinstance(content.data, str)
        archive.add(name, redactor.log(content.data) if is_log else dump(redactor.data(content.data), sort_keys=False))


def _read_within(parts: Sequence[Part], requests: int, archive: Archive) -> Iterator[tuple[str, Content]]:
    """Yield the parts' contents, read a few at a time so that few are in memory, while requests and room last."""
    allowed = parts[: max(requests, 0)]
    for start in range(0, len(allowed), CONCURRENCY):
        batch = allowed[start : start + CONCURRENCY]
        if archive.is_full:
            yield from ((part.name, Content(None, NO_ROOM)) for part in batch)
        else:
            yield from _read_each(batch)
    spent = Content(None, f"left out, after {MOST_REQUESTS} requests for logs and Events; choose fewer nodes")
    yield from ((part.name, spent) for part in parts[len(allowed) :])


def _read_each(parts: Sequence[Part]) -> list[tuple[str, Content]]:
    with ThreadPoolExecutor(CONCURRENCY) as pool:
        return list(zip((part.name for part in parts), pool.map(_read, parts)))


def _read(part: Part) -> Content:
    try:
        return part.read()
    except FleetError as error:
        is_forbidden = isinstance(error, ApiError) and error.status == 403
        return Content(None, "this identity may not read it" if is_forbidden else f"not readable. {error}")


def _of_diagnosis(survey: Survey) -> Iterator[tuple[str, Content]]:
    findings = sorted(survey.found.findings, key=lambda finding: list(Severity).index(finding.severity))
    entries = [{**asdict(finding), "severity": finding.severity.value} for finding in findings]
    entries = [{key: value for key, value in entry.items() if value is not None} for entry in entries]
    yield "findings.yaml", Content({"operator": survey.found.returns["operator"], "findings": entries})
    facts = {node["name"]: node for node in survey.found.returns["gpu_nodes"]}
    for name in survey.nodes:
        yield member_name("nodes", name, "health.yaml"), Content(facts.get(name))


def _introduction(survey: Survey, is_chosen: bool) -> list[str]:
    cluster, nodes = survey.found.returns["cluster_id"], listed(survey.nodes, 10) or "none"
    lines = [
        f"Made by gpuops.fleet at {format_timestamp(survey.fleet.now)}, from the cluster {cluster}.",
        f"{'Chosen nodes' if is_chosen else 'Nodes with findings'}: {nodes}.",
    ]
    if survey.left_out:
        more = counted(len(survey.left_out), "further node")
        lines.append(f"A bundle holds {MOST_NODES} nodes, so it lacks {more}: {listed(survey.left_out, 10)}.")
    return [*lines, GUIDE]
