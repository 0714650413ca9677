"""The figures of all trials."""

import statistics
from dataclasses import dataclass, field

from bench.harness.trial import Figures


@dataclass
class Outcome:
    """One system's repeats of one workload. After a failure it has no figures, whatever earlier repeats gave."""

    repeats: list[Figures] = field(default_factory=list)
    failure: str | None = None

    def values(self, figure: str) -> list[float]:
        return [] if self.failure else [repeat[figure] for repeat in self.repeats if figure in repeat]

    def median(self, figure: str) -> float | None:
        return statistics.median(values) if (values := self.values(figure)) else None


# By workload, then by system.
Results = dict[str, dict[str, Outcome]]


def number(value: float | None) -> str:
    """Three significant digits, or the whole number."""
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 99.95 or value == int(value) else f"{value:#.3g}"
