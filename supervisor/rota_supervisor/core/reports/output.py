"""A run's output, with that of its running attempt, on whichever node that is."""

from __future__ import annotations

import functools

from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, State
from rota_protocol.values.output import Output
from rota_supervisor.core.context import Context
from rota_supervisor.core.runs import lookup
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.store.cluster import LiveOutput, LiveOutputs

# Each copy is whole, so a large one is renewed less often.
_COPIED_BYTES_PER_S = 2_000_000
_COPIES_PER_TURN = 20


class Outputs:
    def __init__(self, context: Context, registry: Registry) -> None:
        self._context = context
        self._registry = registry
        # By run, when this node last stored a copy for another.
        self._copied_at: dict[int, float] = {}
        self._copy_again_at = 0.0

    def read(self, request: requests.GetOutput) -> requests.OutputPart:
        context, store = self._context, self._context.store
        ends = store.reports.output_ends(request.id) if request.with_attempts else None
        run = lookup.existing_run(context, request.id)
        output = store.history.outputs([run.id]).get(run.id, Output())
        live, is_awaited = None, False
        if (worker := self._registry.worker_of(run)) and run.seq:
            live = self._of_attempt(run.id, worker, run.seq)
        elif run.state is State.RUNNING and store.cluster:
            copy = store.cluster.live_outputs.ask(run.id, context.now.wall)
            # Its node may have stored the attempt, with its output, between the reads above.
            again = lookup.existing_run(context, run.id)
            if (
                copy
                and again.state is State.RUNNING
                and (copy.worker, copy.seq) == (again.worker, again.seq) == (run.worker, run.seq)
            ):
                live = copy
            is_awaited = live is None
        output = output.then(live.output) if live else output
        return requests.OutputPart(
            output.since(request.offset),
            # A copy that has lapsed must not send a follower back to read the same again.
            max(output.total, request.offset) if is_awaited else output.total,
            run.state in FINAL,
            is_awaited,
            live.progress if live else None,
            ends.get() if ends else [],
        )

    def _of_attempt(self, run_id: int, worker: Worker, seq: int) -> LiveOutput:
        executing = worker.journal.executing().get(seq) if worker.journal else None
        output = self._context.files.read_output(worker.id, seq)
        return LiveOutput(run_id, worker.id, seq, output, executing.progress if executing else None)

    def keep_up(self, has_room: bool) -> None:
        context, cluster = self._context, self._context.store.cluster
        if (
            cluster
            and context.now.mono >= self._copy_again_at
            and any(one.claims for one in self._registry.workers)
        ):
            wanted = cluster.live_outputs.wanted(context.now.wall)
            context.when_read(wanted, functools.partial(self._copy, cluster.live_outputs))

    def _copy(self, copies: LiveOutputs, wanted: list[int]) -> None:
        now = self._context.now.mono
        self._copied_at = {run_id: self._copied_at.get(run_id, 0.0) for run_id in wanted}
        attempts = [
            (claim.id, worker, seq)
            for worker in (self._registry.workers if wanted else ())
            for seq, claim in worker.claims.items()
            if claim.id in self._copied_at
        ]
        size = 0
        for attempt in sorted(attempts, key=lambda one: self._copied_at[one[0]])[:_COPIES_PER_TURN]:
            copies.save(copy := self._of_attempt(*attempt))
            self._copied_at[copy.run] = now
            if (size := size + len(copy.output.data)) > _COPIED_BYTES_PER_S:
                break
        self._copy_again_at = now + size / _COPIED_BYTES_PER_S
