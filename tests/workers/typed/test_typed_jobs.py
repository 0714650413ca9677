"""Typed calls through the test kit: signatures, keys, results, deploys and `retry_on`."""

from __future__ import annotations

import asyncio
import enum
import functools
from dataclasses import dataclass, make_dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

import pytest

import rota

if TYPE_CHECKING:
    from collections.abc import Sequence

    from sqlalchemy.orm import Session


class Plan(enum.StrEnum):
    FREE = "free"
    PRO = "pro"


@dataclass
class Invoice:
    customer_id: int
    session: Session | None = None


class Extras(TypedDict):
    grace: timedelta


def test_a_call_and_its_result_are_typed_for_those_who_have_the_code(app, start):
    seen = []

    @app.job(key="customer:{invoice.customer_id}:{plan}")
    async def bill(invoice: Invoice, plan: Plan = Plan.FREE, /, *paths: Path, **waits: timedelta) -> Receipt:
        seen.append((rota.current().args, rota.current().kwargs))
        return Receipt(plan, [*map(repr, paths), *map(repr, waits.values())])

    client = start().client
    run = bill.submit(Invoice(7), Plan.PRO, Path("a"), plan=timedelta(days=1))
    assert run.result() == Receipt(Plan.PRO, [repr(Path("a")), "datetime.timedelta(days=1)"])
    assert type(run.result().plan) is Plan
    assert repr(seen) == repr([([Invoice(7), Plan.PRO, Path("a")], {"plan": timedelta(days=1)})])
    assert run.info().key == "customer:7:pro"
    plain = client.submit("bill", [{"customer_id": 7}])
    assert (plain.result(), plain.info().key) == ({"plan": "free", "notes": []}, "customer:7:free")
    assert [run.result().plan for run in client.submit_many(bill, [[Invoice(1)], [Invoice(2)]])] == [
        "free"
    ] * 2
    with pytest.raises(rota.Refused, match=r"call 1: bill: invoice\.customer_id must be int"):
        client.submit_many(bill, [[Invoice(1)], [Invoice("2")]])
    with pytest.raises(rota.Refused, match=r"needs 'invoice\.customer_id' for its key"):
        client.submit("bill", [7])


@dataclass
class Receipt:
    plan: Plan
    notes: list[str]


def test_annotations_as_text_may_name_local_classes_and_what_only_a_type_checker_imports(app, start):
    @dataclass
    class Local:
        plans: Sequence[Plan]

    @app.job
    def job(local: Local, session: Session = None, invoice: Invoice = None, **extras: Unpack[Extras]) -> str:
        return f"{local.plans} {session} {invoice} {extras['grace']}"

    start()
    run = job.submit(Local([Plan.PRO]), "as it is", None, grace=timedelta(0))
    assert run.result() == "[<Plan.PRO: 'pro'>] as it is None 0:00:00"


def wrapped_by(call):
    return lambda function: functools.wraps(function)(lambda *args, **kwargs: call(function, *args, **kwargs))


def test_a_decorator_may_add_and_change_arguments(app, start):
    @app.job
    @wrapped_by(lambda function, *args: function("session", *args))
    def in_front(session: Session, name: str, path: Path):
        return repr((name, path))

    @app.job
    @wrapped_by(lambda function, *args: function(*args, session="session"))
    def behind(name: str, path: Path, session: Session):
        return repr((name, path))

    @app.job
    @wrapped_by(lambda function, given: function(Invoice(given) if type(given) is int else given))
    def by_id(invoice: Invoice):
        return invoice.customer_id

    client = start().client
    assert [job.submit("a", Path("b")).result() for job in (in_front, behind)] == [repr(("a", Path("b")))] * 2
    assert [by_id.submit(given).result() for given in (7, Invoice(8))] == [7, 8]
    assert "invoice.customer_id is missing" in client.submit("by_id", [{}]).wait().error


@pytest.mark.parametrize(
    ("key", "refusal"),
    [
        ("{invoice.customer}", "does not have; did you mean 'customer_id'"),
        ("{invoice.customer_id.real}", "does not have"),
        ("{plan.value}", "does not have"),
        ("{invoce.customer_id}", "did you mean 'invoice'"),
        ("{invoice.}", "only plain fields"),
    ],
)
def test_a_key_is_checked_where_it_is_declared(app, start, key, refusal):
    def bill(invoice: Invoice | None, plan: Plan): ...

    with pytest.raises(rota.Refused, match=refusal):
        app.job(bill, key=key)
    app.job(bill)
    with pytest.raises(rota.Refused, match=refusal):
        start(config={"jobs": {"bill": {"key": key}}})


def deployed(*fields, parameter="order"):
    app = rota.App()
    scope = {"Order": make_dataclass("Order", fields)}
    exec(f"def ship({parameter}: Order): return repr({parameter})", scope)
    app.job(scope["ship"], retries=3)
    return app


