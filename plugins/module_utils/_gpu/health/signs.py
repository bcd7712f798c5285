"""What one piece of evidence says about a node's GPUs, and the verdict that all the evidence adds up to."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class State(str, Enum):
    HEALTHY = "healthy"
    SUSPECT = "suspect"
    FAULTY = "faulty"
    UNKNOWN = "unknown"


class Remedy(str, Enum):
    """What a GPU needs, from the lightest remedy to the heaviest."""

    NONE = "none"
    RESTART_PLUGIN = "restart-plugin"  # the GPU is sound, but the device plugin has withdrawn it
    RESET = "reset"
    REBOOT = "reboot"
    PERSON = "person"


def heaviest(*remedies: Remedy) -> Remedy:
    return max(remedies, key=list(Remedy).index, default=Remedy.NONE)


@dataclass(frozen=True)
class Sign:
    """A sentence of evidence. A sign that needs no reset, reboot or person only makes the node suspect."""

    evidence: str
    remedy: Remedy = Remedy.NONE
    xids: frozenset[int] = frozenset()
    brief_evidence: str = ""  # replaces `evidence` if an earlier sign has explained the same XIDs

    @property
    def is_fault(self) -> bool:
        return self.remedy not in (Remedy.NONE, Remedy.RESTART_PLUGIN)


@dataclass(frozen=True)
class Hardware:
    """The verdict on one node's GPUs."""

    signs: tuple[Sign, ...] = ()
    why_unknown: str = ""  # why the absence of signs proves nothing

    @property
    def state(self) -> State:
        if self.signs:
            return State.FAULTY if any(sign.is_fault for sign in self.signs) else State.SUSPECT
        return State.UNKNOWN if self.why_unknown else State.HEALTHY

    @property
    def is_faulty(self) -> bool:
        return self.state is State.FAULTY

    @property
    def remedy(self) -> Remedy:
        return heaviest(*(sign.remedy for sign in self.signs))

    @property
    def evidence(self) -> list[str]:
        """Return the sentences behind the verdict, with the sign that needs the heaviest remedy first.

        Each XID is explained once, however many sources report it.
        """
        worst_first = sorted(self.signs, key=lambda sign: -list(Remedy).index(sign.remedy))
        told: set[int] = set()
        sentences = []
        for sign in dict.fromkeys(worst_first):
            sentences.append(sign.brief_evidence if sign.xids and sign.xids <= told else sign.evidence)
            told |= sign.xids
        return list(dict.fromkeys(sentences)) or list(filter(None, [self.why_unknown]))
