"""Starting a run and revoking it race in the journal, and exactly one of them wins."""

import fcntl
import math
import random
import struct
import subprocess
import sys
from contextlib import closing

import msgspec
import pytest

from rota_protocol.journal import layout
from rota_protocol.journal.reader import Journal
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.work import Outcome, OutcomeKind, Stop
from rota_protocol.system import processes

# Kills itself before the given instruction of `forget`, unless that has fewer.
DIES_FORGETTING = """
import os, sys
from pathlib import Path
from rota_protocol.journal import layout
from rota_protocol.journal.reader import Journal
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.work import OutcomeKind, Outcome

path, size = Path(sys.argv[1]), int(sys.argv[2])

def die_before(instruction):
    journal, steps = JournalWriter(path), iter(range(10**6))
    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        if event == "opcode" and next(steps) == instruction:
            os._exit(9)
        return trace
    for seq in (1, 2, 3):
        journal.begin(seq, 0, 0.0)
        journal.finish(Outcome(seq, OutcomeKind.RETURNED, 0.0, 0.0, bytes([seq]) * size), 0)
    sys.settrace(trace)
    journal.forget(4, [2, 3])
    journal.forget(4, [3])
    os._exit(0)

for instruction in range(10**4):
    layout.create(path, 1)
    status = os.waitpid(os.fork() or die_before(instruction), 0)[1]
    reader = Journal.find(path)
    print(*(one.seq for one in reader.read().outcomes if one.value == bytes([one.seq]) * size))
    reader.close()
    if not status:
        break
"""

ROUNDS, BATCH = 300, 50

# Starts each batch that it is told of, and says which of its runs it started.
WORKER = f"""
import sys
from pathlib import Path
from rota_protocol.journal.writer import JournalWriter
from rota_protocol.messages.work import OutcomeKind, Outcome

journal = JournalWriter(Path(sys.argv[1]))
for line in sys.stdin:
    first, started = int(line), []
    journal.forget(first, [])
    for seq in range(first, first + {BATCH}):
        if journal.begin(seq, 0, 0.0):
            started.append(seq)
            journal.finish(Outcome(seq, OutcomeKind.RETURNED, 0.0, 0.0, b""), 0)
    print(*started, flush=True)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "worker.journal"


@pytest.fixture
def worker(path):
    layout.create(path, 2)
    with closing(JournalWriter(path)) as journal:
        yield journal


@pytest.fixture
def scheduler(path, worker):
    with closing(Journal.find(path)) as journal:
        yield journal


def finish(journal, seq, value=b""):
    assert journal.begin(seq, 0, 0.0)
    journal.finish(Outcome(seq, OutcomeKind.RETURNED, 0.0, 1.0, value), 0)


def test_a_revoked_run_cannot_start_and_a_started_one_cannot_be_revoked(worker, scheduler):
    assert worker.begin(1, 0, 5.0)
    reading = scheduler.read(revoke_through=3)
    assert (reading.horizon, list(reading.executing), reading.executing[1].started) == (3, [1], 5.0)
    assert [worker.begin(seq, 1, 6.0) for seq in (2, 3, 4)] == [False, False, True]


@pytest.mark.parametrize("is_revoked", [False, True])
def test_a_start_records_the_previous_outcome_even_if_it_is_refused(worker, scheduler, is_revoked):
    outcome = Outcome(1, OutcomeKind.RETURNED, 0.0, 1.0, b"")
    worker.begin(1, 0, 0.0)
    scheduler.read(revoke_through=2 if is_revoked else 0)
    assert worker.begin(2, 0, 1.0, previous=outcome) is not is_revoked
    reading = scheduler.read()
    assert (reading.outcomes, list(reading.executing)) == ([outcome], [] if is_revoked else [2])


def test_no_run_starts_while_the_previous_outcome_finds_no_room(worker, scheduler, monkeypatch):
    worker.begin(1, 0, 0.0)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr("os.pwrite", lambda *_: 0)
        worker.begin(2, 0, 1.0, previous=Outcome(1, OutcomeKind.RETURNED, 0.0, 1.0, bytes(500_000)))
    horizon, executing, outcomes = scheduler.read()
    assert (horizon, list(executing), outcomes) == (1, [1], [])


def test_every_instruction_between_two_runs_leaves_the_first_executing_or_finished(path, worker):
    copy, states = path.with_name("copy"), []

    def read_as_after_a_kill(frame, *_):
        frame.f_trace_opcodes = True
        copy.write_bytes(path.read_bytes())
        with closing(Journal.find(copy)) as journal:
            horizon, executing, outcomes = journal.read()
        states.append((horizon, *executing, "finished" if outcomes else "unfinished"))
        return read_as_after_a_kill

    worker.begin(1, 0, 0.0)
    outcome, tracer = Outcome(1, OutcomeKind.RETURNED, 0.0, 1.0, b""), sys.gettrace()
    sys.settrace(read_as_after_a_kill)
    try:
        worker.begin(2, 0, 1.0, previous=outcome)
    finally:
        sys.settrace(tracer)
    assert list(dict.fromkeys(states)) == [
        (1, 1, "unfinished"),
        (1, 1, "finished"),
        (1, "finished"),
        (1, 2, "finished"),
        (2, 2, "finished"),
    ]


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
    monkeypatch.setattr("rota_protocol.system.processes.boot_id", lambda: 1)
    assert Journal.find(path) is None


@pytest.mark.parametrize("size", [10, 50_000])
def test_a_kill_at_any_instruction_of_forgetting_loses_no_outcome(path, size):
    seen = subprocess.check_output([sys.executable, "-c", DIES_FORGETTING, path, str(size)], text=True)
    assert list(dict.fromkeys(seen.splitlines())) == ["1 2 3", "2 3", "3"]


def test_a_worker_that_always_has_an_uncommitted_outcome_does_not_grow_its_journal(path, worker, scheduler):
    size = path.stat().st_size
    for seq in range(1, 2000):
        finish(worker, seq, bytes(1000))
        worker.forget(seq + 1, but=[seq])
    assert ([outcome.seq for outcome in scheduler.read().outcomes], path.stat().st_size) == ([1999], size)


def test_whatever_is_written_over_a_journal_reading_it_never_raises(path, worker):
    finish(worker, 1, b"\xc0")
    worker.begin(2, 1, 0.0)
    sound, rng, damaged = path.read_bytes(), random.Random(0), 0
    for _ in range(500):
        path.write_bytes(sound)
        with closing(Journal.find(path)) as journal, path.open("r+b", buffering=0) as file:
            file.seek(rng.randrange(400))
            file.write(rng.choice([b"\xff" * 40, rng.randbytes(rng.randint(1, 40))]))
            if rng.random() < 0.1:
                file.truncate()
            reading = journal.read(revoke_through=2)
            assert not (journal.is_damaged and (reading.outcomes or journal.executing()))
            damaged += journal.is_damaged
    assert damaged > 100


def test_the_outcomes_in_a_journal_of_format_1_are_read(path):
    record = msgspec.msgpack.encode(Outcome(1, OutcomeKind.RETURNED, 0.0, 1.0, b"\x07"))
    header = [1, processes.boot_id(), 1, 0, 0, 0, 0, 0, 2, 2**40 + len(record), 0, 0, 0, 0, 0]
    path.write_bytes(struct.pack("24Q", *header, 2, *[0] * 8) + record.ljust(layout.LOG_BYTES, b"\0"))
    with closing(Journal.find(path)) as journal:
        horizon, executing, (outcome,) = journal.read()
    assert (horizon, list(executing), executing[2].deadline, outcome.value) == (2, [2], math.inf, b"\x07")
