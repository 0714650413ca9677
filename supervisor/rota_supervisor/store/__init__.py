"""Where runs and jobs are kept. `interface` is all that the core knows of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rota_protocol.home import Home
    from rota_supervisor.config import Config
    from rota_supervisor.store.interface import Store


def open_store(home: Home, config: Config, pulse: Callable[[], None]) -> Store:
    """`pulse` is called during long operations, so that the supervisor does not take them for a hang."""
    from rota_supervisor.store.sqlite.store import SqliteStore

    return SqliteStore(home.store, pulse)
