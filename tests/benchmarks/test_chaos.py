"""The judge of bench/chaos catches each kind of violation, and a short storm on real processes has none."""

import itertools
import json
import subprocess
import sys

import pytest

from support.paths import ROOT

CHAOS = ROOT / "bench" / "chaos"
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(CHAOS.parent)
    from chaos.evidence import Blow, Census, Spell, Submit, read_attempts
    from chaos.judge import judge


def attempt(tag, started, ended, key=None, pid=1, life="a/1", clashed=False, beats=()):
    events = [
        ("start", started),
        ("clash", clashed and started),
        *(("beat", at) for at in beats),
        ("end", ended),
    ]
    return [(at, json.dumps([event, tag, key, life, pid, at, at])) for event, at in events if at]


def judged(*attempts, submits=(), blows=(), spells=(), censuses=()):
    lines = [line for _, line in sorted(itertools.chain(*attempts), key=lambda mark: mark[0])]
    return judge(read_attempts(lines), submits, blows, spells, censuses)


def violations(*attempts, **context):
    return {kind for kind, cases in judged(*attempts, **context).violations.items() if cases}


def test_an_orderly_story_passes():
    story = attempt(1, 10, 11, "k"), attempt(2, 11, 12, "k", pid=2), attempt(3, 10, 12, pid=3)
    assert violations(*story, submits=[Submit(1, 1, 2), Submit(2, 3, 4), Submit(3, 3, 4, 10)]) == set()


@pytest.mark.parametrize("marks", [[], attempt(1, 10, None)], ids=["never started", "never finished"])
def test_a_lost_run_is_caught(marks):
    assert violations(marks, submits=[Submit(1, 1, 2)], blows=[Blow("worker", 11, 12, "a/1", 1)]) == {"lost"}


@pytest.mark.parametrize(
    ("spell", "is_excused"),
    [
        (Spell("full disk", "a", 1.5, 3), True),
        (Spell("full disk", "a", 3, 4), False),
        (Spell("full disk", "a", 0, 0.5), False),
        (Spell("filling disk", "a", 0, 3), False),
    ],
)
def test_a_failed_submit_is_caught_unless_the_disk_was_full(spell, is_excused):
    found = violations(submits=[Submit(1, 1, None, refused_at=2)], spells=[spell])
    assert found == (set() if is_excused else {"refused"})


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
        (UNFINISHED, Blow("silent scheduler", 11, 19, "a/1", outlasted_lease=True), True),
        (JUST_FINISHED, Blow("worker", 11, 12, "a/1", 1), True),
        (FOLLOWED, Blow("node for long", 11, 19, "a/1", outlasted_lease=True), True),
        (UNFINISHED, Blow("worker", 11, 12, "a/1", 7), False),
        (UNFINISHED, Blow("worker", 25, 26, "a/1", 1), False),
        (UNFINISHED, Blow("supervisor", 11, 12, "b/1"), False),
        (UNFINISHED, Blow("scheduler", 11, 12, "a/1"), False),
        (UNFINISHED, Blow("reload", 11, 12, "a/1"), False),
        (JUST_FINISHED, Blow("worker", 15, 16, "a/1", 1), False),
        (FOLLOWED, Blow("worker", 11, 12, "a/1", 1), False),
        (FOLLOWED, Blow("node", 11, 12, "a/1"), False),
    ],
)
def test_a_repeat_is_caught_unless_its_process_died_under_it(first, blow, is_explained):
    found = violations(first, attempt(1, 20, 21, "k", pid=2), blows=[blow])
    assert found == (set() if is_explained else {"repeat"})


OUTAGE = Blow("long outage", 11, 41, outlasted_lease=True)
FROZEN = attempt(1, 5, None, "k", beats=[10.9, 14])


def test_an_attempt_that_is_thawed_after_an_outage_passes():
    assert violations(attempt(1, 5, 45, "k", beats=[14, 42]), blows=[OUTAGE]) == set()


@pytest.mark.parametrize(
    "story",
    [[FROZEN], [FROZEN, attempt(1, 42, 43, "k", pid=2)], [attempt(1, 10, 12), attempt(1, 42, 43)]],
    ids=["killed", "killed and run again", "finished and run again"],
)
def test_what_an_outage_kills_or_repeats_is_caught(story):
    assert violations(*story, blows=[OUTAGE]) == {"killed by an outage"}


def test_an_outage_is_not_blamed_for_a_kill_just_before_it():
    story = attempt(1, 10.5, None, "k"), attempt(1, 42, 43, "k", pid=2)
    assert violations(*story, blows=[Blow("worker", 10.8, 10.9, "a/1", 1), OUTAGE]) == set()


SILENCE = Blow("silent scheduler", 11, 17, "a/1", outlasted_lease=True)
TAKEN_OVER = attempt(1, 15, 20, "k", life="b/1", clashed=True)


def test_a_frozen_attempt_may_hold_its_lock_beside_its_rerun():
    assert violations(FROZEN, TAKEN_OVER, blows=[SILENCE]) == set()


@pytest.mark.parametrize("ended", [None, 16.1])
def test_a_frozen_attempt_that_executes_again_beside_its_rerun_is_caught(ended):
    thawed = attempt(1, 5, ended, "k", beats=[14, 16])
    assert violations(thawed, TAKEN_OVER, blows=[SILENCE]) == {"overlap"}


def test_a_frozen_attempt_that_keeps_its_lock_after_its_node_is_back_is_caught():
    late = attempt(2, 21, 22, "k", life="b/1", clashed=True)
    assert violations(FROZEN, TAKEN_OVER, late, blows=[SILENCE]) == {"overlap"}


def test_processes_above_the_ceiling_are_caught():
    assert violations(censuses=[Census("a", 29, 29)]) == set()
    assert violations(censuses=[Census("a", 30, 29)]) == {"too many processes"}


@pytest.mark.parametrize("kind", ["stalled log", "filling disk", "burst of output"])
def test_a_node_that_stalls_is_caught_though_the_others_work(kind):
    story = attempt(1, 11, 12), attempt(2, 19, 20, life="b/1"), attempt(3, 25, 26, life="a/2")
    assert violations(*story, spells=[Spell(kind, "a", 10, 27)]) == {"stall"}
    assert violations(*story, spells=[Spell(kind, "b", 10, 27)]) == set()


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
