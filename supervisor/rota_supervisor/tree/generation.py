"""One version of the code and config, from the reload that read it to the one that supersedes it."""

from __future__ import annotations

import importlib.util
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw

from rota_protocol.errors import Refused
from rota_protocol.work import ONE_OFF_JOB, Function
from rota_supervisor import specs
from rota_supervisor.config import Config

# The node's sockets and store are opened once, so a reload cannot change these.
_FIXED_FOR_LIFE = ("database", "schema", "lease", "socket", "socket_group")


@dataclass(eq=False)
class Generation:
    number: int
    config: Config
    # The catalogue of its newest worker.
    functions: Raw = field(default_factory=lambda: Raw(msgspec.msgpack.encode([])))
    is_checked: bool = False
    is_serving: bool = False
    error: str | None = None
    wanted: dict[str, int] = field(init=False)

    def __post_init__(self) -> None:
        self.wanted = {name: pool.min for name, pool in self.config.pools.items()}

    def check(self, functions: Raw) -> None:
        """Raises Refused if a worker's jobs do not fit the config."""
        if not self.is_checked or functions != self.functions:
            specs.resolve(self.config, msgspec.msgpack.decode(functions, type=list[Function]), ONE_OFF_JOB)
            self.functions, self.is_checked = functions, True


def check_extras(config: Config) -> None:
    needs = [("web", "uvicorn", config.web), ("web", "fastapi", config.web)]
    for extra, module, is_used in (*needs, ("postgres", "psycopg", config.database or config.job_table)):
        if is_used and importlib.util.find_spec(module) is None:
            raise Refused(
                f"this config needs Rota's `{extra}` extra: install rota[{extra}] from where you installed Rota"
            )


def check_succession(old: Config, new: Config) -> None:
    changed = [name for name in _FIXED_FOR_LIFE if getattr(old, name) != getattr(new, name)]
    if (old.web and old.web.listen) != (new.web and new.web.listen):
        changed.append("[web] listen")
    if old.job_table and not new.job_table:  # nobody would write the outcomes of the rows that are running
        raise Refused("[job_table] cannot be removed while the node runs; stop it and start it again")
    if changed:
        raise Refused(
            f"{' and '.join(changed)} cannot change while the node runs; stop it and start it again"
        )
