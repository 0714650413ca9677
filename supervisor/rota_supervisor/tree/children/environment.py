"""The environment of a generation's children."""

from __future__ import annotations

import os

from rota_protocol.system.home import Home
from rota_supervisor.config.settings import Config
from rota_supervisor.tree import systemd
from rota_supervisor.tree.children.child_processes import inherited_environment

# A child must not get from the env file what `inherited_environment` keeps from it.
_WITHHELD = (systemd.VARIABLE, "ROTA_SOCKET", "ROTA_CALLER", "ROTA_DATABASE", "ROTA_URL")


def child_environment(config: Config, home: Home | None) -> dict[str, str]:
    """The env file is never read into the supervisor's own environment, where a restart would take it for real."""
    from_file = {name: value for name, value in config.environment.items() if name not in _WITHHELD}
    return from_file | inherited_environment() | ({"ROTA_HOME": os.fspath(home.path)} if home else {})
