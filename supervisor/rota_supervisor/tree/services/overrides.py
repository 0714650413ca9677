"""What `rota service stop` and `scale` have set. It is kept in the home, as services must not depend on the store."""

from __future__ import annotations

import os

import msgspec
from msgspec import Struct

from rota_protocol.system.home import Home
from rota_supervisor.tree.children.child_processes import log


class Override(Struct, frozen=True, omit_defaults=True):
    is_stopped: bool = False
    count: int | None = None
    # The config's count when `count` was set. Once that is edited, the edit is the later word.
    instead_of: int | None = None

    def against(self, configured: int) -> Override:
        return self if self.instead_of == configured else Override(self.is_stopped)

    def count_for(self, configured: int) -> int:
        return 0 if self.is_stopped else configured if self.count is None else self.count

    @property
    def note(self) -> str | None:
        if self.is_stopped:
            return "stopped by `rota service stop`"
        return (
            None if self.count is None else f"scaled to {self.count}, where the config has {self.instead_of}"
        )


def read(home: Home) -> dict[str, Override]:
    try:
        return msgspec.json.decode(home.service_overrides.read_bytes(), type=dict[str, Override])
    except FileNotFoundError:
        return {}
    except (OSError, msgspec.DecodeError) as error:
        log.error("cannot read %s, so services run as the config says: %s", home.service_overrides, error)
        return {}


def write(home: Home, overrides: dict[str, Override]) -> None:
    """Raises OSError."""
    draft = home.service_overrides.with_suffix(".new")
    with draft.open("wb") as file:
        file.write(msgspec.json.encode({name: one for name, one in overrides.items() if one != Override()}))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(home.service_overrides)
