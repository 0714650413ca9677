"""Giving a job's waiting runs the key template that a deploy has added, changed or removed.

A sweep rewrites them a step at a time: first those that are in line, while the job starts nothing, then its timers.
Whatever the sweep has not reached, or could not see, is caught when it is claimed. A run that has started keeps its
old key, and the job's runs that now share its new one wait for it.
"""

from __future__ import annotations

from rota_protocol import codec
from rota_protocol.model import State
from rota_protocol.signature import Signature
from rota_supervisor.core.catalog import Catalog
from rota_supervisor.core.context import Context
from rota_supervisor.specs import JobSpec
from rota_supervisor.store.records import Claim, KeyChange, KeyedRun, Move, Sweep

_RUNS_PER_STEP = 2000
_TEMPLATES_KEPT = 10
_ASK_AGAIN_S = 1.0
_STATES = {Sweep.IN_LINE: (State.READY, State.BLOCKED), Sweep.TIMERS: (State.SCHEDULED,)}


class Rekeying:
    def __init__(self, context: Context, catalog: Catalog) -> None:
        self._context, self._catalog = context, catalog
        # What the store said of each job that has been asked about since the jobs were last read.
        self._changes: dict[str, KeyChange | None] = {}
        self._sweeping: dict[str, None] = {}

    def forget(self) -> None:
        self._changes.clear()

    def advance(self) -> None:
        while self._catalog.former_keys:
            self._begin(*self._catalog.former_keys.popitem())
        if self._sweeping:
            self._step(next(iter(self._sweeping)))
            self._context.timers.set("again", self._context.now.mono)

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
            return claims
        queue, moves = self._context.store.queue, {}
        for claim in claims:
            if _key_by(spec.signature, claim.payload, claim.key) != claim.key:
                (run,) = queue.unfinished(job, [State.READY], claim.id - 1, 1)
                if (key := self._new_key(spec, change, run)) != run.key and not _keeps_its_key(spec, run):
                    moves[claim.id] = Move(run, State.SCHEDULED, key, False, run.due)
            elif self._is_in_use(change, claim):
                (run,) = queue.unfinished(job, [State.READY], claim.id - 1, 1)
                moves[claim.id] = Move(
                    run, State.SCHEDULED, run.key, True, self._context.now.wall + _ASK_AGAIN_S
                )
        if moves:
            queue.move(job, list(moves.values()))
            self._context.timers.set("again", self._context.now.mono)
        return [claim for claim in claims if claim.id not in moves]

    def _change(self, job: str) -> KeyChange | None:
        if job not in self._changes:
            change = self._changes[job] = self._context.store.jobs.state(job).key_change
            if change and change.sweep is not Sweep.DONE:
                self._sweeping[job] = None
                self._context.timers.set("again", self._context.now.mono)
        return self._changes[job]

    def _begin(self, job: str, former: str | None) -> None:
        store, spec = self._context.store, self._catalog.known.get(job)
        if spec is None or not any(store.history.counts(job).values()):
            return
        state = store.jobs.state(job, lock=True)
        earlier = state.key_change.former if state.key_change else []
        state.key_change = change = KeyChange([*earlier, *filter(None, [former])][-_TEMPLATES_KEPT:])
        after = 0
        while running := store.queue.unfinished(job, [State.RUNNING], after, _RUNS_PER_STEP):
            after = running[-1].id
            for run in running:
                _note_started(change, run, self._new_key(spec, change, run))
        store.jobs.save_state(job, state)
        self._changes[job], self._sweeping[job] = change, None

    def _step(self, job: str) -> None:
        store, spec = self._context.store, self._catalog.known.get(job)
        state = store.jobs.state(job, lock=True)
        change = self._changes[job] = state.key_change
        if spec is None or change is None or change.sweep is Sweep.DONE:
            del self._sweeping[job]
            return
        runs, moves = store.queue.unfinished(job, _STATES[change.sweep], change.after, _RUNS_PER_STEP), []
        for run in runs:
            key = self._new_key(spec, change, run)
            if _keeps_its_key(spec, run):
                _note_started(change, run, key)
            elif change.sweep is Sweep.IN_LINE and not (run.hold or run.has_own_key):
                # Those that have the new key already get in line again too, so that they stay behind the older ones.
                moves.append(Move(run, State.SCHEDULED, key, False, run.due))
            elif key != run.key:
                moves.append(Move(run, run.state, key, False, run.due))
        if moves:
            store.queue.move(job, moves)
        change.sweep, change.after = (change.sweep, runs[-1].id) if runs else (Sweep(change.sweep + 1), 0)
        store.jobs.save_state(job, state)

    def _new_key(self, spec: JobSpec, change: KeyChange, run: KeyedRun) -> str | None:
        is_own = run.has_own_key
        if is_own is None and run.key is not None:  # stored by a Rota that did not note it
            formers = (Signature(spec.name, spec.parameters, template) for template in change.former)
            is_own = all(_key_by(former, run.payload, None) != run.key for former in formers)
        return run.key if is_own else _key_by(spec.signature, run.payload, run.key)

    def _is_in_use(self, change: KeyChange, claim: Claim) -> bool:
        for run_id in [run_id for run_id, key in change.started.items() if key == claim.key]:
            run = self._context.store.history.run(run_id, brief=True)
            if (
                run
                and run.key != claim.key
                and (run.state is State.RUNNING or (run.holding and run.attempts))
            ):
                return True
            del change.started[run_id]
        return False


def _keeps_its_key(spec: JobSpec, run: KeyedRun) -> bool:
    return bool(spec.options.ordered and run.holding and run.attempts)


def _note_started(change: KeyChange, run: KeyedRun, new_key: str | None) -> None:
    if new_key is not None and new_key != run.key:
        change.started[run.id] = new_key


def _key_by(signature: Signature, payload: bytes, otherwise: str | None) -> str | None:
    try:
        return signature.key(*codec.decode_call(payload))
    except (
        Exception
    ):  # arguments that do not fit the template, or cannot be read, fail the run when it starts
        return otherwise
