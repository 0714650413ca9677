"""Typed values, secrets and headers by every way in and out of a real node, with PostgreSQL as its store."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest

import rota
from rota_protocol.messages.requests import Submit
from rota_supervisor.gateways.web.dashboard.links import PAGES
from support.sites import CONFIG, Site

CODE = """
import dataclasses, datetime as dt, decimal, enum, uuid

class Plan(enum.StrEnum):
    PRO = "pro"

@dataclasses.dataclass
class Invoice:
    customer: uuid.UUID
    total: decimal.Decimal

@app.job(pool="shared")
def bill(invoice: Invoice, plan: Plan, grace: dt.timedelta, opens: dt.time = dt.time()) -> tuple[str, Plan]:
    return repr((invoice.customer, invoice.total, plan, grace.days, opens.hour)), plan

@app.job(key="{id}")
def plain(id: uuid.UUID, when: dt.datetime, data: bytes, days: dict[int, dt.date], count: int, text: str):
    return [id, when, data, days, count, text]

@app.job(pool="shared", secret=["card"], retries=1, retry_on=OSError)
async def pay(plan: Plan, card: str):
    raise ValueError(f"{plan.name} {len(card)} {card}")
"""
MORE_CONFIG = """
[pools.default]
min = 1

[pools.shared]
min = 1
threads = 2
slots = 2

[jobs.nightly]
method = "bill"
args = [{customer = "00000000-0000-0000-0000-0000000000AB", total = "1.10"}, "pro", "3d", 09:00:00]
"""
ID = "00000000-0000-0000-0000-0000000000AB"
BILL = {"invoice": {"customer": ID, "total": "1.10"}, "plan": "pro", "grace": "3d", "opens": "09:00"}
BILLED = [f"({UUID(ID)!r}, Decimal('1.10'), <Plan.PRO: 'pro'>, 3, 9)", "pro"]
PLAIN = [ID, "2030-01-01T00:00:00Z", "/w==", {"1": "2030-01-02"}, "7", "2030-01-03"]
CARD = "4111111111111111"


@pytest.fixture(scope="module")
def url(cluster):
    return cluster.url(cluster.new_database())


@pytest.fixture(scope="module")
def site(shared_project, url):
    return Site(shared_project, CODE, f'database = "{url}"\n{CONFIG}{MORE_CONFIG}')


def submit_in_sql(url, job, args=(), kwargs=None):
    with psycopg.connect(url) as connection:
        values = job, json.dumps(args), json.dumps(kwargs or {})
        return connection.execute("select rota.submit(%s, %s::jsonb, %s::jsonb)", values).fetchone()[0]


def test_json_and_toml_are_converted_by_the_annotations(site, url):
    words = [f"{name}={json.dumps(value) if name == 'invoice' else value}" for name, value in BILL.items()]
    ids = [
        site.api("POST /runs", {"job": "bill", "kwargs": BILL}, 201)["id"],
        submit_in_sql(url, "bill", kwargs=BILL),
        site.project.json("submit", "bill", *words)["id"],
        site.client.job("nightly").trigger()[0].id,
    ]
    assert [site.client.run(run_id).result(30) for run_id in ids] == [BILLED] * 4
    assert site.client.run(ids[0]).info().kwargs["invoice"] == {
        "customer": UUID(ID),
        "total": Decimal("1.10"),
    }


def test_json_gets_the_plain_types_that_it_lacks_and_python_gets_what_it_sent(site, url):
    expected = [UUID(ID), datetime(2030, 1, 1, tzinfo=UTC), b"\xff", {1: date(2030, 1, 2)}, *PLAIN[4:]]
    by_http = site.client.run(site.api("POST /runs", {"job": "plain", "args": PLAIN}, 201)["id"])
    assert (by_http.result(30), by_http.info().key) == (expected, str(UUID(ID)))
    assert site.client.run(submit_in_sql(url, "plain", PLAIN)).result(30) == expected
    assert site.client.submit("plain", PLAIN).result(30) == PLAIN


def test_the_schema_is_published(site):
    schema = site.client.job("bill").info().schema
    assert schema["$defs"]["Invoice"]["required"] == ["customer", "total"]
    assert site.api("GET /jobs/bill")["schema"] == schema


def test_a_secret_is_shown_nowhere(site, url):
    ids = [site.client.submit("pay", ["pro", CARD]).id, submit_in_sql(url, "pay", ["pro"], {"card": CARD})]
    shown = [site.project.rota("show", ids[0]).stdout]
    for run_id in ids:
        info = site.client.run(run_id).wait(30)
        assert (info.attempts, info.error.partition("\n")[0]) == (1, "ValueError: PRO 16 [secret]")
        shown += [repr(info), str(site.api(f"GET /runs/{run_id}")), site.page(f"{PAGES}/runs/{run_id}")]
    shown += [str(site.api("GET /runs")), site.project.log]
    assert [text for text in shown if CARD in text or "[secret]" not in text] == []


def test_headers_are_stored_shown_and_bounded(site):
    run_id = site.project.json("submit", "echo", "--header", "trace=a=b", "--header", "note=x\ny")["id"]
    assert "header    trace=a=b\nheader    note=x y\n" in site.project.rota("show", run_id).stdout
    stored = site.api("POST /runs?wait=30", {"job": "echo", "headers": {"trace": "c"}}, 201)
    assert stored["headers"] == {"trace": "c"}
    too_long = {"job": "echo", "headers": {"trace": "c" * 20_000}}
    assert "the limit is 16,384" in site.api("POST /runs", too_long, 400)["error"]
    too_many = {str(n): "" for n in range(65)}
    for headers, refusal in [(too_many, "limit is 64"), ({"a": 1}, "must be text"), ({"a": "\0"}, "NUL")]:
        with pytest.raises(rota.Refused, match=refusal):
            site.client.submit("echo", headers=headers)
    with pytest.raises(rota.Refused, match="limit is 64"):
        site.client.ask(Submit(job="echo", calls=[], headers=too_many), object)
