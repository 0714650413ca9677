"""What passes between a worker and the rest of its node."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import Any

import msgspec
from msgspec import Struct, field

from rota_protocol.messages.model import Parameter

# Routing ids of workers begin with this. A worker's only message is an empty notification that its
# journal has something to read.
WORKER_PREFIX = b"worker:"
ONE_OFF_JOB = "rota.program"


class Function(Struct, frozen=True):
    """A job as its decorator declared it; a worker publishes a list of these."""

    name: str
    parameters: list[Parameter]
    options: dict[str, Any]
    is_async: bool = False
    is_reminder: bool = False
    has_retry_on: bool = False
    # A node that has no pool of the job's makes one.
    makes_pool: bool = False
    # The settings of the limit that its options name, if it was given the `Limit` itself.
    limit: dict[str, Any] | None = None


class CallFunction(Struct, frozen=True, tag=True):
    name: str


class AskDelay(Struct, frozen=True, tag=True):
    """`reference` is "module:name", or "job:NAME#VERSION" where a job was given the function itself."""

    reference: str

    @property
    def job(self) -> str | None:
        name, versioned, _ = self.reference.removeprefix("job:").rpartition("#")
        return name if versioned else None


class RunProgram(Struct, frozen=True, tag=True):
    """Without a `command`, each run's arguments give `argv` and `cwd`."""

    command: str | list[str] | None = None
    params: list[str] = field(default_factory=list)
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    kill_after: float = 5.0
    # Each run stands for a row of the job table, which must be claimed before the spawn.
    claims_row: bool = False
    stdin: str | None = None
    user: str | None = None
    inherit_env: bool = True


Work = CallFunction | AskDelay | RunProgram


class Assignment(Struct, array_like=True, omit_defaults=True, gc=False):
    """One run for one worker. The worker's id and `seq` together are the token of the claim."""

    seq: int
    id: int
    attempt: int
    due: float
    payload: bytes
    # For a run that is handed over ahead of its time: when it may start, on the monotonic clock.
    start_at: float = 0.0
    key: str | None = None
    # Whether an error now would be followed by another attempt.
    has_retries_left: bool = False
    # The run's `options` column, unless it is empty.
    options: str | None = None
    # The arguments that the job's present options call secret, by index or name.
    secret: list[int | str] | None = None
    # Any later, it would have expired or could break a rate. The worker then hands it back.
    start_by: float = math.inf
    has_steps: bool = False


class Dispatch(Struct):
    job: str
    work: Work
    runs: list[Assignment]
    # Earlier seqs whose outcomes are not committed yet; the worker may forget all others.
    unsettled: list[int]
    # Start them all at once, on the event loop or in threads, and not one after another.
    together: bool = False
    timeout: float = math.inf
    kill_after: float = 0.0
    # A worker that has asked to be recycled hands the runs back. It is false while no replacement can start.
    unless_recycling: bool = False


class Stop(IntEnum):
    """Why an attempt was asked to stop."""

    NONE = 0
    TIMEOUT = 1
    CANCEL = 2
    DRAIN = 3
    LEASE = 4


class OutcomeKind(IntEnum):
    RETURNED = 0
    RAISED = 1
    FAILED_FOR_GOOD = 2
    ASKED_TO_RETRY = 3
    THROTTLED = 4
    # The error's data has "steps": the positions of those that the run waits for.
    SUSPENDED = 5


class Outcome(Struct, array_like=True, gc=False):
    """Times are monotonic. `value` is the encoded result, or else the packed error.

    `stop` is set if a request to stop reached the attempt, however it ended then.
    """

    seq: int
    how: OutcomeKind
    started: float
    ended: float
    value: bytes
    has_output: bool = False
    # Seconds, or None. It comes from the job, so the scheduler checks it.
    retry_after: Any = None
    stop: Stop = Stop.NONE


decode_dispatch = msgspec.msgpack.Decoder(Dispatch).decode
