"""What the core needs of the files that workers and services write. Whoever drives the core reads them."""

from __future__ import annotations

from typing import Protocol

from rota_protocol.journal.contents import Executing, Reading
from rota_protocol.messages.services import ServiceOutput
from rota_protocol.messages.work import Stop
from rota_protocol.values.output import Output


class Journal(Protocol):
    """A worker's record of the runs that it has started and finished."""

    is_damaged: bool

    @property
    def horizon(self) -> int:
        """The highest seq that has been started or revoked."""

    @property
    def needs_recycling(self) -> bool: ...

    def read(self, revoke_through: int = 0) -> Reading:
        """No run up to that seq can start afterwards."""

    def executing(self) -> dict[int, Executing]: ...

    def ask_stop(self, seq: int, lane: int, why: Stop, now: float) -> None: ...

    def ask_wind_up(self, seq: int, lane: int) -> None: ...

    def note_lease(self, start_by: float, exclusive_through: int) -> None: ...

    def set_draining(self) -> None: ...

    def close(self) -> None: ...


class WorkFiles(Protocol):
    # The node's home, to show in its status.
    home: str

    def open_journal(self, worker: str) -> Journal | None:
        """None if it is missing, damaged, or of another boot."""

    def read_output(self, worker: str, seq: int) -> Output: ...

    def read_service_output(self, name: str, cursor: str | None, tail: int | None) -> ServiceOutput: ...

    def remove_output(self, worker: str, seq: int) -> None: ...

    def remove_all(self, worker: str) -> None: ...
