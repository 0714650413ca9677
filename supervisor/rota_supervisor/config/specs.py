"""Resolving jobs: the app's functions, the config's tables and `add_job` become one spec for each name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from msgspec import Struct, field

from rota_protocol.errors import Refused, suggest
from rota_protocol.jobs import schema
from rota_protocol.jobs.limits import LimitRule, gate_template
from rota_protocol.jobs.options import HANDLER_OPTIONS, SCHEDULE_OPTIONS, Layer, Options, from_layer, stack
from rota_protocol.jobs.signature import Signature
from rota_protocol.jobs.submit_checks import CallChecks, StoredSignature
from rota_protocol.messages import job_table
from rota_protocol.messages.model import Parameter, RunInfo
from rota_protocol.messages.work import AskDelay, CallFunction, Function, RunProgram, Work
from rota_protocol.values import codec
from rota_supervisor.config.job_kinds import (
    JobKind,
    group_schedule_name,
    kind_by_name,
    next_delay_name,
    subject_of,
)
from rota_supervisor.config.settings import GROUP_OPTIONS, Config, JobTable

TASKS_CONCURRENCY = 5
_DELAY_TIMEOUT_S = 60.0
# These say when a job runs, so an alias that inherited them would run the function twice.
_NOT_INHERITED = (*SCHEDULE_OPTIONS, "group", "enabled", "overdue")
# What the job table's rows and one-off programs both take from [defaults].
_OF_EVERY_PROGRAM = (*HANDLER_OPTIONS, "timeout", "kill_after", "env", "inherit_env", "user", "pool")


class JobSpec(Struct, frozen=True, dict=True, omit_defaults=True):
    """All that the scheduler knows of a job. A group's schedule has no `work`."""

    name: str
    layer: Layer
    work: Work | None
    parameters: list[Parameter] = field(default_factory=list)
    is_reminder: bool = False
    # Filled in with a run's arguments, it names the gate of its limit.
    limit_template: str | None = None

    @functools.cached_property
    def options(self) -> Options:
        return from_layer(self.layer)

    @functools.cached_property
    def signature(self) -> Signature:
        return self.checks.signature

    @functools.cached_property
    def checks(self) -> CallChecks:
        return CallChecks(self.name, self.stored_signature)

    @property
    def stored_signature(self) -> StoredSignature:
        return StoredSignature(self.parameters, self.options.key, sorted(self.secret), self.limit_template)

    @functools.cached_property
    def secret(self) -> frozenset[str]:
        return frozenset([*self.options.secret, *(p.name for p in self.parameters if p.holds_secret)])

    @functools.cached_property
    def schema(self) -> schema.Schema:
        return schema.of_job(self.parameters, self.secret)

    def secret_places(self, payload: bytes) -> list[int | str]:
        """The call's secret arguments, by index or name."""
        try:
            call = codec.decode_call(payload)
        except Exception:  # such arguments are neither shown nor given to the job
            return []
        return self.signature.secret_places(self.secret, *call)

    @functools.cached_property
    def schedule_error(self) -> str | None:
        """A schedule that another version of Rota stored may be one that this version refuses."""
        try:
            self.options.calendar()
        except Refused as error:
            return str(error)
        return None

    @functools.cached_property
    def kind(self) -> JobKind:
        if self.is_reminder:
            return JobKind.REMINDER
        if isinstance(self.work, RunProgram) and self.work.claims_row:
            return JobKind.TABLE_ROWS
        return kind_by_name(self.name)

    def occurrence_calls(self, tasks: list[Any] | None = None) -> list[codec.Call]:
        """What one occurrence calls the job with. The values may come from JSON or TOML."""
        return [self.signature.json_reader.read(*call) for call in self._calls_as_written(tasks)]

    def _calls_as_written(self, tasks: list[Any] | None) -> list[codec.Call]:
        options = self.options
        args = codec.decode(options.args) if options.args else []
        kwargs = codec.decode(options.kwargs) if options.kwargs else {}
        if tasks is None and options.tasks is None:
            return [(args, kwargs)]
        items = codec.decode(options.tasks or b"") if tasks is None else tasks
        if isinstance(self.work, RunProgram):
            return [
                (args, kwargs | item) if isinstance(item, dict) else ([item, *args], kwargs) for item in items
            ]
        return [([item, *args], kwargs) for item in items]

    @property
    def asks_for_output(self) -> bool:
        return isinstance(self.work, RunProgram) and "output" in self.work.params

    def handler_call(self, info: dict[str, Any]) -> codec.Call:
        """A function gets the run's record; a command, the fields that its `params` name."""
        if isinstance(self.work, RunProgram):
            return [], {name: info[name] for name in self.work.params if name in info}
        return [info], {}


Lookup = Callable[[str], JobSpec | None]


def no_functions(app: str) -> str:
    return (
        f"the app {app} has no jobs. A job is declared only when its module is imported, "
        f"so import the modules that hold them at the end of {app.partition(':')[0]}"
    )


