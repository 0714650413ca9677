"""Commands about runs."""

from __future__ import annotations

import codecs
import contextlib
import sys
import time
from typing import Any

import click

from rota.cli import common, selections, workflows
from rota.cli.common import report, say, show_time
from rota_protocol.client import conversions
from rota_protocol.client.sync import Client, Run, failure_groups
from rota_protocol.errors import Error, NotFound, Refused
from rota_protocol.messages import requests
from rota_protocol.messages.history import FailureGroup
from rota_protocol.messages.model import WAITING, RunInfo, State
from rota_protocol.messages.work import ONE_OFF_JOB
from rota_protocol.values import codec, times
from rota_protocol.values.text import counted, first_line


def _read_id(word: str) -> int:
    if not _is_id(word):
        raise ValueError(f"{word!r:.80} is not a run's id; `rota runs` lists them")
    return int(word)


_run_id = click.argument("run_id", metavar="ID", type=_read_id)
_run_or_job = click.argument("which", metavar="ID|JOB")

HEADINGS = ("ID", "JOB", "STATE", "KEY", "DUE", "TOOK", "TRIES", "ERROR")
_FAILURE_HEADINGS = ("CAUSE", "JOB", "FAILED", "RETRYING", "LAST", "PLACE", "ERROR")
_FOLLOW_EVERY_S = 0.2
_AWAIT_OTHER_NODE_S = 3.0
_CHILDREN_SHOWN = 20


def row(run: RunInfo) -> tuple[object, ...]:
    error = first_line(run.error or "", 100)
    return (run.id, run.job, run.state, run.key, show_time(run.due), _took(run), run.attempts, error)


def _took(run: RunInfo) -> str:
    return (
        times.format_duration((run.ended - run.started).total_seconds()) if run.started and run.ended else ""
    )


@common.command("runs")
@selections.filter_options
@click.option("--limit", "-n", type=click.IntRange(1), default=100, show_default=True)
@click.option("--before", metavar="ID", type=_read_id, help="Only runs older than this one.")
@click.option("--parent", metavar="ID", type=_read_id, help="Only this run's children.")
@click.option("--unique", metavar="NAME", help="Only those submitted under this name.")
def list_runs(as_json: bool, **filters: Any) -> None:
    """List runs, newest first."""
    client = common.connect()
    found = client.runs(**selections.with_local_times(filters), brief=not as_json)
    if not found and filters["job"]:
        selections.refuse_unknown(client, filters["job"])
    if as_json:
        common.print_json(found)
    else:
        common.print_table(HEADINGS, [row(run) for run in found])


@common.command()
@click.option("--job", help="Only this job's.")
@click.option("--limit", "-n", type=click.IntRange(1), default=100, show_default=True)
def failures(job: str | None, limit: int, as_json: bool) -> None:
    """List failures by job, exception and place, latest first.

    `runs`, `retry` and `cancel` take a group's CAUSE as --cause.
    """
    client = common.connect()
    found = failure_groups(client, job, limit)
    if not found.groups and job:
        selections.refuse_unknown(client, job)
    if as_json:
        common.print_json(found.groups)
    else:
        common.print_table(_FAILURE_HEADINGS, [_failure_row(group) for group in found.groups])
    if found.total > len(found.groups):
        common.print_error(f"these are {len(found.groups):,} of {found.total:,} groups; --limit shows more")
    if found.ungrouped:
        common.print_error(f"the node is still grouping {counted(found.ungrouped, 'older failure')}")


def _failure_row(group: FailureGroup) -> tuple[object, ...]:
    error = first_line(f"{group.error_type}: {group.message}" if group.message else group.error_type, 100)
    return (group.cause, group.job, group.failed, group.retrying, show_time(group.last), group.place, error)