@pytest.mark.parametrize(
    ("app", "state", "text"),
    [
        (deployed(("id", int), ("gift", bool, False)), "succeeded", "Order(id=7, gift=False)"),
        (deployed(), "succeeded", "Order()"),
        (deployed(("id", int), ("gift", bool)), "failed", "BadArguments: ship: order.gift is missing"),
        (deployed(("id", str)), "failed", "order.id must be str, not int"),
        (deployed(("id", int), parameter="renamed"), "failed", "unexpected keyword argument 'order'"),
    ],
)
def test_stored_arguments_meet_new_code(app, state, text):
    with rota.testing.Node(deployed(("id", int))) as node:
        run = node.client.submit("ship", kwargs={"order": {"id": 7}}, delay="1h")
        node.restart(app=app)
        info = run.wait()
    assert (info.state, info.attempts) == (state, 1)
    assert text in (info.result or info.error)


def test_a_result_that_does_not_fit_never_runs_the_job_again(app, start):
    @app.job(retries=3)
    def job(is_plain) -> Invoice:
        return "nothing to bill" if is_plain else Invoice("7")

    start()
    assert job.submit(True).result() == "nothing to bill"
    info = job.submit(False).wait()
    assert (info.state, info.attempts) == ("failed", 1)
    assert "the result.customer_id must be int, not str" in info.error


def test_a_schedules_arguments_are_converted(app, start):
    @app.job(interval="1h", tasks=[Invoice(1)], args=[timedelta(days=1)], kwargs={"day": date(2030, 1, 1)})
    def job(invoice: Invoice, grace: timedelta, day: date):
        return repr((invoice.customer_id, grace.days, day))

    alias = {"method": "job", "tasks": [{"customer_id": 2}], "args": ["2d"], "kwargs": {"day": "2030-01-02"}}
    client = start(config={"jobs": {"alias": alias}}).client
    assert client.job("job").trigger()[0].result() == repr((1, 1, date(2030, 1, 1)))
    assert client.job("alias").trigger()[0].result() == repr((2, 2, date(2030, 1, 2)))


def test_a_failures_record_may_be_annotated(app, start):
    failing = app.job(lambda: 1 / 0, name="failing", on_failure="alert")

    @app.job(key="{run.job}")
    def alert(run: rota.RunInfo):
        return run.state.name

    client = start().client
    failing.submit().wait()
    assert [(run.key, run.result) for run in client.runs(job="alert")] == [("failing", "FAILED")]


def test_parameters_are_published_as_a_json_schema(app, start):
    @app.job(secret=["card"])
    def bill(invoice: Invoice, day: date, other, plan: Plan = Plan.PRO, card: str = "4111"): ...

    assert start().client.job("bill").info().schema == {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {
            "invoice": {"$ref": "#/$defs/Invoice"},
            "day": {"type": "string", "format": "date"},
            "other": {},
            "plan": {"title": "Plan", "enum": ["free", "pro"], "default": "pro"},
            "card": {"type": "string", "writeOnly": True},
        },
        "required": ["invoice", "day", "other"],
        "additionalProperties": False,
        "$defs": {
            "Invoice": {
                "title": "Invoice",
                "type": "object",
                "properties": {
                    "customer_id": {"type": "integer"},
                    "session": {"anyOf": [{}, {"type": "null"}], "default": None},
                },
                "required": ["customer_id"],
            }
        },
    }


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (ConnectionResetError(), 3),
        (ValueError(), 1),
        (SystemExit(1), 1),
        (ExceptionGroup("", [ConnectionError(), ExceptionGroup("", [ConnectionError()])]), 3),
        (ExceptionGroup("", [ConnectionError(), ValueError()]), 1),
    ],
)
def test_retry_on_limits_retries_to_its_errors(app, start, error, attempts):
    @app.job(retries=2, retry_on=(ConnectionError,))
    async def job():
        await asyncio.sleep(0)
        raise error

    start()
    info = job.submit().wait()
    assert (info.state, info.attempts) == ("failed", attempts)


def test_retry_on_leaves_timeouts_and_retry_alone(app, start):
    @app.job(retries=1, retry_on=ConnectionError, timeout="1m")
    def job():
        if rota.current().attempt == 1:
            raise rota.Retry
        if rota.current().attempt == 2:
            node.advance("2m")
            raise ValueError

    node = start()
    info = job.submit().wait()
    assert (info.state, info.attempts) == ("succeeded", 3)


def test_retry_on_takes_only_classes_and_only_in_code(app, start):
    with pytest.raises(rota.Refused, match="retry_on must be exception classes"):
        app.job(lambda: None, name="job", retry_on=["OSError"])
    with pytest.raises(rota.Refused, match=r"only @app\.job takes it"):
        start().client.add_job("job", retry_on=["OSError"])
