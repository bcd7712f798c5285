"""python -m tests.bench [ROW ...] [--scale FACTOR] [--runs COUNT]"""

import argparse
import signal
import sys

from . import claims, converge, drain, mig, reserved, start, taints, watch
from .busy import row as busy
from .measure import Size

ROWS = {
    "taints": taints.run,
    "converge": converge.run_large,
    "converge-small": converge.run_small,
    "claims": claims.run,
    "reserved": reserved.run,
    "start": start.run,
    "drain": drain.run,
    "mig": mig.run,
    "watch": watch.run,
    "busy": busy.run,
}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("rows", nargs="*", choices=ROWS)
    parser.add_argument("--scale", type=float, default=1, help="of fleets and durations; the targets are for 1")
    parser.add_argument("--runs", type=int, default=3, help="of each command, whose median is shown")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # so that the sandbox is cleaned up
    for name in arguments.rows or ROWS:
        ROWS[name](Size(arguments.scale, arguments.runs))


main()
