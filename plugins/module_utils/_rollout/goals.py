"""What a change is meant to achieve. Failures and canaries are counted by goal."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

# The kinds of work, as records and the ledger store them.
DRIVER, MIG, SHARING, REPAIR, HOLD = "driver", "mig", "sharing", "repair", "drain"
HARDWARE, REBOOT = "hardware", "reboot"
PREFIXES = {
    DRIVER: "driver ",
    MIG: "MIG config ",
    SHARING: "sharing ",
    REPAIR: "the repair of ",
    HOLD: "the hold on ",
    HARDWARE: "the GPU repair of ",
    REBOOT: "the reboot ",
}


@dataclass(frozen=True)
class Goal:
    """One change that many nodes are to get.

    Failures count against a kind and a target. A canary proves only the goal that has all four of its fields.
    """

    kind: str
    target: str  # a driver's version, a MIG config with its hash and method, or a way of sharing
    revision: str = ""  # of the driver's pod template
    cohort: str = ""  # the nodes that one canary stands for, such as those of one kernel or one GPU model

    @classmethod
    @lru_cache(maxsize=1024)  # each planned node is compared with each stored failure
    def parse(cls, text: str) -> Goal:
        """Return the goal that a record or the ledger names. Text of an unknown form is a target with no kind."""
        if driver := re.fullmatch(r"driver (\S+) \((\S+)\)", text):
            return cls(DRIVER, driver[1], driver[2])
        kind = next((kind for kind, prefix in PREFIXES.items() if text.startswith(prefix)), "")
        return cls(kind, text.removeprefix(PREFIXES.get(kind, "")))

    def has_target_of(self, other: Goal) -> bool:
        return (self.kind, self.target) == (other.kind, other.target)

    def is_among(self, goals: Iterable[Goal]) -> bool:
        """Return whether one of these goals has the same target."""
        return any(map(self.has_target_of, goals))

    @property
    def described(self) -> str:
        """Return the goal for people, without the hash that tells two revisions of it apart."""
        return re.sub(r" \([0-9a-z]+\)(?=$| by exec$)", "", str(self)) if self.kind in (DRIVER, MIG) else str(self)

    def __str__(self) -> str:
        """Return the text that is stored. It leaves the cohort out."""
        return PREFIXES.get(self.kind, "") + self.target + (f" ({self.revision})" if self.revision else "")
