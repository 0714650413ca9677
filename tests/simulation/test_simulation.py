"""ROTA_SEEDS chooses the seeds: one (`417`), or a range (`0-5000`)."""

import functools
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from simulation.faults import NodeFaults
from simulation.limits.world import LimitsWorld
from simulation.outcomes import UNUSABLE
from simulation.world import RATES, simulate

_first, _, _last = os.environ.get("ROTA_SEEDS", "0-11").partition("-")
SEEDS = range(int(_first), int(_last or _first) + 1)
# These take longer, so only a few run unless others are asked for.
LIMIT_SEEDS = (17, 19, 29)


@functools.cache
def metrics_of(seed):
    return simulate(seed).metrics


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(seed):
    assert metrics_of(seed)["attempt"]


@functools.cache
def limit_metrics_of(seed):
    return simulate(seed, kind=LimitsWorld).metrics


@pytest.mark.parametrize("seed", SEEDS if "ROTA_SEEDS" in os.environ else LIMIT_SEEDS)
def test_the_limits_hold(seed):
    assert limit_metrics_of(seed)["attempt"]


def test_the_limits_meet_deploys_batches_and_steps_of_the_clock():
    met = sum(map(limit_metrics_of, LIMIT_SEEDS), Counter())
    kinds = {"limit changed", "limited attempt in a batch", "throttled", "expired", "clock step"}
    assert kinds - met.keys() == set()


def test_the_first_seeds_meet_every_kind_of_fault_and_use_batches():
    kinds = {*RATES, *map(NodeFaults.name_of, NodeFaults.ALL), *UNUSABLE}
    kinds |= {"attempt in a batch", "slow disk alone", "many waiting parents"}
    kinds |= {"attempt in a thread", "batch for threads"}
    met = Counter()
    for seed in range(25):
        met += metrics_of(seed)
        if kinds <= met.keys():
            break
    assert kinds - met.keys() == set()


def test_a_seed_gives_the_same_history_in_any_process():
    script = "from simulation.world import simulate; w = simulate(11); print(w.metrics, w.node.marks)"

    def history(hash_seed):
        env = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(Path(__file__).parents[1])}
        return subprocess.check_output([sys.executable, "-c", script], env=env, text=True)

    first = history("1")
    assert "died" in first
    assert first == history("2")
