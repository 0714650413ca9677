"""`rota.ReminderTable`, on both databases."""

import sqlite3
import time
from datetime import UTC, datetime, timedelta, timezone
from types import SimpleNamespace

import psycopg
import pytest

import rota
from support.nodes import until

RETRY = timedelta(minutes=1)


class Database:
    def __init__(self, location, connection):
        self.location, self.execute = location, connection.execute
        self.execute("create table tasks (id integer primary key, title text, remind_at timestamptz)")

    def add(self, row_id, in_s, title="task"):
        self.execute(f"insert into tasks (id, title) values ({row_id}, '{title}')")
        self.set(row_id, in_s)

    def set(self, row_id, in_s):
        due = "null" if in_s is None else f"'{datetime.now(UTC) + timedelta(seconds=in_s)}'"
        self.execute(f"update tasks set remind_at = {due} where id = {row_id}")

    def minutes_left(self, row_id):
        (due,) = self.execute(f"select remind_at from tasks where id = {row_id}").fetchone()
        return due and round((datetime.fromisoformat(str(due)).timestamp() - time.time()) / 60)


@pytest.fixture
def lite(tmp_path):
    path = tmp_path / "my tasks #1?.db"
    connection = sqlite3.connect(path, timeout=30, isolation_level=None)
    yield Database(str(path), connection)
    connection.close()


@pytest.fixture
def pg(database_url):
    with psycopg.connect(database_url, autocommit=True) as connection:
        yield Database(database_url, connection)


@pytest.fixture(params=["lite", "pg"])
def db(request):
    return request.getfixturevalue(request.param)


def claim_all(table):
    return [row["id"] for row in iter(lambda: table.get_next(RETRY), None)]


def test_due_rows_are_claimed_once_most_overdue_first(db):
    for row_id, in_s in enumerate([-10, -20, 600, None]):
        db.add(row_id, in_s)
    db.add(4, -30, "100% done")
    table = rota.ReminderTable(db.location, "tasks", where="title not like '%done' or false -- finished")
    assert claim_all(table) == [1, 0]
    assert [db.minutes_left(row_id) for row_id in range(4)] == [1, 1, 10, None]


@pytest.mark.parametrize(("every", "minutes"), [(None, None), ("2h", 120)])
@pytest.mark.parametrize("deserialize", [dict, SimpleNamespace])
def test_bump_clears_or_moves_the_time(db, every, minutes, deserialize):
    db.add(1, -1)
    table = rota.ReminderTable(db.location, "tasks", every=every)
    table.bump(deserialize(**table.get_next(RETRY)))
    assert db.minutes_left(1) == minutes


@pytest.mark.parametrize(("in_s", "minutes"), [(None, None), (600, 10), (-5, 120), (59, 120)])
def test_bump_keeps_a_snooze_but_not_a_lapsed_or_later_claim(db, in_s, minutes):
    db.add(1, -1)
    table = rota.ReminderTable(db.location, "tasks", every="2h")
    row = table.get_next(RETRY)
    db.set(1, in_s)
    table.bump(row)
    assert db.minutes_left(1) == minutes


def test_names_and_ids_stay_text(db):
    db.execute('create table "order" ("my ""id`" text, "when%s {x}" timestamptz)')
    db.execute("""insert into "order" values ('o''; drop table tasks; --', '2001-01-01 00:00:00')""")
    table = rota.ReminderTable(db.location, "order", id='my "id`', due="when%s {x}")
    table.bump(table.get_next(RETRY))
    assert db.execute('select * from "order"').fetchall() == [("o'; drop table tasks; --", None)]


def test_a_misspelt_column_or_an_id_that_is_not_unique_changes_nothing(db):
    db.add(1, -1)
    db.add(2, 600)
    with pytest.raises((sqlite3.Error, psycopg.Error), match="remind_on"):
        rota.ReminderTable(db.location, "tasks", due="remind_on").get_next(RETRY)
    with pytest.raises(rota.Refused, match="must name one row"):
        rota.ReminderTable(db.location, "tasks", id="title").get_next(RETRY)
    assert db.minutes_left(2) == 10


