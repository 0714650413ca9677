"""Finding jobs by a part of their names, and describing their schedules, next firings and options for people."""

from __future__ import annotations

from collections.abc import Iterator

from rota_protocol.errors import Refused
from rota_protocol.jobs.options import OWNER_OPTIONS, SCHEDULE_OPTIONS, Options
from rota_protocol.messages import requests
from rota_protocol.messages.job_details import JobDetails, Schedule
from rota_protocol.messages.model import JobInfo
from rota_protocol.messages.work import RunProgram
from rota_protocol.schedules.cron_words import in_words
from rota_protocol.values import codec, times
from rota_protocol.values.text import counted
from rota_supervisor.config.job_kinds import JobKind, group_schedule_name
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs import fire_times
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.recurrence import is_enabled
from rota_supervisor.core.reports.run_info import schedule_text
from rota_supervisor.core.requests.jobs import JobRequests

_UPCOMING = 5
_DEFAULTS = Options()
_SHOWN_OTHERWISE = (*SCHEDULE_OPTIONS, "interval_from", "timezone", "group", "enabled", "pool", "limit")
_MAY_HOLD_SECRETS = (*OWNER_OPTIONS, "args", "kwargs")


def find(catalog: Catalog, jobs: JobRequests, request: requests.FindJobs) -> list[JobInfo]:
    text = request.text.casefold()
    page = sorted(name for name in catalog.names() if name > request.after and text in name.casefold())
    return jobs.infos(page[: request.limit])


def timezone(context: Context) -> str:
    """The zone of the times in the node's sentences. It is empty for the machine's."""
    return context.config.timezone or ""


def describe(context: Context, catalog: Catalog, request: requests.GetJobDetails) -> list[JobDetails]:
    specs = [spec for name in request.jobs if (spec := catalog.known.get(name)) and not spec.kind.is_internal]
    context.store.jobs.load([spec.name for spec in specs])
    return [_details(context, catalog, spec) for spec in specs]


def _details(context: Context, catalog: Catalog, spec: JobSpec) -> JobDetails:
    is_present = spec.name in catalog.present
    is_on = is_enabled(spec, context.store.jobs.state(spec.name))
    owners: dict[str | None, JobSpec | None] = {None: spec}
    owners |= {group: catalog.present.get(group_schedule_name(group)) for group in spec.options.group}
    scheduled = {group: owner for group, owner in owners.items() if owner and owner.options.recurs}
    upcoming = {
        at for owner in scheduled.values() if is_on and is_present for at in _upcoming(context, owner)
    }
    return JobDetails(
        name=spec.name,
        is_program=isinstance(spec.work, RunProgram),
        can_trigger=is_present and _can_trigger(spec),
        schedules=[_schedule(owner, group) for group, owner in scheduled.items()],
        upcoming=[times.moment(at) for at in sorted(upcoming)[:_UPCOMING]],
        options=dict(_options(spec.options)),
        limit=spec.options.limit,
        positional_only=[parameter.name for parameter in spec.parameters if parameter.kind == "positional"],
    )


def _can_trigger(spec: JobSpec) -> bool:
    if spec.kind is JobKind.REMINDER or spec.options.tasks is not None:
        return True
    try:
        spec.signature.check(*spec.occurrence_calls()[0])
    except Refused:
        return False
    return True


def _schedule(spec: JobSpec, group: str | None) -> Schedule:
    options = spec.options
    if calendar := None if spec.schedule_error else options.calendar():
        words = options.schedule or in_words(calendar)
        return Schedule(words=words, cron=options.cron, timezone=str(calendar.zone), group=group)
    words = schedule_text(options) or ""
    if options.fires_at_start:
        words = "each time a node is started"
    if options.interval and options.interval_from == "end":
        words = f"{times.format_duration(options.interval)} after the last occurrence has ended"
    return Schedule(words=words, group=group)


def _upcoming(context: Context, spec: JobSpec) -> Iterator[float]:
    due = context.store.jobs.state(spec.name).next_due
    # Where a firing depends on how the one before goes, only the first is known.
    is_regular = not (fire_times.counts_from_last(spec) or spec.schedule_error or spec.options.fires_at_start)
    for _ in range(_UPCOMING):
        if due is not None:
            yield due
            due = fire_times.after(spec, due) if is_regular else None


def _options(options: Options) -> Iterator[tuple[str, str]]:
    for name in options.__struct_fields__:
        value = getattr(options, name)
        if name in _SHOWN_OTHERWISE or name in _MAY_HOLD_SECRETS or value == getattr(_DEFAULTS, name):
            continue
        if name == "tasks":
            yield name, counted(len(codec.decode(value)), "task")
        elif isinstance(value, float):
            yield name, times.format_duration(value)
        elif isinstance(value, list):
            yield name, ", ".join(map(str, value))
        else:
            yield name, codec.as_text(value)
