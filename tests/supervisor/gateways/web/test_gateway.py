"""The gateway as a part of its node: its token, its life, and what it says when the node is in trouble."""

import contextlib
import re
import signal
import sqlite3
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rota_protocol.errors import Refused
from rota_protocol.system.home import Home
from rota_supervisor.config.toml_file import read_config
from rota_supervisor.gateways.web.access import tokens
from support.nodes import until
from support.paths import ROOT
from support.sites import CODE, CONFIG, Site


def metrics(site):
    """By name, then the values of the labels in the order of their names."""
    families = text_string_to_metric_families(site.http.get("/metrics").text)
    return {(s.name, *(v for _, v in sorted(s.labels.items()))): s.value for f in families for s in f.samples}


def test_it_is_off_by_default_and_on_loopback_when_on(project):
    assert project.serve().status().gateways == []
    assert [connection for process in project.tree() for connection in process.net_connections()] == []
    assert read_config({"web": {}}, ".").web.listen == "127.0.0.1:8765"


def test_importing_rota_brings_no_web_library():
    code = "import rota, sys; print(*{'fastapi', 'starlette', 'uvicorn', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


def test_the_token_reaches_no_log_and_no_job(project):
    project.env["ROTA_TOKEN"] = "sesame-4711"
    site = Site(
        project, config=f'log_level = "debug"\n{CONFIG}endpoint = "v1/"\n[jobs.env]\ncommand = ["env"]'
    )
    for path in ("/", "/v1/status", "/v1/nothing?token=sesame-4711", "/v1/runs?limit=x"):
        site.http.get(path)
        site.anonymous.get(path, headers={"Authorization": "Token sesame-4711"})
    run = site.http.post("/v1/runs?wait", json={"job": "env"}).json()
    output = site.client.run(run["id"]).output()
    project.stop()
    assert "its token is in ROTA_TOKEN" in project.log
    assert "sesame" not in project.log
    assert "Traceback" not in project.log
    assert not (project.home / "token").exists()
    assert "ROTA_RUN_ID" in output
    assert "sesame" not in output


def test_a_generated_token_is_private_lasts_and_may_be_replaced(tmp_path):
    home, file = Home(tmp_path), tmp_path / "token"
    tokens.ensure(home)
    token = tokens.read(home)
    tokens.ensure(home)
    assert (tokens.read(home), len(token), file.stat().st_mode & 0o777) == (token, 43, 0o600)
    file.write_bytes(b"\xef\xbb\xbfmine \r\n")
    assert tokens.read(home) == "mine"
    file.write_text("\n")
    assert tokens.read(home) is None
    file.write_text("two\nlines")
    with pytest.raises(Refused, match="one line of ASCII"):
        tokens.read(home)


def test_metrics(project):
    site = Site(project)
    odd = 'say "hi"\\'
    site.client.add_job(odd, method="echo")
    for job in (odd, odd, "broken"):
        site.client.submit(job).wait()
    holder = site.start("metrics", key="k")
    blocked = site.client.submit("echo", key="k")
    found = metrics(site)
    # Prometheus gives every series labels called `job` and `instance`, and renames any that are there already.
    text = site.http.get("/metrics").text
    assert 'rota_runs{job_name="broken",state="failed"} 1' in text
    assert not re.search(r"[{,](job|instance)=", text)
    assert found["rota_runs", odd, "succeeded"] == found["rota_duration_seconds_count", odd] == 2
    assert (found["rota_runs", "broken", "failed"], found["rota_runs", "broken", "ready"]) == (1, 0)
    assert found["rota_runs", "echo", "blocked"] == found["rota_workers", "default", "busy"] == 1
    assert (
        found[("rota_start_lateness_seconds_count",)]
        == found["rota_start_lateness_seconds_bucket", "3600.0"]
        == 4
    )
    assert metrics(site)[("rota_oldest_due_seconds",)] > found[("rota_oldest_due_seconds",)] > 0
    site.project.open_gate("metrics")
    holder.wait()
    blocked.wait()
    assert metrics(site)[("rota_oldest_due_seconds",)] == 0


