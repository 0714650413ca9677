"""What people bring from a crontab or a shell into `rota.toml`, where it would quietly do something else."""

from __future__ import annotations

import re

from rota_protocol.errors import Refused
from rota_protocol.jobs.options import HANDLER_OPTIONS, Layer

# By the name in lower case, whether it was given as a key or in `env`.
ADVICE = {
    "mailto": "Rota sends no mail; name a job that does in `on_output`, as `rota import-crontab` does",
    "cron_tz": "a schedule's zone is set by `timezone`",
}
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")


def check(layer: Layer, where: str) -> None:
    command = layer.get("command")
    env = layer.get("env") or {}
    has_handler = any(option in layer for option in HANDLER_OPTIONS)
    if problem := _env_problem(env, is_mail_arranged=has_handler or "MAILTO" in str(command)):
        raise Refused(f"{where}: {problem}")
    if isinstance(command, str) and has_quoted_escape(command):
        raise Refused(
            f"{where}: command has \\%, which only a crontab needs; write a plain %. "
            'If you mean the backslash, write ["sh", "-c", COMMAND]'
        )


def has_quoted_escape(command: str) -> bool:
    """Outside quotes the shell drops the backslash of an escaped %, as cron would have. Within them it stays."""
    return any("\\%" in quoted for quoted in _QUOTED.findall(command))


def names_itself(name: str, value: str) -> bool:
    return bool(re.search(rf"\$\{{?{re.escape(name)}\b", value))


def _env_problem(env: dict[str, str], is_mail_arranged: bool) -> str | None:
    for name, value in env.items():
        if name == "CRON_TZ" or (name == "MAILTO" and value and not is_mail_arranged):
            return f"env.{name} does not do what it does in a crontab: {ADVICE[name.lower()]}"
        if names_itself(name, value):
            return (
                f"env.{name} holds ${name}, but env is not expanded; write it out, or set it in the command"
            )
    return None
