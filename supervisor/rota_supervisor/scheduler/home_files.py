"""The journals and output files in a node's home, as the core's `WorkFiles`."""

from __future__ import annotations

import contextlib
from pathlib import Path

from rota_protocol.errors import Refused
from rota_protocol.journal.reader import Journal
from rota_protocol.journal.spool import read_spool
from rota_protocol.messages.services import ServiceOutput
from rota_protocol.system.home import Home
from rota_protocol.values.output import Output
from rota_supervisor import service_logs


class HomeFiles:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.home = str(home.path)

    def open_journal(self, worker: str) -> Journal | None:
        return Journal.find(self._home.journal(worker))

    def read_output(self, worker: str, seq: int) -> Output:
        return read_spool(self._home.spool(worker, seq))

    def read_service_output(self, name: str, cursor: str | None, tail: int | None) -> ServiceOutput:
        try:
            return service_logs.read(self._home.logs, name, cursor, tail)
        except OSError as error:
            raise Refused(f"cannot read the output of the service {name}: {error.strerror}") from None

    def remove_output(self, worker: str, seq: int) -> None:
        _remove(self._home.spool(worker, seq))

    def remove_all(self, worker: str) -> None:
        for path in self._home.work.glob(f"{worker}.*"):
            _remove(path)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):  # a job can put anything in the file's place
        path.unlink()
