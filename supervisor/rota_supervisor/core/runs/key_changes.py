"""Giving a job's waiting runs the key template that a deploy has added, changed or removed.

A sweep rewrites them a step at a time: first those that are in line, while the job starts nothing, then its timers.
Whatever the sweep has not reached, or could not see, is caught when it is claimed. `started_keys` sees to the runs
that have started already.
"""

from __future__ import annotations

from rota_protocol.jobs.signature import Signature
from rota_protocol.jobs.submit_options import decode_stored
from rota_protocol.messages.model import State
from rota_protocol.values import codec
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.runs import lookup, transitions
from rota_supervisor.core.runs.started_keys import StartedKeys, is_between_attempts
from rota_supervisor.store.job_records import KeyChange, Sweep
from rota_supervisor.store.run_records import Claim, RunRow, Selection

# One step of a sweep reads no more runs once their arguments come to this.
_BYTES_PER_STEP = 8 * 2**20
_TEMPLATES_KEPT = 10
# The sweep follows later submits only this far, or a flood of them would hold the job back for ever.
_MOST_LATER_RUNS = 100_000
_STATES = {Sweep.IN_LINE: (State.READY, State.BLOCKED), Sweep.TIMERS: (State.SCHEDULED,)}


class KeyChanges:
    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context = context
        self._catalog = catalog
        # What the store said of each job that has been asked about since the jobs were last read.
        self._changes: dict[str, KeyChange | None] = {}
        self._sweeping: dict[str, None] = {}
        self._started = StartedKeys(context)

    def resync(self) -> None:
        self._changes.clear()
        self._started.reload()

    def advance(self) -> None:
        while self._catalog.former_keys:
            self._begin(*self._catalog.former_keys.popitem())
        if self._sweeping:
            self._step(next(iter(self._sweeping)))
            self._context.turn_again()
        self._started.release()

    def must_wait(self, spec: JobSpec) -> bool:
        """Whether a run that started now could overtake one that is to have the same key."""
        change = self._change(spec.name)
        return change is not None and (
            change.sweep is Sweep.IN_LINE or (change.sweep is Sweep.TIMERS and spec.options.ordered)
        )

    def fit_to_start(self, job: str, claims: list[Claim]) -> list[Claim]:
        """The others go back to get in line for their new keys."""
        change = self._change(job)
        spec = self._catalog.known.get(job)
        if change is None or spec is None:
            return self._started.block(claims)
        new_keys: dict[int, tuple[RunRow, str | None]] = {}
        suspects = [
            claim.id for claim in claims if _key_by(spec.signature, claim.payload, claim.key) != claim.key
        ]
        for run in self._context.store.history.runs(suspects, lock=True).get().values() if suspects else ():
            if (key := self._new_key(spec, change, run)) != run.key and not _keeps_its_key(spec, run):
                new_keys[run.id] = run, key
        if new_keys:
            self._context.store.queue.apply(transitions.change_keys(new_keys.values()))
            self._context.turn_again()
        return self._started.block([claim for claim in claims if claim.id not in new_keys])

    def _change(self, job: str) -> KeyChange | None:
        if job not in self._changes:
            change = self._changes[job] = self._context.store.jobs.state(job).key_change
            if change:
                self._sweeping[job] = None
                self._context.turn_again()
        return self._changes[job]

    def _begin(self, job: str, former: str | None) -> None:
        store = self._context.store
        spec = self._catalog.known.get(job)
        newest = store.history.ids(None, job, None, None, 1)
        if spec is None or not newest:
            return
        state = store.jobs.state(job, lock=True)
        earlier = state.key_change.former if state.key_change else []
        formers = [*earlier, *filter(None, [former])][-_TEMPLATES_KEPT:]
        state.key_change = change = KeyChange(formers, newest[0] + _MOST_LATER_RUNS)
        for running in lookup.pages(self._context, Selection(job, [State.RUNNING])):
            self._note_started(spec, change, running)
        store.jobs.save_state(job, state)
        self._changes[job] = change
        self._sweeping[job] = None

    def _step(self, job: str) -> None:
        store = self._context.store
        spec = self._catalog.known.get(job)
        state = store.jobs.state(job, lock=True)
        change = self._changes[job] = state.key_change
        if spec is None or change is None or change.sweep is Sweep.DONE:
            del self._sweeping[job]
            self._started.reload()  # other nodes' steps may have added to them
            return
        runs, has_more = self._next_runs(job, change)
        self._note_started(spec, change, [run for run in runs if _keeps_its_key(spec, run)])
        new_keys = []
        for run in runs:
            if not _keeps_its_key(spec, run):
                key = self._new_key(spec, change, run)
                # Those that have the new key already get in line again too, so that they stay behind the older ones.
                if key != run.key or (transitions.is_in_line(run) and not _has_own_key(run)):
                    new_keys.append((run, key))
        store.queue.apply(transitions.change_keys(new_keys))
        if has_more and runs[-1].id < change.through:
            change.after = runs[-1].id
        else:
            change.sweep = Sweep(change.sweep + 1)
            change.after = 0
        store.jobs.save_state(job, state)

    def _next_runs(self, job: str, change: KeyChange) -> tuple[list[RunRow], bool]:
        """Also says whether there may be more."""
        runs = self._context.store.queue.select(
            Selection(job, _STATES[change.sweep]), change.after, lookup.PAGE
        )
        size = 0
        for taken, run in enumerate(runs, 1):
            if (size := size + run.payload_size) > _BYTES_PER_STEP:
                return runs[:taken], True
        return runs, len(runs) == lookup.PAGE

    def _new_key(self, spec: JobSpec, change: KeyChange, run: RunRow) -> str | None:
        if is_own := _has_own_key(run):
            return run.key
        payload = lookup.whole(self._context, run).payload or b""
        if is_own is None and run.key is not None:
            formers = (Signature(spec.name, spec.parameters, template) for template in change.former)
            is_own = all(_key_by(former, payload, None) != run.key for former in formers)
        return run.key if is_own else _key_by(spec.signature, payload, run.key)

    def _note_started(self, spec: JobSpec, change: KeyChange, runs: list[RunRow]) -> None:
        new_keys = ((run, self._new_key(spec, change, run)) for run in runs)
        self._started.add({run.id: key for run, key in new_keys if key is not None and key != run.key})


def _has_own_key(run: RunRow) -> bool | None:
    """Whether the submit named the key, which a template then leaves alone. Rota 0.1.0 did not store that."""
    return None if run.options is None else decode_stored(run.options).key is not None


def _keeps_its_key(spec: JobSpec, run: RunRow) -> bool:
    return spec.options.ordered and is_between_attempts(run)


def _key_by(signature: Signature, payload: bytes, otherwise: str | None) -> str | None:
    try:
        return signature.key(*codec.decode_call(payload))
    except Exception:  # such arguments fail the run when it starts
        return otherwise
