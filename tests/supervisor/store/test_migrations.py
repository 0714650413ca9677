"""Schema versions: older stores are brought up to date, and newer ones refused."""

import contextlib
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psycopg
import pytest

from rota_protocol.errors import Refused
from rota_supervisor.store.interface import Migration
from rota_supervisor.store.postgres.schema import migrations as postgres_schema
from rota_supervisor.store.postgres.session import Session
from rota_supervisor.store.sqlite.file import schema as sqlite_schema
from support.stores import Driver, open_postgres, open_sqlite

ADD_COLUMN = "alter table runs add column colour text"
NEXT_VERSION = max(len(sqlite_schema.MIGRATIONS), len(postgres_schema.MIGRATIONS)) + 1


@pytest.fixture(params=["sqlite", "postgres"])
def versions(request, tmp_path):
    """A way to open the store with this code, and one to migrate it as a newer Rota would."""
    if request.param == "sqlite":

        def upgrade_sqlite(migration):
            db = sqlite3.connect(tmp_path / "rota.db", isolation_level=None)
            try:
                sqlite_schema.migrate(db, "the store", [*sqlite_schema.MIGRATIONS, migration])
            finally:
                db.close()

        return lambda: open_sqlite(tmp_path), upgrade_sqlite
    url = request.getfixturevalue("database_url")

    def upgrade_postgres(migration):
        db = Session(url, "rota", 60)
        db.connect()
        try:
            db.begin(60)
            postgres_schema.migrate(db, [*postgres_schema.MIGRATIONS, migration], own_node="node")
            db.script("commit")
        finally:
            db.close()

    return lambda: open_postgres(url), upgrade_postgres


def store_a_run(opener):
    db = Driver(opener())
    assert db.store.is_new
    (run_id,) = db.add(key="k")
    db.store.commit()
    db.store.close()
    return run_id


def assert_holds(opener, run_id):
    db = Driver(opener())
    assert not db.store.is_new
    assert [claim.id for claim in db.claim()] == [run_id]
    db.store.close()


def test_a_migration_that_vouches_for_older_code_leaves_it_working(versions):
    opener, upgrade = versions
    run_id = store_a_run(opener)
    upgrade(Migration(1, ADD_COLUMN))
    assert_holds(opener, run_id)


def test_a_newer_store_is_refused(versions):
    opener, upgrade = versions
    store_a_run(opener)
    upgrade(Migration(NEXT_VERSION, ADD_COLUMN))
    with pytest.raises(Refused, match="newer Rota"):
        opener()


def test_a_migration_that_fails_changes_nothing(versions):
    opener, upgrade = versions
    run_id = store_a_run(opener)
    with pytest.raises((sqlite3.Error, psycopg.Error)):
        upgrade(Migration(NEXT_VERSION, "delete from runs; select no_such_column from runs"))
    assert_holds(opener, run_id)


def test_nodes_that_start_at_once_make_the_schema_once(database_url):
    with ThreadPoolExecutor(6) as threads:
        stores = list(
            threads.map(lambda n: open_postgres(database_url, f"node{n}", 'my "Jobs" %s'), range(6))
        )
    assert sorted(store.is_new for store in stores) == [False] * 5 + [True]
    for store in stores:
        db = Driver(store)
        assert db.states(*db.add()) == ["ready"]
        store.close()


def test_a_schema_with_other_tables_is_refused(database_url):
    with psycopg.connect(database_url) as connection:
        connection.execute("create table jobs(id int)")
    with pytest.raises(Refused, match="not Rota's"):
        open_postgres(database_url, schema="public")


def test_a_store_is_migrated_only_with_room_and_gives_the_room_back(tmp_path, monkeypatch):
    path = tmp_path / "rota.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        sqlite_schema.migrate(db, "the store", sqlite_schema.MIGRATIONS[:1])
        db.execute("pragma journal_mode = wal")
    before = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3 * len(before)))
        with pytest.raises(Refused, match=r"must be migrated, which needs 9 MB free.*Nothing was changed"):
            open_sqlite(tmp_path)
    assert path.read_bytes() == before
    with contextlib.closing(open_sqlite(tmp_path)):
        assert (tmp_path / "rota.db-wal").stat().st_size == 0
