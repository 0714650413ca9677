"""The checker of bench/chaos catches each kind of violation, and a short run on real processes has none."""

import itertools
import json
import subprocess
import sys

import pytest

from support.paths import ROOT

CHAOS = ROOT / "bench" / "chaos"
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(CHAOS.parent)
    from chaos.checker import check
    from chaos.marks import LIMIT_PERIOD_S, LIMIT_STARTS
    from chaos.records import Fault, LastingFault, ProcessCount, Submit, read_attempts


def attempt(tag, started, ended, key=None, pid=1, incarnation="a/1", clashed=False, heartbeats=()):
    events = [
        ("start", started),
        ("clash", clashed and started),
        *(("heartbeat", at) for at in heartbeats),
        ("end", ended),
    ]
    return [(at, json.dumps([event, tag, key, incarnation, pid, at, at])) for event, at in events if at]


def checked(*attempts, submits=(), faults=(), lasting_faults=(), process_counts=()):
    lines = [line for _, line in sorted(itertools.chain(*attempts), key=lambda mark: mark[0])]
    return check(read_attempts(lines), submits, faults, lasting_faults, process_counts)


def violations(*attempts, **context):
    return {kind for kind, cases in checked(*attempts, **context).violations.items() if cases}


def test_orderly_attempts_pass():
    attempts = attempt(1, 10, 11, "k"), attempt(2, 11, 12, "k", pid=2), attempt(3, 10, 12, pid=3)
    assert violations(*attempts, submits=[Submit(1, 1, 2), Submit(2, 3, 4), Submit(3, 3, 4, 10)]) == set()


@pytest.mark.parametrize("marks", [[], attempt(1, 10, None)], ids=["never started", "never finished"])
def test_a_lost_run_is_caught(marks):
    assert violations(marks, submits=[Submit(1, 1, 2)], faults=[Fault("worker", 11, 12, "a/1", 1)]) == {
        "lost"
    }


@pytest.mark.parametrize(
    ("lasting", "is_excused"),
    [
        (LastingFault("full disk", "a", 1.5, 3), True),
        (LastingFault("full disk", "a", 3, 4), False),
        (LastingFault("full disk", "a", 0, 0.5), False),
        (LastingFault("filling disk", "a", 0, 3), False),
    ],
)
def test_a_failed_submit_is_caught_unless_the_disk_was_full(lasting, is_excused):
    found = violations(submits=[Submit(1, 1, None, refused_at=2)], lasting_faults=[lasting])
    assert found == (set() if is_excused else {"refused"})


def test_an_early_start_is_caught():
    assert violations(attempt(1, 10, 11), submits=[Submit(1, 1, 2, due_wall=10.001)]) == {"early"}


def test_an_overlap_is_caught_by_the_times():
    assert violations(attempt(1, 10, 20, "k"), attempt(2, 19, 21, "k", pid=2, incarnation="b/1")) == {
        "overlap"
    }


def test_an_overlap_with_a_dead_workers_child_is_caught_by_the_lock():
    assert violations(attempt(1, 10, None, "k"), attempt(2, 19, 21, "k", pid=2, clashed=True)) == {"overlap"}


def test_overtaking_on_a_key_is_caught_unless_the_submits_raced():
    attempts = attempt(2, 10, 11, "k"), attempt(1, 12, 13, "k")
    assert violations(*attempts, submits=[Submit(1, 1, 2), Submit(2, 3, 4)]) == {"out of order"}
    assert violations(*attempts, submits=[Submit(1, 1, 4), Submit(2, 3, 4)]) == set()


UNFINISHED, JUST_FINISHED = attempt(1, 10, None, "k"), attempt(1, 10, 10.9, "k")
FOLLOWED = JUST_FINISHED + attempt(2, 10.95, None)


@pytest.mark.parametrize(
    ("first", "fault", "is_explained"),
    [
        (UNFINISHED, Fault("worker", 11, 12, "a/1", 1), True),
        (UNFINISHED, Fault("supervisor", 11, 12, "a/1"), True),
        (UNFINISHED, Fault("silent scheduler", 11, 19, "a/1", outlasted_lease=True), True),
        (JUST_FINISHED, Fault("worker", 11, 12, "a/1", 1), True),
        (FOLLOWED, Fault("node for long", 11, 19, "a/1", outlasted_lease=True), True),
        (UNFINISHED, Fault("worker", 11, 12, "a/1", 7), False),
        (UNFINISHED, Fault("worker", 25, 26, "a/1", 1), False),
        (UNFINISHED, Fault("supervisor", 11, 12, "b/1"), False),
        (UNFINISHED, Fault("scheduler", 11, 12, "a/1"), False),
        (UNFINISHED, Fault("reload", 11, 12, "a/1"), False),
        (JUST_FINISHED, Fault("worker", 15, 16, "a/1", 1), False),
        (FOLLOWED, Fault("worker", 11, 12, "a/1", 1), False),
        (FOLLOWED, Fault("node", 11, 12, "a/1"), False),
    ],
)
def test_a_repeat_is_caught_unless_its_process_died_under_it(first, fault, is_explained):
    found = violations(first, attempt(1, 20, 21, "k", pid=2), faults=[fault])
    assert found == (set() if is_explained else {"repeat"})


OUTAGE = Fault("long outage", 11, 41, outlasted_lease=True)
FROZEN = attempt(1, 5, None, "k", heartbeats=[10.9, 14])


