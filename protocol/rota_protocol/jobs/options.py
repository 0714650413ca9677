"""Job options. The decorator, `rota.toml` and `add_job` each give one layer, and all are read here."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from datetime import time
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec import Meta, Struct, field

from rota_protocol.errors import Refused, suggest
from rota_protocol.jobs.limits import Rate, check_limit_name, read_rates
from rota_protocol.jobs.templates import check_template
from rota_protocol.schedules.intervals import IntervalFrom
from rota_protocol.values import codec, times

if TYPE_CHECKING:
    from rota_protocol.schedules.calendar import Calendar

T = TypeVar("T")
Layer = dict[str, Any]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]
Priority = Annotated[int, Meta(ge=-(2**31) + 1, le=2**31 - 1)]

MAX_NAME_LENGTH = 200
MAX_TASKS = 100_000
SCHEDULE_OPTIONS = ("cron", "schedule", "interval", "next_delay")
# These choose what code runs, so only the node's owner may give them.
OWNER_OPTIONS = ("command", "params", "cwd", "env", "inherit_env", "stdin", "user", "next_delay")
HANDLER_OPTIONS = ("on_failure", "on_output")


class Options(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Durations are in seconds, and users' values are encoded."""

    key: str | None = None
    ordered: bool = False
    pool: str = "default"
    priority: Priority = 0
    concurrency: Positive | None = None
    limit: str | None = None
    rate: list[Rate] = field(default_factory=list)
    expires: float | None = None
    retries: Count = 0
    backoff: float = 1.0
    backoff_max: float = 3600.0
    rerun_lost: Count = 3
    on_failure: str | None = None
    on_output: str | None = None
    overdue: float | None = None
    timeout: float | None = None
    kill_after: float = 5.0
    secret: list[str] = field(default_factory=list)
    command: str | list[str] | None = None
    params: list[str] = field(default_factory=list)
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    inherit_env: bool = True
    stdin: str | None = None
    user: str | None = None
    method: str | None = None
    args: bytes | None = None
    kwargs: bytes | None = None
    cron: str | None = None
    schedule: str | None = None
    interval: float | None = None
    interval_from: IntervalFrom = "end"
    next_delay: str | None = None
    jitter: float | None = None
    timezone: str | None = None
    missed: Literal["once", "skip", "all"] = "once"
    tasks: bytes | None = None
    group: list[str] = field(default_factory=list)
    enabled: bool = True

    @property
    def recurs(self) -> bool:
        return any(getattr(self, name) is not None for name in SCHEDULE_OPTIONS)

    @property
    def fires_at_start(self) -> bool:
        return self.cron is not None and self.cron.strip().lower() == "@reboot"

    def calendar(self) -> Calendar | None:
        return None if self.fires_at_start else _calendar(self.cron, self.schedule, self.timezone)


@functools.lru_cache(maxsize=20_000)
def _calendar(cron: str | None, english: str | None, timezone: str | None) -> Calendar | None:
    if cron is not None:
        from rota_protocol.schedules.cron import parse_cron

        return parse_cron(cron, times.zone(timezone))
    if english is not None:
        from rota_protocol.schedules.english import parse_english

        return parse_english(english, times.zone(timezone))
    return None


def read_layer(given: Mapping[str, Any], where: str) -> Layer:
    """Checks options as a user wrote them. None clears what a lower layer set."""
    try:
        layer = {name: read_option(name, value) for name, value in given.items()}
        schedules = [name for name in SCHEDULE_OPTIONS if layer.get(name) is not None]
        if len(schedules) > 1:
            raise Refused(f"give only one of {' and '.join(schedules)}")
        from_layer({"timezone": "UTC"} | layer).calendar()
    except Refused as error:
        raise Refused(f"{where}: {error}") from None
    return layer


def stack(*layers: Layer) -> Layer:
    """Later layers win, and a schedule of any kind replaces one of another. No layer reveals a secret."""
    merged: Layer = {}
    for layer in layers:
        if any(layer.get(name) is not None for name in SCHEDULE_OPTIONS):
            merged = {name: value for name, value in merged.items() if name not in SCHEDULE_OPTIONS}
        if "env" in merged and layer.get("env"):
            layer = layer | {"env": (merged["env"] or {}) | layer["env"]}
        if merged.get("secret"):
            layer = layer | {"secret": sorted({*merged["secret"], *(layer.get("secret") or ())})}
        merged |= layer
    return merged


def from_layer(layer: Layer) -> Options:
    return convert({name: value for name, value in layer.items() if value is not None}, Options)


def convert(given: object, kind: type[T]) -> T:
    """msgspec's conversion, with its complaints worded for the person who wrote the value."""
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise Refused(explain(error, kind)) from None


