"""The `rota` command. Exit codes: 0 done, 1 the run or action failed, 2 bad usage or configuration, 3 no node."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

import rota
from rota.cli import jobs, node, runs, submit
from rota.cli.common import ConfigFile, Home, complain, defaults
from rota_protocol.errors import Error, Refused, Unavailable

app = typer.Typer(
    help="Durable timers, per-user locks and supervised workers, with no broker.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (node, submit, runs, jobs):
    app.add_typer(commands.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"rota {rota.__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    home: Home = None,
    config: ConfigFile = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    defaults.home, defaults.config = home, config


def main() -> None:
    try:
        app(prog_name="rota")
    except Error as error:
        complain(str(error))
        is_usage = isinstance(error, Refused)
        sys.exit(3 if isinstance(error, Unavailable) else 2 if is_usage else 1)
    except TimeoutError as error:
        complain(f"timed out: {error}")
        sys.exit(1)
