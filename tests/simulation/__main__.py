"""Replays a seed and prints its whole history: `python -m tests.simulation SEED`, or `SEED busy`."""

import sys

from tests.simulation.busy_seeds import play_busy
from tests.simulation.seeds import play

print((play_busy if "busy" in sys.argv else play)(int(sys.argv[1]), history_length=None).report())
