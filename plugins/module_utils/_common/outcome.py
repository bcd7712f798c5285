"""What an operation found and did. It is filled in as work proceeds, so a failure still reports what changed."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any


class Status(str, Enum):
    """In rising order of concern."""

    OK = "ok"
    CHANGED = "changed"
    SKIPPED = "skipped"
    BLOCKED = "blocked"
    FAILED = "failed"

    @property
    def fails(self) -> bool:
        return self in (Status.BLOCKED, Status.FAILED)


class Severity(str, Enum):
    ERROR = "error"
    WARNING = "warning"
    INFO = "info"


@dataclass(frozen=True)
class Finding:
    id: str
    severity: Severity
    subject: str
    message: str
    remedy: str
    fix_values: dict[str, Any] | None = None

    def __str__(self) -> str:
        return f"{self.subject}: {self.message} {self.remedy}"


@dataclass(frozen=True)
class NodeResult:
    status: Status
    reason: str = ""
    finding: Finding | None = None


OK = NodeResult(Status.OK)


@dataclass(frozen=True)
class Change:
    """One entry of the diff."""

    subject: str
    before: dict[str, Any]
    after: dict[str, Any]

    @property
    def is_of_node(self) -> bool:
        return self.subject.startswith("node ")


@dataclass
class Outcome:
    changed: bool = False
    nodes: dict[str, NodeResult] = field(default_factory=dict)
    diff: list[Change] = field(default_factory=list)
    returns: dict[str, Any] = field(default_factory=dict)  # the module's own return values
    errors_fail: bool = True  # false where findings are the product, as in a diagnosis
    may_be_cut: bool = True  # to the size of an AWX event
    provisional: bool = False  # a plan that is about to be acted on and made again, so not worth a warning
    _findings: dict[tuple[str, str], Finding] = field(default_factory=dict)

    def add(self, name: str, result: NodeResult) -> None:
        """A node takes the worst status that it is given, and every reason."""
        earlier = self.nodes.get(name, OK)
        reasons = dict.fromkeys(
            reason for text in (earlier.reason, result.reason) for reason in text.split("; ") if reason
        )
        self.nodes[name] = NodeResult(max(earlier.status, result.status, key=list(Status).index), "; ".join(reasons))
        self.changed |= result.status is Status.CHANGED
        if result.finding:
            self.note(result.finding)

    def note(self, *findings: Finding) -> None:
        """One finding for each id and subject: the latest, unless that would hide an error."""
        for finding in findings:
            earlier = self._findings.get(key := (finding.id, finding.subject), finding)
            if earlier.severity is not Severity.ERROR or finding.severity is Severity.ERROR:
                self._findings[key] = finding

    @property
    def findings(self) -> list[Finding]:
        return list(self._findings.values())

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is Severity.ERROR]

    def worst_first(self) -> list[tuple[str, NodeResult]]:
        return sorted(self.nodes.items(), key=lambda item: (-list(Status).index(item[1].status), item[0]))

    def drop(self, finding_ids: Collection[str]) -> None:
        self._findings = {key: finding for key, finding in self._findings.items() if finding.id not in finding_ids}

    def held_back(self) -> Outcome:
        """This prediction, once an error has stopped every write."""
        skipped = NodeResult(Status.SKIPPED, "left alone, because the request was refused")
        nodes = {name: skipped if result.status is Status.CHANGED else result for name, result in self.nodes.items()}
        return replace(self, changed=False, diff=[], nodes=nodes)

    def absorb(self, step: Outcome) -> None:
        self.changed |= step.changed
        self.note(*step.findings)
        self.diff.extend(step.diff)
        for name, result in step.nodes.items():
            self.add(name, result)
