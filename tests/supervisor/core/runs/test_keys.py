import sqlite3
from contextlib import closing

import pytest

import rota
from rota_supervisor.store.job_records import Sweep
from support.simulated_node import ONE_WORKER, TWO_WORKERS

BY_USER = {"key": "user:{user}"}


def test_runs_of_a_key_take_turns_while_other_keys_run_beside_them(simulated):
    node = simulated(job=BY_USER)
    same = [node.submit(user=7, takes=10) for _ in range(3)]
    other = node.submit(user=8, takes=10)
    assert [run.info().state for run in same] == ["running", "blocked", "blocked"]
    node.advance(40)
    assert [node.starts(run) for run in (*same, other)] == [[0], [10], [20], [0]]


def test_a_key_is_shared_across_jobs_and_however_it_is_given(simulated):
    node = simulated(job=BY_USER, other={})
    runs = [node.submit(user=7, takes=1), node.submit(user="7", takes=1), node.submit("other", key="user:7")]
    node.advance(5)
    assert {run.info().key for run in runs} == {"user:7"}
    assert node.starts() == [0, 1, 2]


def test_runs_of_a_key_start_in_the_order_they_fell_due_whatever_their_priority(simulated):
    node = simulated()
    node.submit(tag="holder", key="k", takes=10)
    node.submit(tag="third", key="k", delay=6, priority=9)
    node.submit(tag="second", key="k", delay=3, priority=5)
    node.submit(tag="first", key="k", priority=-9)
    node.advance(11)
    assert node.order == ["holder", "first", "second", "third"]


def test_a_new_run_goes_behind_an_overdue_timer_of_its_key(simulated):
    node = simulated()
    node.submit(tag="timer", key="k", delay=100)
    node.suspend(200)
    node.submit(tag="new", key="k")
    assert node.order == ["timer", "new"]


def test_a_run_that_is_not_due_holds_no_key(simulated):
    node = simulated()
    node.submit(key="k", delay=100)
    assert node.starts(node.submit(key="k")) == [0]


def test_a_key_has_no_timer_of_its_own(simulated):
    node = simulated()
    node.submit(key="k", takes=1000)
    behind = node.submit(key="k")
    node.advance(1001)
    assert node.starts(behind) == [1000]


@pytest.mark.parametrize("word", ["return", "raise", "fail", "crash", "hang"])
def test_a_key_is_freed_however_its_holder_ends(simulated, word):
    node = simulated(job={"rerun_lost": 0, "timeout": 2})
    node.submit(key="k", takes=1, does=[word])
    behind = node.submit(key="k")
    node.advance(5)
    assert node.starts(behind) == [2 if word == "hang" else 1]


@pytest.mark.parametrize("leave", [lambda run: run.cancel(), lambda run: run.reschedule(delay=100)])
@pytest.mark.parametrize("which", [0, 1], ids=["the holder", "one behind it"])
def test_a_run_that_leaves_the_line_holds_up_nobody(simulated, leave, which):
    node = simulated(ONE_WORKER)
    node.submit(tag="busy", takes=5)
    line = [node.submit(tag=place, key="k") for place in range(3)]
    leave(line[which])
    node.advance(10)
    assert node.order == ["busy", 1 - which, 2]


def test_a_dead_workers_key_is_freed_when_its_last_child_is_gone_and_no_sooner(simulated):
    node = simulated(job={"rerun_lost": 0})
    node.submit(key="k", does=["hang"])
    behind = node.submit(key="k")
    node.kill_worker(node.marks[0].worker, lingers_s=1.5)
    node.advance(5)
    assert node.starts(behind) == [1.5]


def test_a_lost_run_is_rerun_before_the_next_of_its_key(simulated):
    node = simulated()
    node.submit(tag="lost", key="k", takes=1, does=["crash"])
    node.submit(tag="next", key="k")
    node.advance(5)
    assert node.order == ["lost", "lost", "next"]


def test_a_key_stays_held_through_the_schedulers_death(simulated):
    node = simulated()
    for _ in range(3):
        node.submit(key="k", takes=10)
    node.advance(1)
    node.kill_scheduler()
    node.advance(40)
    assert node.starts() == [0, 10, 20]


