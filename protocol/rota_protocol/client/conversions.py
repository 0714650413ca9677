"""Converts users' arguments into requests, and the node's answers into values."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeGuard, TypeVar

import msgspec
from msgspec import Raw

from rota_protocol.client.job_code import JobCode
from rota_protocol.errors import Refused, RunCancelled, RunFailed, suggest
from rota_protocol.jobs.submit_options import convert_keywords
from rota_protocol.messages import requests
from rota_protocol.messages.model import RunInfo, State
from rota_protocol.messages.selections import CAUSE_PATTERN, RunFilter
from rota_protocol.values import codec, times
from rota_protocol.values.times import Duration, Time

T = TypeVar("T")


@functools.cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind, ext_hook=codec.from_extension)


def decode_answer(data: bytes, kind: type[T]) -> T:
    value: T = _decoder(kind).decode(data)  # type: ignore[arg-type]
    return value


def wait_seconds(timeout: Duration | None) -> float | None:
    """A negative timeout counts as zero, because a caller gets one from a deadline that has just passed."""
    if timeout is None or timeout == math.inf:
        return None
    is_past = isinstance(timeout, int | float) and timeout < 0
    return 0.0 if is_past else times.seconds(timeout, "timeout")


def run_id(given: Any) -> Any:
    """An id that comes from a URL or a form is text. The node refuses what is no id."""
    is_digits = isinstance(given, str) and given.isascii() and given.isdigit() and len(given) < 19
    return int(given) if is_digits else given


def due_fields(delay: Duration | None, at: Time | None) -> dict[str, Any]:
    return convert_keywords({"delay": delay, "at": at})


def code_of(job: str | JobCode) -> JobCode | None:
    """A handle on a job has a name too, and no code."""
    return None if isinstance(job, str) or not hasattr(job, "plain_call") else job


def submitting(job: str | JobCode, options: dict[str, Any]) -> contextlib.AbstractContextManager[object]:
    return code.submitting(options) if (code := code_of(job)) else contextlib.nullcontext()


def submit_request(job: Any, payloads: list[bytes], keywords: Mapping[str, object]) -> requests.Submit:
    return requests.Submit(
        job=getattr(job, "name", job), calls=list(map(Raw, payloads)), **convert_keywords(keywords)
    )


def encode_call(code: JobCode | None, args: Any, kwargs: Any) -> bytes:
    if code and isinstance(args, list | tuple) and isinstance(kwargs, Mapping):
        args, kwargs = code.plain_call(args, kwargs)
    return codec.encode_call(args, kwargs)


def encode_calls(code: JobCode | None, calls: Iterable[object]) -> list[bytes]:
    if isinstance(calls, Mapping | str) or not isinstance(calls, Iterable):
        raise Refused(f"submit_many takes a list of calls, not {type(calls).__qualname__}")
    listed = list(itertools.islice(calls, requests.MAX_CALLS + 1))
    if len(listed) > requests.MAX_CALLS:
        raise Refused(f"submit_many takes at most {requests.MAX_CALLS:,} calls at a time")
    if code is None or not code.converts_arguments:
        return codec.encode_calls(listed)
    encoded = []
    for index, call in enumerate(listed):
        try:
            encoded.append(encode_call(code, *(((), call) if isinstance(call, Mapping) else (call, {}))))
        except Refused as error:
            raise Refused(f"call {index}: {error}") from None
    return encoded


def pause_request(job: Any, key: str | int | None, pool: str | None, paused: bool) -> requests.SetPaused:
    key = str(key) if isinstance(key, int) else key
    return requests.SetPaused(job=getattr(job, "name", job), key=key, pool=pool, paused=paused)


def send_request(name: str, value: Any, run: int | str | None, unique: str | None) -> requests.SendMessage:
    return requests.SendMessage(
        id=run_id(run), unique=unique, name=name, value=Raw(codec.encode(value, "the message"))
    )


def run_filter(
    state: State | str | None = None,
    job: Any = None,
    key: str | int | None = None,
    since: Time | Duration | None = None,
    until: Time | Duration | None = None,
    error: str | None = None,
    before: int | None = None,
    parent: int | str | None = None,
    unique: str | None = None,
    cause: str | None = None,
) -> RunFilter:
    if cause is not None and not re.fullmatch(CAUSE_PATTERN, str(cause)):
        raise Refused(f"{cause!r:.80} is no cause; `rota failures` lists them")
    if state is not None and state not in list(State):
        raise Refused(f"there is no state {state!r}{suggest(str(state), [s.value for s in State])}")
    return RunFilter(
        state=None if state is None else State(state),
        job=getattr(job, "name", job),
        key=str(key) if isinstance(key, int) else key,
        error=str(error) if isinstance(error, int) else error,
        before=before,
        parent=run_id(parent),
        unique=unique,
        cause=cause,
        **_time_or_age("since", since),
        **_time_or_age("until", until),
    )


def is_time(given: object) -> TypeGuard[Time]:
    """As opposed to a duration. Text of eight digits is an ISO 8601 date."""
    is_iso = isinstance(given, str) and re.match(r"\s*(\d{4}-|\d{8}(T|\s*$))", given)
    return bool(is_iso) or isinstance(given, datetime)


def _time_or_age(name: str, given: Any) -> dict[str, Any]:
    if given is None:
        return {}
    if is_time(given):
        return {name: times.epoch(given, name)}
    try:
        age_s = times.seconds(given, name)
    except Refused as error:
        raise Refused(f"{error}; or give a time in ISO 8601, as in '2030-01-31T04:00'") from None
    # A Unix time, read as so many seconds ago, would quietly match every run.
    if age_s >= 1e9:
        raise Refused(
            f"{name} {given!r:.80} would be over 30 years ago; give a time as a datetime or in ISO 8601"
        )
    return {f"{name}_ago": age_s}


def encode_job_options(given: Mapping[str, Any]) -> Raw:
    plain = dict(given)
    for name, value in given.items():
        if isinstance(value, timedelta):
            plain[name] = value.total_seconds()
        elif name in ("method", "on_failure", "on_output", "limit"):
            plain[name] = getattr(value, "name", value)
        elif name in ("cwd", "timezone") and value is not None:
            plain[name] = str(value)
        elif name == "next_delay" and callable(value):
            plain[name] = _import_name(value)
    return Raw(codec.encode(plain, "the options"))


def _import_name(function: Any) -> str:
    name = f"{function.__module__}:{getattr(function, '__qualname__', '<unnamed>')}"
    if "<" in name or function.__module__ == "__main__":
        raise Refused(
            f"next_delay must be a top-level function of a module that workers can import, not {name}"
        )
    return name


def encode_tasks(items: Iterable[object] | None) -> Raw:
    if isinstance(items, str | bytes | dict):
        raise Refused(f"tasks must be a list, not {type(items).__qualname__}")
    return Raw(codec.encode(None if items is None else list(items), "the tasks"))


def result_of(info: RunInfo) -> Any:
    if info.state is State.FAILED:
        raise RunFailed(f"run {info.id} of {info.job} failed: {info.error}", info)
    if info.state is State.CANCELLED:
        cause = f": {info.error}" if str(info.error).startswith("Expired") else ""
        raise RunCancelled(f"run {info.id} of {info.job} was cancelled{cause}", info)
    return info.result
