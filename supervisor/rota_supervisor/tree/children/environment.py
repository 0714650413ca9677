"""The environment of a generation's children."""

from __future__ import annotations

import os

from rota_protocol.system.home import Home
from rota_supervisor.config.settings import Config
from rota_supervisor.tree.children.child_processes import WITHHELD, inherited_environment
from rota_supervisor.tree.deploy.installation import Installation, with_search_path


def child_environment(config: Config, home: Home | None) -> dict[str, str]:
    """The env file is never read into the supervisor's own environment, where a restart would take it for real."""
    from_file = {name: value for name, value in config.environment.items() if name not in WITHHELD}
    return from_file | inherited_environment() | ({"ROTA_HOME": os.fspath(home.path)} if home else {})


def app_environment(config: Config, home: Home | None, installation: Installation) -> dict[str, str]:
    """For the children that run users' code: workers and services."""
    if search_path := config.environment.get("PYTHONPATH"):
        installation = installation.with_search_path(search_path, config.folder)
    environment = child_environment(config, home)
    environment.pop("ROTA_TOKEN", None)
    return with_search_path(environment, installation.search_path)
