"""Reading a worker's journal: which of its claims finished, never started, or died with it."""

from __future__ import annotations

import functools

from rota_protocol.journal.output import Output, read_spool
from rota_protocol.journal.reader import Executing, Reading
from rota_protocol.messages.model import State
from rota_protocol.messages.work import Outcome
from rota_protocol.values import times
from rota_supervisor.core.context import Context, log
from rota_supervisor.core.runs import retry_policy
from rota_supervisor.core.runs.pruning import Pruning
from rota_supervisor.core.workers.batch_size import SHORT_S, BatchSizes
from rota_supervisor.core.workers.registry import Registry, Worker, remove_work_file
from rota_supervisor.store.records import Claim, Settlement

# A batch that has begun loses its unstarted rest after this long.
BATCH_TIMEOUT_S = 0.075
# A dispatch that was not even picked up gets longer: it may be large, or the machine overloaded.
PICKUP_TIMEOUT_S = 1.0
_CLOCK_NOISE_S = 0.1
_BYTES_PER_TURN = 4 * 2**20
_OUTPUT_WITHOUT_ROOM_BYTES = 4096


def _start_time(claim: Claim, converted: float) -> float:
    """Noise must not make a start look early. A clock that was set back may: pauses count from these times."""
    return claim.due if 0 < claim.due - converted < _CLOCK_NOISE_S else converted


class JournalReader:
    def __init__(
        self, context: Context, registry: Registry, batch_sizes: BatchSizes, pruning: Pruning
    ) -> None:
        self._context, self._registry, self._batch_sizes, self._pruning = (
            context,
            registry,
            batch_sizes,
            pruning,
        )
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
            reading = worker.journal.read(worker.last_seq if recall or self._is_overdue(worker) else 0)
        if reading is None or not worker.has_journal:
            if not worker.gone:
                if not worker.is_killed:
                    log.error("the journal of worker %d cannot be read; ending that worker", worker.pid)
                self._registry.kill(worker)
                return []
            # As after a reboot, nothing says which runs of a batch had started.
            reading = Reading(worker.last_seq, dict.fromkeys(worker.claims, Executing(0, now.mono)), [])
        settlements = self._finished(worker, reading.outcomes)
        for seq, claim in list(worker.claims.items()):
            executing = reading.executing.get(seq)
            if executing is None and seq <= reading.horizon:
                settlements.append(retry_policy.unstarted(worker.claims.pop(seq), now.wall))
            elif executing and worker.gone:
                settlements.append(self._died(worker, worker.claims.pop(seq), executing, reading))
            elif executing and now.mono - executing.started > SHORT_S:
                self._batch_sizes.distrust(claim.job)
        worker.has_queue = len(worker.claims) > len(reading.executing.keys() & worker.claims.keys())
        went_well = settlements and settlements[-1].started is not None
        if went_well and len(worker.claims) == 1 and not (worker.has_queue or worker.together):
            worker.nearly_free_at = now.mono
        if not worker.claims:
            worker.idle_since = now.mono
            self._registry.has_changed |= (
                worker.needs_recycling or worker.generation != self._context.setup.generation
            )
        return settlements

    def _is_overdue(self, worker: Worker) -> bool:
        now = self._context.now.mono
        if worker.gone or now >= worker.recall_at or worker.needs_recycling:
            return True
        age_s = now - worker.dispatched_at
        if age_s < BATCH_TIMEOUT_S or worker.journal is None:
            return False
        horizon = worker.journal.horizon
        if horizon >= worker.last_seq or (not worker.together and horizon >= next(iter(worker.claims))):
            return True
        if age_s >= PICKUP_TIMEOUT_S:
            worker.silent_until = now + PICKUP_TIMEOUT_S
            return True
        return False

    def _finished(self, worker: Worker, outcomes: list[Outcome]) -> list[Settlement]:
        now, read_before = self._context.now, self.bytes_read
        to_wall, settlements, total_s, size = now.wall - now.mono, [], 0.0, 0
        earliest, latest = times.EARLIEST - to_wall, times.LATEST - to_wall
        for outcome in outcomes:
            claim = worker.claims.pop(outcome.seq, None)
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
        self.bytes_read += size
        self._pruning.make_room(self.bytes_read)
        if settlements and not worker.together:
            self._batch_sizes.observe(
                settlements[0].claim.job, total_s, len(settlements), self.bytes_read - read_before
            )
        return settlements

    def _died(self, worker: Worker, claim: Claim, executing: Executing, reading: Reading) -> Settlement:
        assert worker.gone
        now, options = self._context.now, worker.options[claim.job]
        self._batch_sizes.distrust(claim.job)
        started = _start_time(
            claim, max(times.EARLIEST, min(executing.started, now.mono) + now.wall - now.mono)
        )
        last_words = worker.gone.last_output if len(reading.executing) == 1 else b""
        output = self._output(worker, claim).then(Output(len(last_words), last_words))
        settlement = Settlement(
            claim, State.FAILED, started, max(started, now.wall), output=output if output.total else None
        )
        if executing.stop or claim.cancelling:
            return retry_policy.stopped(settlement, options, executing.stop)
        if worker.pid and not worker.has_journal:
            return retry_policy.lost(
                settlement, options, f"the journal of its worker (pid {worker.pid}) was damaged"
            )
        if worker.is_killed or any(other.stop for other in reading.executing.values()):
            return retry_policy.interrupted(settlement, options, "its worker was killed to stop another run")
        self._batch_sizes.suspects[claim.job] += worker.slots > 1
        return retry_policy.lost(settlement, options, worker.gone.cause)

    def _output(self, worker: Worker, claim: Claim) -> Output:
        path = self._context.home.spool(worker.id, claim.seq)
        self._context.after_commit.append(functools.partial(remove_work_file, path))
        output = read_spool(path)
        self.bytes_read += len(output.data)
        if self._pruning.is_disk_tight:
            remove_work_file(path)  # the commit needs its room, and output is the lesser loss if that fails
        if self._pruning.make_room(self.bytes_read) or len(output.data) <= _OUTPUT_WITHOUT_ROOM_BYTES:
            return output
        last = output.data[-_OUTPUT_WITHOUT_ROOM_BYTES:]
        kept = (
            f"[{output.total - len(last):,} bytes of output left out, as the disk is full]\n".encode() + last
        )
        return Output(len(kept), kept)
