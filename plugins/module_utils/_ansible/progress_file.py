"""The file through which a module reports progress to its playbook, on a local connection.

The module appends lines, and the action plugin prints them. The action plugin holds a lock on the file for as long as
the playbook runs. A module outlives a killed playbook, and the free lock tells it to take no further node.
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

POLL_SECONDS = 0.2


class ProgressWriter:
    """The module's side of the progress file."""

    def __init__(self, path: str) -> None:
        self._path = path

    def say(self, line: str) -> None:
        """Append a progress line. A failure to write is ignored."""
        with suppress(OSError), open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "w", encoding="utf-8") as file:
            file.write(printable(line) + "\n")

    def is_abandoned(self) -> bool:
        """Return whether the playbook has ended, which shows as a free lock or a missing file."""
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
    """Create and lock the progress file, yield its path, and pass each line that the module writes to `show`.

    This runs in an Ansible worker, which also outlives a killed playbook. The worker then gets a new parent process,
    and releases the lock.
    """
    playbook, done = os.getppid(), threading.Event()

    def relay() -> None:
        # A signal that this thread took would not wake the main one, where Ansible's handlers run.
        signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
        while True:
            is_last = done.wait(POLL_SECONDS)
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
