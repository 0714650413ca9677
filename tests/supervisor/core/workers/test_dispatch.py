"""Who runs next, and where: priority, concurrency and pools."""

from support.simulated_node import ONE_WORKER, TWO_WORKERS


def test_higher_priority_starts_first_and_equals_keep_their_order(simulated):
    node = simulated(ONE_WORKER, job={}, urgent={"priority": 5})
    node.submit(tag="busy", takes=1)
    node.submit(tag="low", priority=-1)
    node.submit(tag="plain 1")
    node.submit("urgent", tag="urgent")
    node.submit("urgent", tag="plain 2", priority=0)
    node.submit(tag="top", priority=9)
    node.advance(2)
    assert node.order == ["busy", "top", "urgent", "plain 1", "plain 2", "low"]


def test_a_batch_takes_no_run_past_a_more_urgent_one_of_another_job(simulated):
    node = simulated(ONE_WORKER, job={}, other={})
    node.earn_batches()
    node.submit("other", tag="busy", takes=1)
    node.submit(tag="top", priority=9)
    node.submit_many("job", ["low"] * 3)
    node.submit("other", tag="middle", priority=5)
    node.advance(2)
    assert node.order == ["busy", "top", "middle", "low", "low", "low"]


def test_concurrency_bounds_a_job_and_holds_up_no_other(simulated):
    node = simulated({"pools": {"default": {"min": 4}}}, job={"concurrency": 2}, other={})
    limited = node.submit_many("job", range(5), takes=10)
    other = node.submit("other")
    node.advance(40)
    assert [node.starts(run) for run in (*limited, other)] == [[0], [0], [10], [10], [20], [0]]


def test_concurrency_holds_through_the_schedulers_death_and_a_reload(simulated):
    node = simulated(job={"concurrency": 1})
    node.submit_many("job", range(3), takes=10)
    node.kill_scheduler()
    node.advance(11)
    node.reload()
    node.advance(30)
    assert node.starts() == [0, 10, 20]


def test_a_run_in_back_off_takes_no_place_of_its_jobs(simulated):
    node = simulated(job={"concurrency": 1, "retries": 1, "backoff": 60})
    node.submit(takes=1, does=["raise"])
    behind = node.submit()
    node.advance(2)
    assert node.starts(behind) == [1]


def test_a_raised_limit_takes_effect_at_the_reload(simulated):
    node = simulated(job={"concurrency": 1})
    node.submit_many("job", range(2), takes=100)
    node.advance(5)
    node.reload({"job": {"concurrency": 2}})
    node.advance(1)
    assert node.starts() == [0, 5]


def test_a_full_pool_does_not_hold_up_another(simulated):
    pools = {"default": {"min": 1, "max": 1}, "mail": {"min": 0, "max": 1}}
    node = simulated({"pools": pools}, job={}, mail={"pool": "mail"})
    node.submit_many("job", range(2), takes=100)
    node.submit("mail")
    node.advance(0.1)
    assert [(mark.job, mark.worker.pool) for mark in node.marks] == [("job", "default"), ("mail", "mail")]


def test_a_pool_grows_to_max_while_runs_wait_and_shrinks_to_min_when_idle(simulated):
    node = simulated({"pools": {"default": {"min": 1, "max": 4}}})
    node.submit_many("job", range(6), takes=5)
    node.advance(0.1)
    assert len(node.executing) == len(node.workers) == 4
    node.advance(30)
    assert (len(node.marks), len(node.workers)) == (6, 1)


def test_two_long_jobs_do_not_hold_up_a_timer(simulated):
    node = simulated()
    node.submit_many("job", range(2), takes=100)
    timer = node.submit(delay=10)
    node.advance(10.1)
    assert len(node.starts(timer)) == 1


def test_a_run_waits_for_the_first_worker_to_come_free(simulated):
    node = simulated(TWO_WORKERS)
    for takes in (100, 1, 1, 1):
        node.submit(takes=takes)
    node.advance(5)
    assert node.starts() == [0, 0, 1, 2]


def test_async_runs_share_a_worker_up_to_its_slots(simulated):
    node = simulated({"pools": {"default": {"min": 1, "max": 1, "slots": 3}}}, job={"is_async": True})
    node.submit_many("job", range(4), takes=10)
    node.advance(30)
    assert node.starts() == [0, 0, 0, 10]


def test_a_stream_of_async_runs_does_not_keep_a_plain_one_out(simulated):
    node = simulated(
        {"pools": {"default": {"min": 1, "max": 1, "slots": 2}}}, job={"is_async": True}, plain={}
    )
    node.submit(takes=0.5)
    node.submit(takes=1)
    plain = node.submit("plain")
    node.submit_many("job", range(20), takes=1)
    node.advance(5)
    assert node.starts(plain) == [1]
