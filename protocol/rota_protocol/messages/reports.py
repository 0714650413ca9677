"""How the scheduler tells an app's tracers of attempts whose worker died, and so could not tell them itself."""

from __future__ import annotations

from typing import TypedDict

# An app with a tracer declares this job. Its one argument is a list of `KilledAttempt`.
REPORT_JOB = "rota.report"


class KilledAttempt(TypedDict):
    """Times are seconds since the epoch."""

    job: str
    id: int
    attempt: int
    key: str | None
    headers: dict[str, str]
    started: float
    ended: float
    error_type: str
    error_message: str
