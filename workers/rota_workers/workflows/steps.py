"""`step`: a function whose result is stored, so that it is never called again for that run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, ParamSpec, TypeVar, overload
from weakref import WeakKeyDictionary

from msgspec import Raw

from rota_protocol.errors import Refused
from rota_protocol.jobs.options import check_name
from rota_protocol.messages import requests
from rota_protocol.messages.steps import StepKind
from rota_protocol.values import codec
from rota_workers.api.job import Job
from rota_workers.api.parameters import as_declared
from rota_workers.typed import scopes
from rota_workers.typed.calls import CallConverter
from rota_workers.workflows import exchanges, state
from rota_workers.workflows.state import Workflow, WorkflowError

P = ParamSpec("P")
T = TypeVar("T")

_converters: WeakKeyDictionary[Any, CallConverter | None] = WeakKeyDictionary()


def step(name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls the function and stores its result, or returns the result that is stored under this name already.

    Outside a run, and inside another step, it only calls the function.
    """
    if inspect.iscoroutinefunction(getattr(function, "function", function)):
        raise WorkflowError(f"step {name!r} is given an async function; use `await rota.step_async(...)`")
    if not (workflow := _workflow_for(name, function)):
        return function(*args, **kwargs)
    with workflow.taking(name, StepKind.FUNCTION):
        exchanges.load(workflow)
        if stored := workflow.find(name, 0, StepKind.FUNCTION):
            plain = stored.result
        else:
            began = time.monotonic()
            with _inside(workflow, name):
                value = function(*args, **kwargs)
            with _storing(name):
                plain = exchanges.drive(_save(name, function, value, began))
    result: T = _typed(name, function, plain)
    return result


@overload
async def step_async(
    name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
) -> T: ...
@overload
async def step_async(name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...
async def step_async(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """As `step`. What the function returns is awaited if it can be."""
    if not (workflow := _workflow_for(name, function)):
        return await _awaited(function(*args, **kwargs))
    with workflow.taking(name, StepKind.FUNCTION):
        workflow.note_task(name)
        await exchanges.load_async(workflow)
        if stored := workflow.find(name, 0, StepKind.FUNCTION):
            plain = stored.result
        else:
            began = time.monotonic()
            with _inside(workflow, name):
                value = await _awaited(function(*args, **kwargs))
            with _storing(name):
                plain = await exchanges.drive_async(_save(name, function, value, began))
    return _typed(name, function, plain)


def checked_name(name: object, what: str = "a step's name") -> str:
    try:
        return check_name(name, what)
    except Refused as error:
        raise WorkflowError(str(error)) from None


def _workflow_for(name: str, function: object) -> Workflow | None:
    checked_name(name)
    if not callable(function):
        raise WorkflowError(f"step {name!r} takes a function and its arguments, not the result of calling it")
    workflow = state.current_workflow()
    return None if workflow is None or state.enclosing_step(workflow) else workflow


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


@contextlib.contextmanager
def _inside(workflow: Workflow, name: str) -> Iterator[None]:
    token = state.executing.set((workflow.attempt, name))
    try:
        yield
    finally:
        state.executing.reset(token)


@contextlib.contextmanager
def _storing(name: str) -> Iterator[None]:
    """The function has done its work, and a retry would only do it again."""
    try:
        yield
    except Refused as error:
        raise WorkflowError(f"step {name!r} has run, but cannot be stored: {error}") from None


def _save(name: str, function: Callable[..., Any], value: Any, began: float) -> exchanges.Exchange[Any]:
    """Returns the value as a replay will find it."""
    converter = _converter(function)
    encoded = codec.encode(converter.dump_result(value) if converter else value, "its result")
    yield requests.SaveStep(name=name, result=Raw(encoded), took=time.monotonic() - began), object
    return codec.decode(encoded)


def _typed(name: str, function: Callable[..., Any], plain: Any) -> Any:
    try:
        return converter.load_result(plain, strict=True) if (converter := _converter(function)) else plain
    except Refused as error:
        raise WorkflowError(
            f"step {name!r} is stored, and does not fit its function's annotation: {error}"
        ) from None


def _converter(function: Any) -> CallConverter | None:
    """It goes by the return annotation, as for a job."""
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, Job):
        return function.converter
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(inspect.unwrap(function)):
        return None
    if function not in _converters:
        is_typed = as_declared(function).returns is not inspect.Signature.empty
        _converters[function] = (
            CallConverter("", [], function, scopes.of_function(function), ()) if is_typed else None
        )
    return _converters[function]
