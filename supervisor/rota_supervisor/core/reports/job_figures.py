"""The metrics of scheduled jobs. They come from the jobs' states alone, which are read together."""

from __future__ import annotations

from rota_protocol.messages.stats import JobFigures
from rota_supervisor.config.job_kinds import group_schedule_name
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs import last_outcome, overdue
from rota_supervisor.core.jobs.catalog import Catalog


def job_figures(context: Context, catalog: Catalog) -> dict[str, JobFigures]:
    watched = {spec.name: spec for spec in overdue.all_watched(context, catalog)}
    scheduled = {name: spec for name, spec in catalog.present.items() if spec.options.recurs}
    groups = {
        name: [
            schedule for group in spec.options.group if (schedule := group_schedule_name(group)) in scheduled
        ]
        for name, spec in catalog.present.items()
    }
    chosen = {name: catalog.present[name] for name in groups if groups[name]} | scheduled | watched
    context.store.jobs.load(list(chosen))
    states = {name: context.store.jobs.state(name) for name in chosen}
    return {
        name: JobFigures(
            last_outcome.last_success(states[name]),
            sum(states[one].skipped for one in (name, *groups.get(name, ()))),
            name in watched and overdue.is_overdue(spec, states[name], context.now.wall),
        )
        for name, spec in chosen.items()
        if not spec.kind.is_internal
    }
