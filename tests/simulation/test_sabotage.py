"""The simulation can fail: each of these breaks one safeguard, and the promise that rests on it is seen to go."""

import pytest
from msgspec.structs import replace

from rota_protocol.journal.reader import Journal
from rota_supervisor.core.dispatch.extra_workers import ExtraWorkers
from rota_supervisor.core.requests.change_runs import RunChanges
from rota_supervisor.core.runs import retry_policy
from rota_supervisor.core.runs.started_keys import StartedKeys
from rota_supervisor.core.turn import Core
from rota_supervisor.store.sqlite.queue import SqliteQueue
from rota_supervisor.store.sqlite.store import SqliteStore
from simulation.promises import Broken
from simulation.world import simulate


def keys_bind_only_within_a_job(add, queue, batch, now):
    return add(
        queue, [replace(runs, keys=[key and f"{runs.job}/{key}" for key in runs.keys]) for runs in batch], now
    )


def a_stale_outcome_passes_for_the_current_claims(read, journal, *args, **kwargs):
    reading = read(journal, *args, **kwargs)
    if reading.outcomes and reading.executing:
        reading.outcomes.append(replace(reading.outcomes[0], seq=max(reading.executing)))
    return reading


def a_revoked_claim_can_still_start(read, journal, revoke_through=0):
    reading = read(journal)
    return reading._replace(horizon=max(reading.horizon, revoke_through))


def finished_runs_are_forgotten(read, journal, *args, **kwargs):
    reading = read(journal, *args, **kwargs)
    return reading._replace(outcomes=reading.outcomes[1:] if len(reading.outcomes) > 3 else reading.outcomes)


def a_batch_is_never_taken_back(read, journal, revoke_through=0):
    return read(journal, 0 if journal.executing() else revoke_through)


def timers_fire_early(admit, queue, now, *rest):
    return admit(queue, now + 0.05, *rest)


def concurrency_is_ignored(take, queue, wanted):
    return take(queue, [replace(one, concurrency=None) for one in wanted])


def no_receipt_is_kept(*_):
    pass


def a_commit_is_not_durable(commit, store):
    (store.rollback if store.history.runs([50]).get() else lambda: commit(store))()


def a_slow_commit_counts_against_the_worker(*_):
    pass


def an_outcome_is_taken_on_trust(flaw, outcome):
    return flaw(outcome) if outcome.how else None


def a_damaged_journal_says_that_nothing_started(read, journal, *args, **kwargs):
    reading = read(journal, *args, **kwargs)
    was_damaged, journal.is_damaged = journal.is_damaged, False
    return reading._replace(horizon=2**53) if was_damaged else reading


def extra_workers_have_no_ceiling(allowance, extra_workers, pool, workers):
    return allowance(extra_workers, pool, [worker for worker in workers if worker.claims][-3:])


def a_running_run_is_not_given_the_new_key(*_):
    return []


def a_jobs_cancel_spares_its_waiting_runs(*_):
    return 0


SABOTAGE = [
    (SqliteQueue, "add", keys_bind_only_within_a_job, "runs of a key never overlap"),
    (Journal, "read", a_stale_outcome_passes_for_the_current_claims, "runs of a key never overlap"),
    (Journal, "read", a_revoked_claim_can_still_start, "no repeat without cause"),
    (Journal, "read", finished_runs_are_forgotten, "no repeat without cause"),
    (Journal, "read", a_batch_is_never_taken_back, "no run waits while a worker is idle"),
    (SqliteQueue, "admit", timers_fire_early, "no run starts early"),
    (SqliteQueue, "take", concurrency_is_ignored, "concurrency holds"),
    (SqliteStore, "save_receipts", no_receipt_is_kept, "a resent request takes effect once"),
    (SqliteStore, "commit", a_commit_is_not_durable, "an acknowledged run is on disk"),
    (Core, "note_sent", a_slow_commit_counts_against_the_worker, "work goes on in proportion"),
    (retry_policy, "_flaw", an_outcome_is_taken_on_trust, "the history is true"),
    (Journal, "read", a_damaged_journal_says_that_nothing_started, "a run never overlaps itself"),
    (ExtraWorkers, "allowance", extra_workers_have_no_ceiling, "a pool has a ceiling"),
    (StartedKeys, "_at_work", a_running_run_is_not_given_the_new_key, "a changed key covers older runs"),
    (RunChanges, "cancel_all", a_jobs_cancel_spares_its_waiting_runs, "a job's cancel misses no run"),
]
# These show only under one kind of trouble, which few seeds have by themselves.
SHOWN_BY = {
    a_slow_commit_counts_against_the_worker: "slow disk alone",
    a_damaged_journal_says_that_nothing_started: "journal overwritten",
    extra_workers_have_no_ceiling: "many waiting parents",
    a_running_run_is_not_given_the_new_key: "key template changed",
}
# The search for a seed that shows it begins here, to save time.
LIKELY_SEEDS = {
    no_receipt_is_kept: 11,
    a_batch_is_never_taken_back: 4,
    a_running_run_is_not_given_the_new_key: 4,
    finished_runs_are_forgotten: 2,
    a_jobs_cancel_spares_its_waiting_runs: 2,
}


@pytest.mark.parametrize(
    ("owner", "method", "fault", "promise"), SABOTAGE, ids=[s[2].__name__ for s in SABOTAGE]
)
def test_a_broken_safeguard_is_caught(monkeypatch, owner, method, fault, promise):
    sound = getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args, **kwargs: fault(sound, *args, **kwargs))
    broken = []
    for seed in range(LIKELY_SEEDS.get(fault, 0), 100):
        try:
            simulate(seed, SHOWN_BY.get(fault))
        except Broken as error:
            assert fault in SHOWN_BY or f"ROTA_SEEDS={seed} " in error.__notes__[-1]
            broken.append(error.promise)
        if promise in broken:
            break
    assert promise in broken
