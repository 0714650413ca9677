"""Our libpq keywords give way to the user's, wherever those are set."""

import os

import pytest

from rota_protocol.system.database_url import connection_defaults

URL = "postgresql://me@db/app"
WRITABLE = {"target_session_attrs": "read-write"}
SERVICES = """
# target_session_attrs=standby
[other]
application_name=other
[app]
  target_session_attrs=any
# application_name=old
[slow]
connect_timeout=40
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for variable in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("HOME", str(tmp_path))


def test_ours_apply_where_the_user_set_nothing():
    assert connection_defaults(URL, connect_timeout="3") == WRITABLE | {"connect_timeout": "3"}


def test_the_url_and_the_environment_win(monkeypatch):
    assert connection_defaults(f"{URL}?connect_timeout=9", connect_timeout="3") == WRITABLE
    assert connection_defaults("host=db target_session_attrs=any") == {}
    monkeypatch.setenv("PGTARGETSESSIONATTRS", "any")
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "9")
    assert connection_defaults(URL, connect_timeout="3") == {}


@pytest.mark.parametrize("file", [".pg_service.conf", "named", "etc/pg_service.conf"])
def test_a_service_wins(tmp_path, monkeypatch, file):
    (tmp_path / "etc").mkdir()
    (tmp_path / file).write_text(SERVICES)
    monkeypatch.setenv("PGSYSCONFDIR", str(tmp_path / "etc"))
    if file == "named":
        monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / file))
    assert connection_defaults(f"{URL}?service=app", application_name="rota") == {"application_name": "rota"}
    monkeypatch.setenv("PGSERVICE", "slow")
    assert connection_defaults(URL, connect_timeout="3") == WRITABLE | {"connect_timeout": "40"}
