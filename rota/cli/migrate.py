"""`rota migrate`."""

from __future__ import annotations

import importlib.util

import click

from rota.cli import common
from rota_protocol.errors import Refused
from rota_protocol.values.text import counted


@common.command()
@click.option("--to", "url", metavar="URL", required=True, help="The PostgreSQL database.")
def migrate(url: str, as_json: bool) -> None:
    """Move a stopped node's SQLite store into PostgreSQL."""
    if importlib.util.find_spec("psycopg") is None:
        raise Refused(
            "this needs Rota's `postgres` extra: install rota[postgres] from where you installed Rota"
        )
    from rota_supervisor.store.move_to_postgres import move_to_postgres

    schema = common.config_source().read_into_environment().schema
    moved = move_to_postgres(common.find_home(), url, schema)
    common.report(
        as_json,
        moved._asdict(),
        f"moved {counted(moved.runs, 'run')} and {counted(moved.jobs, 'job')} to {moved.location}\n"
        "Set `database` in rota.toml, or ROTA_DATABASE, and start the node.",
    )
