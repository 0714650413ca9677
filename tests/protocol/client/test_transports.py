"""One suite for the three ways to a node: its socket, its database and its web gateway."""

import asyncio
import itertools
import math
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from types import MappingProxyType
from uuid import UUID
from zoneinfo import ZoneInfo

import psutil
import pytest

import rota
from support.nodes import until
from support.sites import CONFIG, Site

CROWD = 150
NUMBERS = itertools.count(1000)
APP = """
@app.job
def counted(n):
    return n

@app.job
def broken():
    print("about to")
    raise KeyError

@app.job(key="user:{user}/{part}", priority=3)
def keyed(user, part="all"):
    return [user, part, rota.current().headers]

@app.job
def chatty(name):
    print("first line")
    rota.current().progress(3, 4)
    await_gate(name)

@app.job(interval="1h", group="g")
def hourly():
    return "ran"
"""
FORKS = """
import asyncio, os, rota

client = rota.Client(timeout=30)
assert client.submit("echo", [0]).result() == 0

async def ask(n):
    return await (await rota.AsyncClient(timeout=30).submit("echo", [n])).result()

children = []
for n in range(1, 4):
    if (pid := os.fork()) == 0:
        assert [client.submit("echo", [[n, m]]).result() for m in range(20)] == [[n, m] for m in range(20)]
        assert asyncio.run(ask(n)) == n
        client.close()
        raise SystemExit
    children.append(pid)
assert [client.submit("echo", [m]).result() for m in range(20)] == list(range(20))
assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
"""


@pytest.fixture(scope="module")
def site(shared_project, cluster):
    url = cluster.url(cluster.new_database())
    site = Site(shared_project, APP, f'database = "{url}"\n{CONFIG}')
    site.database_url = url
    return site


@pytest.fixture(params=["socket", "database", "gateway"])
def place(request, site):
    return {
        "socket": {"home": site.project.home},
        "database": {"url": site.database_url},
        "gateway": {"url": f"{site.url}/api", "token": site.token},
    }[request.param]


@pytest.fixture
def client(place):
    with rota.Client(timeout=30, **place) as client:
        yield client


def test_values_arrive_unchanged(client):
    repeated_hour = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    value = [2**64 - 1, 1.0, -math.inf, "é\0'%s", b"\0\xff", {7: None}, Decimal("1.50"), UUID(int=7)]
    value += [date(2030, 1, 2), datetime(2030, 1, 2), repeated_hour]  # noqa: DTZ001
    run = client.submit("echo", [value])
    assert repr(run.result(30)) == repr(run.info().args[0]) == repr(value)
    large = bytes(range(256)) * 2**13
    assert client.submit("echo", [large]).result(30) == large


def test_every_option_of_a_submit_holds(client):
    name = f"name {next(NUMBERS)}"
    run = client.submit("keyed", [7], delay="1h", unique=name, headers={"a": "é"})
    info = run.info()
    assert (info.key, info.priority, info.unique, info.headers) == ("user:7/all", 3, name, {"a": "é"})
    assert abs(info.due - info.created - timedelta(hours=1)) < timedelta(seconds=1)
    again = client.submit("keyed", [8], unique=name)
    assert (again.id, again.existed, run.existed, run.info()) == (run.id, True, False, info)
    with pytest.raises(rota.Refused, match=f"taken by run {run.id} of another job, keyed"):
        client.submit("echo", unique=name)

    at = datetime(2200, 1, 1, tzinfo=UTC)
    assert client.submit("keyed", [8], unique=name, replace=True, at=at, key="own", priority=-2).id == run.id
    info = run.info()
    assert (info.args, info.due, info.key, info.priority, info.headers) == ([8], at, "own", -2, {})
    client.submit("keyed", [9], {"part": 2}, unique=name, replace=True, headers={"b": ""})
    assert (run.result(30), run.info().key) == ([9, 2, {"b": ""}], "user:9/2")
    assert not client.submit("keyed", [9], unique=name).existed


def test_the_runs_of_a_key_keep_their_order(client):
    user = next(NUMBERS)
    runs = [*client.submit_many("keyed", [[user]] * 5), *(client.submit("keyed", [user]) for _ in range(5))]
    infos = [run.wait(30) for run in runs]
    assert all(before.ended <= after.started for before, after in itertools.pairwise(infos))


@pytest.mark.parametrize(
    ("job", "args", "options", "cause"),
    [
        ("ehco", [], {}, "unknown job 'ehco'; did you mean 'echo'"),
        ("e\0", [], {}, "invalid request"),
        ("keyed", [], {}, r"keyed\(user, part\) is missing 'user'"),
        ("keyed", ["x" * 500], {}, "key must be 1 to 500"),
        ("echo", [], {"unique": ""}, "unique must be 1 to 500"),
        ("echo", [], {"replace": True}, "replace needs unique"),
        ("echo", [], {"priority": 2**40}, "priority"),
        ("echo", [], {"key": "\ud800"}, "cannot encode"),
    ],
)
def test_a_bad_submit_is_refused_with_its_cause(client, job, args, options, cause):
    with pytest.raises(rota.NotFound if job == "ehco" else rota.Refused, match=cause):
        client.submit(job, args, **options)


