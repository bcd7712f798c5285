"""Reads the report of `dcgmi diag -j`. Its exit code is not enough, since a run that skips every test succeeds."""

from __future__ import annotations

import json
from typing import Any

from ..._common.text import listed, shortened
from ..._kube.objects import Json

TOP_KEYS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")  # of DCGM 4, and of DCGM 3
NOT_RUN = ("skip", "not run")
SOFTWARE_CATEGORY, SOFTWARE_TEST = "Deployment", "software"  # all of level 1; they put no load on a GPU
UNREADABLE = "its log holds no report of DCGM that can be read"


def why_failed(log: str) -> str | None:
    """Return why the report in this log does not prove the GPUs, or None if it does."""
    try:
        document = json.JSONDecoder().raw_decode(log, log.index("{"))[0]
        return _why_failed(document, next((document[key] for key in TOP_KEYS if key in document), {}))
    except (ValueError, TypeError, AttributeError, KeyError):
        return UNREADABLE


def _why_failed(document: Json, report: Json) -> str | None:
    if error := report.get("runtime_error") or document.get("runtime_error"):
        return f'DCGM could not run: "{shortened(str(error))}"'
    tests = [test for category in report["test_categories"] for test in category["tests"]]
    if failed := [text for test in tests if (text := _failure(test))]:
        return f"DCGM failed {listed(failed, 3)}"
    if not any(map(_has_run, tests)):
        return "DCGM skipped every test, which proves nothing"
    categories = (each for each in report["test_categories"] if each.get("category") != SOFTWARE_CATEGORY)
    of_hardware = [test for category in categories for test in category["tests"] if test.get("name") != SOFTWARE_TEST]
    if of_hardware and not any(map(_has_run, of_hardware)):  # a command that asks for level 1 lists none
        return (
            "DCGM skipped every test of the hardware, as it does under MIG or on a model that it does not support; "
            "acceptance_test: cuda works there"
        )
    return None


def _has_run(test: Json) -> bool:
    return any(_status(part) not in NOT_RUN for part in test.get("results") or _parts(test))


def _failure(test: Json) -> str | None:
    """Return the test's name with its first warning, if it failed. A warning alone is no failure."""
    failed = [part for part in _parts(test) if _status(part) not in ("pass", "warn", *NOT_RUN)]
    if not failed:
        return None
    gpus = [str(part[key]) for part in failed for key in ("entity_id", "gpu_id", "gpu_ids") if key in part]
    warnings = [text for part in failed for text in _warnings(part.get("warnings") or ())]
    on = f" on GPU {listed(gpus, 8)}" if gpus else ""
    return f"{test.get('name')}{on}" + (f' ("{shortened(warnings[0], 200)}")' if warnings else "")


def _parts(test: Json) -> list[Json]:
    """Return the test's results and its summary, which can fail although every result has passed."""
    return [*(test.get("results") or ()), *filter(None, [test.get("test_summary")])]


def _status(part: Json) -> str:
    return str(part.get("status")).lower()


def _warnings(given: Any) -> list[str]:
    return [given] if isinstance(given, str) else [str(each.get("warning")) for each in given]
