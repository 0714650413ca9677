"""What the core relies on, checked against both stores."""

import itertools

import pytest
from msgspec.structs import replace

from rota_protocol.messages.model import State
from rota_protocol.values.output import Output
from rota_supervisor.core.runs import transitions
from rota_supervisor.core.runs.transitions import Settlement
from rota_supervisor.store import columns
from rota_supervisor.store.interface import Conflict, Receipt
from rota_supervisor.store.job_records import JobRow, JobState
from rota_supervisor.store.run_records import MAX_ATTEMPTS_KEPT, WaitReason, Wanted
from support.stores import NOW


def test_runs_are_taken_by_priority_and_then_in_order(db):
    low = db.add(count=2)
    high = db.add(count=2, priority=5)
    assert [claim.id for claim in db.claim()] == [*high, *low]


def test_a_take_says_what_is_left(db):
    db.add(count=3)
    db.add(priority=-1)
    first = db.take("job", 2)
    db.assign(first.claims)
    assert (len(first.claims), first.rest[0], first.at_limit) == (2, 0, False)
    second = db.take("job", 5, min_priority=0)
    db.assign(second.claims)
    assert (len(second.claims), second.rest[0]) == (1, 1)
    last = db.take("job", 5)
    db.assign(last.claims)
    assert (len(last.claims), last.rest) == (1, None)


def test_a_take_may_start_where_the_last_one_stopped(db):
    ids = [*db.add(count=3, priority=1), *db.add(count=2), *db.add(priority=-1)]
    db.commit()
    start, order = db.queue.heads().get()["job"], []
    while start:
        taken = db.take("job", 2, start=start)
        order += db.assign(taken.claims)
        start = taken.rest
    assert [claim.id for claim in order] == ids


def test_a_batch_of_large_runs_is_cut_short(db):
    payload = bytes(range(256)) * 2400
    db.add(count=5, payload=payload)
    taken = db.take("job", 5)
    assert [claim.payload for claim in taken.claims] == [payload] * 2
    assert taken.rest


def test_heads_name_each_jobs_best_ready_run(db):
    db.add("a")
    db.add("a", priority=3)
    db.add("b")
    db.add("later", due=NOW + 1)
    db.commit()
    assert {job: rank[0] for job, rank in db.queue.heads().get().items()} == {"a": -3, "b": 0}


def test_timers_are_admitted_when_due_and_earliest_first(db):
    late, early, never = (db.add(due=NOW + delay)[0] for delay in (20, 10, 1e9))
    assert db.queue.admit(NOW + 9, 10).get() == NOW + 10
    assert db.queue.admit(NOW + 30, 1).get() == NOW + 20
    assert db.queue.admit(NOW + 30, 10).get() == NOW + 1e9
    assert [claim.id for claim in db.claim()] == [early, late]
    assert db.states(never) == ["scheduled"]


def test_a_key_goes_to_its_runs_in_turn_whatever_their_priority(db):
    ids = [db.add(key="k", priority=priority)[0] for priority in (0, 1, 2)]
    assert db.states(*ids) == ["ready", "blocked", "blocked"]
    assert (db.holders("k"), db.history.place(db.run(ids[2]), 5)) == ([ids[0]], 1)
    assert db.history.place(db.run(ids[2]), 0) == 0
    for run_id in ids:
        (claim,) = db.claim()
        assert claim.id == run_id
        db.end(claim)
    assert db.holders("k") == []


def test_a_new_run_goes_behind_an_overdue_timer_of_its_key(db):
    (timer,) = db.add(key="k", due=NOW + 1)
    (fresh,) = db.add(key="k", due=NOW + 2, now=NOW + 2)
    db.queue.admit(NOW + 2, 10).get()
    assert db.states(timer, fresh) == ["ready", "blocked"]


def test_the_next_of_a_key_goes_to_the_back_of_the_line(db):
    _, second = db.add(key="k", count=2)
    (claim,) = db.claim()
    (other,) = db.add()
    db.end(claim)
    assert [claim.id for claim in db.claim()] == [other, second]


@pytest.mark.parametrize(("keeps_key", "next_state"), [(True, "blocked"), (False, "ready")])
def test_a_run_in_back_off_keeps_its_key_only_if_told_to(db, keeps_key, next_state):
    first, second = db.add(key="k", count=2)
    db.end(db.claim()[0], State.SCHEDULED, due=NOW + 5, keeps_key=keeps_key, error=b"e", failed=True)
    assert db.states(first, second) == ["scheduled", next_state]
    db.queue.admit(NOW + 5, 10).get()
    assert db.states(first) == ["ready" if keeps_key else "blocked"]


