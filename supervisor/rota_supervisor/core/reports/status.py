"""What `status` and `stats` answer."""

from __future__ import annotations

from rota_protocol import version
from rota_protocol.messages.model import Activity, ChildInfo, NodeInfo, PeerInfo, State, Status, WorkerInfo
from rota_protocol.messages.stats import Stats
from rota_protocol.values import times
from rota_protocol.values.text import counted, describe_dropped_log_lines
from rota_supervisor.core.cluster import problems_among
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs import overdue
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.limits.pauses import Pauses
from rota_supervisor.core.reports.job_figures import job_figures
from rota_supervisor.core.reports.metrics import Metrics
from rota_supervisor.core.runs.pruning import SHORTAGE, Pruning
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Phase, Worker

_JOBS_NAMED = 20


def full_status(
    context: Context, catalog: Catalog, registry: Registry, pruning: Pruning, pauses: Pauses
) -> NodeInfo:
    store = context.store
    nodes = store.cluster.peers() if store.cluster else []
    info = node_info(context, registry, store.history.counts(), nodes)
    info.pauses.extend(pauses.all())
    info.limits.update((name, str(rule)) for name, rule in sorted(catalog.limits.items()))
    info.notes.extend(
        f"limit {name!r} is as another node's later deploy defines it, and not as this node does"
        for name in catalog.overruled_limits()
    )
    info.problems.extend(_first_few(catalog.refused_schedules(), "nor do"))
    info.problems.extend(_first_few(list(overdue.problems(context, catalog)), "so are"))
    if pruning.is_short_of_room:
        info.notes.append(SHORTAGE)
    return info


def _first_few(problems: list[str], likewise: str) -> list[str]:
    if (others := len(problems) - _JOBS_NAMED) <= 0:
        return problems
    return [*problems[:_JOBS_NAMED], f"{likewise} {others:,} more jobs; `rota jobs` shows which"]


def node_info(
    context: Context, registry: Registry, runs: dict[State, int], nodes: list[PeerInfo]
) -> NodeInfo:
    """The part that needs no store, and so can be given during an outage."""
    children = context.children
    scheduler = children.scheduler if children else ChildInfo("scheduler")
    pools, gateways = (children.pools, children.gateways) if children else ([], [])
    store_error = context.cannot_start_reason or context.store.refusal
    problems = ([store_error] if store_error else []) + problems_among(nodes)
    problems += children.problems if children else []
    if context.has_frozen_attempts:
        problems.append(
            "running jobs with a key, a limit or a schedule are frozen until the lease is renewed"
        )
    notes = [f"{gateway.name}: {note}" for gateway in gateways for note in gateway.notes]
    notes += [f"pool {pool.name} does not grow: {note}" for pool in pools for note in pool.notes]
    losses = [context.log_losses, *([children.log_losses] if children else [])]
    if dropped := sum(lost.dropped_lines for lost in losses):
        (problems if any(lost.is_stalled for lost in losses) else notes).append(
            describe_dropped_log_lines(dropped)
        )
    return NodeInfo(
        status=Status.TERMINATING if context.draining else Status.ACTIVE,
        pid=context.setup.pid,
        home=context.files.home,
        store=context.store.location,
        started=times.moment(context.setup.started),
        scheduler=scheduler,
        gateways=gateways,
        pools=pools,
        workers=[
            _worker_info(context, w) for w in registry.workers if not (w.gone or w.phase is Phase.RETIRED)
        ],
        runs=runs,
        problems=problems,
        store_error=store_error,
        nodes=nodes,
        notes=notes,
        version=version.RELEASE,
        services=children.services_at(context.now.mono) if children else [],
    )


def _worker_info(context: Context, worker: Worker) -> WorkerInfo:
    activity = _activity(context, worker)
    retiring = worker.generation != context.setup.generation or worker.needs_recycling
    return WorkerInfo(
        worker.id, worker.pid, worker.pool, [c.id for c in worker.claims.values()], activity, retiring
    )


def _activity(context: Context, worker: Worker) -> list[Activity]:
    return [
        Activity(
            claim.id, claim.job, claim.key, max(0.0, context.now.mono - executing.started), executing.progress
        )
        for seq, executing in (worker.journal.executing() if worker.journal else {}).items()
        if (claim := worker.claims.get(seq))
    ]


def stats(context: Context, catalog: Catalog, metrics: Metrics, pauses: Pauses, brief: bool = False) -> Stats:
    """`brief` leaves out the durations, and the jobs' figures, which take a read for each scheduled job."""
    history, now = context.store.history, context.now.wall
    by_job = history.counts_by_job()
    oldest = history.oldest_due()
    waited_s = 0.0 if oldest is None else max(0.0, now - oldest)
    counts = by_job.get()
    at_limits = dict.fromkeys(catalog.limits, 0)
    for job, by_state in counts.items() if at_limits else ():
        if (limit := catalog.options(job).limit) and limit in at_limits:
            at_limits[limit] += by_state.get(State.BLOCKED, 0)
    return Stats(
        now,
        counts,
        waited_s,
        metrics.lateness,
        {} if brief else dict(metrics.durations),
        at_limits,
        len(pauses.all()),
        jobs={} if brief else job_figures(context, catalog),
    )


def awaited_by_drain(context: Context, registry: Registry) -> str | None:
    running = [activity for worker in registry.workers for activity in _activity(context, worker)]
    if not running:
        return context.outage and f"outcomes to be stored: {context.outage}"
    named = ", ".join(
        f"run {run.id} of {run.job} ({times.format_duration(run.elapsed)})" for run in running[:5]
    )
    return f"{named} and {counted(len(running) - 5, 'other')}" if len(running) > 5 else named