def test_an_attempt_that_is_thawed_after_an_outage_passes():
    assert violations(attempt(1, 5, 45, "k", heartbeats=[14, 42]), faults=[OUTAGE]) == set()


@pytest.mark.parametrize(
    "attempts",
    [[FROZEN], [FROZEN, attempt(1, 42, 43, "k", pid=2)], [attempt(1, 10, 12), attempt(1, 42, 43)]],
    ids=["killed", "killed and run again", "finished and run again"],
)
def test_what_an_outage_kills_or_repeats_is_caught(attempts):
    assert violations(*attempts, faults=[OUTAGE]) == {"killed by an outage"}


def test_an_outage_is_not_blamed_for_a_kill_just_before_it():
    attempts = attempt(1, 10.5, None, "k"), attempt(1, 42, 43, "k", pid=2)
    assert violations(*attempts, faults=[Fault("worker", 10.8, 10.9, "a/1", 1), OUTAGE]) == set()


SILENCE = Fault("silent scheduler", 11, 17, "a/1", outlasted_lease=True)
TAKEN_OVER = attempt(1, 15, 20, "k", incarnation="b/1", clashed=True)


def test_a_frozen_attempt_may_hold_its_lock_beside_its_rerun():
    assert violations(FROZEN, TAKEN_OVER, faults=[SILENCE]) == set()


@pytest.mark.parametrize("ended", [None, 16.1])
def test_a_frozen_attempt_that_executes_again_beside_its_rerun_is_caught(ended):
    thawed = attempt(1, 5, ended, "k", heartbeats=[14, 16])
    assert violations(thawed, TAKEN_OVER, faults=[SILENCE]) == {"overlap"}


def test_a_frozen_attempt_that_keeps_its_lock_after_its_node_is_back_is_caught():
    late = attempt(2, 21, 22, "k", incarnation="b/1", clashed=True)
    assert violations(FROZEN, TAKEN_OVER, late, faults=[SILENCE]) == {"overlap"}


def spaced(per_period, shops=1):
    """Three periods of starts, which take turns on three nodes."""
    times = (10 + number * LIMIT_PERIOD_S / per_period for number in range(3 * per_period))
    return [
        attempt(number, at, at + 0.001, f"shop-{number % shops}", incarnation=f"{'abc'[number % 3]}/1")
        for number, at in enumerate(times)
    ]


def test_starts_over_a_rate_are_caught_for_each_value_across_nodes():
    assert violations(*spaced(LIMIT_STARTS)) == set()
    assert violations(*spaced(2 * LIMIT_STARTS, shops=2)) == set()
    assert violations(*spaced(LIMIT_STARTS + 2)) == {"over a rate"}


def test_attempts_over_a_concurrency_are_caught_by_the_times_and_by_the_locks():
    two = attempt(1, 10, 20, "shop-1"), attempt(2, 11, 15, "shop-1", pid=2)
    assert violations(*two, attempt(3, 15, 16, "shop-1", pid=3), attempt(4, 12, 13, "shop-2", pid=4)) == set()
    assert violations(*two, attempt(3, 14, 16, "shop-1", incarnation="b/1")) == {"over a concurrency"}
    assert violations(*two, attempt(3, 15, 16, "shop-1", pid=3, clashed=True)) == {"over a concurrency"}


def test_processes_above_the_ceiling_are_caught():
    assert violations(process_counts=[ProcessCount("a", 29, 29)]) == set()
    assert violations(process_counts=[ProcessCount("a", 30, 29)]) == {"too many processes"}


@pytest.mark.parametrize("kind", ["stalled log", "filling disk", "burst of output"])
def test_a_node_that_stalls_is_caught_though_the_others_work(kind):
    attempts = (
        attempt(1, 11, 12),
        attempt(2, 19, 20, incarnation="b/1"),
        attempt(3, 25, 26, incarnation="a/2"),
    )
    assert violations(*attempts, lasting_faults=[LastingFault(kind, "a", 10, 27)]) == {"stall"}
    assert violations(*attempts, lasting_faults=[LastingFault(kind, "b", 10, 27)]) == set()


def test_recovery_lasts_until_the_interrupted_run_and_a_new_one_have_started():
    attempts = (
        attempt(1, 10, None),
        attempt(2, 12, 13, pid=2),
        attempt(1, 14, 15, pid=2),
        attempt(3, 22, 23, pid=2),
    )
    submits = [Submit(1, 1, 2), Submit(2, 11.5, 11.6), Submit(3, 20.5, 21)]
    faults = [Fault("worker", 11, 11, "a/1", 1), Fault("scheduler", 20, 21, "a/1")]
    assert checked(*attempts, submits=submits, faults=faults).recoveries == {"worker": [3], "scheduler": [2]}


def run_chaos(*options):
    with subprocess.Popen([sys.executable, CHAOS, "--json", *options], stdout=subprocess.PIPE) as chaos:
        try:
            report = json.loads(chaos.communicate()[0])
        finally:
            chaos.terminate()
    assert (chaos.returncode, set(report["violations"].values())) == (0, {0})
    assert report["runs"] > 100
    assert report["limited"]["attempts"] >= 24
    return report


@pytest.mark.timeout(300)
def test_a_short_chaos_run_breaks_no_promise():
    assert {"worker", "scheduler", "supervisor"} <= run_chaos("--kills", "8")["faults"].keys()