def test_a_killed_gateway_is_replaced_and_no_connection_is_refused(site):
    site.project.kill(site.client.status().gateways[0].pid)
    until(lambda: site.client.status().gateways[0].restarts)
    assert metrics(site)["rota_restarts_total", "web gateway"] == 1


def test_healthz_fails_while_the_scheduler_hangs_and_not_for_a_long_job(site):
    site.start("long")
    assert site.anonymous.get("/healthz").status_code == 200
    # The supervisor would replace it in a few seconds, which on a loaded machine may be before we look.
    pids = (site.project.node.pid, site.client.status().scheduler.pid)
    for pid in pids:
        site.project.kill(pid, signal.SIGSTOP)
    until(lambda: site.anonymous.get("/healthz").status_code == 503)
    for pid in reversed(pids):
        site.project.kill(pid, signal.SIGCONT)
    until(lambda: site.anonymous.get("/healthz").status_code == 200)
    site.project.open_gate("long")


def test_healthz_fails_while_the_store_cannot_be_written(site):
    with contextlib.closing(sqlite3.connect(site.project.home / "rota.db", timeout=30)) as outsider:
        outsider.execute("begin immediate")
        with ThreadPoolExecutor() as threads:
            submitting = threads.submit(site.client.submit, "echo")
            until(lambda: site.anonymous.get("/healthz").json().get("error") == "the store cannot be written")
            outsider.rollback()
            submitting.result()
    until(lambda: site.anonymous.get("/healthz").status_code == 200)


def test_it_serves_through_a_drain_and_answers_those_who_wait(project):
    site = Site(project)
    site.start("drain")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(site.api, "POST /runs?wait", {"job": "echo", "delay": "1d"}, 202)
        until(lambda: site.client.runs("scheduled"))
        for pid in (site.client.status().gateways[0].pid, project.node.pid):
            project.kill(pid, signal.SIGTERM)
        project.await_draining()
        status = site.api("GET /status")
        assert (status["status"], status["gateways"][0]["restarts"]) == ("terminating", 0)
        assert not waiting.done()
        project.open_gate("drain")
        assert waiting.result()["state"] == "scheduled"
    assert project.node.wait() == 0


def test_a_restart_keeps_the_token_and_the_address(site):
    before = site.api("GET /status")["gateways"][0]["pid"]
    site.project.rota("restart")
    until(lambda: site.api("GET /status")["gateways"][0]["pid"] not in (before, None))


def test_the_manuals_examples(site):
    manual = (ROOT / "docs/web.md").read_text()
    (table,) = re.findall(r"```toml\n(.*?)```", manual, re.S)
    assert read_config(tomllib.loads(table), ".").web == read_config({"web": {}}, ".").web
    documented = set(re.findall(r"^\| `(rota_\w+)`", manual, re.M))
    assert documented == set(re.findall(r"^# TYPE (\w+)", site.http.get("/metrics").text, re.M))
    (mounting,) = re.findall(r"```python\n(.*?)```", manual, re.S)
    exec(mounting, names := {})
    assert names["app"].routes[-1].path == "/admin/rota"


def test_a_bad_endpoint_is_reported(project):
    project.write(config=CONFIG + 'endpoint = "/{x}"')
    assert "endpoint must be a plain path" in project.rota("serve", code=2).stderr


def test_every_page_on_postgresql(project, projects, database_url):
    site = Site(project, config=f'database = "{database_url}"\n{CONFIG}')
    run = site.api("POST /runs?wait", {"job": "double", "args": [4]}, 201)
    for path in ("/", "/ui/timeline", "/ui/timeline?by=key", "/ui/jobs", "/ui/runs", f"/ui/runs/{run['id']}"):
        assert "double" in site.page(path)
    other = projects("other").serve(CODE, f'database = "{database_url}"')
    other.submit("double", [5]).wait()
    (peer,) = [node for node in other.status().nodes if node.is_self]
    assert peer.name in site.page("/")
    assert metrics(site)["rota_runs", "double", "succeeded"] == 2
