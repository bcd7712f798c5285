"""The metrics of dcgm-exporter that show a fault. A series that is missing shows nothing, either way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import xids
from .signs import Remedy, Sign

PREFIX = "DCGM_FI_DEV_"
LAST_XID = PREFIX + "XID_ERRORS"


class Sample(NamedTuple):
    name: str
    gpu: str  # its index
    value: float


class Row(NamedTuple):
    names: tuple[str, ...]
    value: float | None  # None for any value above zero
    meaning: str
    remedy: Remedy

    def matches(self, name: str, value: float) -> bool:
        return name in self.names and self.value in (None, value)


RECOVERY_ACTION = (PREFIX + "GPU_RECOVERY_ACTION", PREFIX + "GET_GPU_RECOVERY_ACTION")
HEALTH_STATUS = ("DCGM_EXP_GPU_HEALTH_STATUS",)
ROWS = (
    Row((PREFIX + "ROW_REMAP_FAILURE",), None, "a memory row could not be remapped", Remedy.PERSON),
    Row((PREFIX + "ROW_REMAP_PENDING", PREFIX + "RETIRED_PENDING"), None, "bad memory is still in use", Remedy.RESET),
    Row((PREFIX + "ECC_DBE_VOL_TOTAL",), None, "it has had double-bit memory errors", Remedy.NONE),
    Row(RECOVERY_ACTION, 1, "the driver asks for a reset", Remedy.RESET),
    Row(RECOVERY_ACTION, 2, "the driver asks for a reboot", Remedy.REBOOT),
    Row(RECOVERY_ACTION, 3, "the driver asks for its peer-to-peer traffic to stop", Remedy.NONE),
    Row(RECOVERY_ACTION, 4, "the driver asks for a drain and a reset", Remedy.RESET),
    Row(RECOVERY_ACTION, 5, "the driver asks for its IMEX domain to be recovered", Remedy.NONE),
    Row(HEALTH_STATUS, 10, "a health watch of DCGM warns", Remedy.NONE),
    Row(HEALTH_STATUS, 20, "a health watch of DCGM fails", Remedy.PERSON),
)
NAMES = frozenset({LAST_XID, *(name for row in ROWS for name in row.names)})


def metric_signs(samples: Sequence[Sample]) -> Iterator[Sign]:
    for name, gpu, value in (sample for sample in samples if 0 < sample.value < float("inf")):
        start = f"dcgm-exporter shows for GPU {gpu}"
        if name == LAST_XID:
            remedy = xids.remedy_for([int(value)], if_unclear=Remedy.NONE)
            if remedy is not Remedy.NONE or xids.is_unclear(int(value)):
                codes = frozenset([int(value)])
                yield Sign(f"{start} {xids.describe(codes)}.", remedy, codes, f"{start} the same Xid.")
        for row in (row for row in ROWS if row.matches(name, value)):
            yield Sign(f"{start} that {row.meaning} ({name} is {value:g}).", row.remedy)
