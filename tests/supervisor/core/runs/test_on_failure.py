import pytest

from rota_supervisor.store.interface import StoreError


def reports(node, handler="alert"):
    return [mark.args[0] for mark in node.marks if mark.job == handler]


@pytest.mark.parametrize(
    ("word", "error"),
    [("raise", "Scripted"), ("fail", "Scripted"), ("crash", "WorkerLost"), ("hang", "Timeout")],
)
def test_the_handler_hears_once_of_the_last_attempt_however_it_failed(simulated, word, error):
    node = simulated(job={"on_failure": "alert", "retries": 2, "timeout": 1}, alert={})
    run = node.submit(tag="mine", does=[word] * 9)
    node.advance(100)
    (report,) = reports(node)
    assert (report["id"], report["job"], report["state"]) == (run.id, "job", "failed")
    assert report["kwargs"]["tag"] == "mine"
    assert report["attempts"] == len(node.starts(run))
    assert report["error"].startswith(error)


def test_it_hears_nothing_of_a_run_that_recovers_or_is_cancelled(simulated):
    node = simulated(job={"on_failure": "alert", "retries": 1}, alert={})
    recovers, cancelled = node.submit(does=["raise"]), node.submit(does=["hang"])
    cancelled.cancel()
    node.advance(100)
    assert (recovers.info().state, cancelled.info().state, reports(node)) == ("succeeded", "cancelled", [])


def test_it_never_hears_of_its_own_failure(simulated):
    node = simulated({"defaults": {"on_failure": "alert"}}, job={}, alert={})
    node.default_script = lambda mark: {"does": ["raise"]}
    node.submit()
    node.advance(100)
    assert [mark.job for mark in node.marks] == ["job", "alert"]


def test_handlers_that_name_each_other_come_to_an_end(simulated):
    node = simulated(job={"on_failure": "a"}, a={"on_failure": "b"}, b={"on_failure": "a"})
    node.default_script = lambda mark: {"does": ["raise"], "takes": 1}
    node.submit()
    node.advance(100)
    assert [mark.job for mark in node.marks] == ["job", "a", "b"]


def test_a_failure_that_was_not_stored_before_a_kill_is_reported_after_it(simulated):
    node = simulated(job={"on_failure": "alert"}, alert={})
    run = node.submit(takes=1, does=["raise"])
    node.conditions.outage = StoreError("the disk is failing")
    node.advance(2)
    node.kill()
    node.conditions.outage = None
    node.restart()
    assert [report["id"] for report in reports(node)] == [run.id]
    assert node.starts(run) == [0]
