"""Changes to stored runs, as data. `core.runs.transitions` decides them, and a store only applies them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict

from msgspec import Struct, field

from rota_protocol.messages.model import State
from rota_protocol.values.output import Output
from rota_supervisor.store.run_records import AttemptRow, Claim, RunRow, WaitReason


class Columns(TypedDict, total=False):
    """The columns of a run that a change may set, beside its state."""

    waits_for: WaitReason | None
    gate: str | None
    key: str | None
    limit_gate: str | None
    expires: float | None
    priority: int
    line: int
    due: float
    started: float | None
    ended: float | None
    attempts: int
    failures: int
    losses: int
    cancelling: bool
    resumes: bool
    parent: int | None
    seq: int | None
    cause: int | None
    failed_at: float | None
    unique_name: str | None
    occurrence: int | None
    size: int
    options: str | None
    error: bytes | None
    payload: bytes
    result: bytes | None


class Update(Struct):
    """Runs that go from one state to one state, and have the same columns set.

    They are rows that were read under a lock, or claims. Claims are either all being cancelled, or none is.
    """

    runs: Sequence[RunRow | Claim]
    state: State
    # By column, a value for each run.
    each: dict[str, list[Any]]
    # The columns that become null for all.
    cleared: tuple[str, ...] = ()


class ChangeSet(Struct):
    """It changes each run at most once."""

    updates: list[Update] = field(default_factory=list)
    new_attempts: list[AttemptRow] = field(default_factory=list)
    outputs: dict[int, Output] = field(default_factory=dict)
    # A key's gate, and a run that lets go of it if it holds it.
    releases: list[tuple[str, int]] = field(default_factory=list)
    # Keys' gates at which runs have begun to wait. Those that are released need not be named.
    gates_to_open: list[str] = field(default_factory=list)

    def touched_gates(self) -> list[str]:
        """Each gate that may have room for a run of its line afterwards, once."""
        released = [name for name, _ in self.releases]
        return list(dict.fromkeys([*released, *self.gates_to_open]))
