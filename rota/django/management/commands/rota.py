"""`manage.py rota`: the `rota` command, for this project's folder, app and settings."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click
import django
from django.conf import settings
from django.core.management.base import BaseCommand, CommandError, CommandParser

from rota import cli
from rota.django import connections, project
from rota_protocol.client import locating
from rota_protocol.system import store_settings
from rota_protocol.system.home import CONFIG_NAME, working_folder


class Command(BaseCommand):
    help = "Runs a command of Rota's, such as `serve` or `status`."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, metavar="COMMAND ...")

    def run_from_argv(self, argv: list[str]) -> None:
        """Rota reads the arguments itself, as Django's parser would take `--help` and refuse the others."""
        arguments = _without_djangos_options(argv[2:])
        if _command_name(arguments) == "serve":
            _become_node(arguments)
        _run(arguments)

    def handle(self, *arguments: str, **options: Any) -> None:
        """For `call_command`."""
        with (
            contextlib.redirect_stdout(options.get("stdout", sys.stdout)),
            contextlib.redirect_stderr(options.get("stderr", sys.stderr)),
        ):
            try:
                _run(arguments)
            except SystemExit as end:
                if isinstance(end.code, int) and end.code:
                    raise CommandError(f"rota exited with {end.code}", returncode=end.code) from None


def _without_djangos_options(arguments: list[str]) -> list[str]:
    """Django has acted on them already."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser("manage.py rota", add_help=False, allow_abbrev=False)
    parser.add_argument("--settings")
    parser.add_argument("--pythonpath")
    return parser.parse_known_args(arguments[:end])[1] + arguments[end:]


def _command_name(arguments: list[str]) -> str | None:
    context = click.Context(cli.commands, resilient_parsing=True, allow_interspersed_args=False)
    return next(iter(cli.commands.make_parser(context).parse_args(list(arguments))[1]), None)


def _run(arguments: Sequence[str]) -> None:
    url = project.read_settings().url
    arguments = [_project_option(), *(arguments or ["--help"])]
    with _environment(_variables() | ({"ROTA_URL": url} if url else {})):
        cli.main(arguments)


def _become_node(arguments: list[str]) -> NoReturn:
    """The supervisor outlives every deploy, so it must hold none of the project's code, threads or connections."""
    command = [sys.executable, "-P", "-m", "rota", _project_option(), *arguments]
    connections.close_all()
    sys.stdout.flush()
    sys.stderr.flush()
    with _environment(_variables()):
        os.execv(command[0], command)


def _project_option() -> str:
    fallbacks: dict[str, Any] = {"app": "rota.django:app"}
    if settings.TIME_ZONE:
        fallbacks["timezone"] = settings.TIME_ZONE
    if (store := _store_from_settings()) and store[1]:
        fallbacks["schema"] = store[1]
    if django.VERSION >= (6, 0):
        from rota.django.backend import queue_names

        fallbacks["pools"] = {name: {"min": 1} for name in queue_names() if name != "default"}
    return f"--project={json.dumps([str(_folder_as_typed()), fallbacks])}"


def _folder_as_typed() -> Path:
    """With its symlinks unresolved, so that a reload follows one that a deploy has repointed."""
    typed = (working_folder() / sys.argv[0]).parent
    return typed if typed.resolve() == project.folder().resolve() else project.folder()


def _variables() -> dict[str, str]:
    given = project.read_settings()
    variables = {
        "ROTA_HOME": str(given.home or os.environ.get("ROTA_HOME") or project.folder() / ".rota"),
        project.SEARCH_PATH_VARIABLE: os.pathsep.join(_added_search_path()),
    }
    if given.token:
        variables["ROTA_TOKEN"] = given.token
    if store := _store_from_settings():
        variables["ROTA_DATABASE"] = store[0]
    return variables


def _store_from_settings() -> tuple[str, str | None] | None:
    """A node that kept its runs in SQLite would never see what the project submits to a database."""
    url = project.read_settings().url or os.environ.get("ROTA_URL")
    if not url or store_settings.read(project.folder() / CONFIG_NAME).database:
        return None
    return locating.database_in(url)


def _added_search_path() -> Iterator[str]:
    """Python's own folders are left out, as a restart may move the node to another Python."""
    folder, library = project.folder().resolve(), Path(sysconfig.get_path("stdlib")).resolve()
    for path in (Path(entry).resolve() for entry in sys.path if os.path.isdir(entry)):
        if path != folder and not path.is_relative_to(library) and not project.is_installed(path):
            yield str(path.relative_to(folder) if path.is_relative_to(folder) else path)


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)
