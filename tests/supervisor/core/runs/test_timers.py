from datetime import UTC, datetime

import pytest

import rota
from rota_protocol.values import times

DAY = 86400


@pytest.mark.parametrize("delay_s", [0, 0.001, 1.5, 3600, 400 * DAY])
def test_a_run_starts_when_it_is_due_and_not_before(simulated, delay_s):
    node = simulated()
    run = node.submit(tag="done", delay=delay_s)
    node.advance(delay_s + 1)
    assert node.starts(run) == [delay_s]
    assert node.marks[0].started.wall >= node.marks[0].due
    assert run.result() == "done"


def test_timers_fire_in_the_order_of_their_times(simulated):
    node = simulated()
    for delay_s in (30, 10, 40, 20):
        node.submit(tag=delay_s, delay=delay_s)
    node.advance(60)
    assert node.order == node.starts() == [10, 20, 30, 40]


def test_a_time_in_the_past_means_now(simulated):
    node = simulated()
    assert node.starts(node.submit(at=datetime(1999, 1, 1, tzinfo=UTC))) == [0]


def test_a_timer_in_the_year_9000_lets_the_node_idle_and_fires_then(simulated):
    node, moment = simulated(), datetime(9000, 1, 1, tzinfo=UTC)
    distant = node.submit(at=moment)
    turns = node.turns
    node.advance(20)
    assert node.turns - turns < 25
    assert node.starts(node.submit()) == [20]
    assert (distant.info().state, distant.info().due) == ("scheduled", moment)
    node.suspend(moment.timestamp() - node.timeline.wall - 10)
    node.advance(9)
    assert not node.starts(distant)
    node.advance(2)
    assert node.starts(distant) == [30]


def test_a_delay_past_the_end_of_the_calendar_is_refused(simulated):
    node = simulated()
    with pytest.raises(rota.Refused, match="delay"):
        node.submit(delay=times.LATEST - 1000)
    assert node.client.runs() == []


def test_a_cancelled_timer_never_fires(simulated):
    node = simulated()
    run, other = node.submit(delay=10), node.submit(delay=20)
    assert run.cancel() is True
    node.advance(30)
    assert (node.starts(run), node.starts(other)) == ([], [20])
    assert (run.cancel(), other.cancel()) == (False, False)
    with pytest.raises(rota.RunCancelled):
        run.result()


@pytest.mark.parametrize("delay_s", [0, 5, 500])
def test_a_rescheduled_timer_fires_once_at_its_new_time(simulated, delay_s):
    node = simulated()
    run = node.submit(delay=50).reschedule(delay=delay_s)
    node.advance(1000)
    assert node.starts(run) == [delay_s]


def test_only_a_waiting_run_can_be_rescheduled(simulated):
    node = simulated()
    run = node.submit(takes=5)
    with pytest.raises(rota.Refused, match="is running"):
        run.reschedule(delay=1)
    node.advance(6)
    with pytest.raises(rota.Refused, match="is succeeded"):
        run.reschedule(delay=1)


def test_a_timer_outlives_restarts_in_no_workers_hands(simulated):
    node = simulated()
    run = node.submit(delay=30 * DAY)
    for _ in range(5):
        node.advance(5 * DAY)
        assert not any(worker.journal.horizon for worker in node.workers.values())
        node.restart()
    node.advance(60 * DAY)
    assert node.starts(run) == [30 * DAY]


def test_timers_that_fell_due_while_the_node_was_down_run_at_its_start(simulated):
    node = simulated()
    overdue, later = node.submit(delay=10), node.submit(delay=200)
    node.restart(down_s=100)
    node.advance(200)
    assert (node.starts(overdue), node.starts(later)) == ([100], [200])


def test_more_overdue_timers_than_one_turn_takes_all_run_once(simulated):
    node = simulated()
    node.client.submit_many("job", [{"tag": tag} for tag in range(5000)], delay=10)
    node.restart(down_s=20)
    node.advance(1)
    assert sorted(node.order) == list(range(5000))
