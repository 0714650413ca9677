"""Limits and rates, as users write them and as a node goes by them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, field

from rota_protocol.errors import Refused, suggest
from rota_protocol.jobs.templates import check_template
from rota_protocol.values import times

GATE_PREFIX = "limit:"
MOST = 10**9

_SETTINGS = ("per", "rate", "burst", "concurrency")
_MAX_RATES = 5
_RATE = re.compile(r"(\d{1,3}(?:[,_]\d{3})+|\d*\.?\d+)(?:\s*/\s*|\s+(?:per|an?|every|each|in)\s+)(.+)", re.I)


class Rate(NamedTuple):
    starts: int
    period_s: float

    def __str__(self) -> str:
        return f"{self.starts:,} per {times.format_duration(self.period_s)}"


class LimitRule(Struct, frozen=True, omit_defaults=True):
    """The rate with the shortest period comes first."""

    per: str | None = None
    rate: list[Rate] = field(default_factory=list)
    burst: int = 1
    concurrency: int | None = None

    @property
    def allowance(self) -> str:
        at_once = [f"{self.concurrency:,} at once"] if self.concurrency else []
        return " and ".join([*map(str, self.rate), *at_once])

    def __str__(self) -> str:
        burst = f", in bursts of {self.burst:,}" if self.burst > 1 else ""
        return (self.allowance or "no bound") + burst + (f", for each {self.per}" if self.per else "")


class Limit:
    """A limit that all jobs and nodes which name it share. Each value of the template `per` is limited by itself."""

    def __init__(
        self,
        name: str,
        *,
        per: str | None = None,
        rate: str | Sequence[str] | None = None,
        burst: int | None = None,
        concurrency: int | None = None,
    ) -> None:
        self.name = check_limit_name(name)
        given = {"per": per, "rate": rate, "burst": burst, "concurrency": concurrency}
        self.settings = read_settings(given, f"limit {name!r}")

    def __repr__(self) -> str:
        return f"<rota limit {self.name}>"


def check_limit_name(name: object) -> str:
    if isinstance(name, list | tuple):
        raise Refused("a job takes one limit, which may have several rates and a concurrency")
    if isinstance(name, str) and _RATE.fullmatch(name):
        raise Refused(f"{name!r:.80} is a rate and not a limit's name; write rate={name!r:.80}")
    if not isinstance(name, str) or not name.isprintable() or not re.fullmatch(r"[^:{}]{1,100}", name):
        raise Refused(
            f"a limit's name must be 1 to 100 characters without a colon or a brace, not {name!r:.80}"
        )
    return name


def read_settings(given: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Some of a `LimitRule`'s fields, as plain values."""
    try:
        return {name: _read_setting(name, value) for name, value in given.items() if value is not None}
    except Refused as error:
        raise Refused(f"{where}: {error}") from None


def _read_setting(name: str, value: Any) -> Any:
    if name not in _SETTINGS:
        raise Refused(f"unknown key {name!r}{suggest(name, _SETTINGS)}")
    if name == "rate":
        return read_rates(value)
    if name == "per":
        if "{" not in check_template(value, "per"):
            raise Refused(
                f"per is a template over the job's arguments, such as '{{shop}}', not {value!r:.80}"
            )
        return value
    if type(value) is not int or not 0 < value <= MOST:
        raise Refused(f"{name} must be a whole number from 1 to {MOST:,}, not {value!r:.80}")
    return value


def read_rates(given: Any) -> list[list[float]]:
    listed = given if isinstance(given, list | tuple) else [given]
    if len(listed) > _MAX_RATES:
        raise Refused(f"rate takes at most {_MAX_RATES} rates")
    rates = sorted(map(_read_rate, listed), key=lambda rate: rate.period_s)
    if len({rate.period_s for rate in rates}) < len(rates):
        raise Refused("two of the rates have the same period")
    return [list(rate) for rate in rates]


def _read_rate(text: Any) -> Rate:
    problem = Refused(
        f"rate {text!r:.80} cannot be read; write '10/s', '600/min', '1000 per hour' or '5/15m'"
    )
    if not isinstance(text, str) or len(text) > 100 or not (found := _RATE.fullmatch(text.strip())):
        raise problem
    starts, period = float(re.sub("[,_]", "", found[1])), found[2]
    if not period[-1].isalpha():
        raise problem
    try:
        period_s = times.seconds(period if period[0] in "0123456789." else f"1 {period}", "its period")
    except Refused as error:
        raise (Refused(f"rate {text!r}: {error}") if "months" in str(error) else problem) from None
    if not starts or not period_s:
        raise Refused(f"rate {text!r} is zero, so nothing would ever start; to stop a job, pause it")
    if starts / period_s > 10**6 or starts > MOST:
        raise Refused(f"rate {text!r} is over the limit of a million a second, and {MOST:,} a period")
    # No window of the period holds more than a whole number of starts.
    if starts.is_integer():
        return Rate(int(starts), period_s)
    return Rate(max(1, int(starts)), times.seconds(period_s * max(1, int(starts)) / starts, "its period"))


def gate_template(limit: str, per: str | None) -> str:
    """Filled in with a run's arguments, it names the gate of the limit's value."""
    return f"{GATE_PREFIX}{limit}:{per or ''}"


def name_and_value(gate: str) -> tuple[str, str]:
    _, name, value = gate.split(":", 2)
    return name, value
