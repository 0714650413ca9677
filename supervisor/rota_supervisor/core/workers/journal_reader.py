"""Reading a worker's journal: which of its claims finished, never started, or died with it."""

from __future__ import annotations

import functools

from rota_protocol.journal.contents import Executing, Reading
from rota_protocol.messages.model import State
from rota_protocol.messages.work import Outcome, Stop
from rota_protocol.values import times
from rota_protocol.values.output import Output
from rota_supervisor.core.context import Context, log
from rota_supervisor.core.dispatch.batch_size import SHORT_S, BatchSizes
from rota_supervisor.core.runs import retry_policy
from rota_supervisor.core.runs.pruning import Pruning
from rota_supervisor.core.runs.transitions import Settlement
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Phase, Sharing, Worker
from rota_supervisor.store.run_records import Claim

# A batch that has begun loses its unstarted rest after this long.
BATCH_TIMEOUT_S = 0.075
# A dispatch that was not even picked up gets longer: it may be large, or the machine overloaded.
PICKUP_TIMEOUT_S = 1.0
_CLOCK_NOISE_S = 0.1
_BYTES_PER_TURN = 4 * 2**20
_OUTPUT_WITHOUT_ROOM_BYTES = 4096


def _start_time(claim: Claim, converted: float) -> float:
    """Converting between the clocks can put a start just before its due time, and that is corrected.

    A larger gap means that the wall clock was set back. It is kept, because back-offs count from these times.
    """
    return claim.due if 0 < claim.due - converted < _CLOCK_NOISE_S else converted


