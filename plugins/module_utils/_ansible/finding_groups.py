"""Findings that say the same of many nodes. They are mappings here, as results hold them."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Found = Mapping[str, Any]
MOST_SUBJECTS = 100


def group_findings(findings: Iterable[Found]) -> list[list[Found]]:
    """Their messages may differ, since those quote each node's own pods."""
    groups: dict[tuple[str, ...], list[Found]] = {}
    for finding in findings:
        cure = json.dumps(finding.get("fix_values"), sort_keys=True)
        groups.setdefault((finding["id"], finding["severity"], finding["remedy"], cure), []).append(finding)
    return list(groups.values())


def subjects_of(group: Sequence[Found]) -> list[str]:
    return [subject for finding in group for subject in finding.get("subjects") or [finding["subject"]]]


def count_of(group: Sequence[Found]) -> int:
    return sum(finding.get("count", 1) for finding in group)


def merge_group(group: Sequence[Found], most: int = MOST_SUBJECTS) -> dict[str, Any]:
    """The first stands for them all."""
    others = {"count": count_of(group), "subjects": subjects_of(group)[:most]} if count_of(group) > 1 else {}
    return {**group[0], **others}
