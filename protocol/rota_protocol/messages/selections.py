"""Filters on runs, and what comes of searching, retrying or cancelling by them."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from rota_protocol.errors import Refused
from rota_protocol.messages.model import FINAL, RunInfo, State

Action = Literal["retry", "cancel"]

_Text = Annotated[str, Meta(max_length=1000, pattern=r"^[^\x00]*$")]
Time = Annotated[float, Meta(ge=-1e12, le=1e12)]
CAUSE_PATTERN = "[0-7][0-9a-f]{15}"
Cause = Annotated[str, Meta(max_length=16, pattern=f"^{CAUSE_PATTERN}$")]
_Seconds = Annotated[float, Meta(ge=0, le=1e12)]


class RunFilter(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A run matches if it meets all that is given. Its time is when it ended, or else when it is due."""

    state: State | None = None
    job: _Text | None = None
    key: _Text | None = None
    since: Time | None = None
    until: Time | None = None
    # In place of `since` and `until`: so long before now, by the node's clock.
    since_ago: _Seconds | None = None
    until_ago: _Seconds | None = None
    error: _Text | None = None
    parent: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    unique: _Text | None = None
    # As a `FailureGroup` gives it.
    cause: Cause | None = None
    # Only runs with a lower id.
    before: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None

    @property
    def needs_search(self) -> bool:
        """Whether the node must look through runs that do not match, because no index has just those that do."""
        if self.key is not None and (self.state or self.job is not None):
            return True
        return self != RunFilter(state=self.state, job=self.job, key=self.key, before=self.before)

    def states_for(self, action: Action) -> list[State]:
        """The states of the runs that the action takes. Raises Refused if the filter does not suit it."""
        if action == "retry":
            if self.state not in (None, State.FAILED, State.CANCELLED, State.SCHEDULED):
                raise Refused(
                    f"a run that is {self.state} cannot be retried; the state may be failed, cancelled, "
                    "or scheduled for runs in their back-off"
                )
            return [self.state or State.FAILED]
        if self == RunFilter(before=self.before):
            raise Refused(
                "cancelling many runs needs a filter: state, job, key, since, until, error or cause"
            )
        if self.state in FINAL:
            raise Refused(f"a run that is {self.state} has ended, so it cannot be cancelled")
        return [self.state] if self.state else [state for state in State if state not in FINAL]


class Found(Struct, kw_only=True):
    """One step of a search or a count."""

    # The filter with its times and `before` fixed, so that later requests mean the same runs.
    where: RunFilter
    # The `before` with which to go on, or None at the end.
    before: int | None
    count: int
    runs: list[RunInfo] = field(default_factory=list)
    # The bytes of those runs' arguments, results and errors.
    size: int = 0
    # Unless a search is at its end: when the run at which it stopped was submitted.
    reached: float | None = None


class Changed(Struct, kw_only=True):
    """How many runs have been retried or cancelled. Until it is `done`, `selection` is the number to wait for."""

    count: int
    done: bool
    selection: int | None = None
    # Runs that were not retried, because their jobs had the most occurrences waiting that they may.
    skipped: int = 0
