"""How the device plugin and the DRA plugin learn of XIDs: as events, so they miss all from before their start."""

import time

from ..hardware import APPLICATION_XIDS

IGNORED = (*APPLICATION_XIDS, 109)  # the last is a real fault


class XidWatch:
    def __init__(self, host):
        self._host, self._boots = host, host.machine.boots
        self._seen, self._since = len(host.machine.xids), time.monotonic()

    def poll(self):
        """Return the GPU's index and the XID of each new event that takes a GPU out."""
        machine = self._host.machine
        if machine.boots == self._boots and time.monotonic() - self._since >= self._host.world.delays.fault_return:
            machine.wake_defects()
        news, self._seen = machine.xids[self._seen :], len(machine.xids)
        return [(index, xid) for index, xid in news if xid not in IGNORED and index < len(machine.gpus)]
