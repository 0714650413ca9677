"""`rota.otel`, with the real SDK under the test kit."""

import subprocess
import sys

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

import rota


@pytest.fixture
def provider(app):
    provider = TracerProvider(shutdown_on_exit=False)
    rota.otel.instrument(app, provider)
    rota.otel.instrument(app, provider)
    return provider


@pytest.fixture
def spans(provider):
    provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
    return lambda name: [span for span in exporter.get_finished_spans() if span.name == name]


def test_a_trace_and_its_baggage_go_from_the_request_through_a_job_to_its_child(app, start, provider, spans):
    @app.job(key="user:{user}")
    def parent(user):
        return child.submit().id

    @app.job
    async def child():
        return dict(baggage.get_all())

    node = start()
    token = context.attach(baggage.set_baggage("huge", "x" * 4000, baggage.set_baggage("tenant", "acme")))
    with provider.get_tracer("web").start_as_current_span("request"):
        run = parent.submit(7)
    context.detach(token)
    assert node.client.run(run.result()).result() == {"tenant": "acme"}

    names = ("request", "send parent", "process parent", "send child", "process child")
    chain = [span for name in names for span in spans(name)]
    assert [span.parent.span_id for span in chain[1:]] == [span.context.span_id for span in chain[:-1]]
    assert [span.kind for span in chain[1:]] == [SpanKind.PRODUCER, SpanKind.CONSUMER] * 2
    assert [link.context.span_id for link in chain[2].links] == [chain[1].context.span_id]
    assert chain[1].attributes["messaging.operation.type"] == "send"
    assert chain[2].attributes == {
        "messaging.system": "rota",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "parent",
        "messaging.message.id": str(run.id),
        "rota.attempt": 1,
        "rota.key": "user:7",
        "rota.outcome": "succeeded",
    }
    assert not trace.get_current_span().is_recording()


def test_each_attempt_has_a_span_and_only_a_failure_is_an_error(app, start, spans):
    @app.job(retries=2, timeout=5)
    def flaky():
        attempt = rota.current().attempt
        if attempt <= 2:
            raise [rota.Retry(), KeyError("k")][attempt - 1]
        node.advance(10 if attempt == 3 else 0)

    node = start()
    flaky.submit().result()
    assert [(s.status.status_code, s.attributes.get("error.type")) for s in spans("process flaky")] == [
        (StatusCode.UNSET, None),
        (StatusCode.ERROR, "KeyError"),
        (StatusCode.ERROR, "Timeout"),
        (StatusCode.UNSET, None),
    ]
    assert "in flaky" in spans("process flaky")[1].events[0].attributes["exception.stacktrace"]


def test_a_run_with_no_trace_or_a_garbled_one_begins_its_own(app, start, provider, spans):
    app.job(lambda: None, name="job")
    client = start().client
    with provider.get_tracer("test").start_as_current_span("unrelated"):
        client.submit("job").result()
        client.submit("job", headers={"traceparent": "nonsense", "baggage": ";;="}).result()
    assert [span.parent for span in spans("process job")] == [None, None]


def test_a_submit_continues_the_trace_that_its_own_headers_name(app, start, spans):
    job = app.job(lambda: None, name="job")
    start()
    job.options(headers={"traceparent": f"00-{7:032x}-{8:016x}-01"}).submit().result()
    assert spans("process job")[0].context.trace_id == 7


def test_a_refused_submit_is_an_error_of_its_span(app, start, spans):
    job = app.job(lambda: None, name="job")
    start()
    with pytest.raises(rota.Refused):
        job.options(delay=1, at="2030-01-01T00:00Z").submit()
    (span,) = spans("send job")
    assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "Refused")


def test_a_secret_is_in_no_span(app, start, spans):
    job = app.job(lambda pin: int(pin), name="job", secret=["pin"])
    start()
    job.submit("open sesame").wait()
    (span,) = spans("process job")
    assert "[secret]" in span.status.description
    assert "sesame" not in span.to_json()


def test_a_fault_of_the_sdk_fails_no_job(app, start, provider, caplog):
    class Broken(SpanProcessor):
        def on_end(self, span):
            raise OSError("no collector")

    provider.add_span_processor(Broken())
    app.job(lambda: 5, name="job")
    assert start().client.submit("job").result() == 5
    assert "no collector" in caplog.text


def test_nothing_of_it_is_imported_until_it_is_used_and_the_api_is_enough():
    script = """
import sys, rota
app = rota.App()
job = app.job(lambda: 5, name="job")
assert not [name for name in sys.modules if name.startswith(("opentelemetry", "sentry", "rota_workers.tracing"))]
sys.modules["opentelemetry.sdk"] = None
rota.otel.instrument(app)
with rota.testing.Node(app) as node:
    assert job.submit().result() == 5
    assert [job.name for job in node.client.jobs()] == ["job"]
app.tracers.flush()
assert not {"dotenv", "watchfiles"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=False).stderr == b""