@common.command()
@_run_id
def show(run_id: int, as_json: bool) -> None:
    """Show a run: its arguments, times, result or error, steps and children."""
    run = common.connect().run(run_id)
    with common.as_action():
        info = run.info()
        earlier, steps = run.attempts(), run.steps()
        children = run.children(_CHILDREN_SHOWN + 1) if steps else []
    if as_json:
        common.print_json(
            info.as_dict()
            | {"earlier_attempts": earlier, "steps": steps, "children": children[:_CHILDREN_SHOWN]}
        )
        return
    call = [*map(repr, info.args), *(f"{name}={value!r}" for name, value in info.kwargs.items())]
    facts = [
        ("run", info.id),
        ("job", f"{info.job}({first_line(', '.join(call), 500)})"),
        ("state", info.state),
        ("parent", info.parent),
        ("key", info.key),
        ("unique", info.unique),
        ("priority", info.priority or None),
        *(("header", f"{name}={common.cell_text(value)}") for name, value in info.headers.items()),
        ("due", show_time(info.due)),
        ("expires", show_time(info.expires)),
        ("started", show_time(info.started)),
        ("ended", info.ended and f"{show_time(info.ended)} {_took(info) and f'(took {_took(info)})'}"),
        ("attempts", info.attempts),
        *(("", f"{a.number}: {show_time(a.started)} {first_line(a.error)}") for a in earlier),
        ("progress", common.show_progress(info.progress)),
        ("result", repr(info.result) if info.state is State.SUCCEEDED else None),
        ("error", info.error),
        ("why", run.why() if info.state in WAITING else None),
    ]
    say("\n".join(f"{name:<9} {value}".rstrip() for name, value in facts if value not in (None, "")))
    if steps:
        say("")
        common.print_table(workflows.STEP_HEADINGS, workflows.step_rows(steps, info.ended is not None))
    if children:
        say("")
        rows = [(*row(child)[:-1], _result_or_error(child)) for child in children[:_CHILDREN_SHOWN]]
        common.print_table(("CHILD", *HEADINGS[1:-1], "RESULT"), rows)
    if len(children) > _CHILDREN_SHOWN:
        say(f"and more; `rota runs --parent {run_id}` lists them")


def _result_or_error(run: RunInfo) -> str:
    return first_line(repr(run.result) if run.state is State.SUCCEEDED else run.error or "", 100)


@common.command()
@_run_or_job
@click.option(
    "--follow", "-f", is_flag=True, help="Go on until the run has ended, or for a service until Ctrl-C."
)
def logs(which: str, follow: bool, as_json: bool) -> None:
    """Print what a run wrote, the latest run of a job, or a service."""
    from rota.cli import services

    if not _is_id(which) and (read := services.find_output(which)):
        services.print_output(which, read, follow, as_json)
        return
    client = common.connect()
    with common.as_action():
        try:
            run = client.run(int(which)) if _is_id(which) else _latest_run(client, which)
        except NotFound:
            if not (read := services.find_files(which)):
                raise
            services.print_output(which, read, follow, as_json)
            return
        print_output(run, follow, as_json)


def _is_id(word: str) -> bool:
    return word.isdecimal() and len(word) < 19


def _latest_run(client: Client, job: str) -> Run[Any]:
    states = (State.RUNNING, State.SUCCEEDED, State.FAILED, State.CANCELLED)
    latest = [run for state in states for run in client.runs(state, job, limit=1, brief=True) if run.started]
    if found := sorted(latest, key=lambda run: run.started or run.due) or client.runs(
        job=job, limit=1, brief=True
    ):
        return client.run(found[-1].id)
    raise NotFound(f"job {client.job(job).info().name} has no runs")


def print_output(run: Run[Any], follow: bool, as_json: bool = False) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    offset = 0
    give_up_at = time.monotonic() + _AWAIT_OTHER_NODE_S
    while True:
        part = run.client.ask(requests.GetOutput(id=run.id, offset=offset), requests.OutputPart)
        if part.is_awaited and not follow:
            if time.monotonic() < give_up_at:
                time.sleep(_FOLLOW_EVERY_S)
                continue
            common.print_error(f"run {run.id} is on another node, which has not sent its output")
        is_last = part.ended or not follow
        offset = part.offset
        text = decoder.decode(part.data, is_last)
        if as_json and (text or not follow):
            common.print_json({"id": run.id, "output": text})
        elif not as_json:
            common.print_bytes(part.data, text)
        if is_last:
            return
        with contextlib.suppress(TimeoutError):
            run.wait(_FOLLOW_EVERY_S)


