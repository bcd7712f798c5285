"""Recognises the pod that this process runs in, such as an AWX job's pod.

The API cannot be asked, because such a pod has no service account.
"""

from __future__ import annotations

import os
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .pods import Pod

HOSTNAME_LENGTH = 63


@dataclass(frozen=True)
class OwnPod:
    hostname: str = ""
    uid: str = ""

    @classmethod
    def find(cls) -> OwnPod:
        mounts = ""
        with suppress(OSError):
            mounts = Path("/proc/self/mountinfo").read_text(errors="replace")
        return cls.from_signs(os.environ.get("HOSTNAME") or socket.gethostname(), mounts)

    @classmethod
    def from_signs(cls, hostname: str, mounts: str) -> OwnPod:
        """Return the pod's identity from the host name and the content of /proc/self/mountinfo.

        The kubelet mounts /etc/hosts from a folder that is named after the pod's UID, which identifies the pod even if
        the host name is not the pod's name.
        """
        mounted = re.search(r"/pods/([0-9a-f-]{36})/etc-hosts /etc/hosts ", mounts)
        return cls(hostname, mounted[1] if mounted else "")

    def matches(self, pod: Pod) -> bool:
        has_uid = bool(self.uid) and pod.uid == self.uid
        return has_uid or pod.name[:HOSTNAME_LENGTH].rstrip("-.") == self.hostname