def test_a_run_that_does_not_exist_is_not_found(client):
    for call in (client.run(2**62).info, client.run(2**62).wait, client.job("none").info):
        with pytest.raises(rota.NotFound):
            call()
    for bad in (2**63, "seven", -1):
        with pytest.raises(rota.Refused):
            client.run(bad).wait()


def test_a_running_run_shows_its_output_and_progress(client, site):
    name = next(NUMBERS)
    run = client.submit("chatty", [name])
    until(lambda: run.info().progress == (3, 4) and run.output() == "first line\n")
    with pytest.raises(TimeoutError, match="has not ended yet"):
        run.wait(0)
    site.project.open_gate(name)
    run.result(30)
    assert run.wait(0).state == "succeeded"


def test_the_command_line_works_from_any_folder(site, place):
    flags = ["--home", place["home"]] if "home" in place else ["--url", place["url"]]
    elsewhere = {"cwd": "/", "env": site.project.env | {"ROTA_TOKEN": site.token}}
    printed = site.project.rota(*flags, "submit", "keyed", "user=7", "--wait", **elsewhere).stdout
    assert '"all"' in printed
    assert "active" in site.project.rota("status", *flags, **elsewhere).stdout


def test_threads_share_a_client(client):
    with ThreadPoolExecutor(24) as threads:
        results = list(threads.map(lambda n: client.submit("echo", [n]).result(30), range(100)))
    assert results == list(range(100))


def test_a_client_works_on_both_sides_of_a_fork(site, place):
    variables = {f"ROTA_{name.upper()}": str(value) for name, value in place.items()}
    assert (
        site.project.spawn(sys.executable, "-c", FORKS, cwd="/", env=site.project.env | variables).wait(60)
        == 0
    )


def test_a_client_per_request_leaks_no_connection(client, place):
    client.status()
    before = psutil.Process().num_fds()
    for _ in range(30):
        rota.Client(**place).status()
        asyncio.run(rota.AsyncClient(**place).status())
    assert psutil.Process().num_fds() < before + 25  # other tests' sockets come and go as they reconnect


def test_submit_many_stores_all_or_none(client):
    before = client.runs(job="counted")
    for bad in ([1, 2], {"m": 1}, [{1}], 5):
        with pytest.raises(rota.Refused, match="call 2"):
            client.submit_many("counted", [[0], {"n": 1}, bad])
    assert client.runs(job="counted") == before
    assert client.submit_many("counted", []) == []
    runs = client.submit_many("counted", iter([[0], (1,), {"n": 2}, MappingProxyType({"n": 3})]))
    assert [run.result(30) for run in runs] == [0, 1, 2, 3]


def test_runs_filters_and_pages_newest_first(client):
    key = next(NUMBERS)
    ids = [run.id for run in client.submit_many("echo", [[]] * 1200, key=str(key), delay="1h")][::-1]
    assert [run.id for run in client.runs(key=str(key))] == ids[:100]
    assert [run.id for run in client.runs("scheduled", "echo", key, limit=9999)] == ids
    assert [run.id for run in client.runs(key=str(key), limit=2, before=ids[4])] == ids[5:7]
    assert client.runs(rota.State.FAILED, key=str(key)) == []


def test_errors_cross_processes_whole(client):
    with pytest.raises(rota.Error) as raised:
        client.submit("broken").result(30)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (type(copy), str(copy), copy.info) == (rota.RunFailed, str(raised.value), raised.value.info)


def test_the_async_client_from_end_to_end(client, place):
    async def main():
        async with rota.AsyncClient(timeout=30, **place) as node:
            runs = await asyncio.gather(*(node.submit("echo", [n]) for n in range(CROWD)))
            assert await asyncio.gather(*(run.result() for run in runs)) == list(range(CROWD))

            (later,) = await node.submit_many("broken", [[]], delay="1h")
            with pytest.raises(TimeoutError):
                await later.result(0.01)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(later.result(), 0.01)
            assert "not due" in await later.why()
            await later.reschedule(delay="2h")
            assert await later.cancel()
            await later.retry()
            with pytest.raises(rota.RunFailed):
                await node.run(later.id).result()
            assert (await later.output()).startswith("about to\n")
            assert await node.runs("failed", limit=1) == [await later.info()]

            job = await node.add_job("daily", method="hourly", cron="@daily", group="g")
            await job.disable()
            assert (await job.status, await job.next_due, await job.is_executing) == ("inactive", None, False)
            await node.group("g").enable()
            assert [await run.result() for run in await node.group("g").trigger()] == ["ran", "ran"]
            await job.wait()
            await job.remove()
            assert "daily" not in [job.name for job in await node.jobs()]

    asyncio.run(main())


def test_event_loops_in_several_threads_share_a_client(client, place):
    node = rota.AsyncClient(timeout=30, **place)

    async def main(n):
        runs = await asyncio.gather(*(node.submit("echo", [n]) for _ in range(20)))
        return {await run.result() for run in runs}

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: asyncio.run(main(n)), range(8))) == [{n} for n in range(8)]
