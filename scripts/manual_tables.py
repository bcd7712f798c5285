"""The manual's tables that `make generate` writes from tables in the code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from plugins.module_utils._gpu.health import conditions, xids
from plugins.module_utils._gpu.health import metrics as dcgm_metrics
from plugins.module_utils._gpu.health.signs import Remedy
from plugins.module_utils._gpu.mig.models import MODELS
from plugins.module_utils._rollout.scheduling import others
from plugins.plugin_utils._report import metrics

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = re.compile(r"(<!-- Written by `make generate` from (\S+) -->\n).*?(?=<!-- End)", re.S)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def code_list(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def verdict_for(remedy: Remedy) -> str:
    return "`suspect`" if remedy is Remedy.NONE else f"`faulty`: needs a {remedy.name.lower()}"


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
        return f"`{row.types}`", state, verdict_for(row.remedy)

    return table(("Type, as a regular expression", "Status", "Default verdict"), map(cells, conditions.ROWS))


def dcgm_metric_table() -> str:
    def cells(row: dcgm_metrics.Row) -> tuple[str, ...]:
        names = code_list(name.removeprefix(dcgm_metrics.PREFIX) for name in row.names)
        return names, "Above 0" if row.value is None else f"{row.value:g}", row.meaning, verdict_for(row.remedy)

    return table(("Metric", "Value", "Meaning", "Verdict"), map(cells, dcgm_metrics.ROWS))


def mig_model_table() -> str:
    products: dict[tuple[str, ...], list[str]] = {}
    for model in MODELS:
        products.setdefault(tuple(model.shapes), []).append(model.product)
    rows = ((code_list(names), ", ".join(profiles)) for profiles, names in products.items())
    return table(("Product, as a regular expression", "Profiles"), rows)


def other_tool_table() -> str:
    marks = [(f"Taint `{prefix}*`", reason) for prefix, reason in others.BY_TAINT.items()]
    for prefix, (value, reason) in others.BY_ANNOTATION.items():
        marks.append((f"Annotation `{prefix}*`" + (f" with the value `{value}`" if value else ""), reason))
    marks += [(f"A pod with the label `{label}`", reason) for label, reason in others.BY_POD_LABEL.items()]
    return table(("The node has", "The run's reason for skipping it"), marks)


TABLES = {
    "_report/metrics.py": metric_tables,
    "health/xids.py": xid_table,
    "health/conditions.py": condition_table,
    "health/metrics.py": dcgm_metric_table,
    "mig/models.py": mig_model_table,
    "scheduling/others.py": other_tool_table,
}


def generated_pages() -> Iterator[tuple[Path, str]]:
    """Yield each page that marks the place of one of these tables, with the content that the page should have."""
    for path in sorted(DOCS.glob("*.md")):
        text, count = GENERATED.subn(lambda found: f"{found[1]}\n{TABLES[found[2]]()}\n", path.read_text())
        if count:
            yield path, text
