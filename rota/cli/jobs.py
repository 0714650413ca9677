"""Commands about jobs and their schedules."""

from __future__ import annotations

import json
import shlex
import time
from collections.abc import Callable
from datetime import datetime

import click

from rota.cli import common
from rota.cli.common import report, show_time
from rota_protocol.client import conversions
from rota_protocol.client.sync import Client, Group, JobHandle
from rota_protocol.errors import Error, Refused
from rota_protocol.jobs.options import Options
from rota_protocol.messages import requests
from rota_protocol.messages.model import JobInfo, RunInfo, State, Status
from rota_protocol.values import times
from rota_protocol.values.text import first_line

_name = click.argument("name", required=False)
_group = click.option("--group", metavar="GROUP", help="Every job of this group.")


@common.command()
@_group
def jobs(group: str | None, as_json: bool) -> None:
    """List the jobs, with their schedules and how they last went."""
    client = common.connect()
    _print_jobs(client.group(group).jobs() if group else client.jobs(), as_json)


def _print_jobs(found: list[JobInfo], as_json: bool) -> None:
    if as_json:
        common.print_json(found)
        return
    rows = []
    for job in found:
        notes = ["overdue" if job.is_overdue else "", "paused" if job.is_paused else ""]
        notes += ["executing" if job.is_executing else "", f"{job.skipped} skipped" if job.skipped else ""]
        took = None if job.last_duration is None else times.format_duration(job.last_duration)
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
        _print_jobs(_infos(chosen), as_json)


def _infos(chosen: JobHandle | Group) -> list[JobInfo]:
    return chosen.jobs() if isinstance(chosen, Group) else [chosen.info()]


@common.command()
@_name
@_group
def enable(name: str | None, group: str | None, as_json: bool) -> None:
    """Start a job's schedule."""
    chosen = _chosen(common.connect(), name, group)
    chosen.enable()
    for job in _infos(chosen):
        if job.status is Status.TERMINATING:
            common.print_error(
                f"{job.name} is enabled; its schedule starts once its current occurrence has ended"
            )
    _print_chosen(chosen, as_json)


@common.command()
@_name
@_group
@click.option("--wait/--no-wait", default=True, help="Return once the current occurrence has ended.")
def disable(name: str | None, group: str | None, wait: bool, as_json: bool) -> None:
    """Stop a job's schedule, across restarts too."""
    client = common.connect()
    chosen = _chosen(client, name, group)
    under_way = client.ask(requests.SetEnabled(job=name, group=group, enabled=False), dict[str, int])
    for job, occurrence in under_way.items() if wait else ():
        common.print_error(f"waiting: {client.job(job).why()}")
        client.ask(requests.WaitJob(job=job, occurrence=occurrence), object)
    if name is not None and (job_info := client.job(name).info()).schedule is None and not job_info.groups:
        pause_it = f"`rota pause --job {shlex.quote(name)}` holds them"
        common.print_error(f"{name} has no schedule to stop, and its submitted runs go on; {pause_it}")
    _print_chosen(chosen, as_json)


@common.command()
@_name
@_group
@click.option("--tasks", metavar="JSON", help="A list that replaces the job's tasks.")
@click.option("--wait", is_flag=True, help="Wait for the runs; exit 1 if one fails.")
def trigger(name: str | None, group: str | None, tasks: str | None, wait: bool, as_json: bool) -> None:
    """Start an occurrence now, and print the ids of its runs."""
    try:
        items = None if tasks is None else json.loads(tasks)
    except (ValueError, RecursionError) as error:
        raise Refused(f"--tasks takes a JSON list: {error}") from None
    if tasks is not None and (group or not isinstance(items, list)):
        raise Refused("--tasks takes a JSON list, for one job")
    chosen = _chosen(common.connect(), name, group)
    runs = chosen.trigger(items) if isinstance(chosen, JobHandle) else chosen.trigger()
    if group and not runs and all(info.status is not Status.ACTIVE for info in _infos(chosen)):
        raise Error(f"nothing was started: every job of group {group!r} is disabled")
    if not (wait and as_json):
        report(as_json, [{"id": run.id} for run in runs], "\n".join(str(run.id) for run in runs))
    if wait:
        _report_ends([run.wait() for run in runs], as_json)


def _report_ends(ended: list[RunInfo], as_json: bool) -> None:
    if as_json:
        common.print_json(ended)
    unsuccessful = [info for info in ended if info.state is not State.SUCCEEDED]
    if len(unsuccessful) == 1:
        conversions.result_of(unsuccessful[0])
    for info in unsuccessful:
        common.print_error(f"run {info.id} of {info.job}: {first_line(info.error or info.state)}")
    if unsuccessful:
        raise Error(f"{len(unsuccessful)} of {len(ended)} runs did not succeed")


def _what_is_paused(command: Callable[..., None]) -> Callable[..., None]:
    for name in ("pool", "key", "job"):
        command = click.option(f"--{name}", metavar=name.upper(), help=f"The runs of this {name}.")(command)
    return command


def _named(which: dict[str, str | None]) -> str:
    given = [f"{kind} {name}" for kind, name in which.items() if name is not None]
    if len(given) != 1:
        raise Refused("give one of --job JOB, --key KEY and --pool POOL")
    return given[0]


@common.command()
@_what_is_paused
def pause(as_json: bool, **which: str | None) -> None:
    """Start no more runs of a job, key or pool. With no option, list the pauses.

    Running attempts finish. The pause holds on every node, and across restarts.
    """
    if any(name is not None for name in which.values()):
        what = _named(which)
        changed = common.connect().pause(**which)
        report(as_json, {"changed": changed}, f"paused {what}" if changed else f"{what} was paused already")
    elif as_json:
        common.print_json(common.connect().pauses())
    else:
        rows = [(str(one), show_time(one.since)) for one in common.connect().pauses()]
        common.print_table(("PAUSED", "SINCE"), rows)


@common.command()
@_what_is_paused
def resume(as_json: bool, **which: str | None) -> None:
    """End a pause."""
    what = _named(which)
    changed = common.connect().resume(**which)
    report(as_json, {"changed": changed}, f"resumed {what}" if changed else f"{what} was not paused")


@common.command("next")
@click.option("--cron", metavar="EXPRESSION")
@click.option("--schedule", metavar="ENGLISH")
@click.option("--timezone", metavar="ZONE", help="Default: the config's, or the machine's.")
@click.option("--after", metavar="TIME", help="Default: now.")
@click.option("--count", "-n", type=click.IntRange(1, 100_000), default=5, show_default=True)
def preview(
    cron: str | None, schedule: str | None, timezone: str | None, after: str | None, count: int, as_json: bool
) -> None:
    """Preview a schedule. It needs no node."""
    if timezone is None:
        timezone = common.config_source().read().timezone
    options = Options(cron=cron, schedule=schedule, timezone=timezone)
    if options.fires_at_start:
        raise Refused("@reboot has no times to preview: it fires each time the node is started")
    calendar = options.calendar()
    if calendar is None or (cron is not None and schedule is not None):
        raise Refused("give either --cron or --schedule")
    fire_time: float | None = (
        time.time() if after is None else times.epoch(common.local_time(after, "--after", timezone))
    )
    moments: list[datetime] = []
    zone = times.zone(timezone)
    while (
        len(moments) < count
        and fire_time is not None
        and (fire_time := calendar.next_after(fire_time)) is not None
    ):
        moments.append(times.moment(fire_time).astimezone(zone))
    text = "\n".join(f"{moment.isoformat()}  {moment:%A}" for moment in moments)
    report(as_json, moments, text or "it never fires again")
