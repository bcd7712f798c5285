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


def _all(action: Action, *codes: int, meaning: str = "") -> dict[int, Xid]:
    return dict.fromkeys(codes, Xid(action, meaning))


XIDS = {
    **_all(Action.IGNORE, 14, 37, 38, 43, 44, 66, 67, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161),
    63: Xid(Action.IGNORE, "a memory row was remapped"),
    92: Xid(Action.IGNORE, "many single-bit memory errors"),
    **_all(Action.RESTART_APPLICATION, 8, 11, 13, 25, 31, 32, 69, 80),
    **_all(
        Action.RESTART_APPLICATION, 39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136), meaning="in a copy engine"
    ),
    **_all(
        Action.RESTART_APPLICATION,
        60,
        68,
        82,
        83,
        84,
        86,
        88,
        89,
        *range(96, 106),
        139,
        meaning="in a video or image engine",
    ),
    94: Xid(Action.RESTART_APPLICATION, "a contained memory error"),
    **_all(Action.RESET, 46, 62, 109, 110, 136, 140, 143, 155, 156, 158),
    48: Xid(Action.RESET, "a double-bit memory error"),
    64: Xid(Action.RESET, "a memory row could not be remapped"),
    95: Xid(Action.RESET, "an uncontained memory error"),
    **_all(Action.RESET, 119, 120, meaning="the GPU's system processor failed"),
    79: Xid(Action.REBOOT, "the GPU has fallen off the bus"),
    151: Xid(Action.REBOOT),
    54: Xid(Action.PERSON, "a power cable is not connected"),
    78: Xid(Action.PERSON, "versions do not match"),
    142: Xid(Action.PERSON),
    **_all(Action.FOLLOWS_OTHER, 45, 154),
    **_all(Action.UNCLEAR, 74, *range(144, 151), meaning="an NVLink error"),
}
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
