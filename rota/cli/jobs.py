"""Commands about jobs and their schedules."""

from __future__ import annotations

import json
import time
from datetime import datetime
from typing import Annotated

import typer

from rota.cli import common
from rota.cli.common import ConfigFile, Home, Json, report, show_time
from rota_protocol import times
from rota_protocol.client import calls
from rota_protocol.client.sync import Client, Group, JobHandle
from rota_protocol.errors import Refused
from rota_protocol.model import JobInfo
from rota_protocol.options import Options
from rota_protocol.text import first_line

app = typer.Typer()
Name = Annotated[str | None, typer.Argument(metavar="[NAME]", help="A job's name.")]
GroupName = Annotated[str | None, typer.Option("--group", help="Every job of this group.")]


@app.command()
def jobs(
    group: GroupName = None, as_json: Json = False, home: Home = None, config: ConfigFile = None
) -> None:
    """List the jobs, with their schedules and how they last went."""
    client = common.connect(home, config)
    _print_jobs(client.group(group).jobs() if group else client.jobs(), as_json)


def _print_jobs(found: list[JobInfo], as_json: bool) -> None:
    if as_json:
        common.print_json(found)
        return
    rows = []
    for job in found:
        notes = ["executing" if job.is_executing else "", f"{job.skipped} skipped" if job.skipped else ""]
        took = None if job.last_duration is None else times.spoken(job.last_duration)
        note = "; ".join(filter(None, [*notes, first_line(job.error or "")]))
        last = (show_time(job.last_started), took, job.last_outcome)
        rows.append((job.name, job.status, job.schedule, show_time(job.next_due), *last, note))
    common.print_table(("JOB", "STATUS", "SCHEDULE", "NEXT", "LAST", "TOOK", "OUTCOME", "NOTE"), rows)


def _chosen(client: Client, name: str | None, group: str | None) -> JobHandle | Group:
    if name is not None and group is None:
        return client.job(name)
    if group is not None and name is None:
        return client.group(group)
    raise Refused("give a job's name, or --group GROUP")


def _print_chosen(chosen: JobHandle | Group, as_json: bool) -> None:
    if isinstance(chosen, JobHandle) and as_json:
        common.print_json(chosen.info())
    else:
        _print_jobs(chosen.jobs() if isinstance(chosen, Group) else [chosen.info()], as_json)


@app.command()
def enable(
    name: Name = None,
    group: GroupName = None,
    as_json: Json = False,
    home: Home = None,
    config: ConfigFile = None,
) -> None:
    """Start a job's schedule."""
    chosen = _chosen(common.connect(home, config), name, group)
    chosen.enable()
    _print_chosen(chosen, as_json)


@app.command()
def disable(
    name: Name = None,
    group: GroupName = None,
    wait: Annotated[bool, typer.Option(help="Return once the current occurrence has ended.")] = True,
    as_json: Json = False,
    home: Home = None,
    config: ConfigFile = None,
) -> None:
    """Stop a job's schedule, across restarts too."""
    chosen = _chosen(common.connect(home, config), name, group)
    chosen.disable(wait)
    _print_chosen(chosen, as_json)


@app.command()
def trigger(
    name: Name = None,
    group: GroupName = None,
    tasks: Annotated[
        str | None, typer.Option(metavar="JSON", help="A list that replaces the job's tasks.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the runs; exit 1 if one fails.")] = False,
    as_json: Json = False,
    home: Home = None,
    config: ConfigFile = None,
) -> None:
    """Start an occurrence now, and print the ids of its runs."""
    try:
        items = None if tasks is None else json.loads(tasks)
    except (ValueError, RecursionError) as error:
        raise Refused(f"--tasks takes a JSON list: {error}") from None
    if tasks is not None and (group or not isinstance(items, list)):
        raise Refused("--tasks takes a JSON list, for one job")
    chosen = _chosen(common.connect(home, config), name, group)
    runs = chosen.trigger(items) if isinstance(chosen, JobHandle) else chosen.trigger()
    report(as_json, [{"id": run.id} for run in runs], "\n".join(str(run.id) for run in runs))
    for info in [run.wait() for run in runs if wait]:
        calls.result_of(info)


@app.command("next")
def preview(
    cron: Annotated[str | None, typer.Option(metavar="EXPRESSION")] = None,
    schedule: Annotated[str | None, typer.Option(metavar="ENGLISH")] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Default: the config's, or the machine's.")
    ] = None,
    after: Annotated[str | None, typer.Option(metavar="TIME", help="Default: now.")] = None,
    count: Annotated[int, typer.Option("-n", "--count", min=1, max=100_000)] = 5,
    as_json: Json = False,
    config: ConfigFile = None,
) -> None:
    """Preview a schedule. It needs no node."""
    if timezone is None:
        from rota_supervisor.config import Source

        timezone = Source.find(config or common.defaults.config).read().timezone
    calendar = Options(cron=cron, schedule=schedule, timezone=timezone).calendar()
    if calendar is None or (cron is not None and schedule is not None):
        raise Refused("give either --cron or --schedule")
    slot: float | None = (
        time.time() if after is None else times.epoch(common.local_time(after, "--after", timezone))
    )
    moments: list[datetime] = []
    zone = times.zone(timezone)
    while len(moments) < count and slot is not None and (slot := calendar.next_after(slot)) is not None:
        moments.append(times.moment(slot).astimezone(zone))
    text = "\n".join(f"{moment.isoformat()}  {moment:%A}" for moment in moments)
    report(as_json, moments, text or "it never fires again")
