"""What an operation found and did. It is filled in as work proceeds, so a failure still reports what changed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import reduce
from typing import Any

from .codes import PRELIMINARY, Code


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


CONCERN = {status: rank for rank, status in enumerate(Status)}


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
class Reason:
    """Why something happened to a node, or did not. Logic and tests read only the code."""

    code: Code
    text: str
    is_change: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class NodeResult:
    status: Status
    code: Code | None = None  # of the first reason that gave the node this status, unless that was preliminary
    reasons: tuple[Reason, ...] = ()
    findings: tuple[Finding, ...] = ()

    @classmethod
    def of(cls, status: Status, code: Code, text: str, finding: Finding | None = None) -> NodeResult:
        return cls(status, code, (Reason(code, text, status is Status.CHANGED),), (finding,) if finding else ())

    @classmethod
    def noting(cls, finding: Finding | None) -> NodeResult:
        """Return the result for a node that is fine, or has only this finding."""
        return cls(Status.OK, findings=(finding,) if finding else ())

    @property
    def reason(self) -> str:
        """Return every reason as one line for display, with no clause twice."""
        return "; ".join(dict.fromkeys(part for reason in self.reasons for part in reason.text.split("; ") if part))

    @property
    def has_changes(self) -> bool:
        """Return whether something was changed, also on a node that is skipped for its other work."""
        is_partly_done = self.status is Status.SKIPPED and any(reason.is_change for reason in self.reasons)
        return self.status is Status.CHANGED or is_partly_done

    @property
    def is_preliminary(self) -> bool:
        return self.status is Status.CHANGED and self.code in PRELIMINARY

    def merged_with(self, later: NodeResult) -> NodeResult:
        """Return the worse status of the two, with the reasons and findings of both."""
        if later is OK:
            return self
        worst = max(self, later, key=lambda result: (CONCERN[result.status], not result.is_preliminary))
        reasons = tuple(dict.fromkeys(self.reasons + later.reasons))
        findings = self.findings + tuple(finding for finding in later.findings if finding not in self.findings)
        return NodeResult(worst.status, worst.code or later.code, reasons, findings)

    def as_entry(self, name: str) -> dict[str, Any]:
        """Return the node's entry in the `nodes` of a module's result or of a report."""
        codes = list(dict.fromkeys(reason.code.value for reason in self.reasons))
        code = self.code.value if self.code else None
        entry = {"name": name, "status": self.status.value, "reason": self.reason, "code": code, "codes": codes}
        if self.status is Status.SKIPPED and (changes := [reason for reason in self.reasons if reason.is_change]):
            done = merged(*(NodeResult.of(Status.CHANGED, reason.code, reason.text) for reason in changes))
            return {**entry, "done": done.as_entry(name)}
        return entry

    @classmethod
    def from_entry(cls, entry: Mapping[str, Any]) -> NodeResult:
        reasons = tuple(Reason(Code(code), entry["reason"]) for code in entry["codes"])
        return cls(Status(entry["status"]), entry["code"] and Code(entry["code"]), reasons)


OK = NodeResult(Status.OK)


def merged(*results: NodeResult) -> NodeResult:
    return reduce(NodeResult.merged_with, results, OK)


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
        """Add a result. A node takes the worst status that it is given, and every reason."""
        self.nodes[name] = self.nodes.get(name, OK).merged_with(
            replace(result, findings=()) if result.findings else result
        )
        self.changed |= result.has_changes
        self.note(*result.findings)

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
        return sorted(self.nodes.items(), key=lambda item: (-CONCERN[item[1].status], item[0]))

    def drop(self, finding_ids: Collection[str]) -> None:
        self._findings = {key: finding for key, finding in self._findings.items() if finding.id not in finding_ids}

    def as_refused(self) -> Outcome:
        """This prediction, once an error has stopped every write."""
        skipped = NodeResult.of(Status.SKIPPED, Code.REQUEST_REFUSED, "left alone, because the request was refused")
        nodes = {name: skipped if result.has_changes else result for name, result in self.nodes.items()}
        return replace(self, changed=False, diff=[], nodes=nodes)

    def absorb(self, step: Outcome) -> None:
        self.changed |= step.changed
        self.note(*step.findings)
        self.diff.extend(step.diff)
        for name, result in step.nodes.items():
            self.add(name, result)
