"""Giving a job's waiting runs the key template that a deploy has added, changed or removed.

A sweep rewrites them a step at a time: first those that are in line, while the job starts nothing, then its timers.
Whatever the sweep has not reached, or could not see, is caught when it is claimed. `started_keys` sees to the runs
that have started already.
"""

from __future__ import annotations

from rota_protocol.jobs.signature import Signature
from rota_protocol.messages.model import State
from rota_protocol.values import codec
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.runs.started_keys import StartedKeys
from rota_supervisor.store.records import SWEEP_BYTES, Claim, Hold, KeyChange, KeyedRun, Move, Sweep

_RUNS_PER_STEP = 2000
_TEMPLATES_KEPT = 10
# The sweep follows later submits only this far, or a flood of them would hold the job back for ever.
_MOST_LATER_RUNS = 100_000
_STATES = {Sweep.IN_LINE: (State.READY, State.BLOCKED), Sweep.TIMERS: (State.SCHEDULED,)}


class KeyChanges:
    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context, self._catalog = context, catalog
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
            self._context.deadlines.set("again", self._context.now.mono)
        self._started.release()

    def holds_back(self, spec: JobSpec) -> bool:
        """Whether a run that started now could overtake one that is to have the same key."""
        change = self._change(spec.name)
        return change is not None and (
            change.sweep is Sweep.IN_LINE or (change.sweep is Sweep.TIMERS and spec.options.ordered)
        )

    def fit_to_start(self, job: str, claims: list[Claim]) -> list[Claim]:
        """The others go back to get in line for their new keys."""
        change, spec = self._change(job), self._catalog.known.get(job)
        if change is None or spec is None:
            return self._started.block(claims)
        queue, moves = self._context.store.queue, {}
        for claim in claims:
            if _key_by(spec.signature, claim.payload, claim.key) != claim.key:
                (run,) = queue.unfinished(job, [State.READY], claim.id - 1, 1)
                if (key := self._new_key(spec, change, run)) != run.key and not _keeps_its_key(spec, run):
                    moves[claim.id] = Move(run, State.SCHEDULED, key, False, Hold.NONE)
        if moves:
            queue.move(job, list(moves.values()))
            self._context.deadlines.set("again", self._context.now.mono)
        return self._started.block([claim for claim in claims if claim.id not in moves])

    def _change(self, job: str) -> KeyChange | None:
        if job not in self._changes:
            change = self._changes[job] = self._context.store.jobs.state(job).key_change
            if change:
                self._sweeping[job] = None
                self._context.deadlines.set("again", self._context.now.mono)
        return self._changes[job]

    def _begin(self, job: str, former: str | None) -> None:
        store, spec = self._context.store, self._catalog.known.get(job)
        newest = store.history.runs(None, job, None, None, 1)
        if spec is None or not newest:
            return
        state = store.jobs.state(job, lock=True)
        earlier = state.key_change.former if state.key_change else []
        formers = [*earlier, *filter(None, [former])][-_TEMPLATES_KEPT:]
        state.key_change = change = KeyChange(formers, newest[0] + _MOST_LATER_RUNS)
        after = 0
        while running := store.queue.unfinished(job, [State.RUNNING], after, _RUNS_PER_STEP):
            after = running[-1].id
            self._note_started(spec, change, running)
        store.jobs.save_state(job, state)
        self._changes[job], self._sweeping[job] = change, None

    def _step(self, job: str) -> None:
        store, spec = self._context.store, self._catalog.known.get(job)
        state = store.jobs.state(job, lock=True)
        change = self._changes[job] = state.key_change
        if spec is None or change is None or change.sweep is Sweep.DONE:
            del self._sweeping[job]
            self._started.reload()  # other nodes' steps may have added to them
            return
        runs, moves = store.queue.unfinished(job, _STATES[change.sweep], change.after, _RUNS_PER_STEP), []
        self._note_started(spec, change, [run for run in runs if _keeps_its_key(spec, run)])
        for run in runs:
            if _keeps_its_key(spec, run):
                continue
            key = self._new_key(spec, change, run)
            is_in_line = run.hold in (Hold.NONE, Hold.STARTED_UNDER_OLD_KEY)
            if change.sweep is Sweep.IN_LINE and is_in_line and not run.has_own_key:
                # Those that have the new key already get in line again too, so that they stay behind the older ones.
                moves.append(Move(run, State.SCHEDULED, key, False, Hold.NONE))
            elif key != run.key:
                moves.append(Move(run, run.state, key, False, run.hold))
        if moves:
            store.queue.move(job, moves)
        is_cut_short = len(runs) == _RUNS_PER_STEP or sum(len(run.payload) for run in runs) > SWEEP_BYTES
        if is_cut_short and runs[-1].id < change.through:
            change.after = runs[-1].id
        else:
            change.sweep, change.after = Sweep(change.sweep + 1), 0
        store.jobs.save_state(job, state)

    def _new_key(self, spec: JobSpec, change: KeyChange, run: KeyedRun) -> str | None:
        is_own = run.has_own_key
        if is_own is None and run.key is not None:  # stored by a Rota that did not note it
            formers = (Signature(spec.name, spec.parameters, template) for template in change.former)
            is_own = all(_key_by(former, run.payload, None) != run.key for former in formers)
        return run.key if is_own else _key_by(spec.signature, run.payload, run.key)

    def _note_started(self, spec: JobSpec, change: KeyChange, runs: list[KeyedRun]) -> None:
        new_keys = ((run, self._new_key(spec, change, run)) for run in runs)
        self._started.add({run.id: key for run, key in new_keys if key is not None and key != run.key})


def _keeps_its_key(spec: JobSpec, run: KeyedRun) -> bool:
    return bool(spec.options.ordered and run.holding and run.attempts and not run.hold)


def _key_by(signature: Signature, payload: bytes, otherwise: str | None) -> str | None:
    try:
        return signature.key(*codec.decode_call(payload))
    except Exception:  # such arguments fail the run when it starts
        return otherwise
