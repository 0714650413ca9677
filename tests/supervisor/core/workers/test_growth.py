"""A pool grows for many jobs that are each short."""


def test_many_short_schedules_get_more_workers_each_time_that_they_fire(simulated):
    jobs = {f"job{n}": {"cron": "* * * * *", "kwargs": {"takes": 0.001}} for n in range(600)}
    node = simulated({"pools": {"default": {"min": 1, "max": 8, "idle_timeout": 1}}}, **jobs)
    node.advance(30)
    for _ in range(3):
        node.marks.clear()
        node.advance(60)
        assert len(node.marks) == 600
        assert len({mark.worker for mark in node.marks}) > 1
