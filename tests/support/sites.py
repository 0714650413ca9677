"""A real node with its web gateway, on a port of the kernel's choosing."""

import re

import httpx

from support.nodes import TIMEOUT_S, until

HOSTILE = "<img src=x onerror=alert(1)>\"'</pre></title><script>alert(2)</script>{{7*7}}"

CODE = """
@app.job(key="user:{user_id}", group="sync")
def double(user_id):
    print("doubling", user_id)
    return 2 * user_id

@app.job(retries=1, backoff=0.001)
def broken(text="no"):
    print(text)
    raise ValueError(text)

@app.job
def chatty(name):
    print("first line")
    rota.current().progress(3, 4)
    await_gate(f"{name}-more")
    print("second line")
    await_gate(name)

@app.job(cron="0 0 1 1 *", group="yearly")
def yearly():
    return "happy"
"""
CONFIG = """
[web]
listen = "127.0.0.1:0"
"""
PROGRAM = """
[jobs.greet]
command = ["echo", "{name}"]
params = ["name"]
"""


class Site:
    def __init__(self, project, code=CODE, config=CONFIG + PROGRAM, under=()):
        self.project = project
        self.client = project.write(code, config).start(under=under)
        self.url = until(lambda: re.search(r"dashboard is at (\S+)/ ", project.log), "the gateway")[1]
        self.token = project.env.get("ROTA_TOKEN") or (project.home / "token").read_text().strip()
        self.http = self.browse({"Authorization": f"Bearer {self.token}"})
        self.anonymous = self.browse({})
        until(lambda: self.anonymous.get("/healthz").is_success)

    def browse(self, headers):
        # A gateway that is being replaced closes idle connections, at a moment that no client can know.
        limits = httpx.Limits(max_keepalive_connections=0)
        transport = httpx.HTTPTransport(limits=limits, verify=False)
        return httpx.Client(base_url=self.url, headers=headers, timeout=TIMEOUT_S, transport=transport)

    def api(self, request, body=None, status=200):
        """`request` is a method and a path, as in "GET /runs"."""
        method, path = request.split(" ", 1)
        response = self.http.request(method, f"/api{path}", json=body)
        assert response.status_code == status, response.text
        return response.json() if response.content else None

    def page(self, path, status=200):
        response = self.http.get(path)
        assert (response.status_code, response.headers["content-type"]) == (
            status,
            "text/html; charset=utf-8",
        )
        return response.text.partition("<main>")[2].partition("</main>")[0]

    def start(self, name, **options):
        run = self.client.submit("held", [name], **options)
        self.project.await_mark(f"start {name}")
        return run
