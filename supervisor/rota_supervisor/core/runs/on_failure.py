"""Making the runs that tell a job's `on_failure` handler of a failure."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator

from msgspec import msgpack

from rota_protocol.errors import Refused
from rota_protocol.messages.model import RunInfo
from rota_protocol.values import codec
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.reports.run_info import run_info
from rota_supervisor.core.runs import lookup, new_runs
from rota_supervisor.store.run_records import NewRuns, RunRow

_decode_info = msgpack.Decoder(RunInfo, ext_hook=codec.from_extension).decode


def handler_runs(context: Context, catalog: Catalog, failed_runs: Iterable[RunRow]) -> Iterator[NewRuns]:
    for failed in failed_runs:
        handler = catalog.options(failed.job).on_failure
        if handler is None or _stems_from(context, failed, handler):
            continue
        record = run_info(lookup.whole(context, failed), catalog.known.get(failed.job))
        info = _decode_info(msgpack.encode(record)).as_dict()
        try:
            spec = catalog.find(handler)
            try:
                payload = codec.encode_call(*spec.failure_call(info))
            except Refused:  # the arguments were near a limit already
                payload = codec.encode_call(*spec.failure_call(info | {"args": [], "kwargs": {}}))
            runs = new_runs.prepare(spec, [payload], context.now.wall)
        except Refused as error:
            context.report(
                logging.ERROR, "on_failure of run %d cannot run: %s", failed.id, error, run=failed.id
            )
        else:
            runs.failed_run = failed.id
            yield runs


def _stems_from(context: Context, run: RunRow | None, handler: str) -> bool:
    """A handler must never hear of its own failure, however many other handlers' failures lie between."""
    while run and run.job != handler:
        run = lookup.run(context, run.failed_run) if run.failed_run else None
    return run is not None
