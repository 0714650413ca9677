"""What a worker and the job table's gateway agree on.

Before it spawns a row's program, the worker sends one line of JSON, a `ClaimRow`, and reads one in answer.
"""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

JOB = "job_table"
# The type of the error that an attempt ends with when its row must wait.
WAITS = "RowWaits"
# In a failed run's error, this line comes before the last of what the program wrote to stderr.
STDERR_HEADING = "stderr:\n"
# The output of a run that cancelled itself begins with this; that of a run which a user cancelled does not.
DECLINED = "rota: not started: "
RECEIPTS_TABLE = (
    "create table if not exists receipts(token text primary key, receipt blob not null) without rowid"
)


class Row(Struct, frozen=True):
    """A row as it was queued, and so the arguments of its run. `version` changes with any write to the row."""

    jobid: int
    name: str
    userid: int | None
    schedule_time: int
    version: int = 0

    def is_same_job(self, other: Row) -> bool:
        return (self.name, self.userid, self.schedule_time) == (other.name, other.userid, other.schedule_time)


class ClaimRow(Struct):
    """`token` names the attempt, which may ask again if it got no answer."""

    run: int
    token: str
    row: Row


class ClaimAnswer(Struct):
    """Only `granted` has changed the row. `wait`: ask in a later attempt. `stale`: the row is not this run's."""

    kind: Literal["granted", "wait", "stale", "early"]
    reason: str = ""
    least_pause_s: float = 0.0
