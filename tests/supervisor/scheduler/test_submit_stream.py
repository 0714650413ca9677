"""Workers' notifications are deferred only while submits come back to back, and none is lost."""

from msgspec import Raw

from rota_protocol.messages.requests import GetStatus, Submit
from rota_supervisor.core.events import Asked, WorkerNotified
from rota_supervisor.scheduler.submit_stream import SubmitStream

NOTIFICATION = WorkerNotified("worker")
STEP_S = 0.0002


def submit(calls=1):
    return Asked(None, Submit(job="job", calls=[Raw(b"\x92\x90\x80")] * calls))


def turn(stream, now, *events):
    admitted = stream.admit(list(events), now)
    stream.answered(now)
    return admitted.count(NOTIFICATION)


def streaming():
    stream = SubmitStream()
    for step in range(3):
        turn(stream, step * STEP_S, submit())
    assert turn(stream, 3 * STEP_S, NOTIFICATION) == 0
    return stream


def test_spaced_or_large_submits_defer_nothing():
    for gap_s, calls in ((0.002, 1), (STEP_S, 100)):
        stream = SubmitStream()
        assert [turn(stream, step * gap_s, submit(calls), NOTIFICATION) for step in range(10)] == [1] * 10


def test_a_stream_is_seen_through_the_turns_that_it_causes():
    stream, passed = SubmitStream(), []
    for step in range(4):
        turn(stream, step * 0.003, submit())
        passed.append(len(stream.admit([NOTIFICATION], step * 0.003 + STEP_S)))
        stream.answered((step + 1) * 0.003 - STEP_S)
    assert passed == [1, 1, 0, 0]


def test_a_pause_releases_the_notifications():
    stream = streaming()
    wake_at = 3 * STEP_S + stream.sleep_s(3 * STEP_S)
    assert wake_at < 0.002
    assert turn(stream, wake_at + 1e-6) == 1


def test_another_request_releases_the_notifications():
    assert turn(streaming(), 4 * STEP_S, Asked(None, GetStatus())) == 1


def test_an_endless_stream_releases_them_within_milliseconds():
    stream = streaming()
    assert sum(turn(stream, step * STEP_S, submit()) for step in range(4, 50)) == 1


def test_only_a_stream_keeps_the_scheduler_awake_and_not_for_long():
    stream, stays_awake = SubmitStream(), []
    for now in (0.0, STEP_S, 2 * STEP_S, 1.0):
        turn(stream, now, submit())
        stays_awake.append(stream.awake_until > now)
        assert stream.awake_until < now + 0.001
    assert stays_awake == [False, False, True, False]
