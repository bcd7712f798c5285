"""Grouping findings that report the same problem on many nodes. Findings are mappings here, as in a result."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Found = Mapping[str, Any]
MOST_SUBJECTS, MOST_IN_COMMAND = 100, 10


def group_findings(findings: Iterable[Found]) -> list[list[Found]]:
    """Group findings by id, severity, remedy and fix. Messages may differ, and so may the subject in a remedy."""
    groups: dict[tuple[str, ...], list[Found]] = {}
    for finding in findings:
        fix = json.dumps(finding.get("fix_values"), sort_keys=True)
        remedy = re.sub(rf"(?<![\w.-]){re.escape(finding['subject'])}(?![\w-])", "", finding["remedy"])
        groups.setdefault((finding["id"], finding["severity"], remedy, fix), []).append(finding)
    return list(groups.values())


def remedy_of(group: Sequence[Found]) -> str:
    """Return the remedy for a whole group. A playbook's command names all of its nodes, if they are few."""
    remedy: str = group[0]["remedy"]
    if all(finding["remedy"] == remedy for finding in group):
        return remedy
    if (option := f"gpu_fleet_nodes={group[0]['subject']}") in remedy and len(group) <= MOST_IN_COMMAND:
        return remedy.replace(option, f"gpu_fleet_nodes={','.join(subjects_of(group))}")
    return f"For {group[0]['subject']}, and likewise for the others: {remedy}"


def subjects_of(group: Sequence[Found]) -> list[str]:
    """Return the subjects of a group, including those of findings that were merged before."""
    return [subject for finding in group for subject in finding.get("subjects") or [finding["subject"]]]


def count_of(group: Sequence[Found]) -> int:
    """Return how many findings a group represents, including those that were merged before."""
    return sum(finding.get("count", 1) for finding in group)


def merge_group(group: Sequence[Found], most: int = MOST_SUBJECTS) -> dict[str, Any]:
    """Return the group's first finding, with the group's count and up to `most` of its subjects."""
    others = {"count": count_of(group), "subjects": subjects_of(group)[:most]} if count_of(group) > 1 else {}
    return {**group[0], **others}
