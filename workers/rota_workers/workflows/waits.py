"""`sleep`, `receive`, `call` and `gather`: the steps for which a run gives up its worker."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, ParamSpec, TypeVar, overload

from rota_protocol.client import conversions
from rota_protocol.errors import Error, Refused
from rota_protocol.messages import requests
from rota_protocol.messages.steps import Step, StepKind
from rota_protocol.values import times
from rota_protocol.values.times import Duration, Time
from rota_workers.api.job import Job
from rota_workers.api.submitter import Submitter
from rota_workers.workflows import exchanges, state
from rota_workers.workflows.children import ChildJob, Children
from rota_workers.workflows.exchanges import Exchange
from rota_workers.workflows.state import Workflow, WorkflowError
from rota_workers.workflows.steps import checked_name

P = ParamSpec("P")
T = TypeVar("T")
Calls = Iterable[Sequence[Any] | Mapping[str, Any]]


class _Wait(NamedTuple):
    name: str
    kind: StepKind
    # What a new wait adds to its request. A replay does not call it.
    begin: Callable[[], dict[str, Any]]
    # What the caller gets, given the run's id and the step once it has ended.
    finish: Callable[[int, Step], Exchange[Any]]


def sleep(name: str, duration: Duration | Time, /) -> None:
    """Suspends the run for that long, or until that time. It counts from the first pass that gets here."""
    _wait(_sleep(name, duration))


async def sleep_async(name: str, duration: Duration | Time, /) -> None:
    await _wait_async(_sleep(name, duration))


def receive(name: str | Sequence[str], /, *more: str, timeout: Duration | None = None) -> Any:
    """The value of the oldest unread message of that name; with several names, its name and value.

    Suspends the run until there is one. Raises TimeoutError.
    """
    return _wait(_receive(name, more, timeout))


async def receive_async(name: str | Sequence[str], /, *more: str, timeout: Duration | None = None) -> Any:
    return await _wait_async(_receive(name, more, timeout))


@overload
def call(name: str, job: Job[P, Any, T] | Submitter[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
@overload
def call(name: str, job: str, /, *args: Any, **kwargs: Any) -> Any: ...
def call(name: str, job: ChildJob, /, *args: Any, **kwargs: Any) -> Any:
    """Runs the job as a child, and suspends until that has ended. Returns its result, or raises RunFailed."""
    return _wait(_call(name, job, args, kwargs))[0]


@overload
async def call_async(
    name: str, job: Job[P, Any, T] | Submitter[P, T], /, *args: P.args, **kwargs: P.kwargs
) -> T: ...
@overload
async def call_async(name: str, job: str, /, *args: Any, **kwargs: Any) -> Any: ...
async def call_async(name: str, job: ChildJob, /, *args: Any, **kwargs: Any) -> Any:
    return (await _wait_async(_call(name, job, args, kwargs)))[0]


def gather(name: str, job: ChildJob, arguments: Calls, /, *, return_errors: bool = False) -> list[Any]:
    """Runs a child for each list or dict of arguments, and suspends until all have ended. Returns their results.

    Raises RunFailed if one did not succeed. With `return_errors`, each such error stands in its result's place.
    """
    results: list[Any] = _wait(_gather(name, job, arguments, return_errors))
    return results


async def gather_async(
    name: str, job: ChildJob, arguments: Calls, /, *, return_errors: bool = False
) -> list[Any]:
    results: list[Any] = await _wait_async(_gather(name, job, arguments, return_errors))
    return results


def _sleep(name: str, duration: Any) -> _Wait:
    is_time = isinstance(duration, datetime) or conversions.is_time(duration)
    when = {"at": times.epoch(duration)} if is_time else {"delay": conversions.wait_seconds(duration)}
    if None in when.values():
        raise WorkflowError(f"sleep {name!r} needs a duration or a time, not {duration!r}")
    return _Wait(checked_name(name), StepKind.SLEEP, lambda: when, lambda _run, _step: _just(None))


def _receive(first: str | Sequence[str], more: Sequence[str], timeout: Duration | None) -> _Wait:
    given = [*first, *more] if isinstance(first, list | tuple) else [first, *more]
    if more and _is_duration(more[-1]):
        raise WorkflowError(f"receive takes names of messages; write a timeout as timeout={more[-1]!r}")
    names = list(dict.fromkeys(checked_name(name, "a message's name") for name in given))
    if not names or len(title := " or ".join(sorted(names))) > 500:
        raise WorkflowError("receive takes one name or more, of up to 500 characters together")
    fields = {"messages": names, "delay": conversions.wait_seconds(timeout)}

    def finish(_run: int, step: Step) -> Exchange[Any]:
        if step.message is None:
            raise TimeoutError(f"no message {' or '.join(map(repr, names))} came in time")
        return _just(step.result if isinstance(first, str) and not more else (step.message, step.result))

    return _Wait(title, StepKind.RECEIVE, lambda: fields, finish)


def _is_duration(given: Any) -> bool:
    try:
        times.seconds(given)
    except Refused:
        return False
    return True


def _call(name: str, job: ChildJob, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Wait:
    children = Children(job, return_errors=False)

    def begin() -> dict[str, Any]:
        return {"children": children.submit([conversions.encode_call(children.code, args, kwargs)])}

    return _Wait(checked_name(name), StepKind.CALL, begin, children.results)


def _gather(name: str, job: ChildJob, arguments: Calls, return_errors: bool) -> _Wait:
    children = Children(job, return_errors)

    def begin() -> dict[str, Any]:
        return {"children": children.submit(conversions.encode_calls(children.code, arguments))}

    return _Wait(checked_name(name), StepKind.GATHER, begin, children.results)


def _just(value: Any) -> Exchange[Any]:
    yield from ()
    return value


def _wait(wait: _Wait) -> Any:
    workflow = _workflow_for(wait)
    with workflow.taking(wait.name, wait.kind) as number:
        exchanges.load(workflow)
        step = exchanges.drive(_check(workflow, wait, number))
    if step.ended is None:
        workflow.suspend(step)
    return exchanges.drive(wait.finish(workflow.attempt.id, step))


async def _wait_async(wait: _Wait) -> Any:
    workflow = _workflow_for(wait)
    if wait.kind is StepKind.RECEIVE:
        wait = wait._replace(name=workflow.name_of_receive(wait.name))
    with workflow.taking(wait.name, wait.kind) as number:
        workflow.note_task(f"{wait.name} {number}" if number else wait.name)
        await exchanges.load_async(workflow)
        step = await exchanges.drive_async(_check(workflow, wait, number))
    if step.ended is None:
        await workflow.suspend_when_quiet(step)
    with workflow.busy():
        return await exchanges.drive_async(wait.finish(workflow.attempt.id, step))


def _workflow_for(wait: _Wait) -> Workflow:
    if not (workflow := state.current_workflow()):
        raise Error(
            f"rota.{wait.kind}() works only inside a job that a node is running; "
            "submit the job, or use rota.testing.Node"
        )
    if enclosing := state.enclosing_step(workflow):
        raise WorkflowError(
            f"rota.{wait.kind}({wait.name!r}) is inside step {enclosing!r}, "
            "which cannot be suspended; move it out of the step"
        )
    return workflow


def _check(workflow: Workflow, wait: _Wait, number: int) -> Exchange[Step]:
    stored = workflow.find(wait.name, number, wait.kind)
    if stored and stored.ended:
        return stored
    request = requests.CheckWait(
        name=wait.name, kind=wait.kind, number=number, **({} if stored else wait.begin())
    )
    return (yield from exchanges.once(request, Step))
