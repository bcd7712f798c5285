"""The simulation at length. `python -m tests.simulation SEED` replays a seed that fails."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from plugins.module_utils._common.codes import Code
from tests.simulation import hardware_interruptions
from tests.simulation.busy_seeds import play_busy
from tests.simulation.interruptions import INTERRUPTIONS, interrupt, requests
from tests.simulation.seeds import play

SEEDS, CHUNK = 1000, 100
# Stories that no longer reach these would keep the promises for the wrong reason.
REACHED = {Code.DRIVER_REPLACED, Code.MIG_APPLIED, Code.ACTION_FAILED, Code.GOAL_STOPPED, Code.PAUSED, Code.RELEASED}


@pytest.mark.parametrize("first", range(0, SEEDS, CHUNK))
def test_the_promises_hold_and_a_calm_run_finishes_the_job(first):
    runs = (run for seed in range(first, first + CHUNK) for run in play(seed).runs)
    assert {code for run in runs for name in run.outcome.nodes for code in run.reasons(name)} >= REACHED


@pytest.mark.parametrize("first", range(0, 200, CHUNK))
def test_a_disturbed_schedule_converges_a_fleet_that_is_never_idle(first):
    runs = (run for seed in range(first, first + CHUNK) for run in play_busy(seed).runs)
    reached = {code for run in runs for name in run.outcome.nodes for code in run.reasons(name)}
    assert reached >= {Code.RESERVED, Code.RESERVATION_LIFTED, Code.BATCH_WAITING, Code.SOAKING}


@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_a_run_may_be_interrupted_at_every_request(interruption):
    assert all(machine.works for request in requests() for machine in interrupt(interruption, request).machines)


@pytest.mark.parametrize("kind", hardware_interruptions.OPTIONS)
def test_a_repair_or_a_reboot_may_be_killed_at_every_request(kind):
    every = hardware_interruptions.requests(kind)
    assert all(hardware_interruptions.interrupt(kind, request)[1].works for request in every)


def test_a_seed_replays_alike_in_another_process():
    def replay(hash_seed):
        command, root = [sys.executable, "-m", "tests.simulation", "21"], Path(__file__).parents[2]
        return subprocess.check_output(command, cwd=root, env=os.environ | {"PYTHONHASHSEED": hash_seed})

    assert replay("1") == replay("2") != b""
