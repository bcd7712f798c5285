"""Runs a command in a container, like `kubectl exec`.

The kubernetes library's own client is not used, because it leaves out impersonation and has no deadline.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlencode

from ..._common.errors import FleetError
from ..auth.session import Session
from ..pods import Pod
from .client import Client
from .deadline import within
from .errors import ApiError, Unreachable
from .resources import PODS

PROTOCOL = "v4.channel.k8s.io"
OUTPUT_CHANNELS, STATUS_CHANNEL = (b"\x01", b"\x02"), b"\x03"
KEPT_BYTES = 65536


@dataclass(frozen=True)
class Completed:
    exit_code: int
    output: str  # the end of stdout and stderr, in the order of arrival


def run_command(client: Client, pod: Pod, container: str, command: Sequence[str], seconds: float) -> Completed:
    """Run the command in the container, without a shell, and return its exit code and output.

    The command is started again if the connection breaks, so it must be safe to repeat.
    """
    action, transport = f"create pods/exec for {pod.key}", client.transport
    query = urlencode({"container": container, "command": command, "stdout": "true", "stderr": "true"}, doseq=True)
    target = f"{PODS.path(pod.namespace, pod.name)}/exec?{query}"

    def run_in(session: Session) -> Completed:
        output = b""
        with closing(session.frames(action, target, PROTOCOL, seconds)) as frames:
            for frame in frames:
                if frame[:1] == STATUS_CHANNEL and frame[1:]:
                    return _completed(frame[1:], output.decode(errors="replace"), action)
                output = (output + (frame[1:] if frame[:1] in OUTPUT_CHANNELS else b""))[-KEPT_BYTES:]
        raise Unreachable(f"The connection to {pod.key} ended before {command[0]} did.")

    def attempt() -> Completed:
        session = transport.session
        try:
            return run_in(session)
        except ApiError as error:
            if error.status != 401:
                raise
        return run_in(transport.log_in_again(session))

    late = FleetError(f"{command[0]} did not end within {seconds:.0f} seconds in {pod.key}.")
    return within(
        seconds, lambda: transport.retry.run(attempt, lambda error: transport.retry.for_request(error, True)), late
    )


def _completed(answer: bytes, output: str, action: str) -> Completed:
    status = json.loads(answer)
    if status.get("status") == "Success":
        return Completed(0, output)
    for cause in (status.get("details") or {}).get("causes") or ():
        if cause.get("reason") == "ExitCode":
            return Completed(int(cause["message"]), output)
    raise ApiError(action, 400, answer)  # the command never started
