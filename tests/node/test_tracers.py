"""OpenTelemetry and Sentry on a real node, whose workers time out, die and exit."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sentry_sdk.envelope import Envelope

from support.nodes import is_alive, until

CODE = """
import threading, sentry_sdk
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

class ToFile(SpanExporter):
    def export(self, spans):
        while os.path.exists("collector-hangs"):
            time.sleep(0.05)
        with open("spans", "a") as file:
            file.write("".join(span.to_json(None) + "\\n" for span in spans))

# Spans leave only when Rota flushes them.
provider = TracerProvider(shutdown_on_exit=False)
provider.add_span_processor(BatchSpanProcessor(ToFile(), schedule_delay_millis=1e9))
rota.otel.instrument(app, provider)
rota.sentry.instrument(app)

@app.on_worker_start
def start_sentry():
    from sentry_sdk.integrations.atexit import AtexitIntegration
    options = {"auto_enabling_integrations": False, "disabled_integrations": [AtexitIntegration], "release": "1"}
    sentry_sdk.init(os.environ["DSN"], traces_sample_rate=1, **options)

@app.job(timeout=0.2)
def sleeps():
    sentry_sdk.metrics.count("naps", 1)  # this starts one of the SDK's threads
    time.sleep(60)

@app.job(timeout=0.2, kill_after=0.1)
def ignores_its_timeout():
    await_gate_in_c("never")

@app.job(timeout=0.2)
def leaves_a_thread():
    threading.Thread(target=time.sleep, args=[60]).start()
    time.sleep(60)

@app.job
def dies_once():
    if rota.current().attempt == 1:
        os._exit(9)

@app.job
def returns_nonsense():
    return object()

def fail(name):
    assert rota.current().headers == {"name": name} and rota.current().args == [name]
    raise ValueError(name)

@app.job
def in_a_thread(name):
    sentry_sdk.set_tag("name", name)
    mark(f"started {name}")
    await_gate(name[:-1])
    fail(name)

@app.job
async def in_a_slot(name):
    sentry_sdk.set_tag("name", name)
    mark(f"started {name}")
    await await_gate_async(name[:-1])
    fail(name)

@app.job
def own_header(number):
    return rota.current().headers["number"], rota.current().args
"""
CONFIG = """
[defaults]
on_failure = "echo"
[pools.default]
min = 1
max = 1
[pools.shared]
min = 0
max = 1
threads = 2
slots = 2
[jobs.in_a_thread]
pool = "shared"
[jobs.in_a_slot]
pool = "shared"
"""
TRACE = "ab" * 16
HEADERS = {"traceparent": f"00-{TRACE}-{'cd' * 8}-01", "sentry-trace": f"{TRACE}-{'cd' * 8}-1"}


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.events += filter(None, [Envelope.deserialize(body).get_event()])
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def sentry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        server.events = []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def started(project, sentry):
    project.env |= {"DSN": f"http://key@127.0.0.1:{sentry.server_port}/1", "NO_PROXY": "127.0.0.1"}
    project.serve(CODE, CONFIG)
    return project


@pytest.fixture(scope="module")
def node(shared_project, sentry):
    return started(shared_project, sentry)


def events_of(sentry, run):
    return [event for event in sentry.events if event["tags"]["rota.run"] == str(run.id)]


def error_of(sentry, run):
    (event,) = until(lambda: events_of(sentry, run))
    return event["exception"]["values"][-1]


def spans_of(node, run):
    path = node.folder / "spans"
    spans = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return [span for span in spans if span["attributes"]["messaging.message.id"] == str(run.id)]


def test_a_timeout_is_reported_with_its_stack_and_the_sdks_threads_cost_no_worker(node, sentry):
    pid = node.client.submit("pid").result()
    error = error_of(sentry, node.client.submit("sleeps"))
    assert (error["type"], error["stacktrace"]["frames"][0]["function"]) == ("Timeout", "sleeps")
    assert node.client.submit("pid").result() == pid


def test_a_cancel_is_no_error_and_a_result_that_cannot_be_stored_is_one(node, sentry):
    run = node.client.submit("held", ["cancelled"])
    node.await_mark("start cancelled")
    run.cancel()
    assert error_of(sentry, node.client.submit("returns_nonsense"))["type"] == "Refused"
    assert events_of(sentry, run) == []


@pytest.mark.parametrize(
    ("job", "errors"),
    [
        ("ignores_its_timeout", ["Timeout"]),
        ("leaves_a_thread", ["Timeout"]),
        ("dies_once", ["WorkerLost", None]),
    ],
)
def test_an_attempt_whose_worker_died_is_reported_once_in_its_trace(node, sentry, job, errors):
    run = node.client.submit(job, headers=HEADERS)
    run.wait()
    assert node.client.runs(job="rota.report")[0].args[0][0]["id"] == run.id
    node.client.submit("pid").result()  # the report has gone before it
    assert error_of(sentry, run)["type"] == errors[0]
    assert events_of(sentry, run)[0]["contexts"]["trace"]["trace_id"] == TRACE
    (span,) = spans_of(node, run)
    assert (span["attributes"]["error.type"], span["context"]["trace_id"]) == (errors[0], f"0x{TRACE}")
    assert run.info().attempts == len(errors)


@pytest.mark.parametrize("job", ["in_a_thread", "in_a_slot"])
def test_runs_that_share_a_worker_keep_their_headers_and_scopes_apart(node, sentry, job):
    runs = {name: node.client.submit(job, [name], headers={"name": name}) for name in (f"{job}1", f"{job}2")}
    node.await_mark(f"started {job}", 2)
    node.open_gate(job)
    for name, run in runs.items():
        assert error_of(sentry, run)["value"] == events_of(sentry, run)[0]["tags"]["name"] == name


def test_each_run_of_a_batch_has_its_own_headers(node):
    hold = node.client.submit("held", ["batch"])
    runs = [node.client.submit("own_header", [n], headers={"number": str(n)}) for n in range(30)]
    node.open_gate("batch")
    hold.wait()
    assert [run.result() for run in runs] == [[str(n), [n]] for n in range(30)]


def test_a_worker_flushes_as_it_exits_and_does_not_wait_long_for_a_collector(project, sentry):
    node = started(project, sentry)
    run = node.client.submit("pid")
    pid = run.result()
    assert spans_of(node, run) == []
    node.rota("reload")
    until(lambda: not is_alive(pid))
    assert len(spans_of(node, run)) == 1

    node.client.submit("pid").result()
    (node.folder / "collector-hangs").touch()
    node.stop()
    assert "a tracer has failed" not in node.log
