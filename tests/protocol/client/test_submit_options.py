"""A submit's options are declared in one file, and every entry point takes them from there."""

import asyncio
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

import rota
from rota.cli.submit import submit as submit_command
from rota_protocol.jobs import submit_options
from rota_protocol.jobs.submit_options import SubmitKeywords, SubmitOptions
from rota_protocol.messages import requests
from rota_supervisor.gateways.web.api.runs import NewRun

NAMES = set(SubmitOptions.__struct_fields__)


class RecordingTransport:
    """Keeps each request as the scheduler would decode it."""

    def __init__(self):
        self.requests = []

    def call(self, request, timeout_s, wait_s=None):
        request.v = requests.VERSION
        self.requests.append(requests.decode_request(requests.encode(request)))
        return requests.encode(requests.Submitted([1]))

    async def call_async(self, request, timeout_s, wait_s=None):
        return self.call(request, timeout_s, wait_s)


def job_on(transport):
    app = rota.App()
    app.transport = lambda: transport
    return app.job(name="job")(lambda: None)


SUBMIT_ONE = {
    "Client": lambda transport, options: rota.Client.over(transport).submit("job", **options),
    "AsyncClient": lambda transport, options: asyncio.run(
        rota.AsyncClient.over(transport).submit("job", **options)
    ),
    "job.submit": lambda transport, options: job_on(transport).options(**options).submit(),
    "job.submit_async": lambda transport, options: asyncio.run(
        job_on(transport).options(**options).submit_async()
    ),
}
SUBMIT_MANY = {
    "Client.submit_many": lambda transport, options: rota.Client.over(transport).submit_many(
        "job", [[]], **options
    ),
    "AsyncClient.submit_many": lambda transport, options: asyncio.run(
        rota.AsyncClient.over(transport).submit_many("job", [[]], **options)
    ),
}
ENTRY_POINTS = SUBMIT_ONE | SUBMIT_MANY


def options_sent(entry_point, **options):
    transport = RecordingTransport()
    ENTRY_POINTS[entry_point](transport, options)
    (request,) = transport.requests
    return SubmitOptions(**{name: getattr(request, name) for name in NAMES})


def test_the_keywords_and_the_struct_name_the_same_options():
    assert SubmitKeywords.__optional_keys__ == NAMES
    assert not SubmitKeywords.__required_keys__


def test_the_http_body_has_every_option():
    assert set(NewRun.__struct_fields__) == NAMES | {"job", "args", "kwargs"}


def test_the_command_has_a_flag_for_every_option():
    assert {parameter.name for parameter in submit_command.params} >= NAMES


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {}),
        ({"key": None, "delay": None, "at": None, "priority": None}, {}),
        ({"key": 7, "delay": "2m", "priority": 0}, {"key": "7", "delay": 120, "priority": 0}),
        ({"delay": timedelta(0), "at": None}, {"delay": 0}),
        ({"at": datetime(1970, 1, 2, tzinfo=UTC)}, {"at": 86400}),
    ],
)
def test_options_are_converted_and_sent(entry_point, given, expected):
    assert options_sent(entry_point, **given) == SubmitOptions(**expected)


@pytest.mark.parametrize("entry_point", SUBMIT_ONE)
def test_a_single_run_can_be_unique(entry_point):
    assert options_sent(entry_point, unique="u", replace=True) == SubmitOptions(unique="u", replace=True)


@pytest.mark.parametrize("entry_point", SUBMIT_MANY)
@pytest.mark.parametrize("name", ["unique", "replace"])
def test_submit_many_refuses_the_options_of_a_single_run(entry_point, name):
    with pytest.raises(rota.Refused, match=f"submit_many has no option '{name}'"):
        options_sent(entry_point, **{name: "x"})


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_a_misspelt_option_gets_a_suggestion(entry_point):
    with pytest.raises(rota.Refused, match="option 'dealy'; did you mean 'delay'"):
        options_sent(entry_point, dealy=None)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_the_other_fields_of_a_request_are_not_options(entry_point):
    with pytest.raises(rota.Refused, match="option 'guest'"):
        options_sent(entry_point, guest=False)


def test_a_job_refuses_a_misspelt_option_before_the_submit():
    with pytest.raises(rota.Refused, match="did you mean 'connection'"):
        job_on(RecordingTransport()).options(conection=None)


def test_a_mutable_default_is_neither_shared_nor_sent(monkeypatch):
    class WithHeaders(SubmitOptions, kw_only=True):
        headers: dict[str, str] = msgspec.field(default_factory=dict)

    monkeypatch.setattr(submit_options, "SubmitOptions", WithHeaders)
    copy = msgspec.defstruct("Copy", submit_options.struct_fields(), omit_defaults=True)
    copy().headers["a"] = "b"
    assert copy().headers == {}
    assert msgspec.json.encode(copy()) == b"{}"
