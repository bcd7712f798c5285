"""The driver's XID errors, each with the immediate action that NVIDIA's Xid Catalog gives for Ampere and later."""

from __future__ import annotations

import re
from collections.abc import Collection
from enum import Enum
from typing import NamedTuple

from .signs import Remedy, heaviest


class Action(Enum):
    IGNORE = "needs no action"
    RESTART_APPLICATION = "is an application's error"
    RESET = "needs a reset"
    REBOOT = "needs a reboot"
    PERSON = "needs a person"
    FOLLOWS_OTHER = "only accompanies another error"
    UNCLEAR = "has no single action"  # it depends on a sub-code, or the table lacks the XID


class Xid(NamedTuple):
    action: Action
    meaning: str = ""


class Row(NamedTuple):
    codes: tuple[int, ...]
    action: Action
    meaning: str = ""


# An XID is in at most one row.
ROWS = (
    Row((14, 37, 38, 43, 44, 66, 67, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161), Action.IGNORE),
    Row((63,), Action.IGNORE, "a memory row was remapped"),
    Row((92,), Action.IGNORE, "many single-bit memory errors"),
    Row((8, 11, 13, 25, 31, 32, 69, 80), Action.RESTART_APPLICATION),
    Row((39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)), Action.RESTART_APPLICATION, "in a copy engine"),
    Row(
        (60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139), Action.RESTART_APPLICATION, "in a video or image engine"
    ),
    Row((94,), Action.RESTART_APPLICATION, "a contained memory error"),
    Row((46, 62, 109, 110, 136, 140, 143, 155, 156, 158), Action.RESET),
    Row((48,), Action.RESET, "a double-bit memory error"),
    Row((64,), Action.RESET, "a memory row could not be remapped"),
    Row((95,), Action.RESET, "an uncontained memory error"),
    Row((119, 120), Action.RESET, "the GPU's system processor failed"),
    Row((79,), Action.REBOOT, "the GPU has fallen off the bus"),
    Row((151,), Action.REBOOT),
    Row((54,), Action.PERSON, "a power cable is not connected"),
    Row((78,), Action.PERSON, "versions do not match"),
    Row((142,), Action.PERSON),
    Row((45, 154), Action.FOLLOWS_OTHER),
    Row((74, *range(144, 151)), Action.UNCLEAR, "an NVLink error"),
)
XIDS = {code: Xid(row.action, row.meaning) for row in ROWS for code in row.codes}
UNLISTED = Xid(Action.UNCLEAR)
REMEDIES = {Action.RESET: Remedy.RESET, Action.REBOOT: Remedy.REBOOT, Action.PERSON: Remedy.PERSON}
# As in "Xid=79", "NvidiaXID79Error", "XID errors: 48, 63" and the kernel's "Xid (PCI:0000:3b:00): 79". An SXID is a
# switch's error, with other numbers. A blank alone separates numbers only after a plural, unlike in "Xid 13 2 times".
MENTION = re.compile(
    r"(?<!s)xid(?P<plural>s|(?= (?:errors|codes)))?(?: \(PCI:[^)]*\))?(?: errors?| codes?)?[ :=\[]*"
    r"(?P<codes>\d{1,3}(?!\d)(?:(?: ?[,;/] ?|,? and |(?(plural) +|(?!)))\d{1,3}(?!\w|[-:.]\d))*)",
    re.I,
)


def mentioned_in(text: str) -> set[int]:
    return {int(code) for found in MENTION.finditer(text) for code in re.findall(r"\d+", found["codes"])}


def remedy_for(codes: Collection[int], if_unclear: Remedy) -> Remedy:
    """Return the heaviest remedy that these XIDs need. An application's XID needs none."""
    remedies = {**REMEDIES, Action.UNCLEAR: if_unclear}
    return heaviest(*(remedies.get(XIDS.get(code, UNLISTED).action, Remedy.NONE) for code in codes))


def is_unclear(code: int) -> bool:
    return XIDS.get(code, UNLISTED).action is Action.UNCLEAR


def describe(codes: Collection[int]) -> str:
    """Return text such as "Xid 79 (the GPU has fallen off the bus), which needs a reboot"."""
    rows = ((code, XIDS.get(code, UNLISTED)) for code in sorted(codes))
    return ", and ".join(
        f"Xid {code}{f' ({row.meaning})' if row.meaning else ''}, which {row.action.value}" for code, row in rows
    )
