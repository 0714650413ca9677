"""Telling the supervisor, and so the log and `rota status`, what is wrong."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Hashable

import psycopg

from rota_protocol.errors import Error
from rota_protocol.system.database_url import READ_ONLY, is_read_only
from rota_supervisor.messages import Health

# What the database, the node or the disk may do at any moment. Each is reported, and the step is tried again.
RETRIED_ERRORS = (psycopg.Error, Error, sqlite3.Error)


def describe(error: Exception) -> str:
    if isinstance(error, psycopg.Error):
        if is_read_only(error):
            return f"PostgreSQL: {READ_ONLY}"
        # The details of a server's error may quote a whole row.
        return f"PostgreSQL: {error.diag.message_primary or str(error).partition(chr(10))[0]}"
    return f"cannot keep a receipt: {error}" if isinstance(error, sqlite3.Error) else str(error)


class Report:
    def __init__(self, send: Callable[[Health], None]) -> None:
        self._send = send
        self._problems: dict[Hashable, str] = {}
        self._notes: dict[Hashable, list[str]] = {}
        self._sent: Health | None = None

    def started(self) -> None:
        """Sends a first report, without which the supervisor does not count the node as ready."""
        self._publish()

    def problem(self, source: Hashable, text: str | None) -> None:
        """Each source has one problem at a time, or none. The oldest is shown."""
        if text is None:
            self._problems.pop(source, None)
        else:
            self._problems[source] = text
        self._publish()

    def notes(self, source: Hashable, notes: list[str]) -> None:
        self._notes[source] = notes
        self._publish()

    def _publish(self) -> None:
        notes = [note for notes in self._notes.values() for note in notes]
        health = Health(next(iter(self._problems.values()), None), notes)
        if health != self._sent:
            self._sent = health
            self._send(health)
