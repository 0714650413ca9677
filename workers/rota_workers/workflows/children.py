"""The children of one step: their submit, and their results once all have ended."""

from __future__ import annotations

from typing import Any

from rota_protocol.client import conversions
from rota_protocol.errors import RunFailed
from rota_protocol.messages import requests
from rota_protocol.messages.model import RunInfo, State
from rota_protocol.messages.steps import ResultPage, Step
from rota_workers.api.job import Job
from rota_workers.api.submitter import Submitter
from rota_workers.workflows.exchanges import Exchange, once
from rota_workers.workflows.state import WorkflowError

ChildJob = Job[..., Any, Any] | Submitter[..., Any] | str


class Children:
    def __init__(self, job: ChildJob, return_errors: bool) -> None:
        if not isinstance(job, Job | Submitter | str):
            raise WorkflowError(
                f"a child is a job or a job's name, not {job!r:.80}; for a plain function use rota.step"
            )
        if isinstance(job, Submitter) and job.connection is not None:
            raise WorkflowError("a child is stored with its parent's step, so it takes no connection")
        self._job = job.job if isinstance(job, Submitter) else job
        self._options: dict[str, Any] = {**job.options} if isinstance(job, Submitter) else {}
        self._return_errors = return_errors
        self.code = conversions.code_of(self._job)

    def submit(self, payloads: list[bytes]) -> requests.Submit:
        with conversions.submitting(self._job, self._options):
            return conversions.submit_request(self._job, payloads, self._options)

    def results(self, run_id: int, step: Step) -> Exchange[list[Any]]:
        if step.result is not None:
            return list(map(self._typed, step.result))
        errors = yield from self._errors(
            run_id, step, step.failed if self._return_errors else step.failed[:1]
        )
        if errors and not self._return_errors:
            raise errors[step.failed[0]]
        found: dict[int, Any] = {}
        after: int | None = 0
        while after is not None:
            page = yield from once(requests.GetResults(id=run_id, step=step.name, after=after), ResultPage)
            found.update(
                zip(page.ids, map(self._typed, page.results) if self.code else page.results, strict=True)
            )
            after = page.after
        # A child that was retried by itself after the step ended stays a failure here, as on the earlier passes.
        return [result for _, result in sorted((found | errors).items())] if errors else list(found.values())

    def _typed(self, plain: Any) -> Any:
        return self.code.typed_result(plain) if self.code else plain

    def _errors(self, run_id: int, step: Step, ids: list[int]) -> Exchange[dict[int, RunFailed]]:
        errors: dict[int, RunFailed] = {}
        while among := ids[len(errors) : len(errors) + requests.MAX_PAGE]:
            if not (page := (yield from once(requests.ListChildren(id=run_id, among=among), list[RunInfo]))):
                raise WorkflowError(f"the children of step {step.name!r} are no longer stored")
            errors |= {info.id: self._error(step, info) for info in page}
        return errors

    def _error(self, step: Step, info: RunInfo) -> RunFailed:
        how = "was cancelled" if info.state is State.CANCELLED else "failed"
        message = f"run {info.id} of {info.job} {how}" + (f": {info.error}" if info.error else "")
        if step.children > 1 and not self._return_errors:
            which = f"{len(step.failed):,} of the {step.children:,} children of {step.name!r}"
            message = f"{which} did not succeed; {message}"
        return RunFailed(message, info)
