"""Making runs, whether for a submit, a schedule or a failure, and storing them together."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from rota_protocol.errors import Refused
from rota_protocol.values import codec, times
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.runs import transitions
from rota_supervisor.store.run_records import NewRuns


def prepare(spec: JobSpec, payloads: list[bytes], due: float, key: str | None = None) -> NewRuns:
    """Checks each call against the job's parameters, and fills in its key."""
    signature = spec.signature
    keys = []
    for index, payload in enumerate(payloads):
        try:
            args, kwargs = codec.check_call(payload)
            signature.check(args, kwargs)
            keys.append(key or signature.key(args, kwargs))
        except Refused as error:
            raise Refused(f"call {index}: {error}" if len(payloads) > 1 else str(error)) from None
    return NewRuns(payloads, keys, spec.name, due, spec.options.priority)


def due_time(now: float, delay: float | None, at: float | None) -> float:
    if at is None:
        return (
            now if delay is None else times.checked(now + times.seconds(delay, "delay"), "now plus the delay")
        )
    if delay is not None:
        raise Refused("give delay or at, not both")
    return times.checked(at, "at")


class RunWriter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._gathered: list[NewRuns] | None = None

    def add(self, batch: Sequence[NewRuns]) -> list[Sequence[int]]:
        """Stores them now, after any that were gathered, and returns the ids of each."""
        queue, now = self._context.store.queue, self._context.now.wall
        everything = [*(self._gathered or ()), *batch]
        if not everything:
            return []
        if self._gathered:
            self._gathered = []
        is_any_overdue = False
        if any(runs.due <= now and any(runs.keys) for runs in everything):
            is_any_overdue = (earliest := queue.next_due()) is not None and earliest <= now
        for runs in everything:
            runs.state = transitions.state_when_new(runs, now, is_any_overdue)
        return queue.add(everything, now)[len(everything) - len(batch) :]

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
