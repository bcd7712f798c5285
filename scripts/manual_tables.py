"""The manual's tables of metrics, XIDs and node conditions, for `make generate`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from plugins.module_utils._gpu.health import conditions, xids
from plugins.module_utils._gpu.health.signs import Remedy
from plugins.plugin_utils._report import metrics

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = re.compile(r"(<!-- Written by `make generate` from (\S+) -->\n).*?(?=<!-- End)", re.S)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def metric_tables() -> str:
    groups = {"Of the last run": metrics.OF_RUN, "Of the cluster, as last diagnosed": metrics.OF_FLEET}
    return "\n".join(
        table((title, "Meaning"), ((f"`{name}`", text.rstrip(".")) for name, text in group.items()))
        for title, group in groups.items()
    )


def xid_table() -> str:
    codes: dict[xids.Xid, list[str]] = {}
    for code, xid in sorted(xids.XIDS.items()):
        codes.setdefault(xid, []).append(str(code))
    rows = [
        (", ".join(codes[xid]), action.value, xid.meaning)
        for action in xids.Action
        for xid in codes
        if xid.action is action
    ]
    return table(("XID", "The error", "Detail"), [*rows, ("Any other", xids.UNLISTED.action.value, "")])


def condition_table() -> str:
    def cells(row: conditions.Row) -> tuple[str, ...]:
        state = f"`{row.bad_status}`" + (f", with the reason `{row.reason}*`" if row.reason else "")
        verdict = "`suspect`" if row.remedy is Remedy.NONE else f"`faulty`: needs a {row.remedy.name.lower()}"
        return f"`{row.types}`", state, verdict

    return table(("Type, as a regular expression", "Status", "Default verdict"), map(cells, conditions.ROWS))


TABLES = {"_report/metrics.py": metric_tables, "health/xids.py": xid_table, "health/conditions.py": condition_table}


def generated_pages() -> Iterator[tuple[Path, str]]:
    """Yield each page that marks the place of one of these tables, with the content that the page should have."""
    for path in sorted(DOCS.glob("*.md")):
        text, count = GENERATED.subn(lambda found: f"{found[1]}\n{TABLES[found[2]]()}\n", path.read_text())
        if count:
            yield path, text
