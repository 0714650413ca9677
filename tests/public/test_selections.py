"""Retrying and cancelling many runs, and pausing, on real nodes: by each transport, by HTTP and from a terminal."""

import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import rota
from rota_protocol.messages import requests
from rota_protocol.messages.selections import Changed, RunFilter
from support.clusters import Nodes
from support.nodes import ROTA, TIMEOUT_S, until
from support.sites import Site

MANY = 12_000


@pytest.fixture(scope="module")
def site(shared_project):
    return Site(shared_project)


def timers(client, how_many, key):
    return client.submit_many("echo", [[]] * how_many, key=key, delay="1d")


def test_the_caller_gets_its_count_through_the_schedulers_death(site):
    client = site.client
    first = timers(client, MANY, "doomed")[0]
    scheduler = client.status().scheduler.pid
    site.project.tree()
    with ThreadPoolExecutor() as threads:
        waiter, count = threads.submit(first.wait), threads.submit(client.cancel_many, key="doomed")
        until(lambda: client.status().runs["cancelled"])
        site.project.kill(scheduler)
        later = client.submit("echo", key="doomed", delay="1d")
        assert (count.result(), waiter.result().state) == (MANY, "cancelled")
    assert later.cancel()


def test_another_node_goes_on_when_the_first_is_killed(projects, tmp_path, postgres):
    nodes = Nodes(projects, tmp_path, postgres)
    first, second = nodes.serve(["first", "second"])
    timers(first.client, MANY, None)
    running = second.client.submit("guarded", [1, "stopped"], key="running")
    nodes.await_stamp("start stopped")
    with rota.Client(url=postgres.url(nodes.database)) as remote:
        assert remote.cancel_many(key="running") == 1
        assert running.wait(TIMEOUT_S).state == "cancelled"
        first.tree()
        begun = first.client.ask(requests.ChangeRuns(action="cancel", where=RunFilter(job="echo")), Changed)
        first.kill_tree()
        assert second.client.status().runs["scheduled"]
        assert remote.ask(requests.WaitSelection(selection=begun.selection), Changed, TIMEOUT_S).count == MANY
        assert remote.cancel_many(job="echo", dry_run=True) == 0


def test_over_http(site):
    runs = site.client.submit_many("broken", [["HTTP 429"], ["HTTP 500"]] * 3)
    for run in runs:
        run.wait()
    found, link = [], "/api/runs?error=http+429&since=1h&limit=2"
    while link:
        response = site.http.get(link)
        found += [run["id"] for run in response.json()]
        link = response.links.get("next", {}).get("url")
        assert "since=1h" not in str(link)
    assert found == [run.id for run in runs[-2::-2]]
    assert site.api("POST /runs/retry", {"error": "HTTP 500", "dry_run": True})["count"] == 3
    assert site.api("POST /runs/retry", {"error": "HTTP 500", "since": "1h"})["count"] == 3
    for path, body in [
        ("cancel", {}),
        ("retry", {"jb": "x"}),
        ("retry?job=x", {}),
        ("retry", {"since": "x"}),
    ]:
        site.api(f"POST /runs/{path}", body, 400)
    timers(site.client, 1000, "later")
    number = site.api("POST /runs/cancel?wait=false", {"key": "later"}, 202)["selection"]
    assert site.api(f"GET /selections/{number}?wait=true")["count"] == 1000
    timers(site.client, 1000, "now")
    assert site.api("POST /runs/cancel", {"key": "now"})["count"] == 1000
    timers(site.client, 1000, "frames")
    assert rota.Client(url=f"{site.url}/api", token=site.token).cancel_many(key="frames") == 1000


def test_failures_by_cause_over_http_and_on_the_command_line(site):
    project, client = site.project, site.client
    client.add_job("exits", command=["sh", "-c", "exit {status}"], params=["status"])
    runs = [client.submit("exits", [status]).wait() for status in (3, 4, 3)]
    response = site.http.get("/api/failures?job=exits&limit=1")
    groups = response.json() + site.http.get(response.links["next"]["url"]).json()
    assert [(one["place"], one["failed"]) for one in groups] == [("exit status 3", 2), ("exit status 4", 1)]
    cause = groups[0]["cause"]
    assert [one["cause"] for one in project.json("failures", "--job", "exits", "-n", "1")] == [cause]
    assert project.rota("failures", "--job", "exits").stdout.splitlines()[1].split()[:4] == [
        cause,
        "exits",
        "2",
        "0",
    ]
    assert [run["id"] for run in site.api(f"GET /runs?cause={cause}")] == [runs[2].id, runs[0].id]
    assert site.api("POST /runs/retry", {"cause": cause, "dry_run": True})["count"] == 2
    assert project.json("retry", "--cause", cause) == {"count": 2}
    site.api("GET /runs?cause=x", status=400)
    site.api(f"POST /runs/{runs[1].id}/retry?if_state=cancelled", status=409)


def test_the_command_line_asks_only_on_a_terminal(site):
    project, client = site.project, site.client
    timers(client, 3, "asked")
    assert project.rota("cancel", "--key", "asked", "--dry-run").stdout == "would cancel 3 runs\n"
    for answer, code in ((b"n\n", 1), (b"y\n", 0)):
        ours, theirs = pty.openpty()
        command = project.spawn(
            *ROTA, "cancel", "--key", "asked", stdin=theirs, stderr=theirs, stdout=subprocess.PIPE
        )
        os.close(theirs)
        seen = b""
        while b"[y/N]" not in seen:
            seen += os.read(ours, 1000)
        assert b"Cancel 3 runs?" in seen
        later = code or client.submit("echo", key="asked", delay="1d")
        os.write(ours, answer)
        command.communicate(timeout=TIMEOUT_S)
        os.close(ours)
        assert command.returncode == code
    assert [
        run["id"]
        for run in project.json("runs", "--key", "asked", "--since", "2020-01-01", "--state", "scheduled")
    ] == [later.id]
    assert project.json("retry", "--key", "asked", "--state", "cancelled", "--since", "1h") == {"count": 3}
    assert "--dry-run counts" in project.rota("cancel", later.id, "--dry-run", code=2).stderr
    assert "or filters" in project.rota("retry", code=2).stderr


def test_pauses_and_expiry_on_the_command_line_and_over_http(site):
    project = site.project
    assert project.rota("pause", "--job", "double").stdout == "paused job double\n"
    assert site.api("POST /pause", {"key": 7}) == {"changed": True}
    assert [(one["job"], one["key"]) for one in site.api("GET /pauses")] == [("double", None), (None, "7")]
    assert "key 7" in project.rota("pause").stdout
    options = {"expires": "1h", "unique": "once", "unique_for": 60, "replace": False}
    run_id = site.api("POST /runs", {"job": "double", "args": [2], **options}, 201)["id"]
    assert "\nexpires " in project.rota("show", run_id).stdout
    debounced = {"job": "echo", "unique": "soon", "replace": True, "delay": "1d", "max_delay": "1d"}
    site.api("POST /runs", debounced, 201)
    assert (
        project.json("resume", "--key", "7")
        == site.api("POST /resume", {"job": "double"})
        == {"changed": True}
    )
    assert site.client.run(run_id).result(TIMEOUT_S) == 4
    site.api("POST /pause", {"job": "duble"}, 404)
    site.api("POST /resume", {}, 400)
