"""Resource quantities, such as 500m and 2Gi."""

from __future__ import annotations

import re
from decimal import Decimal
from functools import lru_cache

POWERS = {"n": -3, "u": -2, "m": -1, "": 0, "k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5, "E": 6}


def parse_quantity(quantity: object) -> Decimal:
    return _parse(str(quantity))


@lru_cache(maxsize=256)
def _parse(quantity: str) -> Decimal:
    match = re.fullmatch(r"([+-]?[\d.]+(?:[eE][+-]?\d+)?)([numkKMGTPE]?)(i?)", quantity)
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity")
    return Decimal(match[1]) * Decimal(1024 if match[3] else 1000) ** POWERS[match[2]]


def format_memory(amount: Decimal) -> str:
    for power, unit in ((3, "Gi"), (2, "Mi"), (1, "Ki")):
        if amount % 1024**power == 0:
            return f"{int(amount) // 1024**power}{unit}"
    return str(int(amount))