def test_concurrency_counts_running_runs(db):
    db.add(count=5)
    taken = db.take("job", 10, concurrency=2)
    db.assign(taken.claims)
    assert (len(taken.claims), taken.at_limit) == (2, True)
    assert db.claim(concurrency=2) == []
    db.end(taken.claims[0])
    assert len(db.claim(concurrency=2)) == 1


@pytest.mark.parametrize("state", [State.SUCCEEDED, State.FAILED, State.READY])
def test_an_outcome_under_a_stale_token_is_rejected(db, state):
    (run_id,) = db.add()
    (stale,) = db.claim()
    db.end(stale, State.READY, error=b"lost", keeps_key=True, lost=True)
    (current,) = db.claim()
    db.commit()
    with pytest.raises(Conflict):
        db.end(stale, state, started=None if state is State.READY else NOW)
    db.rollback()
    assert (db.states(run_id), current.attempt, current.losses) == (["running"], 2, 1)


def test_a_claim_that_never_started_is_not_charged_and_keeps_its_place(db):
    first, second = db.add(count=2)
    (claim,) = db.claim(limit=1)
    db.end(claim, State.READY, started=None, charged=False, keeps_key=True)
    assert [(claim.id, claim.attempt) for claim in db.claim()] == [(first, 1), (second, 1)]


def test_claims_outlast_the_scheduler_and_ids_are_never_reused(db, opener):
    _, newest = db.add(count=2, key=None)
    held, done = db.claim()
    db.end(done)
    db.queue.apply(transitions.ask_to_cancel([db.run(held.id)]))
    db.history.delete(db.history.oldest(False, 10).get())
    db.commit()
    db.reopen(opener)
    assert [(c.id, c.worker, c.seq, c.attempt, bool(c.cancelling)) for c in db.queue.claims()] == [
        (held.id, held.worker, held.seq, 1, True)
    ]
    assert db.add()[0] > newest


def test_a_turn_that_is_rolled_back_leaves_nothing(db):
    db.add(key="k", count=3)
    db.store.save_receipts({b"channel": Receipt(1, b"yes")}, NOW)
    db.rollback()
    assert db.history.ids(None, None, None, None, 10) == []
    assert db.store.receipts([b"channel"]) == {}
    assert db.states(*db.add(key="k")) == ["ready"]


def test_a_name_belongs_to_a_run_until_it_starts(db):
    (run_id,) = db.add(unique_name="name")
    assert [run.id for run in db.named("name")] == [run_id]
    (claim,) = db.claim()
    assert [run.state for run in db.named("name")] == ["running"]
    db.end(claim, State.SCHEDULED, due=NOW + 1, error=b"e", failed=True)
    assert db.named("name") == []


def test_withdrawing_or_moving_the_holder_passes_the_key_on(db):
    ids = db.add(key="k", count=3)
    db.queue.apply(transitions.cancel([db.run(ids[0])], NOW))
    db.queue.apply(transitions.reschedule(db.run(ids[1]), NOW + 60))
    assert db.states(*ids) == ["cancelled", "scheduled", "ready"]


def test_a_replacement_brings_its_arguments_key_and_priority(db):
    first, second = db.add(key="old", count=2)
    replacement = db.new_runs(key="new", payload=b"new", priority=4, due=NOW + 1)
    db.queue.apply(transitions.replace([(db.run(first), replacement, None)], NOW))
    run = db.run(first)
    assert (run.payload, run.key, run.priority, run.due) == (b"new", "new", 4, NOW + 1)
    assert db.states(second) == ["ready"]


def test_a_retried_run_can_wait_for_its_occurrences_turn(db):
    ids = db.add() + db.add()
    for claim in db.claim():
        db.end(claim, State.FAILED, error=b"first", failed=True)
    for run, must_wait in zip(map(db.run, ids), (False, True), strict=True):
        db.queue.apply(transitions.retry([(run, 7 + must_wait)], NOW))
        if must_wait:
            db.queue.apply(transitions.block([db.run(run.id)], WaitReason.EARLIER_OCCURRENCE))
    db.queue.admit(NOW, 10).get()
    assert [(claim.id, claim.occurrence) for claim in db.claim()] == [(ids[0], 7)]
    db.release_occurrence(run.job, 8)
    db.queue.admit(NOW, 10).get()
    assert [(claim.id, claim.occurrence) for claim in db.claim()] == [(ids[1], 8)]


