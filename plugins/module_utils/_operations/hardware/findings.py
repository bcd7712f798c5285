"""What the modules report about nodes with a sign of a GPU fault, and about quarantined nodes."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from ..._cluster.reader import ClusterReader
from ..._common.outcome import Finding, Severity
from ..._common.stored import UnreadableFormat
from ..._gpu.diagnosis.causes import Diagnosis
from ..._gpu.diagnosis.remedies import UNCORDON, filled
from ..._gpu.fleet import Fleet, GpuNode
from ..._gpu.health.history import Fault, read_faults
from ..._gpu.health.signs import Hardware, Remedy, Sign
from ..._gpu.health.verdict import finding_of
from ..._rollout.running.quarantine import is_quarantined

QUARANTINED = "node-quarantined"


@dataclass(frozen=True)
class Examined:
    node: GpuNode
    diagnosis: Diagnosis | None
    hardware: Hardware

    @property
    def is_troubled(self) -> bool:
        return bool(self.hardware.signs) or is_quarantined(self.node.node)

    @property
    def findings(self) -> list[Finding]:
        found = finding_of(self.node, self.diagnosis, self.hardware)
        return [*filter(None, [found]), *([self._quarantine_finding()] if is_quarantined(self.node.node) else [])]

    @property
    def verdict(self) -> Hardware:
        """Return the verdict, which for a quarantined node includes the fault whose signs may have vanished since."""
        if self.hardware.is_faulty or (fault := self._stored_fault()) is None:
            return self.hardware
        is_treated = fault.needs is not Remedy.PERSON and (fault.was_reset or fault.was_rebooted(self.node.node))
        sign = Sign(f"At {fault.since}: {fault.evidence}", Remedy.NONE if is_treated else fault.needs)
        return replace(self.hardware, signs=(*self.hardware.signs, sign))

    def _stored_fault(self) -> Fault | None:
        with suppress(UnreadableFormat, IndexError):
            return read_faults(self.node.node)[-1] if is_quarantined(self.node.node) else None
        return None

    def _quarantine_finding(self) -> Finding:
        fault, name = self._stored_fault(), self.node.name
        message = f"It takes no new pods since {fault.since}: {fault.evidence}" if fault else "It takes no new pods."
        remedy = filled(f"Once it is mended, run: {UNCORDON}", self.node)
        return Finding(QUARANTINED, Severity.WARNING, name, message, remedy)


def examine_each(reader: ClusterReader, fleet: Fleet, names: Iterable[str]) -> dict[str, Examined]:
    nodes = list(map(fleet.gpu_node, names))
    reader.hardware.read_ahead(nodes)
    return {node.name: Examined(node, *reader.examine(node)) for node in nodes}
