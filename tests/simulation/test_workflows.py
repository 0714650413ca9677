"""Workflows under seeded faults, and with each of their safeguards broken in turn."""

import os
from collections import Counter

import pytest

from rota_supervisor.core.workflows import steps, wakes
from rota_supervisor.core.workflows.cascades import Cascades
from rota_supervisor.core.workflows.wakes import Wakes
from rota_supervisor.store.sqlite.workflows import SqliteWorkflows
from simulation.promises import Broken
from simulation.test_simulation import SEEDS
from simulation.workflows.world import WorkflowWorld
from simulation.world import simulate


def test_the_workflows_hold():
    seeds = SEEDS if "ROTA_SEEDS" in os.environ else (0, 1, 2, 10)
    met = sum((simulate(seed, kind=WorkflowWorld).metrics for seed in seeds), Counter())
    assert met["suspend"]
    assert len(seeds) < 4 or (met["died"] and met["cancelled child"])


def a_replay_gets_no_steps(*_):
    return []


def nothing_is_looked_at_again_after_a_suspension(plan, wakes, suspended):
    before = set(wakes.to_check)
    plan(wakes, suspended)
    wakes.to_check = before


def any_child_wakes_its_parent(*_):
    return True


def a_sleep_is_over_at_once(can_end, wait, now):
    return wait.step.kind == "sleep" or can_end(wait, now)


def a_gather_does_not_wait_for_all(can_end, wait, now):
    return can_end(wait._replace(is_busy=False), now)


def a_cancel_stops_at_the_root(*_):
    return []


def a_message_is_not_deleted(_take, workflows, ids):
    query = "select name, value from messages where id = ?"
    return {one: workflows._db.execute(query, one[1:]).fetchone() for one in ids}


SABOTAGE = [
    (SqliteWorkflows, "steps", a_replay_gets_no_steps, "a stored step never runs again"),
    (Wakes, "plan", nothing_is_looked_at_again_after_a_suspension, "everything ends"),
    (wakes, "can_end", any_child_wakes_its_parent, "a suspended run wakes once"),
    (steps, "can_end", a_sleep_is_over_at_once, "no wait ends early"),
    (steps, "can_end", a_gather_does_not_wait_for_all, "a gather has the result of each child, in order"),
    (Cascades, "_step", a_cancel_stops_at_the_root, "everything ends"),
    (SqliteWorkflows, "take_messages", a_message_is_not_deleted, "messages come once and in order"),
]


@pytest.mark.parametrize("case", SABOTAGE, ids=[case[2].__name__ for case in SABOTAGE])
def test_a_broken_safeguard_is_caught(monkeypatch, case):
    owner, method, fault, promise = case
    sound = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args: fault(sound, *args))
    with pytest.raises(Broken, match=promise):
        simulate(0, "nothing", WorkflowWorld)
