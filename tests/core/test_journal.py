"""Starting a run and revoking it race in the journal, and exactly one of them wins."""

import fcntl
import subprocess
import sys
from contextlib import closing

import pytest

from rota_protocol.journal import Journal
from rota_protocol.work import Ended, Outcome, Stop

ROUNDS, BATCH = 300, 50

# Starts each batch that it is told of, and says which of its runs it started.
WORKER = f"""
import sys
from pathlib import Path
from rota_protocol.journal import Journal
from rota_protocol.work import Ended, Outcome

journal = Journal(Path(sys.argv[1]))
for line in sys.stdin:
    first, started = int(line), []
    journal.forget(first, [])
    for seq in range(first, first + {BATCH}):
        if journal.begin(seq, 0, 0.0):
            started.append(seq)
            journal.finish(Outcome(seq, Ended.RETURNED, 0.0, 0.0, b""), 0)
    print(*started, flush=True)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "worker.journal"


@pytest.fixture
def worker(path):
    with closing(Journal.create(path, 2)) as journal:
        yield journal


@pytest.fixture
def scheduler(path, worker):
    with closing(Journal(path)) as journal:
        yield journal


def finish(journal, seq, value=b""):
    assert journal.begin(seq, 0, 0.0)
    journal.finish(Outcome(seq, Ended.RETURNED, 0.0, 1.0, value), 0)


def test_a_revoked_run_cannot_start_and_a_started_one_cannot_be_revoked(worker, scheduler):
    assert worker.begin(1, 0, 5.0)
    reading = scheduler.read(revoke_through=3)
    assert (reading.horizon, list(reading.executing), reading.executing[1].started) == (3, [1], 5.0)
    assert [worker.begin(seq, 1, 6.0) for seq in (2, 3, 4)] == [False, False, True]


def test_a_dispatch_that_comes_twice_starts_once(worker):
    finish(worker, 1)
    assert not worker.begin(1, 0, 0.0)


def test_a_revocation_tells_exactly_which_runs_another_process_started(path, scheduler):
    command = [sys.executable, "-c", WORKER, path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as child:
        for number in range(ROUNDS):
            first = 1 + number * BATCH
            print(first, file=child.stdin)
            while scheduler.horizon < first + number % BATCH - 1:
                assert child.poll() is None
            while not (reading := scheduler.read(revoke_through=first + BATCH - 1)).horizon:
                assert child.poll() is None
            seen = {
                *reading.executing,
                *(outcome.seq for outcome in reading.outcomes if outcome.seq >= first),
            }
            assert seen == set(map(int, child.stdout.readline().split()))


def test_a_worker_frozen_inside_the_lock_does_not_hang_the_scheduler_or_lose_a_run(path, worker, scheduler):
    with path.open("rb") as frozen:
        fcntl.flock(frozen, fcntl.LOCK_EX)
        assert scheduler.read(revoke_through=5).horizon == 0
    assert worker.begin(1, 0, 0.0)


@pytest.mark.parametrize("size", [10, 500_000])
def test_outcomes_are_kept_until_they_are_known_to_be_committed(worker, scheduler, size):
    for seq in (1, 2, 3):
        finish(worker, seq, bytes([seq]) * size)
    worker.forget(4, but=[2])
    assert [(outcome.seq, outcome.value) for outcome in scheduler.read().outcomes] == [(2, b"\2" * size)]
    worker.forget(4, but=[])
    assert scheduler.read().outcomes == []


def test_a_request_to_stop_names_its_run(worker, scheduler):
    finish(worker, 1)
    worker.begin(2, 0, 0.0)
    scheduler.ask_stop(1, 0, Stop.CANCEL, 0.0)
    assert (worker.stop_asked(1, 0), worker.stop_asked(2, 0)) == (Stop.CANCEL, Stop.NONE)


def test_a_journal_of_another_boot_is_not_trusted(path, worker, monkeypatch):
    monkeypatch.setattr("rota_protocol.processes.boot_id", lambda: 1)
    assert Journal.find(path) is None
