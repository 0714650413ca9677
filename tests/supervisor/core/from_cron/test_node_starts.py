"""`cron = "@reboot"`."""


def nothing():
    pass


def test_it_fires_at_each_start_while_it_is_enabled(app, start):
    app.job(nothing, cron="@reboot", missed="skip")
    app.job(nothing, name="member", group="setup")
    node = start(config={"groups": {"setup": {"cron": "@reboot"}}})
    job = node.client.job("nothing")
    node.advance(100)
    node.restart(downtime=10)
    job.disable()
    node.restart(downtime=10)
    job.enable()
    assert (node.starts("nothing"), node.starts("member")) == ([0, 110], [0, 110, 120])
    node.restart()
    node.restart()
    assert node.starts("nothing") == [0, 110, 120, 120]
    assert (job.info().schedule, job.next_due) == ("@reboot", None)
    assert job.why() == "Job nothing runs each time the node is started."


def test_one_that_is_added_waits_for_a_start_and_a_waiting_run_stands_for_later_starts(app, start):
    app.job(nothing)
    node = start()
    node.client.add_job("later", method="nothing", cron="@reboot")
    assert node.client.runs() == []
    node.client.pause(job="later")
    node.restart(downtime=10)
    node.restart(downtime=10)
    node.client.resume(job="later")
    assert node.starts("later") == [20]
