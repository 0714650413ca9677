"""A web process with no node in its home."""

import re

from support.django_sites import DjangoSite
from support.nodes import until

SCRIPT = """
import os
from django.contrib.auth.models import User
from django.db import InternalError, connection, transaction
from django.test import Client, override_settings
from django.test.utils import CaptureQueriesContext
from notes.jobs import read
from notes.models import Note
from rota.django import client

browser = Client(headers={"host": "127.0.0.1"})
browser.force_login(User.objects.get(username="staff"))
for url in (os.environ["STORE"], os.environ["GATEWAY"]):
    with override_settings(ROTA={"url": url, "token": "secret", "home": "empty"}):
        run = read.options(delay="1d").submit(Note.objects.create(text="from afar").id)
        assert browser.post(f"/ops/rota/api/runs/{run.id}/cancel").status_code == 200
        assert browser.post(f"/ops/rota/api/runs/{run.id}/retry").status_code == 200
        assert run.result(30) == "from afar"
        for page in ("", "ui/timeline", "ui/jobs", "ui/runs", "metrics", f"ui/runs/{run.id}"):
            assert (response := browser.get(f"/ops/rota/{page}")).status_code == 200, response.text
        assert "from afar" in response.text

with CaptureQueriesContext(connection) as queries:
    read.options(connection=connection, delay="1d").submit(1)
assert "submit_calls" not in str(queries.captured_queries)
try:
    with transaction.atomic():
        connection.cursor().execute("set transaction read only")
        read.options(connection=connection).submit(1)
except InternalError as error:
    assert "read-only" in str(error)
else:
    raise AssertionError("it was stored")

for is_kept in (False, True):
    with transaction.atomic():
        read.options(connection=connection, key="atomic").submit(Note.objects.create(text=str(is_kept)).id)
        transaction.set_rollback(not is_kept)
assert [client().run(run.id).result(30) for run in client().runs(key="atomic")] == ["True"]
"""


def test_submits_and_the_dashboard_work_over_postgresql_and_http(site, tmp_path):
    other, store = DjangoSite(tmp_path, site.postgres), f"{site.postgres.url()}?schema=jobs"
    with (other.folder / "conf/settings.py").open("a") as file:
        file.write("ROTA = {'token': 'secret'}")
    other.env["ROTA_URL"] = store
    pools = "[pools.default]\nmin = 1\n[pools.shared]\nmin = 0\n"
    (other.folder / "rota.toml").write_text(f'{pools}[web]\nlisten = "127.0.0.1:0"')
    try:
        assert "jobs" in other.start().status().store
        gateway = until(lambda: re.search(r"dashboard is at (\S+) ", other.log))[1]
        other.manage("shell", "-c", SCRIPT, env=other.env | {"STORE": store, "GATEWAY": f"{gateway}api"})
    finally:
        other.close()
