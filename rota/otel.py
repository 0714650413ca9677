"""OpenTelemetry spans for submits and attempts, named by its conventions for messaging."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from opentelemetry import context, propagate, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TracerProvider

from rota_protocol.version import RELEASE
from rota_workers.api.app import App
from rota_workers.tracing.baggage import add_headers
from rota_workers.tracing.tracer import Ending, TracedAttempt


def instrument(app: App, tracer_provider: TracerProvider | None = None) -> None:
    """Traces the app's submits and attempts. The global provider is the default, and may be set afterwards."""
    app.add_tracer("otel", _Spans(tracer_provider))


class _Spans:
    def __init__(self, provider: TracerProvider | None) -> None:
        self._provider = provider
        self._tracer = trace.get_tracer("rota", RELEASE, provider)

    @contextlib.contextmanager
    def submitting(self, job: str, headers: dict[str, str]) -> Iterator[None]:
        # A trace that the caller's own headers name goes before the current one.
        parent = propagate.extract(headers, context.get_current())
        attributes = _attributes("send", job)
        with self._tracer.start_as_current_span(f"send {job}", parent, SpanKind.PRODUCER, attributes) as span:
            added: dict[str, str] = {}
            propagate.inject(added, trace.set_span_in_context(span, parent))
            add_headers(headers, added)
            try:
                yield
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                raise

    def begin(self, attempt: TracedAttempt) -> Callable[[Ending], None]:
        parent = propagate.extract(attempt.headers, context.Context())
        producer = trace.get_current_span(parent).get_span_context()
        span = self._tracer.start_span(
            f"process {attempt.job}",
            parent,
            SpanKind.CONSUMER,
            {
                **_attributes("process", attempt.job),
                "messaging.message.id": str(attempt.id),
                "rota.attempt": attempt.attempt,
                **({} if attempt.key is None else {"rota.key": attempt.key}),
            },
            [Link(producer)] if producer.is_valid else None,
            _nanoseconds(attempt.started),
        )
        context.attach(trace.set_span_in_context(span, parent))
        return lambda ending: _end(span, attempt, ending)

    def flush(self, timeout_s: float) -> None:
        # Only the SDK's providers have anything to flush. The API does not declare the method.
        if force_flush := getattr(self._provider or trace.get_tracer_provider(), "force_flush", None):
            force_flush(int(timeout_s * 1000))


def _end(span: Span, attempt: TracedAttempt, ending: Ending) -> None:
    span.set_attribute("rota.outcome", ending.outcome)
    if (failure := ending.failure) and span.is_recording():
        hide = attempt.hide or str
        message = hide(failure.message)
        details = {"exception.type": failure.type, "exception.message": message}
        if failure.traceback:
            details["exception.stacktrace"] = hide(failure.traceback)
        span.add_event("exception", details, _nanoseconds(ending.ended))
        span.set_attribute("error.type", failure.type)
        span.set_status(StatusCode.ERROR, f"{failure.type}: {message}")
    span.end(_nanoseconds(ending.ended))


def _attributes(operation: str, job: str) -> dict[str, str]:
    return {
        "messaging.system": "rota",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": job,
    }


def _nanoseconds(moment: float | None) -> int | None:
    return None if moment is None else int(moment * 1e9)
