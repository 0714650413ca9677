"""Making the runs that report attempts which ended with their worker's death.

They are stored in the transaction that settles those attempts. So each is reported once, by any worker of any node.
"""

from __future__ import annotations

from collections.abc import Sequence

from rota_protocol.jobs.submit_options import decode_stored
from rota_protocol.messages.reports import KilledAttempt
from rota_protocol.values import codec, failures
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.runs import new_runs
from rota_supervisor.core.runs.transitions import Settlement
from rota_supervisor.store.run_records import NewRuns

# This keeps a report within the limit on a call's size, and within the queue of Sentry's transport.
_ATTEMPTS_PER_RUN = 50


def report_runs(spec: JobSpec, killed: Sequence[Settlement], now: float) -> NewRuns:
    attempts = list(map(_describe, killed))
    payloads = [
        codec.encode_call([attempts[first : first + _ATTEMPTS_PER_RUN]], {})
        for first in range(0, len(attempts), _ATTEMPTS_PER_RUN)
    ]
    return new_runs.prepare(spec, payloads, now)


def _describe(settlement: Settlement) -> KilledAttempt:
    assert settlement.error
    claim, error = settlement.claim, failures.unpack(settlement.error)
    return KilledAttempt(
        job=claim.job,
        id=claim.id,
        attempt=claim.attempt,
        key=claim.key,
        headers=decode_stored(claim.options or "{}").headers or {},
        started=settlement.started or settlement.ended,
        ended=settlement.ended,
        error_type=error.type,
        error_message=error.message,
    )
