"""Which jobs there are: those that this node can run, and those that the store knows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

import msgspec

from rota_protocol.errors import Refused
from rota_protocol.jobs.limits import LimitRule
from rota_protocol.jobs.options import Layer, Options, stack
from rota_protocol.jobs.submit_checks import unknown_job
from rota_protocol.messages.work import Function
from rota_protocol.values import times
from rota_supervisor.config import specs
from rota_supervisor.config.job_kinds import (
    JobKind,
    kind_by_name,
    one_off_name,
    subject_of,
)
from rota_supervisor.config.settings import Config
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context, log
from rota_supervisor.store.job_records import JobRow

_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_decode_spec = msgspec.msgpack.Decoder(JobSpec).decode
_DEFAULT_OPTIONS = Options()
# In a cluster a node declares its default options as if they were a job, so that the nodes agree on one set.
_DEFAULTS = "rota.defaults"
# Likewise each of its limits, under this and the limit's name.
_LIMIT = "rota.limit:"


class Catalog:
    """On one machine `local` and `present` are the same. In a cluster, `present` has every node's jobs."""

    def __init__(self, context: Context) -> None:
        self._context = context
        cluster = context.store.cluster
        self.one_off_name = one_off_name(cluster.name if cluster else None)
        # The config under which jobs are added: in a cluster it has the defaults that all nodes go by.
        self._common = context.config
        # Whether this node's version of each of its jobs is the one in force on all nodes.
        self._is_uniform = True
        self._own: dict[str, JobSpec] | None = None
        self._own_limits: dict[str, Layer] = {}
        self._declared: dict[str, JobSpec] = {}
        self._added: dict[str, Layer] = {}
        self._rows: dict[str, JobRow] = {}
        self._has_long_list: set[str] = set()
        # The jobs that some added job has, or once had, as its `method`.
        self._methods: set[str] = set()
        self.local: dict[str, JobSpec] = {}
        self.present: dict[str, JobSpec] = {}
        # As they are in force on all nodes.
        self.limits: dict[str, LimitRule] = {}
        # Every job that was ever in the catalog, as it was last seen.
        self.known: dict[str, JobSpec] = {}
        # The key template that a job had until this turn, where it has changed.
        self.former_keys: dict[str, str | None] = {}
        self.is_stale = True
        # It has changes that the turn has not committed yet, and must be read again if the turn fails.
        self.is_uncommitted = False

    def declare(self, functions: Iterable[Function]) -> None:
        functions = list(functions)
        try:
            self._own = specs.resolve(self._config(), functions, self.one_off_name)
            self._own_limits = specs.with_limits_of(self._context.config, functions).limits
        except Refused as error:
            log.error("keeping the jobs as they were: %s", error)
        self.is_stale = True

    def _config(self) -> Config:
        """Another node may work out our schedules, so in a cluster they name their zone."""
        config = self._context.config
        if self._context.store.cluster is None:
            return config
        zone = config.timezone or str(times.zone(None))
        return msgspec.structs.replace(config, defaults=stack({"timezone": zone}, config.defaults))

    def sync(self) -> list[str]:
        """Brings the store in line with the code. Returns the jobs that changed."""
        jobs = self._context.store.jobs
        self.is_stale = False
        self.is_uncommitted = True
        own = {name: _encode(spec) for name, spec in (self._own or {}).items()}
        self._common = self._config()
        declared = {} if self._own is None else self._declare(own)
        self.limits = msgspec.convert(self._common.limits, dict[str, LimitRule])
        self._rows = {row.name: row for row in jobs.rows()}
        self._added = {
            name: msgspec.msgpack.decode(row.added) for name, row in self._rows.items() if row.added
        }
        self._methods = {layer.get("method", "") for layer in self._added.values()}
        if self._own is None:  # nothing is loaded yet, so go by what was stored
            self.known = {name: _decode_spec(row.spec) for name, row in self._rows.items() if row.spec}
            self.present = {name: spec for name, spec in self.known.items() if self._rows[name].present}
            return []
        self._declared = {
            name: self._own[name] if data == own.get(name) else _decode_spec(data)
            for name, data in declared.items()
        }
        self.present = self._with_added(self._declared)
        self._is_uniform = all(declared.get(name) == data for name, data in own.items())
        self.local = self.present.copy() if declared == own else self._with_added(self._own)
        self.known = {
            name: _decode_spec(row.spec)
            for name, row in self._rows.items()
            if row.spec and name not in self.present
        } | self.present
        return [name for name in list(self.known) if self._save(name)]

    def _declare(self, own: dict[str, bytes]) -> dict[str, bytes]:
        store = self._context.store
        shared = {_LIMIT + name: _encode(settings) for name, settings in self._own_limits.items()}
        declared = store.jobs.declare(own | shared | {_DEFAULTS: _encode(self._common.defaults)})
        defaults = msgspec.msgpack.decode(declared.pop(_DEFAULTS))
        names = [name for name in declared if name.startswith(_LIMIT)]
        limits = {name.removeprefix(_LIMIT): msgspec.msgpack.decode(declared.pop(name)) for name in names}
        self._common = msgspec.structs.replace(self._common, defaults=defaults, limits=limits)
        return declared

    def _with_added(self, declared: dict[str, JobSpec]) -> dict[str, JobSpec]:
        found = declared.copy()
        derived: set[str] = set()

        def lookup(name: str) -> JobSpec | None:
            if name in self._added and name not in derived:
                derived.add(name)
                # One that no longer fits the code is kept, and comes back when it does.
                with contextlib.suppress(Refused):
                    found[name] = specs.derive(name, self._added[name], self._common, lookup, ())
            return found.get(name)

        for name in self._added:
            lookup(name)
        return found

    def _save(self, name: str) -> bool:
        spec = self.known.get(name)
        added = self._added.get(name)
        stored = self._rows.get(name)
        encoded = _encode(spec) if spec else None
        if spec and stored and stored.spec and stored.spec != encoded:
            before = _decode_spec(stored.spec)
            if _encode(before) == encoded:
                encoded = stored.spec  # a newer Rota stored more of it than this one knows
            elif before.layer.get("key") != spec.layer.get("key"):
                self.former_keys.setdefault(name, before.layer.get("key"))
        row = JobRow(name, encoded, None if added is None else _encode(added), name in self.present)
        if row == stored:
            return False
        self._context.store.jobs.save(row)
        self._rows[name] = row
        return True

    def add(self, name: str, layer: Layer) -> None:
        """Raises Refused, having changed nothing, if the job does not fit."""
        config = self._common

        def lookup(other: str) -> JobSpec | None:
            return self._declared.get(name) if other == name else self.present.get(other)

        method = layer.get("method")
        while method in self._added and method not in self._declared:
            if method == name:
                raise Refused(f"job {name!r} would be its own method")
            method = self._added[method].get("method")
        spec = specs.derive(name, layer, config, lookup, self.names())
        specs.check_references(spec, config, self.present)
        is_ours = layer.get("command") or (layer.get("method") or name) in self.local
        self.is_stale |= self._affects_others(name) or not (self._is_uniform and is_ours)
        self.is_stale |= _is_limited(spec) or _is_limited(self.known.get(name))
        self.is_uncommitted = True
        self._added[name] = layer
        self._methods.add(layer.get("method", ""))
        self.known[name] = self.present[name] = spec
        if not self.is_stale:
            self.local[name] = spec
        self._save(name)

    def remove(self, name: str) -> None:
        if name not in self._added and name in self._declared:
            raise Refused(f"job {name!r} is declared in the code or config; remove it there, or disable it")
        self.is_stale |= _is_limited(self.known.get(name))
        self.is_uncommitted = True
        self._added.pop(name, None)
        if name in self._declared:
            self.known[name] = self.present[name] = self._declared[name]
        else:
            for table in (self.known, self.present, self.local):
                table.pop(name, None)
        self._save(name)
        self.is_stale |= name in self._declared or self._affects_others(name)

    def _affects_others(self, name: str) -> bool:
        """If not, no sync is needed, whose cost grows with the number of jobs."""
        return name in self._methods

    def added(self, name: str) -> Layer | None:
        return self._added.get(name)

    def names(self) -> Iterable[str]:
        return (name for name, spec in self.known.items() if not spec.kind.is_internal)

    def find(self, name: str) -> JobSpec:
        """A job that users may name."""
        spec = self.known.get(name)
        if spec is None or spec.kind.is_internal:
            raise unknown_job(name, self.names())
        return spec

    def refused_schedules(self) -> list[str]:
        return [
            f"{specs.title(name)} does not fire: {spec.schedule_error}{self._remedy(name)}"
            for name, spec in self.present.items()
            if spec.schedule_error
        ]

    def overruled_limits(self) -> list[str]:
        own = msgspec.convert(self._own_limits, dict[str, LimitRule])
        return [name for name, rule in own.items() if self.limits.get(name, rule) != rule]

    def _remedy(self, name: str) -> str:
        if kind_by_name(name) is JobKind.GROUP_SCHEDULE and name in self._added:
            return "; call the group's `schedule` again"
        return "; call `add_job` again, or remove the job" if name in self._added else ""

    def members(self, group: str) -> list[JobSpec]:
        return [spec for spec in self.present.values() if group in spec.options.group]

    def runnable(self, name: str) -> JobSpec | None:
        """This node's own version of a job."""
        return self.local.get(name) or _delay_spec(name, self.local)

    def is_present(self, name: str) -> bool:
        return (subject_of(name) if kind_by_name(name) is JobKind.NEXT_DELAY else name) in self.present

    def options(self, name: str) -> Options:
        spec = self.runnable(name) or self.known.get(name) or _delay_spec(name, self.known)
        return spec.options if spec else _DEFAULT_OPTIONS

    def concurrency(self, name: str) -> int | None:
        """A job that declares no `tasks` has their limit while it works through a list given to `trigger`."""
        if (limit := self.options(name).concurrency) is not None:
            return limit
        under_way = self._context.store.jobs.state(name).occurrences
        is_long = under_way and under_way[0].remaining > specs.TASKS_CONCURRENCY
        (self._has_long_list.add if is_long else self._has_long_list.discard)(name)
        return specs.TASKS_CONCURRENCY if is_long else None

    def likely_concurrency(self, name: str) -> int | None:
        """What `concurrency` last said. It does not read the store."""
        limit = self.options(name).concurrency
        return specs.TASKS_CONCURRENCY if limit is None and name in self._has_long_list else limit


def _is_limited(spec: JobSpec | None) -> bool:
    """A change to such a job takes a sync, after which the runs that wait at limits are looked at again."""
    return bool(spec and (spec.options.limit or spec.options.rate))


def _delay_spec(name: str, among: dict[str, JobSpec]) -> JobSpec | None:
    owner = among.get(subject_of(name)) if kind_by_name(name) is JobKind.NEXT_DELAY else None
    return owner and specs.delay_spec(owner)