def test_a_failed_run_starts_afresh_and_keeps_its_past(db):
    (run_id,) = db.add()
    db.end(db.claim()[0], State.FAILED, error=b"first", failed=True, output=Output(3, b"one"))
    db.queue.apply(transitions.retry([(db.run(run_id), None)], NOW))
    db.queue.admit(NOW, 10).get()
    (claim,) = db.claim()
    assert (claim.attempt, claim.failures) == (2, 0)
    db.end(claim, output=Output(3, b"two"), result=b"\x01")
    assert [attempt.error for attempt in db.history.attempts(run_id)] == [b"first"]
    assert db.history.outputs([run_id]) == {run_id: Output(6, b"onetwo")}
    assert (db.run(run_id).result, db.run(run_id).error) == (b"\x01", None)


def test_only_the_latest_attempts_are_kept(db):
    (run_id,) = db.add()
    for _ in range(MAX_ATTEMPTS_KEPT + 3):
        db.end(db.claim()[0], State.READY, error=b"again", keeps_key=True)
    assert [attempt.number for attempt in db.history.attempts(run_id)] == list(
        range(4, MAX_ATTEMPTS_KEPT + 4)
    )


def test_runs_of_an_absent_job_block_ready_runs_and_come_back_in_their_places(db):
    db.store.jobs.declare({})
    absent = db.add("absent", key="k", count=2)
    others = db.add(key="k", count=2)
    assert [len(db.block_ready_runs("absent")) for _ in range(3)] == [1, 1, 0]
    (claim,) = db.claim()
    assert claim.id == others[0]
    db.unblock_runs("absent")
    db.end(claim)
    for run_id in absent:
        (claim,) = db.claim("absent")
        assert claim.id == run_id
        db.end(claim)
    assert db.states(others[1]) == ["ready"]


def test_an_occurrence_waits_until_it_is_released(db):
    second, third = (
        db.add(occurrence=number, waits_for=WaitReason.EARLIER_OCCURRENCE, key="k")[0] for number in (2, 3)
    )
    assert db.states(second, third) == ["blocked", "blocked"]
    db.release_occurrence("job", 2)
    db.queue.admit(NOW, 10).get()
    assert db.states(second, third) == ["ready", "blocked"]


def test_runs_are_listed_newest_first_under_every_filter(db):
    for job, key, delay in itertools.product(["a", "ab", "b"], [None, "k", "k2"], [0, 0, 9]):
        db.add(job, key=key, due=NOW + delay)
    db.end(db.claim("a", limit=1)[0])
    db.commit()
    everything = [db.run(run_id) for run_id in db.history.ids(None, None, None, None, 1000)]
    assert [run.id for run in everything] == list(range(27, 0, -1))
    for state, job, key, before in itertools.product(
        [None, *State], [None, "a", "z"], [None, "k"], [None, 12]
    ):
        expected = [
            run.id
            for run in everything
            if state in (None, run.state) and job in (None, run.job) and key in (None, run.key)
            if before is None or run.id < before
        ]
        assert db.history.ids(state, job, key, before, 4) == expected[:4]


def test_history_is_pruned_oldest_first_and_whole(db):
    ids = db.add(count=3)
    for claim, state, ended in zip(
        db.claim(), [State.SUCCEEDED, State.FAILED, State.SUCCEEDED], [3, 2, 1], strict=True
    ):
        db.end(claim, state, ended=NOW + ended, output=Output(4, b"text"))
    assert [run.id for run in db.history.oldest(False, 10).get()] == [ids[2], ids[0]]
    spans, _ = db.store.reports.ended(columns.KINDS, None, NOW + 2, 1e12, 10, 10).get()
    assert [span.id for span in spans] == [ids[0], ids[1]]
    assert db.history.size().get() > 0
    db.history.delete(db.history.oldest(False, 10).get() + db.history.oldest(True, 10).get())
    assert (db.history.size().get(), db.run(ids[0]), db.history.outputs(ids)) == (0, None, {})


def test_the_oldest_due_time_is_that_of_a_waiting_run(db):
    assert db.history.oldest_due() is None
    db.add(due=NOW + 100)
    db.add("b", due=NOW - 5)
    db.add("c", due=NOW - 1)
    assert db.history.oldest_due() == NOW - 5


def test_jobs_and_their_states_are_kept(db):
    jobs = db.store.jobs
    assert jobs.declare({"a": b"spec"}) == {"a": b"spec"}
    for name, due in (("a", NOW + 2), ("b", NOW + 1), ("c", None)):
        jobs.save(JobRow(name, None, b"added", True))
        assert jobs.state(name, lock=True) == JobState()
        jobs.save_state(name, JobState(next_due=due, skipped=3))
    assert (jobs.next_due().get(), jobs.due(NOW + 2, 10).get(), jobs.due(NOW, 10).get()) == (
        NOW + 1,
        ["b", "a"],
        [],
    )
    jobs.delete("b")
    assert sorted(row.name for row in jobs.rows()) == ["a", "c"]
    assert (jobs.state("a").skipped, jobs.state("b")) == (3, JobState())


