"""What a service's instances are started from, and starting a command that way."""

from __future__ import annotations

import os
import re
import resource
import shlex
import subprocess
import sysconfig
from typing import Any

from msgspec import Struct

from rota_protocol.system.accounts import Account, working_folder
from rota_protocol.system.home import Home
from rota_supervisor.config.services import INSTANCE_FIELD
from rota_supervisor.config.settings import Config, Service
from rota_supervisor.tree.children.child_processes import ChildProcesses
from rota_supervisor.tree.children.environment import app_environment
from rota_supervisor.tree.deploy.installation import Installation

# A change of any other setting applies without a restart.
_START_SETTINGS = ("command", "cwd", "env", "user", "listen", "listen_group")
_SHELL_WORDS = ("exec", "exit", ".", "source", "eval", "time", "command", "!", ":")
_ONE_COMMAND = re.compile(r"""(?:[^;&|()\n'"\\]|(?<=[<>])&|'[^']*'|"(?:[^"\\]|\\.)*"|\\.)*""", re.DOTALL)
_SHELL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class Definition(Struct, frozen=True):
    """One version of a service. An instance that dies is started from its own, even after a deploy has failed."""

    name: str
    settings: Service
    folder: str
    environment: dict[str, str]

    @classmethod
    def of(cls, name: str, config: Config, home: Home, installation: Installation) -> Definition:
        settings = config.services[name]
        environment = app_environment(config, home, installation)
        path = settings.env.get("PATH", environment.get("PATH", os.defpath))
        # Under systemd no venv is activated, and the service's program is usually in the node's.
        folders = (str(home.bin), path, sysconfig.get_path("scripts"))
        # With a pipe for its output, Python would print nothing until it had gathered 8 kB.
        environment = {"PYTHONUNBUFFERED": "1"} | environment
        if settings.user and config.socket:
            environment["ROTA_SOCKET"] = config.socket
        return cls(
            name,
            settings,
            config.folder,
            environment | {"PATH": os.pathsep.join(folders), "ROTA_SERVICE": name},
        )

    def starts_like(self, other: Definition) -> bool:
        return all(getattr(self.settings, key) == getattr(other.settings, key) for key in _START_SETTINGS)

    def is_renamed_as(self, other: Definition) -> bool:
        """Two such services could not, or should not, run side by side."""
        if self.settings.listen or other.settings.listen:
            return self.settings.listen == other.settings.listen
        return self.starts_like(other)


class Launcher:
    """Starts each command through a short shell script, which then becomes the command.

    So a folder on a mount that hangs holds up no supervisor, and LISTEN_PID can be the program's own pid.
    """

    def __init__(self, child_processes: ChildProcesses, open_files: int) -> None:
        self._child_processes = child_processes
        self._open_files = "unlimited" if open_files == resource.RLIM_INFINITY else str(open_files)

    def start(
        self,
        command: str | list[str],
        definition: Definition,
        number: int,
        account: Account | None,
        variables: dict[str, str],
        output_fd: int | None = None,
        listen_fd: int | None = None,
    ) -> int:
        """Returns the pid. A command with no `output_fd` is a probe, which outlasts the deletion of its folder."""
        given = {name: value for name, value in definition.settings.env.items() if name != "PATH"}
        environment = definition.environment | (account.environment if account else {}) | given
        environment |= {"ROTA_INSTANCE": str(number)} | variables
        # A shell drops the variables whose names it cannot spell.
        others = [f"{name}={value}" for name, value in given.items() if not _SHELL_NAME.fullmatch(name)]
        folder = shlex.quote(working_folder(definition.folder, definition.settings.cwd, account))
        refusal = f"{{ printf 'cannot enter the folder %s\\n' {folder}; exit 126; }}"
        script = [
            f"cd {folder} 2>/dev/null || {':' if output_fd is None else refusal}",
            'command -v -- "$1" >/dev/null || { printf \'there is no program %s\\n\' "$1"; exit 127; }',
            f"unset OLDPWD LISTEN_PID LISTEN_FDS LISTEN_FDNAMES; ulimit -S -n {self._open_files}",
        ]
        if listen_fd is not None:
            script += [
                f"export LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES={definition.name}",
                "exec 3<&0 </dev/null",
            ]
        script.append(f'exec {shlex.join(["env", "--", *others]) if others else ""} "$@"')
        options: dict[str, Any] = account.spawn_options if account else {}
        return self._child_processes.spawn_program(
            [
                "/bin/sh",
                "-c",
                "\n".join(script),
                "rota",
                *_words(command, number, given.get("SHELL", "/bin/sh")),
            ],
            env=environment,
            stdin=subprocess.DEVNULL if listen_fd is None else listen_fd,
            stdout=subprocess.DEVNULL if output_fd is None else output_fd,
            stderr=subprocess.STDOUT,
            **options,
        )


def _words(command: str | list[str], number: int, shell: str) -> list[str]:
    if isinstance(command, list):
        return [word.replace(INSTANCE_FIELD, str(number)) for word in command]
    command = re.sub(rf"(?<!\$){re.escape(INSTANCE_FIELD)}", str(number), command)
    line = command.strip()
    first = line.split(maxsplit=1)[0] if line else ":"
    # Some shells stay as the parent of even a single command, and would take its signals and its socket.
    is_program = _ONE_COMMAND.fullmatch(line) and first not in _SHELL_WORDS and "=" not in first
    return [shell, "-c", f"exec {line}" if is_program else command]
