"""The container's first process: runs a command, passes SIGTERM on to it, and waits for every process to end.

On SIGTERM ansible-playbook ends at once, while its module goes on to give back or finish the nodes that it has taken.
tini and dumb-init end with their child, and the kernel would then kill that module.
"""

import os
import signal
import sys
from contextlib import suppress


def main() -> int:
    command = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ)

    def pass_on(number: int, frame: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(command, number)

    signal.signal(signal.SIGTERM, pass_on)
    codes = {}
    with suppress(ChildProcessError):
        while True:
            process, status = os.wait()  # orphans become children of the first process
            codes[process] = os.waitstatus_to_exitcode(status)
    return codes[command] if codes[command] >= 0 else 128 - codes[command]


if __name__ == "__main__":
    sys.exit(main())
