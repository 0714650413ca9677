"""`rota submit`."""

from __future__ import annotations

import os
import shutil
import sys
from typing import Any

import click

from rota.cli import arguments, common, runs
from rota_protocol.errors import Refused, Unavailable
from rota_protocol.messages.requests import GetParameters, JobParameters
from rota_protocol.messages.work import ONE_OFF_JOB
from rota_protocol.system.home import working_folder


@common.command()
@click.argument(
    "words", nargs=-1, required=True, metavar="JOB [NAME=VALUE | NAME:=JSON]... | -- PROGRAM [ARG]..."
)
@click.option("--key", help="Never run beside another run with this key.")
@common.delay_option
@common.at_option
@click.option("--priority", type=int, help="Higher starts first.")
@click.option("--unique", metavar="NAME", help="Reuse a waiting run of this name.")
@click.option("--replace", is_flag=True, help="Give that run the new arguments and time.")
@click.option(
    "--max-delay", metavar="DURATION", help="With --replace: run no later than this after the first submit."
)
@click.option(
    "--unique-for", metavar="DURATION", help="Keep the name taken until the run has ended, and this long."
)
@click.option(
    "--expires", metavar="DURATION", help="Cancel it if it has not started this long after it fell due."
)
@click.option("--header", "headers", metavar="NAME=VALUE", multiple=True, help="Store this with the run.")
@click.option("--wait", is_flag=True, help="Wait for the end, and print the result.")
def submit(
    words: tuple[str, ...],
    at: str | None,
    headers: tuple[str, ...],
    wait: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Store a run of a job, or of a program, and print its id."""
    due = None if at is None else common.local_time(at, "--at")
    # The parser drops the "--", so its place is read from the command line itself.
    if "--" in sys.argv and sys.argv[sys.argv.index("--") + 1 :] == list(words):
        client = common.connect_here()
        job, kwargs = ONE_OFF_JOB, _program_arguments(words)
    else:
        client = common.connect()
        job = words[0]
        kwargs = (
            arguments.parse(words[1:], client.ask(GetParameters(job=job), JobParameters)) if words[1:] else {}
        )
    run = client.submit(job, (), kwargs, at=due, headers=_read_headers(headers), **options)
    if not (wait and as_json):
        common.report(as_json, {"id": run.id, "existed": run.existed}, str(run.id))
    if wait and job == ONE_OFF_JOB and not as_json:
        runs.print_output(run, follow=True)
        run.result()
    elif wait:
        common.give_up_soon_without_a_node()
        try:
            runs.await_and_report(run, None, as_json)
        except Unavailable as error:
            raise Unavailable(f"{error}; run {run.id} is stored, and will run once a node is up") from None


def _read_headers(words: tuple[str, ...]) -> dict[str, str] | None:
    headers: dict[str, str] = {}
    for word in words:
        name, has_value, value = word.partition("=")
        if not has_value:
            raise Refused(f"write a header as NAME=VALUE, not {word!r:.80}")
        if name in headers:
            raise Refused(f"header {name!r:.80} is given twice")
        headers[name] = value
    return headers or None


def _program_arguments(argv: tuple[str, ...]) -> dict[str, Any]:
    """The caller's PATH picks the program, as it would in their shell."""
    found = None if os.sep in argv[0] else shutil.which(argv[0])
    if not argv[0]:
        raise Refused("the program's name is empty")
    return {"argv": [os.path.abspath(found) if found else argv[0], *argv[1:]], "cwd": str(working_folder())}
