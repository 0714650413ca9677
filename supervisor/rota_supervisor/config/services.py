"""Reading `[services]`, and finding the mistakes that lie between services."""

from __future__ import annotations

import functools
import ipaddress
import os
import re
import signal
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import msgspec

from rota_protocol.errors import Refused, suggest
from rota_protocol.jobs.options import read_option
from rota_protocol.values import times
from rota_supervisor.config.settings import Probe, Service
from rota_supervisor.config.tables import as_table, read_each, read_struct

MAX_COUNT = 1000
INSTANCE_FIELD = "{instance}"
_LEAST_LOG_BYTES = 500_000
_LEAST_PAUSE_S = 0.01
# It names a file, and `rota logs` must not take it for a run's id.
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,63}", re.ASCII)
_FROM_SUPERVISORD = {
    "autorestart": "a service is always restarted; a program that should end is a job",
    "autostart": "a service starts with the node; `count = 0` leaves it to `rota service scale`",
    "directory": "write `cwd`",
    "environment": "write `env`",
    "numprocs": "write `count`",
    "priority": "the order of starts is set by `after`",
    "startretries": "a service is never given up",
    "startsecs": "write `ready`",
    "stopsignal": "write `stop_signal`",
    "stopwaitsecs": "write `kill_after`",
}


def read_services(tables: Any, folder: str) -> dict[str, Service]:
    for name in as_table(tables, "[services]"):
        if not _NAME.fullmatch(name):
            raise Refused(
                f"[services]: a name is up to 64 letters, digits and _ . -, and begins with a letter, not {name!r:.80}"
            )
    return read_each(tables, "services", functools.partial(_read_service, folder))


def check_count(count: Any) -> int:
    if type(count) is not int or not 0 <= count <= MAX_COUNT:
        raise Refused(f"count must be a whole number from 0 to {MAX_COUNT}, not {count!r:.80}")
    return count


def tcp_address(listen: str) -> tuple[str, int] | None:
    """None for a Unix socket."""
    if listen.startswith("/"):
        return None
    host, _, port = listen.rpartition(":")
    return host.strip("[]"), int(port)


def order_mistakes(services: Mapping[str, Service]) -> dict[str, str]:
    """By service, why its `after` can never be met."""
    mistakes = {}
    for name, service in services.items():
        if unknown := [other for other in service.after if other not in services]:
            mistakes[name] = f"`after` names no service: {unknown[0]!r}{suggest(unknown[0], services)}"
        elif cycle := _cycle_through(name, services):
            mistakes[name] = f"`after` makes a cycle: {' -> '.join(cycle)}"
    return mistakes


def check_together(services: Mapping[str, Service]) -> None:
    """For `rota check`. A node that meets such a mistake holds back only the services that have it."""
    listeners: dict[str, str] = {}
    for name, mistake in order_mistakes(services).items():
        raise Refused(f"service {name}: {mistake}")
    for name, service in services.items():
        if service.listen and (first := listeners.setdefault(service.listen, name)) != name:
            raise Refused(f"service {name}: the service {first} listens on {service.listen} too")


def _cycle_through(name: str, services: Mapping[str, Service]) -> list[str] | None:
    paths, seen = [[name]], set()
    for path in paths:
        for other in services[path[-1]].after:
            if other == name:
                return [*path, name]
            if other in services and other not in seen:
                seen.add(other)
                paths.append([*path, other])
    return None


