"""Giving runs to workers that have threads."""

ONE_WORKER = {"pools": {"default": {"min": 1, "max": 1, "threads": 3, "slots": 2}}}


def test_plain_runs_share_a_worker_up_to_its_threads(simulated):
    node = simulated(ONE_WORKER)
    *_, last = node.submit_many("job", range(4), takes=10)
    node.advance(1)
    assert "with 3 runs of job; it starts when a worker has room for it" in last.why()
    node.advance(30)
    assert node.starts() == [0, 0, 0, 10]


def test_runs_that_may_not_run_again_take_turns(simulated):
    node = simulated(ONE_WORKER, job={"rerun_lost": 0})
    node.submit_many("job", range(3), takes=10)
    node.advance(40)
    assert node.starts() == [0, 10, 20]


def test_a_worker_uses_its_slots_once_its_threads_are_done(simulated):
    node = simulated(ONE_WORKER, job={}, awaiting={"is_async": True})
    node.submit(takes=10)
    node.submit_many("awaiting", range(3), takes=10)
    node.advance(40)
    assert node.starts() == [0, 10, 10, 20]


def test_a_pool_grows_by_the_workers_that_its_runs_would_fill(simulated):
    node = simulated({"pools": {"default": {"min": 1, "max": 10, "threads": 4}}})
    node.submit_many("job", range(12), takes=100)
    node.advance(5)
    assert len(node.starts()) == 12
    assert len(node.workers) == 3


def test_a_new_scheduler_fills_the_threads_beside_a_long_run(simulated):
    node = simulated(ONE_WORKER)
    node.submit(takes=100)
    node.advance(1)
    node.kill_scheduler()
    node.advance(5)
    later = node.submit()
    node.advance(1)
    assert node.starts(later) == [6]


def test_short_runs_that_wait_behind_long_ones_go_to_another_worker(simulated):
    node = simulated({"pools": {"default": {"min": 1, "max": 2, "threads": 2}}})
    node.submit_many("job", range(20), takes=0.001)
    node.advance(20)
    node.submit_many("job", range(4), takes=100)
    node.advance(5)
    assert len(node.starts()) == 24


def test_a_steady_jobs_next_runs_are_claimed_just_ahead_and_given_back_if_the_guess_was_wrong(simulated):
    node = simulated(ONE_WORKER)
    node.submit_many("job", range(3), takes=1)
    node.submit_many("job", range(3), takes=100)
    node.advance(0.1)
    following = node.submit()

    def state_after(seconds):
        node.advance(seconds)
        return following.info().state

    assert [state_after(1.8), state_after(0.095), state_after(0.2)] == ["ready", "running", "ready"]
    assert node.starts(following) == []


def test_a_job_whose_stops_keep_taking_a_kill_cannot_keep_other_jobs_from_finishing(simulated):
    config = {"pools": {"default": {"min": 2, "max": 2, "threads": 10}}}
    node = simulated(config, job={}, hanging={"timeout": 2, "kill_after": 5})
    healthy = node.submit_many("job", range(12), takes=15)
    for _ in range(20):
        node.submit("hanging", does=["hang"], deaf=True)
        node.advance(3)
    assert {run.info().state for run in healthy} == {"succeeded"}
    assert max(len(node.starts(run)) for run in healthy) <= 3
    assert any("of hanging" in attempt.error for run in healthy for attempt in run.attempts())


def test_why_names_a_worker_that_is_closed_while_a_run_is_stopped(simulated):
    node = simulated(ONE_WORKER, job={"timeout": 1, "kill_after": 10})
    node.submit(does=["hang"], deaf=True)
    node.advance(2)
    assert "1 worker closed to new runs until a run there has stopped" in node.submit().why()
