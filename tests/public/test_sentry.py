"""`rota.sentry`, with the real SDK under the test kit."""

import json

import pytest
import sentry_sdk
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from sentry_sdk.integrations.dedupe import DedupeIntegration

import rota

CARD = "".join(["4242"] * 4)


class Memory(sentry_sdk.Transport):
    def __init__(self):
        super().__init__()
        self.events, self.spans = [], []

    def capture_envelope(self, envelope):
        for item in envelope.items:
            if item.type == "event":
                self.events.append(item.payload.json)
            elif item.type == "span":
                self.spans += item.payload.json["items"]


@pytest.fixture
def sent(app, monkeypatch):
    # The default integrations would patch the standard library for all later tests.
    client = sentry_sdk.Client(
        "http://key@127.0.0.1/1",
        transport=(memory := Memory()),
        traces_sample_rate=1,
        release="test",
        default_integrations=False,
        integrations=[DedupeIntegration()],
    )
    sentry_sdk.get_global_scope().set_client(client)
    monkeypatch.setattr(
        sentry_sdk.scope, "global_event_processors", [*sentry_sdk.scope.global_event_processors]
    )
    rota.sentry.instrument(app)
    rota.sentry.instrument(app)
    with sentry_sdk.isolation_scope():
        yield memory
    client.close()
    sentry_sdk.get_global_scope().set_client(None)


def errors(sent):
    return [event["exception"]["values"][-1] for event in sent.events]


def test_each_failed_attempt_is_one_event_in_a_scope_of_its_own(app, start, sent):
    app.on_worker_start(lambda: sentry_sdk.set_tag("region", "eu"))

    @app.job(retries=1, key="user:{user}")
    def flaky(user):
        attempt = rota.current().attempt
        sentry_sdk.add_breadcrumb(message=f"attempt {attempt}")
        sentry_sdk.set_tag(f"own{attempt}", "yes")
        raise [rota.Retry(), KeyError("k"), rota.Fail("no")][attempt - 1]

    start()
    run = flaky.submit(7)
    run.wait()
    assert [error["type"] for error in errors(sent)] == ["KeyError", "Fail"]
    event, error = sent.events[1], errors(sent)[1]
    tags = {"rota.job": "flaky", "rota.run": str(run.id), "rota.attempt": "3", "rota.key": "user:7"}
    assert event["tags"] == tags | {"region": "eu", "own3": "yes"}
    assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == ["attempt 3"]
    assert event["transaction"] == "flaky"
    assert [(frame["function"], frame["vars"]["user"]) for frame in error["stacktrace"]["frames"]] == [
        ("flaky", "7")
    ]
    sentry_sdk.capture_message("afterwards")
    assert "rota.job" not in sent.events[2].get("tags", {})


def test_an_error_that_the_job_has_reported_itself_is_not_reported_again(app, start, sent):
    @app.job
    async def job():
        try:
            raise ValueError
        except ValueError:
            sentry_sdk.capture_exception()
            raise

    start()
    job.submit().wait()
    assert len(sent.events) == 1


def test_a_hooks_error_and_a_programs_are_reported(app, start, sent):
    @app.around_run
    def hook(attempt):
        yield
        raise OSError("commit failed")

    app.job(lambda: None, name="job")
    client = start(config={"jobs": {"script": {"command": "exit 3"}}}).client
    client.submit("job").wait()
    client.submit("script").wait()
    assert [error["type"] for error in errors(sent)] == ["OSError", "ProgramFailed"]
    assert sent.events[1]["fingerprint"] == ["rota", "ProgramFailed", "script"]


def test_the_trace_is_continued_beside_opentelemetrys(app, start, sent):
    rota.otel.instrument(app, TracerProvider(shutdown_on_exit=False))
    job = app.job(lambda: 1 / 0, name="job")
    start()
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with sentry_sdk.start_span(name="request") as request:
        run = job.submit()
    context.detach(token)
    assert {"tenant=acme", f"sentry-trace_id={request.trace_id}"} <= set(
        run.wait().headers["baggage"].split(",")
    )
    assert sent.events[0]["contexts"]["trace"]["trace_id"] == request.trace_id
    sentry_sdk.flush()
    by_op = {span["attributes"].get("sentry.op", {}).get("value"): span for span in sent.spans}
    assert by_op["queue.publish"]["parent_span_id"] == request.span_id
    assert by_op["queue.process"]["parent_span_id"] == by_op["queue.publish"]["span_id"]
    assert by_op["queue.process"]["status"] == "error"


def test_runs_without_a_trace_do_not_share_one(app, start, sent):
    app.job(lambda: 1 / 0, name="job")
    for run in start().client.submit_many("job", [[], []]):
        run.wait()
    assert len({event["contexts"]["trace"]["trace_id"] for event in sent.events}) == 2


@pytest.mark.parametrize("name", ["job", "alias"])
@pytest.mark.parametrize("call", [([1, {"number": CARD}], {}), ([1], {"card": {"number": CARD}})])
def test_a_secret_is_in_no_part_of_any_event(app, start, sent, name, call):
    def charge(digits, backwards):
        sentry_sdk.add_breadcrumb(message=f"charging {digits}", data={"card": int(digits)})
        sentry_sdk.set_context("payment", {"digits": [digits]})
        sentry_sdk.set_extra("error", ValueError(digits))
        sentry_sdk.capture_message(f"about to charge {digits}")
        raise ValueError(f"declined: {digits}")

    app.job(lambda order, card: charge(card["number"], card["number"][::-1]), name="job", secret=["card"])
    start(config={"jobs": {"alias": {"method": "job"}}}).client.submit(name, *call).wait()
    assert len(sent.events) == 2
    assert sent.events[1]["exception"]["values"][0]["value"] == "declined: [secret]"
    assert CARD[1:-1] not in json.dumps(sent.events)


def test_a_submit_that_fails_does_not_show_the_secret_in_its_frames(app, start, sent):
    job = app.job(lambda card: None, name="job", secret=["card"])
    start()

    def view(card, order):
        job.options(delay=1, at="2030-01-01T00:00Z").submit(card)

    with pytest.raises(rota.Refused) as refusal:
        view(CARD, 7)
    sentry_sdk.capture_exception(refusal.value)
    (frame,) = [frame for frame in errors(sent)[0]["stacktrace"]["frames"] if frame["function"] == "view"]
    assert (frame["vars"]["card"], frame["vars"]["order"]) == ("[secret]", "7")
    assert CARD not in json.dumps(sent.events)
