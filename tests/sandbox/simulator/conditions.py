"""The node conditions with which NVSentinel and the clouds' agents report a GPU's defect."""

import json

from ..hardware import bus_id
from .world import timestamp

# The condition's type, and its status while all is well.
SETTERS = {
    "nvsentinel": ("SysLogsXIDError", "False"),
    "eks": ("AcceleratedHardwareReady", "True"),
    "aks": ("XIDErrors", "False"),
    "gke": ("XidCriticalError", "False"),
    "oci": ("GpuXid", "False"),
}
ACTIONS = {"reset": "COMPONENT_RESET", "reboot": "RESTART_BM", None: "CONTACT_SUPPORT"}


class Reporter:
    def __init__(self, host):
        self._machine, self._reported = host.machine, {}

    def step(self, report):
        wanted = {setter: _cleared(setter) for setter in self._reported}
        for index, gpu in enumerate(self._machine.gpus):
            wanted |= {each.condition: self._raised(index, each) for each in gpu.defects if each.condition}
        if changed := [condition for setter, condition in wanted.items() if condition != self._reported.get(setter)]:
            report([{**each, "lastTransitionTime": timestamp(), "lastHeartbeatTime": timestamp()} for each in changed])
            self._reported = wanted

    def _raised(self, index, defect):
        (kind, well), xid = SETTERS[defect.condition], defect.xid
        reasons = {"eks": f"NvidiaXID{xid}Error", "gke": json.dumps({xid: True})}
        message = f"NVRM: Xid (PCI:{bus_id(index)[4:-2]}): {xid}"
        if defect.condition == "nvsentinel":
            device, action = self._machine.gpu_uuid(index), ACTIONS[defect.cured_by]
            message = f"ErrorCode:{xid} GPU_UUID:{device} {message} Recommended Action={action};"
        reason = reasons.get(defect.condition, f"{kind}IsNotHealthy")
        return {"type": kind, "status": str(well != "True"), "reason": reason, "message": message}


def _cleared(setter):
    kind, well = SETTERS[setter]
    return {"type": kind, "status": well, "reason": f"{kind}IsHealthy", "message": "No fault is known"}
