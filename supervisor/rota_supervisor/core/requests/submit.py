"""Checking a turn's submits, and storing them as runs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from rota_protocol.errors import Forbidden, Refused
from rota_protocol.jobs.submit_checks import check_options, due_time
from rota_protocol.messages.requests import Submit, Submitted
from rota_protocol.messages.work import ONE_OFF_JOB
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context, NotYet
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.requests.recall import Recall
from rota_supervisor.core.runs import new_runs, transitions
from rota_supervisor.core.runs.new_runs import RunWriter
from rota_supervisor.core.runs.pruning import Pruning
from rota_supervisor.store.interface import disk_full
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import ROW_BYTES, NewRuns, Reservation, RunRow

# While the app is still being imported, submits wait this long before they are checked against the stored jobs.
_AWAIT_CODE_S = 3.0

Answer = Submitted | Later[Submitted] | Refused | NotYet


class Submits:
    def __init__(
        self, context: Context, catalog: Catalog, pruning: Pruning, recall: Recall, writer: RunWriter
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._pruning = pruning
        self._recall = recall
        self._writer = writer
        self._started_at = context.now.mono

    def submit(self, submits: list[Submit]) -> Later[list[Answer]]:
        answers: dict[int, Answer] = {}
        to_add: dict[int, NewRuns] = {}
        names = set()
        size = 0
        for index, request in enumerate(submits):
            try:
                runs = self.checked(request)
                size += self._make_room(runs, size)
                to_add[index] = runs
                if runs.unique_name:
                    names.add(runs.unique_name)
            except (Refused, NotYet) as error:
                answers[index] = error
        if not names:
            return Later.of(self._store(submits, to_add, answers, {}))
        unstarted = self._recall.unstarted(names)
        reserved = self._context.store.queue.reserved(names, self._context.now.wall)
        return unstarted.then(
            lambda named: self._store(
                submits, to_add, answers, self._apply_names(submits, to_add, answers, named, reserved.get())
            )
        )

    def _store(
        self,
        submits: list[Submit],
        to_add: dict[int, NewRuns],
        answers: dict[int, Answer],
        repeats: dict[int, int],
    ) -> list[Answer]:
        for index, runs in to_add.items():
            if channel := submits[index].channel:
                runs.request = channel, submits[index].seq
        stored = self._writer.add(list(to_add.values()))
        for place, index in enumerate(to_add):
            answers[index] = stored.then(functools.partial(_submitted, place))
        for index, first in repeats.items():
            run_id = stored.get()[list(to_add).index(first)][0]
            job = to_add[first].job
            is_same_job = self._spec(submits[index]).name == job
            answers[index] = Submitted([run_id], True) if is_same_job else _taken(submits[index], run_id, job)
        return [answers[index] for index in range(len(submits))]

    def _make_room(self, runs: NewRuns, unwritten: int) -> int:
        """Returns their bytes. The disk does not show those of the turn's earlier submits yet."""
        store = self._context.store
        size = sum(map(len, runs.payloads)) + ROW_BYTES * len(runs.payloads)
        if not self._pruning.make_room(size, unwritten) or store.refusal:
            raise Refused(store.refusal or disk_full(store.location))
        return size

    def _apply_names(
        self,
        submits: list[Submit],
        to_add: dict[int, NewRuns],
        answers: dict[int, Answer],
        stored: dict[str, list[RunRow] | NotYet],
        reserved: dict[str, Reservation],
    ) -> dict[int, int]:
        """Takes out of `to_add` each submit whose name is taken, and answers it if a stored run has the name.

        Returns the others, each with the earlier submit of this turn that has the name. All are known by their index.
        """
        named = [(index, runs, runs.unique_name) for index, runs in to_add.items() if runs.unique_name]
        first_of: dict[str, int] = {}
        repeats: dict[int, int] = {}
        replacements: dict[int, tuple[RunRow, NewRuns, float | None]] = {}
        for index, runs, name in named:
            with_name = stored[name]
            replaces = submits[index].replace
            if isinstance(with_name, NotYet):
                answers[index] = with_name
            elif with_name and with_name[-1].job != runs.job:
                answers[index] = _taken(submits[index], with_name[-1].id, with_name[-1].job)
            elif with_name:
                answers[index] = Submitted([with_name[-1].id], existed=True)
                if replaces:
                    replacements[with_name[-1].id] = with_name[-1], runs, submits[index].max_delay
            elif held := reserved.get(name):
                is_same_job = held.job == runs.job
                answers[index] = Submitted([held.run], True) if is_same_job else _taken(submits[index], *held)
            elif (first := first_of.setdefault(name, index)) != index:
                repeats[index] = first
                if replaces and to_add[first].job == runs.job:
                    to_add[first] = runs
            else:
                continue
            del to_add[index]
        self._context.store.queue.apply(transitions.replace(replacements.values(), self._context.now.wall))
        return repeats

    def checked(self, request: Submit) -> NewRuns:
        if self._context.is_loaded:
            return self._checked(request)
        if self._context.now.mono > self._started_at + _AWAIT_CODE_S:
            try:
                return self._checked(request)
            except Refused:
                pass
        raise NotYet("it is still importing its app")

    def _checked(self, request: Submit) -> NewRuns:
        check_options(request)
        spec, now = self._spec(request), self._context.now.wall
        due = due_time(now, request.delay, request.at)
        if request.max_delay is not None:
            due = min(due, now + request.max_delay)
        runs = new_runs.prepare(spec, [bytes(call) for call in request.calls], due, request)
        if request.unique_for is not None:
            runs.reserved_until = now + request.unique_for
        runs.unique_name = request.unique
        if request.priority is not None:
            runs.priority = request.priority
        return runs

    def _spec(self, request: Submit) -> JobSpec:
        if request.job != ONE_OFF_JOB:
            return self._catalog.find(request.job)
        if request.guest:
            raise Forbidden("only the node's owner may submit a program")
        spec = self._catalog.local.get(self._catalog.one_off_name)
        if spec is None:
            raise Refused("the node has not loaded its jobs")
        return spec


def _submitted(place: int, ids: list[Sequence[int]]) -> Submitted:
    return Submitted(list(ids[place]))


def _taken(request: Submit, run_id: int, job: str) -> Refused:
    return Refused(f"the name {request.unique!r} is taken by run {run_id} of another job, {job}")
