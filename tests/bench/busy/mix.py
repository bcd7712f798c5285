"""The synthetic mix of jobs: their sizes, and how long they run.

It follows what public traces agree on. The median job has one GPU and runs for minutes, and jobs of more than a day
take 91% of the GPU time, as in Microsoft's Philly trace. The shares of the sizes are assumed.
"""

import math
from dataclasses import dataclass

MINUTE, HOUR, DAY = 60, 3600, 86400
GPUS_PER_NODE = 8


@dataclass(frozen=True)
class Length:
    """A range of durations, uniform in their logarithm."""

    least: float
    most: float

    @property
    def mean(self):
        return (self.most - self.least) / math.log(self.most / self.least)

    def draw(self, random):
        return self.least * (self.most / self.least) ** random.random()


MINUTES, HOURS, DAYS = Length(2 * MINUTE, HOUR), Length(HOUR, DAY), Length(DAY, 7 * DAY)


@dataclass(frozen=True, eq=False)
class Kind:
    """The jobs of one size."""

    nodes: int
    gpus: int  # on each of its nodes
    share: float  # of the fleet's GPUs
    lengths: dict  # the share of this kind's GPU time, by Length

    def draw_seconds(self, random):
        weights = [share / length.mean for length, share in self.lengths.items()]
        return random.choices(list(self.lengths), weights)[0].draw(random)


LARGE = {HOURS: 0.06, DAYS: 0.94}
SMALL = {MINUTES: 0.02, HOURS: 0.18, DAYS: 0.8}
SINGLE = {MINUTES: 0.1, HOURS: 0.2, DAYS: 0.7}
KINDS = (
    Kind(16, 8, 32 / 128, LARGE),
    Kind(8, 8, 24 / 128, LARGE),
    Kind(4, 8, 16 / 128, LARGE),
    Kind(2, 8, 16 / 128, LARGE),
    Kind(1, 8, 20 / 128, LARGE),
    Kind(1, 4, 6 / 128, SMALL),
    Kind(1, 2, 6 / 128, SMALL),
    Kind(1, 1, 8 / 128, SINGLE),
)