def test_postgres_passes_over_a_locked_row(pg):
    pg.add(1, -20)
    pg.add(2, -10)
    with psycopg.connect(pg.location) as other:
        other.execute("update tasks set title = 'being edited' where id = 1")
        assert claim_all(rota.ReminderTable(pg.location, "public.tasks")) == [2]


def test_postgres_refuses_a_column_that_a_claim_cannot_move(pg):
    pg.execute("create table days as select 1 as id, date '2001-01-01' as remind_at")
    with pytest.raises(rota.Refused, match="too coarse"):
        rota.ReminderTable(pg.location, "days").get_next(timedelta(milliseconds=1))


@pytest.mark.parametrize(
    "form",
    [
        lambda moment: f"{moment:%F %T}",
        lambda moment: f"{moment:%FT%TZ}",
        lambda moment: moment.astimezone(timezone(timedelta(hours=14))).isoformat(),
        lambda moment: moment.astimezone(timezone(timedelta(hours=-11))).isoformat(" "),
        lambda moment: int(moment.timestamp()),
        lambda moment: int(moment.timestamp()) + 0.5,
    ],
)
def test_sqlite_times_are_read_and_kept_in_their_form(lite, form):
    past, future = (form(datetime.now(UTC) + timedelta(minutes=minutes)) for minutes in (-10, 10))
    lite.execute("insert into tasks values (1, '', ?), (2, '', ?)", (past, future))
    assert claim_all(rota.ReminderTable(lite.location, "tasks")) == [1]
    (claimed,) = lite.execute("select remind_at from tasks where id = 1").fetchone()
    assert type(claimed) is type(past)
    if isinstance(past, str):
        assert claimed[10] == past[10]
        past, claimed, future = map(datetime.fromisoformat, (past, claimed, future))
    assert past < claimed < future


@pytest.mark.parametrize("value", ["01/04/2027", "tomorrow", 1_700_000_000_000, b"\0"])
def test_sqlite_names_a_time_that_it_cannot_read_once_the_rest_are_claimed(lite, value):
    lite.add(1, -1)
    lite.execute("insert into tasks values (7, '', ?)", (value,))
    table = rota.ReminderTable(lite.location, "tasks")
    assert table.get_next(RETRY)["id"] == 1
    with pytest.raises(rota.Refused, match="remind_at of tasks 7 is"):
        table.get_next(RETRY)


def test_a_wrong_database_is_named_and_not_created(tmp_path):
    with pytest.raises(FileNotFoundError, match="typo"):
        rota.ReminderTable(tmp_path / "typo.db", "tasks").get_next(RETRY)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(rota.Refused, match="path of a SQLite file"):
        rota.ReminderTable("sqlite:///tasks.db", "tasks")


def test_two_nodes_on_one_table_send_each_reminder_once(db, projects):
    code = f"""
    def remind(row):
        mark(row["id"])
        await_gate("open")

    table = rota.ReminderTable({db.location!r}, "tasks")
    app.reminders("overdue", get_next=table.get_next, bump=table.bump, remind=remind, retry="1h", concurrency=2)
    """
    for row_id in range(100):
        db.add(row_id, -1)
    nodes = [projects(name) for name in ("one", "two")]
    clients = [node.serve(code) for node in nodes]
    until(lambda: all(len(node.marks) == 2 for node in nodes), "all four loops to hold a row")
    for node in nodes:
        node.open_gate("open")
    until(lambda: all(len(client.runs("succeeded")) >= 2 for client in clients), "the loops to end", 90)
    assert sorted(int(mark) for node in nodes for mark in node.marks) == list(range(100))
    assert db.execute("select count(remind_at) from tasks").fetchone() == (0,)
