"""Making the runs that tell a job's `on_failure` and `on_output` handlers what has happened."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import msgpack

from rota_protocol.errors import Refused
from rota_protocol.messages.model import RunInfo, State
from rota_protocol.values import codec, times
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.reports.run_info import run_info
from rota_supervisor.core.runs import lookup, new_runs
from rota_supervisor.store.run_records import NewRuns, RunRow

# A program gets the output in one environment variable, which Linux limits to 128 KiB.
MAX_OUTPUT_BYTES = 100_000

_decode_info = msgpack.Decoder(RunInfo, ext_hook=codec.from_extension).decode


def for_ended(context: Context, catalog: Catalog, ended: Sequence[RunRow]) -> Iterator[NewRuns]:
    """A job that is both handlers of a run is told once."""
    outputs = _outputs(context, [run for run in ended if _needs_output(catalog, run.job)])
    for run in ended:
        options, output = catalog.options(run.job), outputs.get(run.id, "")
        has_failed = run.state is State.FAILED
        handlers = {options.on_failure: "on_failure"} if has_failed else {}
        if has_failed or output:
            handlers[options.on_output] = "on_output"
        for handler, option in handlers.items():
            if handler is None or _could_loop(context, run, handler):
                continue
            record = run_info(lookup.whole(context, run), catalog.known.get(run.job))
            info = _decode_info(msgpack.encode(record)).as_dict()
            if runs := _prepare(context, catalog, handler, option, info, output):
                runs.failed_run = run.id
                yield runs


def for_overdue(context: Context, catalog: Catalog, spec: JobSpec, cause: str) -> NewRuns | None:
    """The handler gets a record like that of a failed run, with the id 0."""
    if (handler := spec.options.on_failure or spec.options.on_output) is None or handler == spec.name:
        return None
    now = times.moment(context.now.wall)
    record = RunInfo(
        id=0, job=spec.name, state=State.FAILED, error=f"Overdue: {cause}", created=now, due=now, ended=now,
        key=None, attempts=0, started=None, result=None, args=[], kwargs={}, priority=0, unique=None, worker=None,
    )  # fmt: skip
    option = "on_failure" if spec.options.on_failure else "on_output"
    return _prepare(context, catalog, handler, option, record.as_dict(), "")


def _prepare(
    context: Context, catalog: Catalog, handler: str, option: str, info: dict[str, Any], output: str
) -> NewRuns | None:
    try:
        spec = catalog.find(handler)
        if option == "on_output" or spec.asks_for_output:
            info["output"] = output
        try:
            payload = codec.encode_call(*spec.handler_call(info))
        except Refused:  # the arguments or the result were near a limit already
            payload = codec.encode_call(*spec.handler_call(info | {"args": [], "kwargs": {}, "result": None}))
        return new_runs.prepare(spec, [payload], context.now.wall)
    except Refused as error:
        subject, fields = (f"run {info['id']}", {"run": info["id"]}) if info["id"] else (info["job"], {})
        context.report(logging.ERROR, "%s of %s cannot run: %s", option, subject, error, **fields)
        return None


def _needs_output(catalog: Catalog, job: str) -> bool:
    options = catalog.options(job)
    failure_handler = catalog.known.get(options.on_failure or "")
    return bool(options.on_output or (failure_handler and failure_handler.asks_for_output))


def _outputs(context: Context, runs: list[RunRow]) -> dict[int, str]:
    """Small ones are read together, and large ones singly, so that only one is in memory whole."""
    groups = [[run.id] for run in runs if run.size > MAX_OUTPUT_BYTES]
    groups.append([run.id for run in runs if run.size <= MAX_OUTPUT_BYTES])
    return {
        run_id: output.excerpt(MAX_OUTPUT_BYTES)
        for ids in filter(None, groups)
        for run_id, output in context.store.history.outputs(ids).items()
    }


def _could_loop(context: Context, run: RunRow, handler: str) -> bool:
    """A handler must never hear of its own run, however many other handlers' runs lie between."""
    cause: RunRow | None = run
    while cause and cause.job != handler:
        if cause.failed_run is None:
            return False
        cause = lookup.run(context, cause.failed_run)
    return True  # or a run of the chain has been pruned, and it may have been the handler's
