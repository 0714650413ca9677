"""The filters of `rota runs`, `retry` and `cancel`, and changing all the runs that match them."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import click

from rota.cli import common
from rota_protocol.client import conversions
from rota_protocol.client.sync import Client, change_matches, count_matches
from rota_protocol.errors import Error, Refused
from rota_protocol.messages import requests
from rota_protocol.messages.model import State
from rota_protocol.messages.selections import Action, Found, RunFilter
from rota_protocol.values import times
from rota_protocol.values.text import counted

_Function = Callable[..., None]

_DONE = {"retry": "retried", "cancel": "cancelled"}
_FILTERS = (
    click.option("--state", help=", ".join(State)),
    click.option("--job", help="Only this job's."),
    click.option("--key", help="Only those with this key."),
    click.option(
        "--since", metavar="TIME|AGO", help="Ended, or else due, then or later: ISO 8601, or as in 1h."
    ),
    click.option("--until", metavar="TIME|AGO", help="Ended, or else due, then or earlier."),
    click.option("--error", metavar="TEXT", help="Only those with this in their error's type or message."),
    click.option("--cause", help="Only those of this group of `rota failures`."),
)


def filter_options(function: _Function) -> _Function:
    for option in reversed(_FILTERS):
        function = option(function)
    return function


def change_options(function: _Function) -> _Function:
    function = click.option("--dry-run", is_flag=True, help="Only say how many match.")(function)
    function = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")(function)
    return filter_options(function)


def with_local_times(filters: dict[str, Any]) -> dict[str, Any]:
    given = [name for name in ("since", "until") if conversions.is_time(filters[name])]
    return filters | {name: common.local_time(filters[name], f"--{name}") for name in given}


def has_filters(filters: dict[str, Any], dry_run: bool) -> bool:
    has_any = any(value is not None for value in filters.values())
    if dry_run and not has_any:
        raise Refused("--dry-run counts the runs that match filters, such as --job JOB")
    return has_any


def refuse_unknown(client: Client, job: str) -> None:
    """A mistyped name must not pass for a job without such runs."""
    if not job.startswith("rota.") and not client.runs(job=job, limit=1, brief=True):
        client.job(job).info()


def change(action: Action, filters: dict[str, Any], yes: bool, dry_run: bool, as_json: bool) -> None:
    where = conversions.run_filter(**with_local_times(filters))
    lists_ids = as_json and action == "cancel" and where == RunFilter(job=where.job)
    client = common.connect()
    of_job = f" of {where.job}" if where.job else ""
    if dry_run or (not yes and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        found = count_matches(client, action, where)
        matching = counted(found.count, "run") + of_job
        if dry_run:
            return common.report(as_json, {"count": found.count}, f"would {action} {matching}")
        if found.count and not click.confirm(
            f"{action.capitalize()} {common.cell_text(matching)}?", err=True
        ):
            raise Error(f"nothing was {_DONE[action]}")
        where = found.where  # it leaves out the runs that were submitted while the question stood
    start = _start(client, where) if lists_ids else None
    try:
        done = change_matches(client, action, where)
    except KeyboardInterrupt:
        common.print_error(f"if the node has begun to {action} them, it goes on")
        raise
    answer: dict[str, object] = {"count": done.count}
    if start:
        answer |= {"job": where.job, "cancelled": _cancelled_since(client, start)}
    common.report(as_json, answer, f"{_DONE[action]} {counted(done.count, 'run')}{of_job}")
    if done.skipped:
        raise Error(
            f"{counted(done.skipped, 'run')} could not be retried, as too many occurrences are waiting their "
            "turn; run this again once those have ended"
        )


def _start(client: Client, where: RunFilter) -> RunFilter:
    """The job's runs so far, from this moment on the node's clock."""
    now = RunFilter(job=where.job, since_ago=0, before=where.before)
    return client.ask(requests.CountRuns(action="cancel", where=now), Found).where


def _cancelled_since(client: Client, start: RunFilter) -> list[int]:
    """Those that are still stopping are read first, so that none slips between the two lists."""
    which: dict[str, Any] = {"job": start.job, "before": start.before, "limit": sys.maxsize, "brief": True}
    runs = client.runs(State.RUNNING, **which)
    runs += client.runs(State.CANCELLED, since=times.moment(start.since or 0), **which)
    return sorted({run.id for run in runs}, reverse=True)
