"""What is particular to a client that calls over HTTP."""

import contextlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import rota
from support.postgres import free_port
from support.sites import Site


@contextlib.contextmanager
def proxy(site, answers):
    """Passes each request on. While `answers` last, the next of them is the status that the client gets instead."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            response = site.http.post(self.path, content=body)
            if status := next(answers, None):
                response = httpx.Response(status, text="<html>")
            self.send_response(response.status_code)
            self.send_header("Content-Type", response.headers["content-type"])
            self.end_headers()
            self.wfile.write(response.content)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/api"
        server.shutdown()


def test_a_submit_whose_reply_is_lost_is_stored_once(site):
    with proxy(site, iter([502, 504])) as url:
        run = rota.Client(url=url).submit("echo", key="resent")
    assert [info.id for info in site.client.runs(key="resent")] == [run.id]
    with proxy(site, iter([502] * 1000)) as url, pytest.raises(rota.Unavailable, match="HTTP 502") as raised:
        rota.Client(url=url, timeout=0.8).submit("echo")
    assert raised.value.maybe_stored


def test_the_token_has_a_guests_rights(site):
    client = rota.Client(url=f"{site.url}/api/", token=site.token)
    assert client.submit("greet", ["you"]).result(30) == 0
    with pytest.raises(rota.Forbidden):
        client.add_job("program", command=["true"])
    with pytest.raises(rota.Forbidden):
        client.submit("rota.program", kwargs={"argv": ["true"], "cwd": "/"})


def test_a_wrong_token_or_url_is_named(site):
    for token in (None, "wrong"):
        with pytest.raises(rota.Forbidden, match="did not accept the token"):
            rota.Client(url=f"{site.url}/api", token=token).status()
    with pytest.raises(rota.Refused, match="which ends in /api"):
        rota.Client(url=site.url, token=site.token).status()
    for url in ("", "jobs.example.com", "redis://127.0.0.1", "http://", "http://me:secret@127.0.0.1/api"):
        with pytest.raises(rota.Refused, match="url must") as raised:
            rota.Client(url=url)
        assert "secret" not in str(raised.value)
    with pytest.raises(rota.Unavailable, match=r"cannot reach the gateway .* \(nothing was stored"):
        rota.Client(url=f"http://127.0.0.1:{free_port()}/api", timeout=0.8).submit("echo")


def test_a_wait_lasts_through_a_restart_of_the_gateway(project):
    site = Site(project, "", f'[web]\nlisten = "127.0.0.1:{free_port()}"')
    run = rota.Client(url=f"{site.url}/api", token=site.token, timeout=30).submit("echo", [1], delay="1h")
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(run.result, 60)
        run.info()
        project.stop()
        project.start()
        run.reschedule(delay=0)
        assert waiting.result() == 1