def explain(error: msgspec.ValidationError, kind: type | None = None) -> str:
    problem, _, path = str(error).replace("`", "").partition(" - at $.")
    problem = problem.replace(" | null", "").replace("Invalid enum value", "cannot be")
    for known in msgspec.structs.fields(kind) if kind and issubclass(kind, Struct) else ():
        if known.name == path and get_origin(known.type) is Literal:
            *others, last = get_args(known.type)
            problem += f"; it takes {', '.join(others)} or {last}"
    return f"{path}: {problem[0].lower()}{problem[1:]}" if path else problem


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise Refused(f"{what} must be 1 to {MAX_NAME_LENGTH} printable characters, not {name!r:.80}")
    return name


def check_job_name(name: object) -> str:
    checked = check_name(name, "a job's name")
    if checked.startswith("rota."):
        raise Refused(f"job names that begin with 'rota.' are reserved: {checked!r}")
    return checked


def read_option(name: str, value: Any) -> Any:
    if name == "retry_on":
        raise Refused("retry_on names exception classes, so only @app.job takes it")
    if name not in Options.__struct_fields__:
        raise Refused(f"unknown option {name!r}{suggest(str(name), Options.__struct_fields__)}")
    if value is None:
        return None
    if name in ("backoff", "backoff_max", "kill_after", "jitter"):
        return times.seconds(value, name)
    if name in ("timeout", "interval", "expires", "overdue"):
        if (length_s := times.seconds(value, name)) < 0.001:
            raise Refused(f"{name} must be a millisecond or more")
        return length_s
    if name in ("args", "tasks", "kwargs"):
        return _read_values(name, value)
    return _READERS[name](value) if name in _READERS else value


def _read_values(name: str, value: Any) -> bytes:
    if name == "kwargs":
        if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
            raise Refused("kwargs must be a table of names and values")
    elif not isinstance(value, list | tuple):
        raise Refused(f"{name} must be a list, not {type(value).__qualname__}")
    elif len(value) > MAX_TASKS:
        raise Refused(f"{name} has {len(value)} items; the limit is {MAX_TASKS}")
    return codec.encode(_times_as_text(value), name)


def _times_as_text(value: Any, depth: int = codec.MAX_DEPTH) -> Any:
    """TOML has a type for the time of day, and its plain form is text."""
    if type(value) is list and depth:
        return [_times_as_text(item, depth - 1) for item in value]
    if type(value) is dict and depth:
        return {key: _times_as_text(item, depth - 1) for key, item in value.items()}
    return value.isoformat() if type(value) is time else value


def _read_command(command: Any) -> Any:
    if isinstance(command, list | tuple):
        command = [_word(item, "an item of command") for item in command]
    if not command or "\0" in "".join(command if isinstance(command, list) else str(command)):
        raise Refused("command must not be empty or hold a NUL")
    return command


def _read_env(env: Any) -> Any:
    if not isinstance(env, dict):
        raise Refused("env must be a table of names and values")
    words = {name: _word(value, f"env.{name}") for name, value in env.items()}
    for name, word in words.items():
        if not name or "=" in str(name) or "\0" in f"{name}{word}":
            raise Refused(
                f"env cannot hold {name!r:.80}: a name needs a character, and no '='; nothing may hold a NUL"
            )
    return words


def _word(value: Any, what: str) -> str:
    if hasattr(value, "__fspath__"):
        return str(value)
    if not isinstance(value, str | int | float):
        raise Refused(f"{what} must be text, not {type(value).__qualname__}")
    return codec.as_text(value)


def _read_params(names: Any) -> Any:
    if not isinstance(names, list | tuple) or not all(str(name).isidentifier() for name in names):
        raise Refused(f"params must be a list of plain names, not {names!r:.80}")
    if len({str(name).upper() for name in names}) < len(names):
        raise Refused(f"params must differ by more than case, as each becomes ROTA_ARG_NAME: {names!r:.80}")
    return list(names)


def _read_secret(names: Any) -> list[str]:
    listed = [names] if isinstance(names, str) else names
    if not isinstance(listed, list | tuple) or not all(
        isinstance(n, str) and n.isidentifier() for n in listed
    ):
        raise Refused(f"secret must be a list of parameters' names, not {names!r:.80}")
    return list(listed)


def _read_zone(name: Any) -> str:
    times.zone(str(name))
    return str(name)


def _read_groups(names: Any) -> list[str]:
    return [check_name(name, "group") for name in (names if isinstance(names, list | tuple) else [names])]


def _job_name(job: Any) -> Any:
    return getattr(job, "name", job)


_READERS: dict[str, Callable[[Any], Any]] = {
    "key": lambda template: check_template(template, "key"),
    "limit": lambda limit: check_limit_name(getattr(limit, "name", limit)),
    "rate": read_rates,
    "command": _read_command,
    "params": _read_params,
    "secret": _read_secret,
    "cwd": lambda path: _word(path, "cwd"),
    "env": _read_env,
    "timezone": _read_zone,
    "group": _read_groups,
    "user": lambda name: check_name(name, "user"),
    "on_failure": _job_name,
    "on_output": _job_name,
    "method": _job_name,
}
