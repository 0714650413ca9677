"""A waiting run's place in the line at its gate."""

from __future__ import annotations

from typing import NamedTuple

from rota_supervisor.core.context import Context
from rota_supervisor.store.run_records import RunRow

# The scheduler starts nothing while it counts.
MOST_COUNTED = 50_000


class Place(NamedTuple):
    ahead: int

    @classmethod
    def of(cls, context: Context, run: RunRow) -> Place:
        return cls(context.store.history.place(run, MOST_COUNTED))

    @property
    def is_exact(self) -> bool:
        return self.ahead < MOST_COUNTED

    def __str__(self) -> str:
        return (
            f"number {self.ahead + 1:,} in line" if self.is_exact else f"beyond number {self.ahead:,} in line"
        )
