"""A to-do list in SQLite. It knows nothing of Rota: it only keeps `remind_at`."""

import argparse
import contextlib
import sqlite3
from datetime import UTC, datetime, timedelta
from pathlib import Path

FOLDER = Path(__file__).parent
DATABASE = FOLDER / "tasks.db"


def execute(statement: str, *values: object) -> None:
    with contextlib.closing(sqlite3.connect(DATABASE)) as db, db:
        db.execute(statement, values)


def create_table() -> None:
    execute("""create table if not exists tasks (
                   id integer primary key, owner text, title text, done integer default false, remind_at text)""")
    execute("create index if not exists tasks_due on tasks (remind_at)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("add")
    add.add_argument("owner")
    add.add_argument("title")
    add.add_argument("--in-minutes", type=float, default=0)
    commands.add_parser("done").add_argument("id", type=int)
    given = parser.parse_args()

    create_table()
    if given.command == "add":
        due = (datetime.now(UTC) + timedelta(minutes=given.in_minutes)).isoformat()
        execute("insert into tasks (owner, title, remind_at) values (?, ?, ?)", given.owner, given.title, due)
    else:
        execute("update tasks set done = true where id = ?", given.id)