def test_a_receipt_answers_for_a_day(db):
    db.store.save_receipts({b"old": Receipt(1, b"x")}, NOW - 3 * 86400)
    db.store.save_receipts({b"new": Receipt(1, b"x")}, NOW)
    db.store.save_receipts({b"new": Receipt(2, b"y")}, NOW)
    db.store.tidy(NOW)
    db.store.tidy(NOW + 3600)
    assert db.store.receipts([b"old", b"new"]) == {b"new": Receipt(2, b"y")}


def test_users_text_stays_text(db):
    text = '\'); drop table runs; -- "{a,b}" \\ %s NULL é😀'
    (run_id,) = db.add(text, key=text, unique_name=text, payload=b"\x00\xff")
    db.add(text, key="NULL")
    assert [run.id for run in db.named(text)] == [run_id]
    assert [(c.job, c.key) for c in db.claim(text)] == [(text, text), (text, "NULL")]
    db.settle([Settlement(claim, State.SUCCEEDED, NOW, NOW, b"\x00") for claim in db.queue.claims()])
    assert db.run(run_id).payload == b"\x00\xff"


def test_the_runs_of_several_submits_are_stored_together_and_keep_their_own_values(db):
    batch = [
        db.new_runs("a", count=2, key="k", priority=3, payload=b"a", options='{"key":"k"}'),
        db.new_runs("b", count=0),
        db.new_runs("c", count=5003, payload=b"c", due=NOW + 1, state=State.SCHEDULED, failed_run=9),
        db.new_runs("d", payload=b"d", unique_name="name", occurrence=4),
    ]
    ids = db.queue.add(batch, NOW).get()
    db.queue.open_gates()
    stored = db.history.runs([run_id for own in ids for run_id in own]).get()
    assert [run_id for own in ids for run_id in own] == sorted(stored)
    for runs, own in zip(batch, ids, strict=True):
        assert [(stored[run_id].payload, stored[run_id].key) for run_id in own] == list(
            zip(runs.payloads, runs.keys, strict=True)
        )
        for name in columns.SHARED_BY_NEW_RUNS:
            assert all(getattr(stored[run_id], name) == getattr(runs, name) for run_id in own)
    assert db.states(*ids[0], ids[2][-1], *ids[3]) == ["ready", "blocked", "scheduled", "ready"]
    db.queue.apply(transitions.cancel([stored[run_id] for run_id in ids[2]], NOW))
    db.history.delete(db.history.oldest(False, 10_000).get())


def test_one_take_serves_several_jobs_each_by_its_own_terms(db):
    a, b, c = db.add("a", count=3), db.add("b", count=3), db.add("c", count=3)
    db.commit()
    alone = db.run(c[1])
    taken = db.queue.take(
        [
            Wanted("a", 2),
            Wanted("none", 1),
            Wanted("b", 9, concurrency=1),
            Wanted("c", 1, start=(-alone.priority, alone.line), only=alone.id),
        ]
    ).get()
    assert [[claim.id for claim in one.claims] for one in taken] == [a[:2], [], b[:1], [alone.id]]
    assert [one.at_limit for one in taken] == [False, False, True, False]
    db.assign([claim for one in taken for claim in one.claims])
    assert db.history.counts()[State.RUNNING] == 4


def test_large_values_are_read_only_on_request(db):
    (run_id,) = db.add(payload=bytes(10_000))
    brief, whole = (db.history.runs([run_id], whole=whole).get()[run_id] for whole in (False, True))
    assert (brief.payload, brief.payload_size, whole.payload) == (None, 10_000, bytes(10_000))


def test_a_success_is_stored_alike_with_output_and_without(db):
    ids = db.add(count=2)
    for claim in db.claim():
        db.end(claim, State.READY, error=b"lost", keeps_key=True, lost=True)
    for claim, output in zip(db.claim(), [None, Output(0, b"")], strict=True):
        db.end(claim, result=b"\x07", ended=NOW + 1, output=output)
    plain, general = (replace(db.run(run_id), id=0, line=0, seq=0) for run_id in ids)
    assert plain == general


def test_an_outcome_that_missed_a_cancel_is_rejected(db):
    (run_id,) = db.add()
    (claim,) = db.claim()
    db.queue.apply(transitions.ask_to_cancel([db.run(run_id)]))
    db.commit()
    with pytest.raises(Conflict):
        db.end(claim)
    db.rollback()
    db.end(db.queue.claims()[0], State.CANCELLED, error=b"cancelled")
    assert db.states(run_id) == ["cancelled"]
