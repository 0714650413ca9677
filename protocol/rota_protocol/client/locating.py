"""Which transport leads to the nodes that a URL or a home names. Clients of one place share it, and its connections."""

from __future__ import annotations

import functools
import os
import re
import time
from pathlib import Path
from urllib.parse import unquote

from rota_protocol.client.channels import Channel
from rota_protocol.client.transport import Transport
from rota_protocol.errors import Refused, Unavailable
from rota_protocol.messages.requests import Request
from rota_protocol.system import store_settings
from rota_protocol.system.home import CONFIG_NAME, Home, find_config

_TRUST_LOCK_S = 0.2


def by_url(url: str, token: str | None = None) -> Transport:
    if isinstance(url, str) and (found := database_in(url)):
        return _database(*found)
    if isinstance(url, str) and url.strip().lower().startswith(("http://", "https://")):
        return _gateway(url.strip(), token or os.environ.get("ROTA_TOKEN"))
    raise Refused("url must begin with postgresql://, https:// or http://")


def database_in(url: str) -> tuple[str, str | None] | None:
    """The URL as libpq takes it, and the schema that it names. None if it is not PostgreSQL's."""
    scheme, _, rest = url.strip().partition("://")
    # SQLAlchemy's URLs name their driver, as in postgresql+asyncpg.
    if scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):
        return None
    place, _, query = rest.partition("?")
    named = re.search(r"(?:^|&)schema=([^&]*)", query)
    query = (query.replace(named[0], "") if named else query).strip("&")
    return f"postgresql://{place}{'?' if query else ''}{query}", named and unquote(named[1])


def by_socket(path: Path) -> Transport:
    from rota_protocol.client.ipc import transport_to

    return transport_to(path)


def by_home(home: Home, config: Path | None) -> Transport:
    database, schema = store_settings.read(config)
    return _home_or_database(home.path, database, schema) if database else by_socket(home.socket)


def by_named_home(given: str) -> Transport:
    """It may be another project's, so the config that is found from the working folder says nothing about it."""
    home = Home(given)
    config = Path(os.path.abspath(os.path.expanduser(given))).with_name(CONFIG_NAME)
    if home.store.exists():
        return by_socket(home.socket)
    return by_home(home, config if os.path.basename(os.path.normpath(given)) == ".rota" else None)


def by_environment(folder: str | None, token: str | None = None) -> Transport:
    """`folder` is the project's, and stands in for the working folder."""
    # A program that a node started calls that node.
    if (url := os.environ.get("ROTA_URL")) and "ROTA_CALLER" not in os.environ:
        return by_url(url, token)
    if shared := os.environ.get("ROTA_SOCKET"):
        return by_socket(Path(shared).absolute())
    try:
        config = Path(folder, CONFIG_NAME) if folder else find_config()
    except Refused:
        config = None  # the working folder is gone, and ROTA_HOME may still name the home
    return by_home(Home.find(None, config), config)


@functools.cache
def _database(url: str, schema: str | None) -> Transport:
    try:
        from rota_protocol.client.postgres.transport import PostgresTransport
    except ModuleNotFoundError as error:
        raise Refused(f"a client of PostgreSQL needs Rota's `postgres` extra: {error}") from None
    return PostgresTransport(url, schema)


@functools.cache
def _gateway(url: str, token: str | None) -> Transport:
    from rota_protocol.client.http import HttpTransport

    return HttpTransport(url, token)


class HomeOrDatabase:
    """Calls the node in the home while there is one, and otherwise the database that it shares with the others."""

    def __init__(self, home: Path, database: str, schema: str | None) -> None:
        self._home = Home(home)
        self._url = database
        self.schema = schema
        self._used: set[Transport] = set()
        self._held_until = 0.0

    def _choose(self) -> Transport:
        if time.monotonic() >= self._held_until and self._home.is_held():
            self._held_until = time.monotonic() + _TRUST_LOCK_S
        is_held = time.monotonic() < self._held_until
        chosen = by_socket(self._home.socket) if is_held else _database(self._url, self.schema)
        self._used.add(chosen)
        return chosen

    def _instead_of(self, failed: Transport, error: Unavailable) -> Transport:
        """The node may have stopped during the call."""
        if error.maybe_stored or (chosen := self._choose()) is failed:
            raise error
        return chosen

    def call(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes:
        chosen, began = self._choose(), time.monotonic()
        try:
            return chosen.call(request, timeout_s, wait_s, channel)
        except Unavailable as error:
            chosen = self._instead_of(chosen, error)
        return chosen.call(request, timeout_s, _left_s(wait_s, began), _again(channel))

    async def call_async(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes:
        chosen, began = self._choose(), time.monotonic()
        try:
            return await chosen.call_async(request, timeout_s, wait_s, channel)
        except Unavailable as error:
            chosen = self._instead_of(chosen, error)
        return await chosen.call_async(request, timeout_s, _left_s(wait_s, began), _again(channel))

    def close(self) -> None:
        for transport in list(self._used):
            transport.close()


_home_or_database = functools.cache(HomeOrDatabase)


def _left_s(wait_s: float | None, began: float) -> float | None:
    return wait_s and max(0.0, wait_s - (time.monotonic() - began))


def _again(channel: Channel | None) -> Channel | None:
    return channel and Channel(channel.id, channel.seq - 1)
