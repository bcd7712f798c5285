"""Replays a seed and prints its whole history: `python -m tests.simulation SEED`."""

import sys

from tests.simulation.seeds import play

print(play(int(sys.argv[1]), history_length=None).report())
