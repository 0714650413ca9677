"""Workers' notifications are deferred only while submits come back to back, and none is lost."""

import itertools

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
    assert wake_at < 0.004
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


def starts_within(seconds, is_node_idle=True, channels=1):
    """The times of the turns that start runs, and the stream, after submits back to back for that long."""
    stream, times = SubmitStream(), []
    for step in range(round(seconds / STEP_S)):
        asked = submit()
        asked.request.channel = bytes([step % channels])
        stream.admit([asked], step * STEP_S, is_node_idle)
        stream.answered(step * STEP_S)
        if not stream.defers_starts:
            times.append(step * STEP_S)
    return times, stream


def test_only_a_long_stream_of_one_client_to_an_idle_node_defers_starts():
    assert len(starts_within(0.08)[0]) == len(starts_within(0.08, is_node_idle=False)[0]) == 400
    assert len(starts_within(1, is_node_idle=False)[0]) == len(starts_within(1, channels=2)[0]) == 5000
    times, _ = starts_within(1)
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert 0.069 < max(gaps) < 0.071


def test_deferred_starts_get_their_turn_when_the_stream_pauses():
    _, stream = starts_within(0.5)
    assert stream.defers_starts
    wake_at = 0.5 + stream.sleep_s(0.5)
    assert wake_at < 0.504
    stream.admit([], wake_at + 1e-6, True)
    assert not stream.defers_starts
