"""One version of the code and config, from the reload that read it to the one that supersedes it."""

from __future__ import annotations

import importlib.util
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw, Struct

from rota_protocol.errors import Refused
from rota_protocol.messages.work import ONE_OFF_JOB, Function
from rota_protocol.values import times
from rota_supervisor.config import specs, toml_file, warnings
from rota_supervisor.config.settings import Config, Pool
from rota_supervisor.store.sqlite.file.library import check_library
from rota_supervisor.tree.deploy.installation import Installation

# The node's sockets and store are opened once, so a reload cannot change these.
_NOT_RELOADABLE = ("database", "schema", "lease", "socket", "socket_group")


class GenerationState(Struct):
    config: Config
    installation: Installation | None
    functions: bytes
    is_serving: bool
    worker_bytes: int
    wanted: dict[str, int]


@dataclass(eq=False)
class Generation:
    number: int
    config: Config
    # What its workers run on. None stands for the supervisor's own.
    installation: Installation | None = None
    # The catalog of its newest worker.
    functions: Raw = field(default_factory=lambda: Raw(msgspec.msgpack.encode([])))
    is_checked: bool = False
    is_serving: bool = False
    error: str | None = None
    # The memory that a worker takes once it has loaded the app.
    worker_bytes: int = 0
    wanted: dict[str, int] = field(init=False)
    needed: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.wanted = {name: pool.min for name, pool in self.config.pools.items()}

    def state(self) -> GenerationState:
        functions = bytes(self.functions)
        return GenerationState(
            self.config, self.installation, functions, self.is_serving, self.worker_bytes, self.wanted
        )

    @classmethod
    def resume(cls, number: int, state: GenerationState) -> Generation:
        generation = cls(
            number, state.config, state.installation, Raw(state.functions), True, state.is_serving
        )
        generation.worker_bytes = state.worker_bytes
        generation.wanted = state.wanted
        return generation

    def check(self, functions: Raw) -> None:
        """Raises Refused if a worker's jobs do not fit the config."""
        if not self.is_checked or functions != self.functions:
            declared = msgspec.msgpack.decode(functions, type=list[Function])
            if not self.is_checked:
                self._make_pools(declared)
            jobs = specs.resolve(self.config, declared, ONE_OFF_JOB)
            self.warnings = [
                *warnings.about_jobs(declared, jobs),
                *warnings.about_limits(specs.with_limits_of(self.config, declared), jobs),
            ]
            self.functions = functions
            self.is_checked = True

    def _make_pools(self, functions: list[Function]) -> None:
        names = {function.options.get("pool") or "default" for function in functions if function.makes_pool}
        default = Pool(min=1, max=toml_file.default_pool_max())
        if made := dict.fromkeys(sorted(names - self.config.pools.keys()), default):
            self.config = msgspec.structs.replace(self.config, pools=self.config.pools | made)
            self.wanted = self.wanted | {name: pool.min for name, pool in made.items()}


def check_machine(config: Config) -> None:
    """Refuses at the start what would otherwise fail later, and obscurely."""
    if config.database:
        times.zone(config.timezone)  # the other nodes are told it by name
    else:
        check_library()
    needs = [("web", "uvicorn", config.web), ("web", "fastapi", config.web)]
    for extra, module, is_used in (*needs, ("postgres", "psycopg", config.database or config.job_table)):
        if is_used and importlib.util.find_spec(module) is None:
            raise Refused(
                f"this config needs Rota's `{extra}` extra: install rota[{extra}] from where you installed Rota"
            )


def check_reloadable(old: Config, new: Config) -> None:
    changed = [name for name in _NOT_RELOADABLE if getattr(old, name) != getattr(new, name)]
    if (old.web and old.web.listen) != (new.web and new.web.listen):
        changed.append("[web] listen")
    if old.job_table and not new.job_table:  # nobody would write the outcomes of the rows that are running
        raise Refused("[job_table] cannot be removed while the node runs; stop it and start it again")
    if changed:
        raise Refused(
            f"{' and '.join(changed)} cannot change while the node runs; stop it and start it again"
        )
