"""Turning whatever a job returned or raised into a well-formed result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from rota_protocol.errors import Refused
from rota_protocol.messages.model import ErrorInfo
from rota_protocol.messages.work import OutcomeKind
from rota_protocol.values import codec, failures, times
from rota_workers.api.current import Fail, Retry, Throttled

# How it ended, the encoded result or error, and the delay that a Retry asked for.
AttemptResult = tuple[OutcomeKind, bytes, float | None]

RETURNED_NONE: AttemptResult = (OutcomeKind.RETURNED, codec.NIL, None)


def returned(value: Any, to_plain: Callable[[Any], Any] | None = None) -> AttemptResult:
    if value is None:
        return RETURNED_NONE
    try:
        return OutcomeKind.RETURNED, codec.encode(to_plain(value) if to_plain else value, "the result"), None
    except BaseException as error:
        # There is no retry: the work is done, and would only return the same value again.
        return (
            OutcomeKind.FAILED_FOR_GOOD,
            failures.pack(replace(failures.describe(error), traceback="")),
            None,
        )


def suspended(positions: list[int]) -> AttemptResult:
    return OutcomeKind.SUSPENDED, failures.pack(ErrorInfo("Suspended", "", {"steps": positions})), None


def raised(error: BaseException) -> AttemptResult:
    kind = type(error)  # `isinstance` would ask the exception itself for its class
    if exit_status(error) == 0:
        return RETURNED_NONE
    info = failures.describe(error)
    if issubclass(kind, Retry):
        try:
            how = OutcomeKind.THROTTLED if issubclass(kind, Throttled) else OutcomeKind.ASKED_TO_RETRY
            return how, failures.pack(info), _delay_s(error)
        except BaseException as problem:
            cause = failures.describe(problem)
            why = cause.message if type(problem) is Refused else f"reading it raised {cause.summary}"
            info = replace(info, message=f"its `after` is no duration: {why}")
    return (
        OutcomeKind.FAILED_FOR_GOOD if issubclass(kind, Fail) else OutcomeKind.RAISED,
        failures.pack(info),
        None,
    )


def exit_status(error: BaseException) -> int:
    """What Python would exit with, were the error to reach the top."""
    if not issubclass(type(error), SystemExit):
        return 1
    code = vars(SystemExit)["code"].__get__(error)
    if code is None:
        return 0
    return int.__index__(code) if issubclass(type(code), int) else 1


def _delay_s(retry: Any) -> float | None:
    after = retry.after
    # A subclass of float can pass the first check and then convert to any value.
    return None if after is None else times.seconds(times.seconds(after, "after"), "after")
