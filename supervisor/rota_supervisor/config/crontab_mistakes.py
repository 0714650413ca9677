"""What people bring from a crontab or a shell into `rota.toml`, where it would quietly do something else."""

from __future__ import annotations

import re

from rota_protocol.errors import Refused
from rota_protocol.jobs.options import Layer

# By the name in lower case, whether it was given as a key or in `env`.
ADVICE = {
    "mailto": "Rota sends no mail; name a job that does in `on_failure`",
    "cron_tz": "a schedule's zone is set by `timezone`",
    "user": "every job runs as the node's account",
}
_QUOTED = re.compile(r"'[^']*'|\"[^\"]*\"")


def check(layer: Layer, where: str) -> None:
    command = layer.get("command")
    env = layer.get("env") or {}
    problem = _env_problem(env, is_mail_arranged="on_failure" in layer or "MAILTO" in str(command))
    if isinstance(command, str):
        problem = problem or _shell_problem(command)
    if problem:
        raise Refused(f"{where}: {problem}")


def _shell_problem(command: str) -> str | None:
    """Outside quotes the shell drops the backslash, as cron would have. Within them it stays."""
    if any("\\%" in quoted for quoted in _QUOTED.findall(command)):
        return (
            "command has \\%, which only a crontab needs; write a plain %. "
            'If you mean the backslash, write ["sh", "-c", COMMAND]'
        )
    return None


def _env_problem(env: dict[str, str], is_mail_arranged: bool) -> str | None:
    for name, value in env.items():
        if name == "CRON_TZ" or (name == "MAILTO" and value and not is_mail_arranged):
            return f"env.{name} does not do what it does in a crontab: {ADVICE[name.lower()]}"
        if re.search(rf"\$\{{?{re.escape(name)}\b", value):
            return (
                f"env.{name} holds ${name}, but env is not expanded; write it out, or set it in the command"
            )
    return None