class JournalReader:
    def __init__(
        self, context: Context, registry: Registry, batch_sizes: BatchSizes, pruning: Pruning
    ) -> None:
        self._context = context
        self._registry = registry
        self._batch_sizes = batch_sizes
        self._pruning = pruning
        # The outcomes and output that this turn has read. They are stored together, and need room together.
        self.bytes_read = 0

    @property
    def has_read_enough(self) -> bool:
        """The other workers' outcomes then wait for the next turn."""
        return self.bytes_read > (_BYTES_PER_TURN // 8 if self._pruning.is_disk_tight else _BYTES_PER_TURN)

    def collect(self, worker: Worker, recall: bool = False) -> list[Settlement]:
        """Takes out of the worker's claims those that are over."""
        now = self._context.now
        if worker.gone:
            self._context.after_commit.append(functools.partial(self._registry.forget, worker))
        if not worker.claims:
            return []
        reading = None
        if worker.journal:
            reading = worker.journal.read(worker.last_seq if recall or self._should_recall(worker) else 0)
        if reading is None or not worker.has_journal:
            if not worker.gone:
                if worker.phase is not Phase.KILLED:
                    log.error("the journal of worker %d cannot be read; ending that worker", worker.pid)
                self._registry.kill(worker)
                return []
            # As after a reboot, nothing says which runs of a batch had started.
            reading = Reading(worker.last_seq, dict.fromkeys(worker.claims, Executing(0, now.mono)), [])
        settlements = self._finished(worker, reading.outcomes)
        over = []
        for seq, claim in worker.claims.items():
            executing = reading.executing.get(seq)
            if executing is None and seq <= reading.horizon:
                settlements.append(retry_policy.unstarted(claim, now.wall))
                over.append(seq)
            elif executing and worker.gone:
                settlements.append(self._died(worker, claim, executing, reading))
                over.append(seq)
            elif executing and now.mono - executing.started > SHORT_S:
                self._batch_sizes.note_long_run(claim.job)
        self._registry.remove_claims(worker, over)
        has_ended_an_attempt = bool(settlements) and settlements[-1].started is not None
        self._registry.note_executing(worker, reading.executing, has_ended_an_attempt)
        return settlements

    def _should_recall(self, worker: Worker) -> bool:
        now = self._context.now.mono
        if worker.gone or worker.dispatched_at is None or worker.needs_recycling:
            return True
        if worker.recall_at is not None and now >= worker.recall_at:
            return True
        age_s = now - max(worker.dispatched_at, worker.last_start_at)
        if age_s < BATCH_TIMEOUT_S or worker.journal is None:
            return False
        horizon = worker.journal.horizon
        if horizon >= worker.last_seq:
            return True
        if sum(seq <= horizon for seq in worker.claims) >= worker.places(worker.sharing):
            return True  # it has picked up its dispatch, and the rest are waiting for a place
        if age_s >= PICKUP_TIMEOUT_S:
            self._registry.note_silent(worker, PICKUP_TIMEOUT_S)
            return True
        return False

    def _finished(self, worker: Worker, outcomes: list[Outcome]) -> list[Settlement]:
        now, read_before = self._context.now, self.bytes_read
        to_wall = now.wall - now.mono
        settlements: list[Settlement] = []
        total_s = 0.0
        size = 0
        in_threads = worker.sharing is Sharing.THREADS
        earliest = times.EARLIEST - to_wall
        latest = times.LATEST - to_wall
        claims = self._registry.remove_claims(worker, [outcome.seq for outcome in outcomes])
        for outcome, claim in zip(outcomes, claims, strict=True):
            if claim is None:  # committed already; the worker forgets it at its next dispatch
                continue
            if not earliest <= outcome.started <= outcome.ended <= latest:
                outcome.started = outcome.ended = now.mono
            size += len(outcome.value)
            started = _start_time(claim, outcome.started + to_wall)
            took_s = outcome.ended - outcome.started
            settlement = retry_policy.finished(
                claim, worker.options[claim.job], outcome, started, started + took_s
            )
            if outcome.has_output:
                settlement.output = self._output(worker, claim)
            settlements.append(settlement)
            total_s += took_s
            if in_threads:  # unlike the runs of a batch, these may be of several jobs
                printed = len(settlement.output.data) if settlement.output else 0
                self._batch_sizes.observe(claim.job, took_s, 1, len(outcome.value) + printed)
                self._registry.note_run_length(worker, claim.job, took_s)
        self.bytes_read += size
        self._pruning.make_room(self.bytes_read)
        if settlements and not worker.together:
            self._batch_sizes.observe(
                settlements[0].claim.job, total_s, len(settlements), self.bytes_read - read_before
            )
        return settlements

    def _died(self, worker: Worker, claim: Claim, executing: Executing, reading: Reading) -> Settlement:
        assert worker.gone
        now = self._context.now
        options = worker.options[claim.job]
        self._batch_sizes.note_long_run(claim.job)
        started = _start_time(
            claim, max(times.EARLIEST, min(executing.started, now.mono) + now.wall - now.mono)
        )
        last_output = worker.gone.last_output if len(reading.executing) == 1 else b""
        output = self._output(worker, claim).then(Output(len(last_output), last_output))
        settlement = Settlement(
            claim, State.FAILED, started, max(started, now.wall), output=output if output.total else None
        )
        settlement.killed = True
        if executing.stop or claim.cancelling:
            if worker.together and executing.stop in (Stop.TIMEOUT, Stop.CANCEL):
                self._batch_sizes.note_kill_to_stop(claim.job, now.mono)
            return retry_policy.stopped(settlement, options, executing.stop)
        if worker.pid and not worker.has_journal:
            return retry_policy.lost(
                settlement, options, f"the journal of its worker (pid {worker.pid}) was damaged"
            )
        stopped = [worker.claims.get(seq) for seq, other in reading.executing.items() if other.stop]
        if worker.phase is Phase.KILLED or stopped:
            culprit = next((f"run {one.id} of {one.job}" for one in stopped if one), "another run")
            return retry_policy.interrupted(settlement, options, f"its worker was killed to stop {culprit}")
        if worker.slots > 1 or worker.threads > 1:
            self._batch_sizes.note_death_in_shared_worker(claim.job)
        return retry_policy.lost(settlement, options, worker.gone.cause)

    def _output(self, worker: Worker, claim: Claim) -> Output:
        remove = functools.partial(self._context.files.remove_output, worker.id, claim.seq)
        self._context.after_commit.append(remove)
        output = self._context.files.read_output(worker.id, claim.seq)
        self.bytes_read += len(output.data)
        if self._pruning.is_disk_tight:
            remove()  # the commit needs its room, and output is the lesser loss if that fails
        if self._pruning.make_room(self.bytes_read) or len(output.data) <= _OUTPUT_WITHOUT_ROOM_BYTES:
            return output
        last = output.data[-_OUTPUT_WITHOUT_ROOM_BYTES:]
        kept = (
            f"[{output.total - len(last):,} bytes of output left out, as the disk is full]\n".encode() + last
        )
        return Output(len(kept), kept)