def title(name: str) -> str:
    return f"group {subject_of(name)!r}" if kind_by_name(name) is JobKind.GROUP_SCHEDULE else f"job {name!r}"


def resolve(config: Config, functions: Iterable[Function], one_off_name: str) -> dict[str, JobSpec]:
    """The jobs that a node declares. Raises Refused, naming the job, if they do not fit together."""
    declared = {function.name: function for function in functions}
    specs: dict[str, JobSpec] = {}

    def spec_of(name: str, path: tuple[str, ...] = ()) -> JobSpec | None:
        if name in path:
            raise Refused(f"job {name!r} is its own method: {' -> '.join((*path, name))}")
        if name not in specs and (name in declared or name in config.jobs):
            function = declared.get(name)
            layer = stack(function.options if function else {}, config.jobs.get(name, {}))
            lookup = functools.partial(spec_of, path=(*path, name))
            specs[name] = _build(name, layer, function, config, lookup, (*declared, *config.jobs))
        return specs.get(name)

    for name in (*declared, *config.jobs):
        spec_of(name)
    for name, layer in config.groups.items():
        specs[group_schedule_name(name)] = group_spec(name, layer, config)
    specs[one_off_name] = _one_off_spec(one_off_name, config)
    if config.job_table:
        if job_table.JOB in specs:
            raise Refused(f"job {job_table.JOB!r}: [job_table] needs that name for its own runs")
        specs[job_table.JOB] = _table_spec(config.job_table, config)
    config = with_limits_of(config, declared.values())
    for spec in specs.values():
        check_references(spec, config, specs)
    return {name: _with_limit(spec, config) for name, spec in specs.items()}


def with_limits_of(config: Config, functions: Iterable[Function]) -> Config:
    """Its `limits` gain those that the code defines. A setting in the file wins."""
    limits = {one.options["limit"]: one.limit for one in functions if one.limit is not None}
    merged = {name: limits.get(name, {}) | config.limits.get(name, {}) for name in limits | config.limits}
    return msgspec.structs.replace(config, limits=merged)


def _with_limit(spec: JobSpec, config: Config) -> JobSpec:
    if (name := spec.options.limit) is None:
        return spec
    if name not in config.limits:
        hint = (
            suggest(name, config.limits) or f"; give a job rota.Limit({name!r}, ...), or add [limits.{name}]"
        )
        raise Refused(f"job {spec.name!r}: there is no limit {name!r}{hint}")
    rule = msgspec.convert(config.limits[name], LimitRule)
    spec = msgspec.structs.replace(spec, limit_template=gate_template(name, rule.per))
    assert spec.checks.limit
    spec.checks.limit.check_key_template(spec.secret)
    for call in spec.occurrence_calls() if spec.options.recurs else ():
        spec.checks.limit.key(*call)
    return spec


def derive(name: str, layer: Layer, config: Config, lookup: Lookup, known: Iterable[str]) -> JobSpec:
    """The spec of a job that `add_job` made, or gave new options."""
    return _with_limit(_derive(name, layer, config, lookup, known), config)


def _derive(name: str, layer: Layer, config: Config, lookup: Lookup, known: Iterable[str]) -> JobSpec:
    if kind_by_name(name) is JobKind.GROUP_SCHEDULE:
        return group_spec(subject_of(name), layer, config)
    declared = lookup(name)
    if declared is None:
        return _build(name, layer, None, config, lookup, known)
    if declared.kind is JobKind.TABLE_ROWS:
        raise Refused(f"job {name!r} takes its options from [job_table] alone")
    if layer.get("command") or layer.get("method") not in (None, name):
        raise Refused(
            f"job {name!r} is declared in the code or config, so add_job cannot change what it runs"
        )
    return _finish(
        name, stack(declared.layer, layer), declared.work, declared.parameters, declared.is_reminder
    )


def group_spec(group: str, layer: Layer, config: Config) -> JobSpec:
    defaults = {option: config.defaults[option] for option in GROUP_OPTIONS if option in config.defaults}
    fixed = {"interval_from": "grid", "timezone": config.timezone}
    return JobSpec(group_schedule_name(group), stack(fixed, defaults, layer), None)


def delay_spec(spec: JobSpec) -> JobSpec | None:
    """The hidden job whose runs call a job's `next_delay`."""
    options = spec.options
    if options.next_delay is None:
        return None
    layer = {"pool": options.pool, "priority": options.priority, "timeout": _DELAY_TIMEOUT_S}
    return JobSpec(next_delay_name(spec.name), layer, AskDelay(options.next_delay), [Parameter("previous")])


