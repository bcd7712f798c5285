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
from ..._rollout.planning.faults import is_treated
from ..._rollout.running.quarantine import is_quarantined

QUARANTINED = "node-quarantined"


@dataclass(frozen=True)
class Examined:
    """A node, with the diagnosis of its software and the verdict on its GPUs."""

    node: GpuNode
    diagnosis: Diagnosis | None
    hardware: Hardware

    @property
    def is_troubled(self) -> bool:
        return bool(self.hardware.signs) or is_quarantined(self.node.node)

    @property
    def findings(self) -> list[Finding]:
        current = finding_of(self.node, self.diagnosis, self.hardware)
        quarantine = self._quarantine_finding(current) if is_quarantined(self.node.node) else None
        return [finding for finding in (current, quarantine) if finding]

    @property
    def verdict(self) -> Hardware:
        """Return the verdict, which for a quarantined node includes the fault whose signs may have vanished since."""
        if self.hardware.is_faulty or (fault := self._stored_fault()) is None:
            return self.hardware
        text = f'It was quarantined at {fault.since}, with the evidence: "{fault.evidence}"'
        sign = Sign(text, Remedy.NONE if is_treated(fault, self.node.node) else fault.needs)
        return replace(self.hardware, signs=(*self.hardware.signs, sign))

    def _stored_fault(self) -> Fault | None:
        """Return the fault for which the node is quarantined, if its annotation can be read."""
        with suppress(UnreadableFormat, IndexError):
            return read_faults(self.node.node)[-1] if is_quarantined(self.node.node) else None
        return None

    def _quarantine_finding(self, current: Finding | None) -> Finding:
        """Return the finding about the quarantine. It quotes the stored evidence unless `current` still shows that."""
        if (fault := self._stored_fault()) is None:
            message = "The node is quarantined, and takes no new pods."
        else:
            message = f"The node has been quarantined since {fault.since}, and takes no new pods."
            if not (current and fault.evidence.removesuffix("...") in current.message):
                message += f' The evidence then was: "{fault.evidence}"'
        remedy = filled(f"Once the GPU is repaired, run: {UNCORDON}", self.node)
        return Finding(QUARANTINED, Severity.WARNING, self.node.name, message, remedy)


def examine_each(reader: ClusterReader, fleet: Fleet, names: Iterable[str]) -> dict[str, Examined]:
    nodes = list(map(fleet.gpu_node, names))
    reader.examine_ahead(nodes)
    return {node.name: Examined(node, *reader.examine(node)) for node in nodes}
