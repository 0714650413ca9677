"""Telling the catalog which functions the node's workers have.

A replacement imports what is on disk, so the workers of one generation may differ. The node has what any of them has.
"""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from rota_protocol.messages.work import Function
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.workers.worker import Functions


class DeclaredFunctions:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._decoded: dict[bytes, Functions] = {}
        self._declared: list[Functions] | None = None
        # These are declared even while no worker is alive.
        self.newest: Functions = {}

    def begin_generation(self, encoded: msgspec.Raw) -> None:
        self._decoded.clear()
        self._declared = None
        self.newest = self.decode(encoded)

    def decode(self, encoded: msgspec.Raw) -> Functions:
        """Workers that have the same functions share one object."""
        data = bytes(encoded)
        if data not in self._decoded:
            self._decoded[data] = {f.name: f for f in msgspec.msgpack.decode(data, type=list[Function])}
        return self._decoded[data]

    def declare(self, of_living_workers: Iterable[Functions]) -> None:
        newest_first = reversed([*of_living_workers, self.newest])
        versions = list({id(functions): functions for functions in newest_first}.values())
        if versions != self._declared:
            self._declared = versions
            merged = {name: one for functions in reversed(versions) for name, one in functions.items()}
            self._catalog.declare(merged.values())