def _read_service(folder: str, table: dict[str, Any], where: str) -> Service:
    for key in table.keys() & _FROM_SUPERVISORD.keys():
        raise Refused(f"{where}: unknown key {key!r}; {_FROM_SUPERVISORD[key]}")
    if "command" not in table and table.keys() <= {*Service.__struct_fields__}:
        raise Refused(f"{where}: command is missing")
    readers = {
        **dict.fromkeys(("command", "cwd", "env"), _read_as_for_a_job),
        **dict.fromkeys(("backoff", "backoff_max", "ready_timeout"), _read_pause),
        "kill_after": times.seconds,
        "count": lambda count, _: check_count(count),
        "listen": lambda address, _: _read_address(address, folder),
        "ready": _read_ready,
        "health": _read_probe,
        "after": lambda names, _: [names] if isinstance(names, str) else names,
        "stop_signal": _read_signal,
        "log_size": _read_log_size,
    }
    service = read_struct(table, Service, readers, where)
    if found := re.search(r"%\((process_num|program_name|here|ENV_\w+)\)\d*[sd]", str(service.command)):
        raise Refused(f"{where}: {found[0]} is supervisord's; write {INSTANCE_FIELD}, or a shell's $NAME")
    if service.listen_group and not (service.listen or "").startswith("/"):
        raise Refused(f"{where}: listen_group is for a `listen` that is the path of a Unix socket")
    for probe in (service.ready, service.health):
        if isinstance(probe, Probe) and (probe.http or "").startswith("/") and not service.listen:
            raise Refused(f"{where}: a probe with only a path needs `listen`; write the whole URL")
    if "backoff_max" not in table:
        return msgspec.structs.replace(service, backoff_max=max(service.backoff, service.backoff_max))
    return service


def _read_as_for_a_job(value: Any, key: str) -> Any:
    return read_option(key, value)


def _read_pause(duration: Any, key: str) -> float:
    """A pause of zero would make a loop that takes a whole core."""
    if key == "ready_timeout" and not times.seconds(duration, key):
        raise Refused(f"{key} must be more than zero")
    return max(times.seconds(duration, key), _LEAST_PAUSE_S)


def _read_address(address: Any, folder: str) -> str:
    text = str(address).strip()
    if (
        (text.startswith("unix:") or text.endswith(".sock") or "/" in text)
        and "://" not in text.removeprefix("unix:")
        and "\0" not in text
    ):
        path = os.path.expanduser(text.removeprefix("unix://").removeprefix("unix:"))
        return os.path.normpath(os.path.join(folder, path))
    host, _, port = text.rpartition(":")
    try:
        ip = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
    except ValueError:
        ip = None
    if ip is None or not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 2**16:
        raise Refused(
            f"listen must be an IP address and a port, as in 127.0.0.1:8000, or a path, as in /run/app/web.sock, "
            f"not {address!r:.80}"
        )
    return f"[{ip}]:{int(port)}" if ip.version == 6 else f"{ip}:{int(port)}"


def _read_ready(ready: Any, key: str) -> Any:
    if isinstance(ready, dict):
        if "failures" in ready:
            raise Refused("ready: `failures` is for `health`; this probe is tried until `ready_timeout`")
        return _read_probe({"every": 0.1} | ready, key)
    try:
        return ready if ready == "notify" else times.seconds(ready, key)
    except Refused:
        raise Refused(
            f'ready must be "notify", a duration such as "1s", or a probe such as {{ http = "..." }}, not {ready!r:.80}'
        ) from None


def _read_probe(table: Any, key: str) -> Any:
    readers = {"http": _read_url, "command": _read_as_for_a_job, "every": _read_pause, "timeout": _read_pause}
    probe = read_struct(as_table(table, key), Probe, readers, key)
    if (probe.http is None) == (probe.command is None):
        raise Refused(f"{key}: a probe has one of `http` and `command`")
    return msgspec.to_builtins(probe)


def _read_url(url: Any, _: str) -> Any:
    try:
        parts = urlsplit(str(url).replace(INSTANCE_FIELD, "0"))
        is_whole = parts.scheme == "http" and parts.hostname and parts.port != 0 and not parts.username
    except ValueError:
        is_whole = False
    if not (is_whole or str(url).startswith("/")) or not re.fullmatch("[!-~]+", str(url)):
        raise Refused(
            "http must be like http://127.0.0.1:8000/up or /up, in ASCII and without spaces; "
            "for https or a password, use a `command`"
        )
    return url


def _read_signal(name: Any, key: str) -> str:
    names = [number.name.removeprefix("SIG") for number in signal.Signals]
    if (plain := str(name).upper().removeprefix("SIG")) not in names:
        raise Refused(f"{key} must be a signal's name, such as TERM, not {name!r:.80}{suggest(plain, names)}")
    return plain


def _read_log_size(amount: Any, key: str) -> int:
    if (size := times.size(amount, key)) < _LEAST_LOG_BYTES:
        raise Refused(f"{key} must be 500kB or more")
    return size
