"""A copy of the Django project in tests/public/with_django/site. Its commands run in another folder."""

import shutil
import socket
import subprocess
import sys

import httpx

from support.nodes import TIMEOUT_S, Project
from support.paths import ROOT


class DjangoSite(Project):
    def __init__(self, scratch, postgres=None):
        super().__init__(scratch / "site")
        shutil.copytree(ROOT / "tests/public/with_django/site", self.folder, dirs_exist_ok=True)
        self.elsewhere = scratch / "elsewhere"
        self.elsewhere.mkdir()
        self.postgres = postgres
        self.program = [sys.executable, str(self.folder / "manage.py"), "rota"]
        if postgres:
            self.env["SITE_POSTGRES"] = postgres.url()

    def spawn(self, *command, **options):
        return super().spawn(*command, **{"cwd": self.elsewhere} | options)

    def rota(self, *arguments, **options):
        return super().rota(*arguments, **{"cwd": self.elsewhere} | options)

    def python(self, *arguments, code=0, **options):
        """Returns what it printed, to both streams."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = self.spawn(sys.executable, *arguments, **pipes | options)
        printed = process.communicate(timeout=3 * TIMEOUT_S)[0]
        assert process.returncode == code, printed
        return printed

    def manage(self, *arguments, **options):
        return self.python(self.folder / "manage.py", *arguments, **options)

    def serve_web(self, *command):
        """Starts a web server on the socket `{fd}`, and returns its URL."""
        search_path = {"PYTHONPATH": f"{self.folder}:{self.folder / 'libs'}"}
        with socket.create_server(("127.0.0.1", 0)) as listener, (self.folder / "node.log").open("a") as log:
            arguments = [argument.format(fd=listener.fileno()) for argument in command]
            options = {"env": self.env | search_path, "pass_fds": [listener.fileno()], "stderr": log}
            self.spawn(sys.executable, "-m", *arguments, stdout=log, **options)
            return f"http://127.0.0.1:{listener.getsockname()[1]}"


def browse(url, user=None):
    """A session, signed in through the site's own form."""
    transport = httpx.HTTPTransport(verify=False, limits=httpx.Limits(max_keepalive_connections=0))
    http = httpx.Client(base_url=url, timeout=TIMEOUT_S, transport=transport)
    if user:
        http.get("/admin/login/")
        form = {"username": user, "password": "secret", "csrfmiddlewaretoken": http.cookies["csrftoken"]}
        assert http.post("/admin/login/", data=form).status_code == 302
    return http
