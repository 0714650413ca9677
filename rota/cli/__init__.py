"""The `rota` command. Exit codes: 0 done, 1 the run or action failed, 2 bad usage or configuration, 3 no node."""

from __future__ import annotations

import importlib
import io
import signal
import sys

import click

import rota
from rota.cli.common import print_error, with_path_options
from rota_protocol.errors import Error, Refused, RunFailed, Unavailable, suggest

# The commands of each module, in the order of the help page. Only the one that is asked for is imported.
_MODULES = {
    "node": "serve stop reload restart status top check backup",
    "services": "service",
    "submit": "submit",
    "runs": "runs failures show logs wait cancel retry reschedule why",
    "workflows": "send",
    "jobs": "jobs enable disable trigger pause resume next",
    "crontab": "import-crontab",
    "migrate": "migrate",
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names.split()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in _MODULE_OF:
            ctx.fail(f"there is no command {cmd_name!r}{suggest(cmd_name, _MODULE_OF)}")
        members = vars(importlib.import_module(f"rota.cli.{_MODULE_OF[cmd_name]}")).values()
        return next(m for m in members if isinstance(m, click.Command) and m.name == cmd_name)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except click.NoSuchOption as error:
            if ctx.invoked_subcommand == "submit":
                hint = "A job's argument is NAME=VALUE, and a program goes after --."
                raise click.UsageError(f"{error.format_message()} {hint}", error.ctx) from None
            raise
        except click.UsageError as error:
            if ctx.invoked_subcommand in ("stop", "restart") and "extra argument" in error.message:
                hint = f"For one service, run `rota service {ctx.invoked_subcommand} NAME`."
                raise click.UsageError(f"{error.message}. {hint}", error.ctx) from None
            raise


@with_path_options
@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(rota.__version__, message="rota %(version)s")
@click.option("--project", hidden=True)  # read by `common`
def commands(project: str | None) -> None:
    """Durable timers, per-user locks and supervised workers, with no broker."""


def _continue_restart() -> bool:
    """A node that restarts runs its own command line again, with one more flag. Returns whether this was such a run."""
    flag, _, fd = sys.argv[-1].partition("=")
    if flag not in ("--trial", "--handover") or "serve" not in sys.argv or "submit" in sys.argv:
        return False
    from rota_supervisor.tree import serve
    from rota_supervisor.tree.deploy import trial_node

    (trial_node.run_trial if flag == "--trial" else serve.resume)(int(fd))
    return True


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a character of a job's
    try:
        if not _continue_restart():
            commands(arguments, prog_name="rota")
    except Error as error:
        print_error(str(error).rstrip())
        if isinstance(error, RunFailed) and error.info and str(error.info.error).startswith("ProgramFailed"):
            print_error(f"`rota logs {error.info.id}` shows what it printed")
        is_usage = isinstance(error, Refused)
        sys.exit(3 if isinstance(error, Unavailable) else 2 if is_usage else 1)
    except TimeoutError as error:
        print_error(f"timed out: {error}")
        sys.exit(1)
    except OSError as error:
        print_error(str(error))
        sys.exit(1)
