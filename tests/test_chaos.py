"""The judge of bench/chaos catches each kind of violation, and a short storm on real processes has none."""

import itertools
import json
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

CHAOS = Path(__file__).parents[1] / "bench" / "chaos"
court = SimpleNamespace(**runpy.run_path(str(CHAOS / "judge.py")))
Blow, Submit = court.Blow, court.Submit


def attempt(tag, started, ended, key=None, pid=1, life="a/1", clashed=False):
    events = [("start", started), ("clash", clashed and started), ("end", ended)]
    return [(at, json.dumps([event, tag, key, life, pid, at, at])) for event, at in events if at]


def judged(*attempts, submits=(), blows=()):
    lines = [line for _, line in sorted(itertools.chain(*attempts), key=lambda mark: mark[0])]
    return court.judge(court.read_attempts(lines), submits, blows)


def violations(*attempts, **context):
    return {kind for kind, cases in judged(*attempts, **context).violations.items() if cases}


def test_an_orderly_story_passes():
    story = attempt(1, 10, 11, "k"), attempt(2, 11, 12, "k", pid=2), attempt(3, 10, 12, pid=3)
    assert violations(*story, submits=[Submit(1, 1, 2), Submit(2, 3, 4), Submit(3, 3, 4, 10)]) == set()


@pytest.mark.parametrize("marks", [[], attempt(1, 10, None)], ids=["never started", "never finished"])
def test_a_lost_run_is_caught(marks):
    assert violations(marks, submits=[Submit(1, 1, 2)], blows=[Blow("worker", 11, 12, "a/1", 1)]) == {"lost"}


def test_a_failed_submit_is_caught():
    assert violations(submits=[Submit(1, 1, None)]) == {"refused"}


def test_an_early_start_is_caught():
    assert violations(attempt(1, 10, 11), submits=[Submit(1, 1, 2, due_wall=10.001)]) == {"early"}


def test_an_overlap_is_caught_by_the_times():
    assert violations(attempt(1, 10, 20, "k"), attempt(2, 19, 21, "k", pid=2, life="b/1")) == {"overlap"}


def test_an_overlap_with_a_dead_workers_child_is_caught_by_the_lock():
    assert violations(attempt(1, 10, None, "k"), attempt(2, 19, 21, "k", pid=2, clashed=True)) == {"overlap"}


def test_overtaking_on_a_key_is_caught_unless_the_submits_raced():
    story = attempt(2, 10, 11, "k"), attempt(1, 12, 13, "k")
    assert violations(*story, submits=[Submit(1, 1, 2), Submit(2, 3, 4)]) == {"out of order"}
    assert violations(*story, submits=[Submit(1, 1, 4), Submit(2, 3, 4)]) == set()


UNFINISHED, JUST_FINISHED = attempt(1, 10, None, "k"), attempt(1, 10, 10.9, "k")
FOLLOWED = JUST_FINISHED + attempt(2, 10.95, None)


@pytest.mark.parametrize(
    ("first", "blow", "is_explained"),
    [
        (UNFINISHED, Blow("worker", 11, 12, "a/1", 1), True),
        (UNFINISHED, Blow("supervisor", 11, 12, "a/1"), True),
        (UNFINISHED, Blow("database", 11, 19, outlasted_lease=True), True),
        (JUST_FINISHED, Blow("worker", 11, 12, "a/1", 1), True),
        (FOLLOWED, Blow("node for long", 11, 19, "a/1", outlasted_lease=True), True),
        (UNFINISHED, Blow("worker", 11, 12, "a/1", 7), False),
        (UNFINISHED, Blow("worker", 25, 26, "a/1", 1), False),
        (UNFINISHED, Blow("supervisor", 11, 12, "b/1"), False),
        (UNFINISHED, Blow("scheduler", 11, 12, "a/1"), False),
        (UNFINISHED, Blow("reload", 11, 12, "a/1"), False),
        (UNFINISHED, Blow("database", 11, 12), False),
        (JUST_FINISHED, Blow("worker", 15, 16, "a/1", 1), False),
        (FOLLOWED, Blow("worker", 11, 12, "a/1", 1), False),
        (FOLLOWED, Blow("node", 11, 12, "a/1"), False),
        (FOLLOWED, Blow("database", 11, 19, outlasted_lease=True), False),
    ],
)
def test_a_repeat_is_caught_unless_its_process_died_under_it(first, blow, is_explained):
    found = violations(first, attempt(1, 20, 21, "k", pid=2), blows=[blow])
    assert found == (set() if is_explained else {"repeat"})


def test_recovery_lasts_until_the_interrupted_run_and_a_new_one_have_started():
    story = (
        attempt(1, 10, None),
        attempt(2, 12, 13, pid=2),
        attempt(1, 14, 15, pid=2),
        attempt(3, 22, 23, pid=2),
    )
    submits = [Submit(1, 1, 2), Submit(2, 11.5, 11.6), Submit(3, 20.5, 21)]
    blows = [Blow("worker", 11, 11, "a/1", 1), Blow("scheduler", 20, 21, "a/1")]
    assert judged(*story, submits=submits, blows=blows).recoveries == {"worker": [3], "scheduler": [2]}


def storm(*options):
    with subprocess.Popen([sys.executable, CHAOS, "--json", *options], stdout=subprocess.PIPE) as chaos:
        try:
            report = json.loads(chaos.communicate()[0])
        finally:
            chaos.terminate()
    assert (chaos.returncode, set(report["violations"].values())) == (0, {0})
    assert report["runs"] > 100
    return report


@pytest.mark.timeout(300)
def test_a_short_storm_breaks_no_promise():
    assert {"worker", "scheduler", "supervisor"} <= storm("--kills", "8")["blows"].keys()
