"""Grouping findings that report the same problem on many nodes. Findings are mappings here, as in a result."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Found = Mapping[str, Any]
MOST_SUBJECTS = 100


def group_findings(findings: Iterable[Found]) -> list[list[Found]]:
    """Group findings by id, severity, remedy and fix. Messages may differ, since they name each node's own pods."""
    groups: dict[tuple[str, ...], list[Found]] = {}
    for finding in findings:
        fix = json.dumps(finding.get("fix_values"), sort_keys=True)
        groups.setdefault((finding["id"], finding["severity"], finding["remedy"], fix), []).append(finding)
    return list(groups.values())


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