def check_references(spec: JobSpec, config: Config, specs: dict[str, JobSpec]) -> None:
    options = spec.options
    if spec.schedule_error:
        raise Refused(f"{title(spec.name)}: {spec.schedule_error}")
    # One that [defaults] names is secret in those jobs that have it.
    spec.signature.check_secret({*options.secret} - {*(config.defaults.get("secret") or ())})
    # In a cluster a pool, or a job, may be another node's.
    if options.pool not in config.pools and not config.database:
        hint = suggest(options.pool, config.pools) or f"; add [pools.{options.pool}] to rota.toml"
        raise Refused(f"job {spec.name!r}: there is no pool {options.pool!r}{hint}")
    for option in HANDLER_OPTIONS:
        if (name := getattr(options, option)) not in (None, spec.name):
            where = "[defaults]" if name == config.defaults.get(option) else f"job {spec.name!r}"
            _check_handler(name, f"{where}: {option}", config, specs)


def _check_handler(name: str, where: str, config: Config, specs: dict[str, JobSpec]) -> None:
    handler = specs.get(name)
    if handler is None and config.database:
        return
    if handler is None or handler.kind.is_internal:
        raise Refused(f"{where} names no job: {name!r}{suggest(name, specs)}")
    try:
        call = handler.handler_call(dict.fromkeys((*RunInfo.__struct_fields__, "output")))
        handler.signature.check(*call)
    except Refused as error:
        raise Refused(f"{where} is given the run's record, but {error}") from None


def _build(
    name: str, layer: Layer, function: Function | None, config: Config, lookup: Lookup, known: Iterable[str]
) -> JobSpec:
    defaults = stack({"timezone": config.timezone}, config.defaults)
    method, command = layer.get("method"), layer.get("command")
    if command and (method or function):
        raise Refused(f"job {name!r} has a command and also {'a method' if method else 'a function'}")
    if method:
        base = lookup(method)
        if base and base.kind is JobKind.TABLE_ROWS:
            raise Refused(
                f"job {name!r}: {method!r} runs only the rows of its table, so it cannot be a method"
            )
        if base is None or base.kind.is_internal:
            raise Refused(f"job {name!r}: method names no job: {method!r}{suggest(method, known)}")
        inherited = {option: value for option, value in base.layer.items() if option not in _NOT_INHERITED}
        return _finish(name, stack(inherited, layer), base.work, base.parameters, base.is_reminder)
    if function:
        return _finish(
            name, stack(defaults, layer), CallFunction(name), function.parameters, function.is_reminder
        )
    if not command:
        hint = suggest(name, (other for other in known if other != name))
        if config.app and not hint:
            hint = f"; if it is a function, does {config.app.partition(':')[0]} import its module?"
        raise Refused(f"job {name!r} has no command, no method and no function of that name in the app{hint}")
    return _finish(name, stack(defaults, layer), RunProgram(), [], False)


def _finish(
    name: str, layer: Layer, work: Work | None, parameters: list[Parameter], is_reminder: bool
) -> JobSpec:
    if layer.get("tasks") is not None:
        layer = {"concurrency": TASKS_CONCURRENCY} | layer
    options = from_layer(layer)
    if isinstance(work, RunProgram):
        work = _program(options)
        parameters = [Parameter(param) for param in options.params]
    elif options.user is not None:
        raise Refused(
            f"job {name!r} is a function, which runs as the node's account; give `user` only to commands"
        )
    if options.next_delay is not None and ":" not in options.next_delay:
        raise Refused(f"job {name!r}: next_delay must be 'module:name', not {options.next_delay!r}")
    spec = JobSpec(name, layer, work, parameters, is_reminder)
    spec.signature.check_key_template(options.secret)
    if options.recurs:
        try:
            for call in spec.occurrence_calls():
                spec.signature.check(*call)
                spec.signature.key(*call)
        except Refused as error:
            raise Refused(
                f"job {name!r} has a schedule, but {error}; give it args, kwargs or tasks"
            ) from None
    return spec


def _program(options: Options, claims_row: bool = False) -> RunProgram:
    return RunProgram(
        command=options.command,
        params=options.params,
        cwd=options.cwd,
        env=options.env,
        kill_after=options.kill_after,
        claims_row=claims_row,
        stdin=options.stdin,
        user=options.user,
        inherit_env=options.inherit_env,
    )


def _table_spec(table: JobTable, config: Config) -> JobSpec:
    inherited = (*_OF_EVERY_PROGRAM, "cwd", "priority", "concurrency")
    defaults = {option: config.defaults[option] for option in inherited if option in config.defaults}
    # A row runs at most once, and one that must wait for its user keeps its place in line.
    layer = stack(defaults, table.options, {"retries": 0, "rerun_lost": 0, "ordered": True})
    work = _program(from_layer(layer), claims_row=True)
    parameters = [Parameter(name, "keyword") for name in job_table.Row.__struct_fields__]
    return JobSpec(job_table.JOB, layer, work, parameters)


def _one_off_spec(name: str, config: Config) -> JobSpec:
    inherited = (*_OF_EVERY_PROGRAM, "retries", "backoff", "backoff_max", "rerun_lost")
    layer = {option: config.defaults[option] for option in inherited if option in config.defaults}
    work = _program(from_layer(layer))
    return JobSpec(name, layer, work, [Parameter("argv", "keyword"), Parameter("cwd", "keyword")])
