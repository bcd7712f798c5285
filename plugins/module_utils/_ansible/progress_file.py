"""The line between a running module and its playbook: one file, on a local connection.

The module appends progress lines, and the action prints them. The action holds a lock on the file for as long as the
playbook lives. A module outlives a killed playbook, so this is how it learns to take no further node.
"""

from __future__ import annotations

import fcntl
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Callable

from .._common.text import printable

LOOK_EVERY = 0.2


class ProgressWriter:
    def __init__(self, path: str) -> None:
        self._path = path

    def say(self, line: str) -> None:
        with suppress(OSError), open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "w", encoding="utf-8") as file:
            file.write(printable(line) + "\n")

    def is_abandoned(self) -> bool:
        try:
            with open(self._path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):  # under `become` the file may be out of reach
            return False
        except FileNotFoundError:
            pass
        return True


@contextmanager
def playbook_end(show: Callable[[str], None]) -> Iterator[str]:
    """Yield the file's path. This runs in a worker, which also outlives a killed playbook, and gets a new parent."""
    playbook, done = os.getppid(), threading.Event()

    def relay() -> None:
        # A signal that this thread took would not wake the main one, where Ansible's handlers run.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        while True:
            is_last = done.wait(LOOK_EVERY)
            if os.getppid() != playbook:
                fcntl.flock(file, fcntl.LOCK_UN)
                return
            for line in file.readlines():
                show(line.decode(errors="replace").rstrip())
            if is_last:
                return

    with tempfile.NamedTemporaryFile(prefix="gpuops-fleet-") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        try:
            yield file.name
        finally:
            done.set()
            thread.join()
