"""The kinds of job. Those that Rota makes itself are stored under reserved names, which only this module reads."""

from __future__ import annotations

from enum import Enum, auto

from rota_protocol.messages.reports import REPORT_JOB
from rota_protocol.messages.work import ONE_OFF_JOB


class JobKind(Enum):
    # A user's function or program.
    PLAIN = auto()
    # The loop that `app.reminders` declares.
    REMINDER = auto()
    # Each run stands for a row of the job table.
    TABLE_ROWS = auto()
    # Each run brings its own command line.
    ONE_OFF_PROGRAM = auto()
    # It has no runs, and only fires the members of its group.
    GROUP_SCHEDULE = auto()
    # Each run calls another job's `next_delay` function.
    NEXT_DELAY = auto()
    # Each run tells the app's tracers of attempts whose worker died.
    REPORT = auto()

    @property
    def is_internal(self) -> bool:
        """Users cannot name such a job."""
        return self in _PREFIXES


_PREFIXES = {
    JobKind.ONE_OFF_PROGRAM: ONE_OFF_JOB,
    JobKind.GROUP_SCHEDULE: "rota.group:",
    JobKind.NEXT_DELAY: "rota.next_delay:",
    JobKind.REPORT: REPORT_JOB,
}


def group_schedule_name(group: str) -> str:
    return _PREFIXES[JobKind.GROUP_SCHEDULE] + group


def next_delay_name(job: str) -> str:
    return _PREFIXES[JobKind.NEXT_DELAY] + job


def one_off_name(node: str | None) -> str:
    """In a cluster each node has its own, so that a program runs where it was submitted."""
    return ONE_OFF_JOB if node is None else f"{ONE_OFF_JOB}@{node}"


def kind_by_name(name: str) -> JobKind:
    """`PLAIN` for every name that users can give: only its spec tells the kind of such a job."""
    if name.startswith("rota."):
        for kind, prefix in _PREFIXES.items():
            if name.startswith(prefix):
                return kind
    return JobKind.PLAIN


def subject_of(name: str) -> str:
    """The group of a group's schedule, or the job whose delay is computed. Any other job stands for itself."""
    kind = kind_by_name(name)
    return (
        name.removeprefix(_PREFIXES[kind]) if kind in (JobKind.GROUP_SCHEDULE, JobKind.NEXT_DELAY) else name
    )
