"""Runs the Helm program. Neither the credentials nor the values are ever in a file that could outlive this process."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import IO, Callable, cast
from urllib.parse import urlsplit

from ..._common.errors import FleetError
from ..._common.times import format_duration
from ..api.deadline import within
from ..objects import Json

TIME_LIMIT = 900  # seconds; Helm itself gives each hook five minutes
TIME_TO_STOP = 10  # seconds after SIGTERM, in which Helm records its revision as failed
MORE_THAN_A_PIPE_HOLDS = 2 << 20


class HelmFailed(Exception):
    """Helm failed. The message is Helm's error text, which may quote values, so hide secrets before showing it."""


class Helm:
    """Runs Helm commands against one cluster. `storage` is the value for HELM_DRIVER."""

    def __init__(self, kubeconfig: Json, storage: str) -> None:
        self._kubeconfig = kubeconfig
        # HELM_KUBE* variables override a kubeconfig, which could send the upgrade to another cluster.
        self._environment = {name: value for name, value in os.environ.items() if not name.startswith("HELM_KUBE")}
        self._environment["HELM_DRIVER"] = storage
        cluster = kubeconfig["clusters"][0]["cluster"]
        # A kubeconfig cannot say "no proxy", so NO_PROXY limits the environment's proxy to the chart download.
        if "proxy-url" not in cluster:
            direct = os.environ.get("NO_PROXY") or os.environ.get("no_proxy")
            self._environment["NO_PROXY"] = ",".join(filter(None, (direct, urlsplit(cluster["server"]).netloc)))

    @cached_property
    def version(self) -> tuple[int, int]:
        found = re.search(r"v?(\d+)\.(\d+)", self.run(["version", "--short"]))
        return (int(found[1]), int(found[2])) if found else (3, 0)

    def run(self, arguments: Sequence[str], feed: Callable[[IO[bytes]], None] = lambda stdin: None) -> str:
        """Run a command to its end and return its output. `feed` writes Helm's standard input."""
        with _kubeconfig_file(self._kubeconfig) as kubeconfig, self._started(kubeconfig, arguments) as helm:
            limit = FleetError(f"Helm did not finish within {format_duration(TIME_LIMIT)}; check the chart's source.")
            output, errors = within(TIME_LIMIT, lambda: _communicate(helm, feed), limit)
        if helm.returncode:
            raise HelmFailed(errors.decode(errors="replace") or f"it ended with the status {helm.returncode}")
        return output.decode(errors="replace")

    def upgrade(self, arguments: Sequence[str], values: str, just_before: Callable[[], None]) -> int:
        """Install or upgrade with `values`, a JSON object, and return the number of the new revision.

        Helm reads its values once it has fetched the chart, and reads the release a moment later. We first write more
        spaces than the pipe can hold, so that the write returns only when Helm has started to read. `just_before` is
        called at that point, and is the last chance to stop Helm, by raising an exception.
        """

        def feed(stdin: IO[bytes]) -> None:
            stdin.write(b"{" + b" " * MORE_THAN_A_PIPE_HOLDS)
            stdin.flush()
            just_before()
            stdin.write(values.removeprefix("{").encode())

        output = self.run(["upgrade", "--install", "--reset-values", "--values=-", *arguments], feed)
        if not (revision := re.search(r"^REVISION: (\d+)", output, re.MULTILINE)):
            raise HelmFailed("it did not say which revision it made")
        return int(revision[1])

    @contextmanager
    def _started(self, kubeconfig: str, arguments: Sequence[str]) -> Iterator[subprocess.Popen[bytes]]:
        command, pipe = ["helm", arguments[0], f"--kubeconfig={kubeconfig}", *arguments[1:]], subprocess.PIPE
        try:
            helm = subprocess.Popen(command, env=self._environment, stdin=pipe, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise FleetError(f"Helm cannot be started ({error.strerror}); install Helm 3 or 4 on the PATH.") from None
        try:
            yield helm
        finally:
            helm.terminate()
            with suppress(subprocess.TimeoutExpired):
                helm.wait(TIME_TO_STOP)
            helm.kill()


def _communicate(helm: subprocess.Popen[bytes], feed: Callable[[IO[bytes]], None]) -> tuple[bytes, bytes]:
    with suppress(BrokenPipeError):  # Helm has failed before reading its values, and its error says why
        feed(cast("IO[bytes]", helm.stdin))
    return helm.communicate()


@contextmanager
def _kubeconfig_file(kubeconfig: Json) -> Iterator[str]:
    """Yield the path of a file that holds the kubeconfig.

    On Linux the file has no name in any folder, so it disappears when this process ends.
    """
    is_linux = sys.platform == "linux"
    with (tempfile.TemporaryFile if is_linux else tempfile.NamedTemporaryFile)() as file:
        file.write(json.dumps(kubeconfig).encode())
        file.flush()
        yield f"/proc/{os.getpid()}/fd/{file.fileno()}" if is_linux else str(file.name)