def test_a_kill_during_recovery_strands_no_orphan(simulated):
    node = simulated()
    runs = [node.submit(key=key, takes=5) for key in "aabb"]
    node.kill()
    node.start()
    node.timeline.run_for(0, until=lambda: True)  # its first turn, and no more
    node.restart()
    node.advance(11)
    assert [(run.info().state, run.info().attempts) for run in runs] == [
        ("succeeded", 2),
        ("succeeded", 1),
    ] * 2


@pytest.mark.parametrize("word", ["raise", "retry"])
@pytest.mark.parametrize(("ordered", "order"), [(True, "AABC"), (False, "ABCA")])
def test_only_an_ordered_run_keeps_its_key_through_back_off(simulated, ordered, order, word):
    node = simulated(job={"ordered": ordered, "retries": 1})
    node.submit(tag="A", key="k", takes=0.1, does=[word])
    node.submit(tag="B", key="k")
    node.submit(tag="C", key="k")
    node.advance(0.5)
    node.restart()
    node.advance(5)
    assert "".join(node.order) == order


def test_an_ordered_run_in_back_off_keeps_its_key_when_moved_and_frees_it_when_cancelled(simulated):
    node = simulated(job={"ordered": True, "retries": 1})
    first, second = node.submit(key="k", does=["raise"]), node.submit(key="k")
    first.reschedule(delay=100)
    node.advance(50)
    first.cancel()
    assert node.starts(second) == [50]


def test_users_take_turns_however_deep_one_key_is(simulated):
    node = simulated(ONE_WORKER, job=BY_USER)
    node.submit_many("job", ["deep"] * 4, user=1, takes=1)
    node.submit_many("job", ["other"] * 2, user=2, takes=1)
    node.advance(10)
    assert node.order == ["deep", "other", "deep", "other", "deep", "deep"]


def test_runs_behind_a_held_key_cost_a_free_key_no_work(simulated, monkeypatch):
    steps = []

    def connect(*args, connect=sqlite3.connect, **kwargs):
        connections.append(connect(*args, **kwargs))
        return connections[-1]

    def steps_for_a_free_key():
        steps.clear()
        connections[-1].set_progress_handler(lambda: steps.append(1), 1)
        assert node.submit(user="free").info().state == "succeeded"
        connections[-1].set_progress_handler(None, 1)
        return len(steps)

    connections = []
    monkeypatch.setattr(sqlite3, "connect", connect)
    node = simulated(TWO_WORKERS, job=BY_USER)
    node.submit(user="held", does=["hang"])
    when_empty = steps_for_a_free_key()
    node.submit_many("job", range(5000), user="held")
    assert 0 < steps_for_a_free_key() < 2 * when_empty


def test_idle_keys_leave_nothing_behind(simulated):
    node = simulated({"keep": 10}, job=BY_USER)
    node.client.submit_many("job", [{"user": user} for user in range(500)])
    node.advance(20)
    assert len(node.marks) == 500
    node.kill()
    with closing(sqlite3.connect(node.home.store)) as db:
        assert not [line for line in db.iterdump() if "user:4" in line]


@pytest.mark.parametrize(("ordered", "order"), [(False, ["kept", "removed"]), (True, ["removed", "kept"])])
def test_a_run_of_a_removed_job_waits_and_steps_aside_unless_ordered(simulated, ordered, order):
    jobs = {"job": {}, "old": {"ordered": ordered}}
    node = simulated(**jobs)
    removed = node.submit("old", tag="removed", key="k", delay=1)
    node.submit(tag="kept", key="k", delay=2)
    node.reload({"job": {}})
    node.advance(10)
    assert "old" in removed.why()
    node.reload(jobs)
    node.advance(1)
    assert node.order == order


def test_a_steady_stream_of_submits_does_not_keep_a_key_change_from_ending():
    app = rota.App()
    app.job(lambda user: None, name="job")
    with rota.testing.Node(app) as node:
        node.client.submit_many("job", [[0]] * 3)
        node.client.add_job("job", key="user:{user}")
        for user in range(20):  # each is one turn, and gives the sweep one more run
            node.client.submit("job", [user])
        assert node._store.jobs.state("job").key_change.sweep is Sweep.DONE
