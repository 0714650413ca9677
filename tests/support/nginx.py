"""A real nginx on loopback, with the settings that people usually give `proxy_pass`."""

import contextlib
import shutil
import subprocess

import pytest

from support.nodes import until
from support.postgres import free_port

PROXY_NAME = "jobs.test"

_FORWARDED = """proxy_set_header X-Real-IP $remote_addr;
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    proxy_set_header X-Forwarded-Proto $scheme;"""
# By prefix: what follows `proxy_pass URL`.
LOCATIONS = {
    "bare": "/;",
    "host": f"/; proxy_http_version 1.1; proxy_set_header Host $host; {_FORWARDED}",
    "deep/http-host": f"/; proxy_set_header Host $http_host; {_FORWARDED}",
    "forwarded-host": "/; proxy_set_header X-Forwarded-Host $http_host;",
    "api": "/; proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Prefix /api/;",
    "kept": "; proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Prefix /kept;",
    "kept-unnamed": ";",
}


@contextlib.contextmanager
def running_nginx(folder, upstream):
    if not (program := shutil.which("nginx", path="/usr/sbin:/usr/bin:/usr/local/bin")):
        pytest.skip("nginx is not installed (on Debian: apt install nginx-light)")
    port = free_port()
    paths = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    locations = "".join(
        f"location /{name}/ {{ proxy_pass {upstream}{rest} }}" for name, rest in LOCATIONS.items()
    )
    (folder / "conf").write_text(
        "daemon off; master_process off; pid pid; error_log stderr; events {}"
        f"http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port}; {locations} }} }}"
    )
    with subprocess.Popen([program, "-p", folder, "-c", "conf", "-e", "stderr"]) as process:
        try:
            until((folder / "pid").exists, "nginx")
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()
