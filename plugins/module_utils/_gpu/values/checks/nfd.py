"""Checks that node feature discovery gives GPU nodes a label that the operator recognises."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...._common.outcome import Finding, Severity
from ...._kube.helm.tree import lookup, nested
from ...._kube.objects import Json
from ..chart.keys import NFD

PCI = f"{NFD}.worker.config.sources.pci"
FIELDS, CLASSES = f"{PCI}.deviceLabelFields", f"{PCI}.deviceClassWhitelist"
GPU_CLASSES = ("0300", "0302")  # VGA controller and 3D controller


def nfd_hides_gpus(values: Json) -> list[Finding]:
    """Return a finding for each PCI setting under which a GPU node would lose NFD's label, and so its driver."""
    return [] if lookup(values, "nfd.enabled") is False else [*_fields(values), *_classes(values)]


def _fields(values: Json) -> Iterator[Finding]:
    """Check `deviceLabelFields`. NFD puts the fields in its own order, and uses class and vendor if none is given."""
    fields = _as_list(lookup(values, FIELDS))
    if fields and set(fields) not in ({"vendor"}, {"class", "vendor"}):
        message = "The operator knows GPU nodes only by a label made of the vendor, or of the class and the vendor."
        yield _finding(FIELDS, message, ["vendor"])


def _classes(values: Json) -> Iterator[Finding]:
    """Check `deviceClassWhitelist`. An entry matches every PCI class that starts with that entry."""
    if lookup(values, CLASSES) is not None:
        classes = _as_list(lookup(values, CLASSES))
        if lacking := [wanted for wanted in GPU_CLASSES if not wanted.startswith(tuple(classes))]:
            yield _finding(
                CLASSES, f"NFD would not label GPUs of the PCI class {' or '.join(lacking)}.", classes + lacking
            )


def _as_list(value: Any) -> list[str]:
    return [] if value is None else list(map(str, value if isinstance(value, list) else [value]))


def _finding(path: str, message: str, fix: list[str]) -> Finding:
    message += " The operator removes the driver from a node that has no such label."
    return Finding("nfd-hides-gpus", Severity.ERROR, path, message, "Apply fix_values.", nested(path, fix))
