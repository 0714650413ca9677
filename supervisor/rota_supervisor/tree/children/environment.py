"""The environment of a generation's children."""

from __future__ import annotations

import os

from rota_protocol.system.home import Home
from rota_supervisor.config.settings import Config
from rota_supervisor.tree.children.child_processes import WITHHELD, inherited_environment


def child_environment(config: Config, home: Home | None) -> dict[str, str]:
    """The env file is never read into the supervisor's own environment, where a restart would take it for real."""
    from_file = {name: value for name, value in config.environment.items() if name not in WITHHELD}
    return from_file | inherited_environment() | ({"ROTA_HOME": os.fspath(home.path)} if home else {})
