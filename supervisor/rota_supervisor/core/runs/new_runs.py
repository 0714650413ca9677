"""Making runs, whether for a submit, a schedule or a failure, and storing them together."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from rota_protocol.jobs.submit_options import SubmitOptions
from rota_protocol.values import times
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.runs import transitions
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import NewRuns

_NO_OPTIONS = SubmitOptions()


def prepare(
    spec: JobSpec, payloads: list[bytes], due: float, options: SubmitOptions = _NO_OPTIONS
) -> NewRuns:
    calls = spec.checks.check(payloads, options)
    runs = NewRuns(calls.payloads, calls.keys, spec.name, due, spec.options.priority, options=calls.options)
    runs.limit_gates = calls.limit_gates
    if life_s := options.expires or spec.options.expires:
        runs.expires = min(due + life_s, times.LATEST)
    return runs


class RunWriter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._gathered: list[NewRuns] | None = None

    def add(self, batch: Sequence[NewRuns]) -> Later[list[Sequence[int]]]:
        """Stores them now, after any that were gathered, and returns the ids of each."""
        store, now = self._context.store, self._context.now.wall
        earlier = len(self._gathered or ())
        if not (everything := [*(self._gathered or ()), *batch]):
            return Later.of([])
        if self._gathered:
            self._gathered = []
        for runs in everything:
            runs.state = transitions.state_when_new(runs, now)
            store.summary.changes += runs.unique_name is not None
        ids = store.queue.add(everything, now)
        return ids.then(lambda found: found[earlier:]) if earlier else ids

    def add_soon(self, runs: NewRuns) -> None:
        """For a caller that needs no ids. Inside `gathering` they wait for its end, or for the next `flush`."""
        if self._gathered is None:
            self.add([runs])
        else:
            self._gathered.append(runs)

    def flush(self) -> None:
        self.add([])

    @contextlib.contextmanager
    def gathering(self) -> Iterator[None]:
        outer = self._gathered
        self._gathered = outer or []
        try:
            yield
            self.flush()
        finally:
            self._gathered = None if outer is None else []
