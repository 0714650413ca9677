"""`rota submit`."""

from __future__ import annotations

import os
import shutil
import sys
from typing import Annotated, Any

import typer

from rota.cli import arguments, common, runs
from rota.cli.common import ConfigFile, Home, Json
from rota_protocol.errors import Refused
from rota_protocol.home import working_folder
from rota_protocol.work import ONE_OFF_JOB

app = typer.Typer()


@app.command()
def submit(
    words: Annotated[
        list[str], typer.Argument(metavar="JOB [NAME=VALUE | NAME:=JSON]... | -- PROGRAM [ARG]...")
    ],
    key: Annotated[str | None, typer.Option(help="Never run beside another run with this key.")] = None,
    delay: Annotated[
        str | None, typer.Option("--in", metavar="DURATION", help="Run after this long.")
    ] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Run at this ISO 8601 time.")] = None,
    priority: Annotated[int | None, typer.Option(help="Higher starts first.")] = None,
    unique: Annotated[str | None, typer.Option(help="Reuse a waiting run of this name.")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Give that run the new arguments and time.")
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the end, and print the result.")] = False,
    as_json: Json = False,
    home: Home = None,
    config: ConfigFile = None,
) -> None:
    """Store a run of a job, or of a program, and print its id."""
    due = None if at is None else common.local_time(at, "--at")
    client = common.connect(home, config)
    # The parser drops the "--", so its place is read from the command line itself.
    if "--" in sys.argv and sys.argv[sys.argv.index("--") + 1 :] == words:
        job, kwargs = ONE_OFF_JOB, _program(words)
    else:
        job = words[0]
        kwargs = arguments.parse(words[1:], client.job(job).info().parameters) if words[1:] else {}
    run = client.submit(
        job, (), kwargs, key=key, delay=delay, at=due, priority=priority, unique=unique, replace=replace
    )
    if not (wait and as_json):
        common.report(as_json, {"id": run.id, "existed": run.existed}, str(run.id))
    if wait:
        runs.await_and_report(run, None, as_json)


def _program(argv: list[str]) -> dict[str, Any]:
    """The caller's PATH picks the program, as it would in their shell."""
    found = None if os.sep in argv[0] else shutil.which(argv[0])
    if not argv[0]:
        raise Refused("the program's name is empty")
    return {"argv": [os.path.abspath(found) if found else argv[0], *argv[1:]], "cwd": str(working_folder())}
