"""What a module does on Ctrl-C, SIGTERM and SIGHUP, which Ansible or the terminal passes on to the module's process."""

from __future__ import annotations

import signal
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StopSignals:
    """Records that a stop signal has come, in place of dying on the spot with nodes cordoned and leases held.

    With `interrupts`, the first signal also raises KeyboardInterrupt, so that the operation cleans up and ends. Later
    signals do nothing, because one stop often arrives twice: from the sender, and again from Ansible.
    """

    def __init__(self, interrupts: bool) -> None:
        self.received = False
        self.interrupts = interrupts

    def install(self) -> None:
        """Handle each stop signal, except one that is ignored, as SIGHUP is under nohup."""
        for number in STOP_SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        is_first, self.received = not self.received, True
        if is_first and self.interrupts:
            raise KeyboardInterrupt
