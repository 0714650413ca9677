"""Storing the steps that running attempts send: results, and waits with their children."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from rota_protocol.errors import Forbidden, Refused
from rota_protocol.jobs.options import check_name
from rota_protocol.jobs.submit_checks import due_time
from rota_protocol.messages import requests
from rota_protocol.messages.steps import MAX_STEPS, MAX_STEPS_BYTES, Step, StepKind
from rota_supervisor.core.context import Context, NotYet
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.reports.run_info import step_info
from rota_supervisor.core.requests.submit import Submits
from rota_supervisor.core.runs import lookup
from rota_supervisor.core.runs.new_runs import RunWriter
from rota_supervisor.core.runs.pruning import Pruning
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workflows.wakes import can_end
from rota_supervisor.store.interface import disk_full
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import ROW_BYTES, Claim, NewRuns
from rota_supervisor.store.workflows import StepKey, StepRow, WaitRow

# The results of so few and so small children are copied into their step, so that a replay asks for nothing more.
_COPIED_CHILDREN = 1000
_COPIED_BYTES = 256 * 1024

_Problem = Refused | NotYet


class Steps:
    def __init__(
        self,
        context: Context,
        catalog: Catalog,
        registry: Registry,
        pruning: Pruning,
        submits: Submits,
        writer: RunWriter,
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._registry = registry
        self._pruning = pruning
        self._submits = submits
        self._writer = writer

    def save(self, saves: list[requests.SaveStep]) -> Later[list[_Problem | None]]:
        now = self._context.now.wall
        answers: list[_Problem | None] = []
        steps: dict[StepKey, StepRow] = {}
        claims: dict[int, Claim] = {}
        for request in saves:
            try:
                claim = self._claim(request)
                self._check_room(claim, len(request.result))
                step = self._new_step(claim, request.name, 0, StepKind.FUNCTION)
                step.started = now - request.took
                self._end(step, claim, bytes(request.result))
                steps.setdefault(step.key, step)
                claims[claim.id] = claim
                answers.append(None)
            except (Refused, NotYet) as error:
                answers.append(error)
        self._context.store.workflows.save(list(steps.values()), claims.values())
        return Later.of(answers)

    def check_waits(self, checks: list[requests.CheckWait]) -> Later[list[Step | _Problem]]:
        workflows = self._context.store.workflows
        answers: dict[int, StepKey | _Problem] = {}
        claims: dict[int, Claim] = {}
        asked: dict[StepKey, requests.CheckWait] = {}
        for index, request in enumerate(checks):
            try:
                claim = self._claim(request)
                claims[claim.id] = claim
                key = answers[index] = claim.id, request.name, request.number
                asked[key] = request
            except (Refused, NotYet) as error:
                answers[index] = error
        may_exist = [key for key in asked if claims[key[0]].steps]
        waits = {wait.step.key: wait for wait in (workflows.waits(keys=may_exist) if may_exist else ())}
        new, refused = self._begin({key: one for key, one in asked.items() if key not in waits}, claims)
        workflows.save(new, {step.run: claims[step.run] for step in new}.values())
        waits |= {step.key: WaitRow(step, step.children > 0) for step in new}
        if receives := [step.key for step in new if step.kind is StepKind.RECEIVE]:
            waits |= {wait.step.key: wait for wait in workflows.waits(keys=receives)}
        self._end_waits([wait for wait in waits.values() if wait.step.ended is None], claims)
        return Later.of(
            [
                refused.get(key) or step_info(waits[key].step) if isinstance(key, tuple) else key
                for key in answers.values()
            ]
        )

    def _claim(self, request: requests.StepChange) -> Claim:
        if request.guest:
            raise Forbidden("only a run's own attempt may store its steps")
        if not (found := self._registry.claim_of(request.caller)):
            raise Refused(f"step {request.name!r} was not stored, as its attempt is over")
        return found[1]

    def _check_room(self, claim: Claim, size: int) -> None:
        store = self._context.store
        if claim.steps >= MAX_STEPS:
            raise Refused(f"run {claim.id} has {MAX_STEPS:,} steps, which is the limit; go on in a new run")
        if claim.size + size > MAX_STEPS_BYTES:
            raise Refused(
                f"the steps of run {claim.id} would be over the limit of {MAX_STEPS_BYTES // 2**20} MB"
            )
        # The step's work is done, so its attempt waits for room and does not fail.
        if not self._pruning.make_room(size + ROW_BYTES) or store.refusal:
            raise NotYet(store.refusal or disk_full(store.location))

    def _new_step(self, claim: Claim, name: str, number: int, kind: StepKind) -> StepRow:
        claim.steps += 1
        claim.size += ROW_BYTES
        # A run that gets on is in no crash loop.
        claim.losses = 0
        return StepRow(claim.id, name, number, claim.steps, kind, self._context.now.wall)

    def _end(self, step: StepRow, claim: Claim, result: bytes | None) -> None:
        step.ended, step.steps_at_end, step.result = self._context.now.wall, claim.steps, result
        claim.size += len(result or b"")

    def _begin(
        self, asked: dict[StepKey, requests.CheckWait], claims: dict[int, Claim]
    ) -> tuple[list[StepRow], dict[StepKey, _Problem]]:
        steps, refused, with_children = [], dict[StepKey, _Problem](), []
        for key, request in asked.items():
            claim = claims[key[0]]
            try:
                self._check_room(claim, 0)
                has_time = request.delay is not None or request.at is not None
                until = due_time(self._context.now.wall, request.delay, request.at) if has_time else None
                names = [check_name(name, "a message's name") for name in request.messages]
                runs = request.children and self._children(claim, request.children)
            except (Refused, NotYet) as error:
                refused[key] = error
                continue
            steps.append(step := self._new_step(claim, request.name, request.number, request.kind))
            step.until, step.is_awaited = until, True
            step.messages = msgspec.json.encode(names).decode() if names else None
            if runs and runs.payloads:
                with_children.append((step, runs))
        stored = self._writer.add([runs for _, runs in with_children]).get()
        for (step, _), ids in zip(with_children, stored, strict=True):
            step.first_child, step.last_child, step.children = ids[0], ids[-1], len(ids)
        return steps, refused

    def _children(self, parent: Claim, submit: requests.Submit) -> NewRuns:
        if submit.unique is not None:
            raise Refused("a child takes no `unique` name; its step's name already makes it run once")
        runs = self._submits.checked(submit)
        runs.parent = parent.id
        if keys := set(filter(None, runs.keys)):
            self._check_keys(parent, keys)
        size = sum(map(len, runs.payloads)) + ROW_BYTES * len(runs.payloads)
        if not self._pruning.make_room(size):
            raise NotYet(disk_full(self._context.store.location))
        return runs

    def _check_keys(self, parent: Claim, keys: set[str]) -> None:
        run_id, job, key, above = parent.id, parent.job, parent.key, parent.parent
        while not (key in keys and self._catalog.options(job).ordered):
            if not (run := above and lookup.run(self._context, above)):
                return
            run_id, job, key, above = run.id, run.job, run.key, run.parent
        raise Refused(
            f"the child needs the key {key!r}, which run {run_id} of {job} keeps while it waits, as it is ordered"
        )

    def _end_waits(self, waits: Sequence[WaitRow], claims: dict[int, Claim]) -> None:
        workflows, now = self._context.store.workflows, self._context.now.wall
        over = sorted((wait for wait in waits if can_end(wait, now)), key=lambda wait: wait.step.position)
        ids = {(wait.step.run, wait.message) for wait in over if wait.message and _came_in_time(wait, now)}
        messages = workflows.take_messages(ids) if ids else {}
        ended = []
        for wait in over:
            step, message_id, result = wait.step, wait.message, None
            if message_id and _came_in_time(wait, now):
                if (step.run, message_id) not in messages:
                    continue  # an earlier receive has taken it
                step.message, result = messages.pop((step.run, message_id))
            elif step.kind in (StepKind.CALL, StepKind.GATHER):
                result = self._outcome_of_children(step)
            self._end(step, claims[step.run], result)
            ended.append(step)
        workflows.save(ended, {step.run: claims[step.run] for step in ended}.values())

    def _outcome_of_children(self, step: StepRow) -> bytes | None:
        """Notes which have not succeeded. If all have, returns their results where those are small."""
        is_few = step.children <= _COPIED_CHILDREN
        children = self._context.store.workflows.children(
            step.run, True, step.first_child - 1, step.last_child, step.children, only_failed=not is_few
        )
        if failed := [child.id for child in children if child.state != "succeeded"]:
            step.failed = msgspec.json.encode(failed).decode()
            return None
        results = [Raw(child.result) for child in children if child.result]
        is_small = len(results) == step.children and sum(map(len, results)) <= _COPIED_BYTES
        return msgspec.msgpack.encode(results) if is_small else None


def _came_in_time(wait: WaitRow, now: float) -> bool:
    """A message seems to come from the future if the clock has been set back since."""
    return wait.step.until is None or min(wait.sent or now, now) <= wait.step.until