@common.command()
@_run_or_job
@click.option("--timeout", metavar="DURATION", help="Give up after this long, and exit 1.")
def wait(which: str, timeout: str | None, as_json: bool) -> None:
    """Wait for a run, or for a job's current occurrence.

    Prints the run's result, and exits 1 if it did not succeed.
    """
    timeout_s = conversions.wait_seconds(timeout)
    client = common.connect()
    if not _is_id(which):
        client.job(which).wait(timeout_s)
        report(as_json, client.job(which).info(), f"{which} has no occurrence under way")
        return
    with common.as_action():
        await_and_report(client.run(int(which)), timeout_s, as_json)


def await_and_report(run: Run[Any], timeout_s: float | None, as_json: bool) -> None:
    info = _wait_with_progress(run, timeout_s) if sys.stderr.isatty() else run.wait(timeout_s)
    if as_json:
        common.print_json(info)
    elif info.job.startswith(ONE_OFF_JOB):
        print_output(run, follow=False)
    elif info.result is not None:
        say(codec.as_text(info.result))
    conversions.result_of(info)


def _wait_with_progress(run: Run[Any], timeout_s: float | None) -> RunInfo:
    deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
    try:
        while (left_s := deadline - time.monotonic()) > 0.5:
            with contextlib.suppress(TimeoutError):
                return run.wait(0.5)
            info = run.info()
            print(
                f"\r\x1b[Krun {run.id}: {info.state} {common.show_progress(info.progress)}",
                end="",
                file=sys.stderr,
                flush=True,
            )
        return run.wait(max(0.0, left_s))
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)


@common.command()
@click.argument("run_id", metavar="[ID]", type=_read_id, required=False)
@click.option("--unique", metavar="NAME", help="The waiting run of this name.")
@selections.change_options
def cancel(
    run_id: int | None, unique: str | None, as_json: bool, yes: bool, dry_run: bool, **filters: Any
) -> None:
    """Cancel a run, or all that match the filters and have not ended.

    Exits 1 if the one run had already ended.
    """
    has_filters = selections.has_filters(filters, dry_run)
    if (run_id is not None) + (unique is not None) + has_filters != 1:
        raise Refused("give a run's id, --unique NAME, or filters such as --job JOB")
    if has_filters:
        return selections.change("cancel", filters, yes, dry_run, as_json)
    with common.as_action():
        was_cancelled = common.connect().cancel(run_id, unique=unique)
    if as_json or was_cancelled:
        report(as_json, {"id": run_id, "cancelled": was_cancelled}, f"cancelled {unique or run_id}")
    if not was_cancelled:
        raise Error(f"no waiting run is named {unique!r}" if unique else f"run {run_id} had already ended")


@common.command()
@click.argument("run_id", metavar="[ID]", type=_read_id, required=False)
@selections.change_options
def retry(run_id: int | None, as_json: bool, yes: bool, dry_run: bool, **filters: Any) -> None:
    """Run a failed or cancelled run again, or all failed runs that match the filters.

    With --state cancelled it takes those, and with --state scheduled the runs in their back-off.
    """
    if selections.has_filters(filters, dry_run) == (run_id is not None):
        raise Refused("give a run's id, or filters such as --job JOB or --state failed")
    if run_id is None:
        return selections.change("retry", filters, yes, dry_run, as_json)
    with common.as_action():
        common.connect().run(run_id).retry()
    report(as_json, {"id": run_id}, str(run_id))


@common.command()
@_run_id
@common.delay_option
@common.at_option
def reschedule(run_id: int, delay: str | None, at: str | None, as_json: bool) -> None:
    """Move a waiting run to another time, or with no option to now."""
    request = requests.Reschedule(
        id=run_id, **conversions.due_fields(delay, None if at is None else common.local_time(at, "--at"))
    )
    client = common.connect()
    with common.as_action():
        client.ask(request, object)
    info = client.run(run_id).info()
    report(as_json, info, f"run {run_id} is due at {show_time(info.due)}")


@common.command()
@_run_or_job
def why(which: str, as_json: bool) -> None:
    """Say why a run is not running, or explain a job's schedule."""
    client = common.connect()
    with common.as_action():
        text = client.run(int(which)).why() if _is_id(which) else client.job(which).why()
    report(as_json, {"why": text}, text)
