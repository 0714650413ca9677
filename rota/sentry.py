"""Sentry events for failed attempts, each in a scope of its own and in the trace of its submit."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import sentry_sdk
from sentry_sdk.integrations.logging import ignore_logger_for_events
from sentry_sdk.scope import Scope, add_global_event_processor
from sentry_sdk.traces import Span
from sentry_sdk.utils import current_stacktrace, event_from_exception, safe_repr

from rota_workers.api.app import App
from rota_workers.tracing.baggage import add_headers
from rota_workers.tracing.tracer import Ending, TracedAttempt

if TYPE_CHECKING:
    from sentry_sdk.types import Event, Hint

_MECHANISM = {"type": "rota", "handled": False}
_ROTAS_PACKAGES = ("rota", "rota_protocol", "rota_workers", "rota_supervisor")
# The parts of an event that a job's own values can get into, beside its exceptions and contexts.
_TEXT_PARTS = ("message", "logentry", "breadcrumbs", "extra", "user", "request", "fingerprint")
_SOURCE_PARTS = ("pre_context", "context_line", "post_context")
_DEEPEST_HIDDEN = 12
_HIDDEN = "[secret]"


def instrument(app: App) -> None:
    """Reports the app's failures. `sentry_sdk.init` may be called before or afterwards."""
    if app.add_tracer("sentry", _Events()):
        add_global_event_processor(functools.partial(_hide_variables, app))
        # Under the test kit the scheduler is in this process, and its log would report each failure again.
        ignore_logger_for_events("rota.scheduler")


class _Events:
    @contextlib.contextmanager
    def submitting(self, job: str, headers: dict[str, str]) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if sentry_sdk.is_initialized() and "sentry-trace" not in headers:
                if sentry_sdk.get_current_span():
                    stack.enter_context(
                        sentry_sdk.start_span(name=job, attributes=_attributes("publish", job))
                    )
                add_headers(headers, dict(sentry_sdk.get_current_scope().iter_trace_propagation_headers()))
            yield

    def begin(self, attempt: TracedAttempt) -> Callable[[Ending], None]:
        # The copies keep what the app set up as it loaded, such as its tags.
        scope = Scope.get_isolation_scope().fork()
        Scope.set_isolation_scope(scope)
        Scope.set_current_scope(Scope.get_current_scope().fork())
        scope.clear_breadcrumbs()
        scope.set_tags(
            {"rota.job": attempt.job, "rota.run": str(attempt.id), "rota.attempt": str(attempt.attempt)}
        )
        if attempt.key is not None:
            scope.set_tag("rota.key", attempt.key)
        if attempt.hide:
            scope.add_event_processor(functools.partial(_hide_values, attempt.hide))
        sentry_sdk.continue_trace(attempt.headers)
        span = sentry_sdk.start_span(
            name=attempt.job,
            attributes={
                **_attributes("process", attempt.job),
                "sentry.segment.name.source": "task",
                "messaging.message.id": str(attempt.id),
                "messaging.message.retry.count": attempt.attempt - 1,
            },
            parent_span=None,
            start_timestamp=attempt.started,
        )
        return functools.partial(_end, span, attempt.job)

    def flush(self, timeout_s: float) -> None:
        sentry_sdk.flush(timeout_s)


def _attributes(operation: str, job: str) -> dict[str, Any]:
    return {
        "sentry.op": f"queue.{operation}",
        "sentry.origin": "auto.queue.rota",
        "messaging.system": "rota",
        "messaging.destination.name": job,
    }


def _end(span: Span, job: str, ending: Ending) -> None:
    try:
        if ending.failure and sentry_sdk.is_initialized():
            span.status = "error"
            sentry_sdk.capture_event(*_event(job, ending))
    finally:
        span.end(ending.ended)


def _event(job: str, ending: Ending) -> tuple[Event, Hint]:
    assert ending.failure
    failure, exception = ending.failure, ending.exception
    event: Event = {"level": "error", "exception": {"values": []}}
    hint: Hint = {}
    frames = exception.__traceback__ if exception else None
    while frames and _is_rotas(frames.tb_frame.f_globals.get("__name__")):
        frames = frames.tb_next
    if exception and frames:
        event, hint = event_from_exception((type(exception), exception, frames), dict(_MECHANISM))
        if failure.type == type(exception).__name__:
            return event, hint
    # A timeout, a dead worker or a program's exit. With no frames to tell jobs apart, Sentry would group them all.
    event["fingerprint"] = ["rota", failure.type, job]
    values = event["exception"]["values"]
    last = values.pop() if values else {"mechanism": dict(_MECHANISM)}
    values.append(last | {"type": failure.type, "value": failure.message, "module": "rota"})
    if ending.ended is not None:
        event["timestamp"] = datetime.fromtimestamp(ending.ended, UTC)
    return event, {}


def _is_rotas(module: object) -> bool:
    return str(module).partition(".")[0] in _ROTAS_PACKAGES


def _hide_variables(app: App, event: Event, _: Hint) -> Event:
    """For every event of the process. Rota's frames hold the arguments of other runs too, and so lose them all."""
    __tracebackhide__ = True
    options = sentry_sdk.get_client().options
    if options["attach_stacktrace"] and event.keys().isdisjoint({"exception", "stacktrace", "threads"}):
        # The SDK would attach the stack only after every processor has run.
        stack = current_stacktrace(options["max_value_length"])
        event["threads"] = {"values": [{"stacktrace": stack, "crashed": False, "current": True}]}
    names = {name for job in list(app.jobs.values()) for name in job.secret}
    for frame in _frames(event):
        if _is_rotas(frame.get("module")) or frame.get("module") == "contextlib":
            frame.pop("vars", None)
        for name in names.intersection(frame.get("vars", ())):
            frame["vars"][name] = _HIDDEN
    return event


def _hide_values(hide: Callable[[str], str], event: Any, _: Hint) -> Any:
    """For the events of an attempt with secrets. Any variable may be derived from one, so none is sent."""
    for frame in _frames(event):
        frame.pop("vars", None)
        frame.update({part: _hidden(frame[part], hide) for part in _SOURCE_PARTS if part in frame})
    for exception in event.get("exception", {}).get("values", ()):
        exception["value"] = _hidden(exception.get("value"), hide)
    event.update({part: _hidden(event[part], hide) for part in _TEXT_PARTS if part in event})
    for part in ("tags", "contexts"):
        event[part] = {
            name: value if name == "trace" or name.startswith("rota.") else _hidden(value, hide)
            for name, value in event.get(part, {}).items()
        }
    return event


def _hidden(value: Any, hide: Callable[[str], str], depth: int = 0) -> Any:
    if depth > _DEEPEST_HIDDEN:
        return _HIDDEN
    if isinstance(value, dict):
        return {hide(str(name)): _hidden(part, hide, depth + 1) for name, part in value.items()}
    if isinstance(value, list | tuple | set):
        return [_hidden(part, hide, depth + 1) for part in value]
    if isinstance(value, datetime):
        return value
    text = value if isinstance(value, str) else safe_repr(value)
    hidden = hide(text)
    return value if hidden == text else hidden


def _frames(event: Any) -> Iterator[dict[str, Any]]:
    holders = [
        event,
        *event.get("exception", {}).get("values", ()),
        *event.get("threads", {}).get("values", ()),
    ]
    for holder in holders:
        yield from (holder.get("stacktrace") or {}).get("frames", ())
