"""The lines about a node that `rota status` and `rota top` both show."""

from __future__ import annotations

import time

from rota.cli import common
from rota_protocol.messages.model import NodeInfo, Pause
from rota_protocol.messages.services import InstanceState, ServiceInfo
from rota_protocol.values import times

WORKER_HEADINGS = ("WORKER", "POOL", "RUN", "JOB", "KEY", "FOR", "PROGRESS")
SERVICE_HEADINGS = ("SERVICE", "INSTANCE", "STATE", "PID", "UP", "MEMORY", "RESTARTS", "LAST EXIT")
_PAUSES_SHOWN = 20


def summary(info: NodeInfo) -> list[str]:
    children = [info.scheduler, *info.gateways]
    restarted = [f"{child.name} {child.restarts}" for child in children if child.restarts]
    restarted += [f"pool {pool.name} {pool.restarts}" for pool in info.pools if pool.restarts]
    counts = ", ".join(f"{count:,} {state}" for state, count in info.runs.items() if count)
    others = len(info.pauses) - _PAUSES_SHOWN
    facts = [
        (
            "node",
            f"{info.status}, pid {info.pid}, since {common.show_time(info.started)}, Rota {info.version}",
        ),
        ("store", info.store),
        ("children", ", ".join(f"{child.name} {child.pid or 'down'}" for child in children)),
        *([("restarts", ", ".join(restarted))] if restarted else []),
        ("runs", "unknown" if info.counts_are_unknown else counts or "none"),
        *(("limit", f"{name}: {allowed}") for name, allowed in info.limits.items()),
        *(("paused", f"{pause}, for {_age(pause)}") for pause in info.pauses[:_PAUSES_SHOWN]),
        *([("paused", f"{others:,} more; `rota pause` lists all")] if others > 0 else []),
        *(("note", note) for note in info.notes),
        *(("note", f"service {service.name}: {service.note}") for service in info.services if service.note),
        *(("problem", problem) for problem in info.problems),
    ]
    return [f"{name:<9} {text}" for name, text in facts]


def _age(pause: Pause) -> str:
    return times.format_duration(max(0, round(time.time() - pause.since.timestamp())))


def worker_rows(info: NodeInfo) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    for worker in info.workers:
        who = (worker.pid, f"{worker.pool} (retiring)" if worker.retiring else worker.pool)
        rows += [
            (
                *who,
                run.id,
                run.job,
                run.key,
                times.format_duration(run.elapsed),
                common.show_progress(run.progress),
            )
            for run in worker.activity
        ] or [(*who, "", "idle", "", "", "")]
    return rows


def service_rows(services: list[ServiceInfo]) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    for service in services:
        rows += [
            (
                service.name,
                one.number,
                one.state,
                one.pid,
                None if one.uptime is None else times.format_duration(round(one.uptime)),
                None if one.memory is None else f"{one.memory / 1e6:,.1f} MB",
                one.restarts,
                one.last_exit and f"{one.last_exit}, {common.show_time(one.last_exit_at)}",
            )
            for one in service.instances
        ] or [(service.name, "", InstanceState.STOPPED, "", "", "", "", "")]
    return rows
