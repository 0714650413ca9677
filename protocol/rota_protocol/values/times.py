"""Durations, times and sizes as users write them. Inside Rota a time is seconds since the Unix epoch."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import re
from datetime import UTC, datetime, timedelta, tzinfo

from rota_protocol.errors import Refused, suggest

Duration = float | timedelta | str
Time = datetime | str

# A day short of datetime's limits, so that every stored time can be shown in every zone.
EARLIEST = datetime(1, 1, 3, tzinfo=UTC).timestamp()
LATEST = datetime(9999, 12, 30, tzinfo=UTC).timestamp()

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UTC_ALIASES = ("UTC", "UCT", "Universal", "Zulu")
_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
_SECONDS_PER = {
    spelling: length
    for spellings, length in (
        ("ms msec millisecond milliseconds", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 7 * 86400),
        ("y year years", 365 * 86400),
    )
    for spelling in spellings.split()
}


def seconds(duration: Duration, what: str = "duration") -> float:
    """The length of a duration, which must be finite and not negative."""
    if isinstance(duration, timedelta):
        length = duration.total_seconds()
    elif isinstance(duration, str):
        length = _parse_duration(duration, what)
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        length = duration
    else:
        raise Refused(f"{what} must be seconds, a timedelta or text such as '90s', not {duration!r:.80}")
    if not 0 <= length < LATEST:
        raise Refused(f"{what} must be between zero and 8000 years, not {duration!r:.80}")
    return float(length)


def _parse_duration(text: str, what: str) -> float:
    # Parsing libraries silently misread common mistakes: "1.2.3s" as zero, and "1:30" as 90 seconds.
    plain = text.strip().lower()
    if re.search(r"\d\s*M\b", text) and "h" not in plain:
        raise Refused(f"{what} {text!r:.80} could be minutes or months; write 'm' for minutes, or count days")
    if len(plain) < 100:
        if re.fullmatch(_NUMBER, plain):
            return float(plain)
        if re.fullmatch(rf"(?:{_NUMBER}\s*[a-z]+(?![a-z])(?:\s*,|\s+and)?\s*)+", plain):
            terms = re.findall(rf"{_NUMBER}\s*([a-z]+)", plain)
            if all(unit in _SECONDS_PER for _, unit in terms):
                return math.fsum(float(count) * _SECONDS_PER[unit] for count, unit in terms)
    raise Refused(
        f"{what} {text!r:.80} is not a duration; write '250ms', '90s', '1h30m' or '30 days' "
        "(the units are ms, s, m, h, d, w and y)"
    )


def epoch(time: Time, what: str = "time") -> float:
    """Seconds since the epoch of an aware datetime, or of ISO 8601 text with an offset."""
    if isinstance(time, str):
        time = parse_time(time, what)
    if not isinstance(time, datetime):
        raise Refused(f"{what} must be an aware datetime or ISO 8601 text, not {time!r:.80}")
    if time.utcoffset() is None:
        raise Refused(f"{what} {time.isoformat()} is naive; give it a time zone or an offset")
    return checked(time.timestamp(), what)


def parse_time(text: str, what: str = "time") -> datetime:
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        raise Refused(f"{what} {text!r:.80} is not an ISO 8601 time such as 2030-01-31T09:00:00Z") from None


def checked(moment: float, what: str = "time") -> float:
    if not EARLIEST <= moment <= LATEST:
        raise Refused(f"{what} must be a finite time from 0001-01-03 to 9999-12-30")
    return moment


def moment(epoch_s: float) -> datetime:
    return _EPOCH + timedelta(seconds=epoch_s)


def zone(name: str | None) -> tzinfo:
    """The named IANA zone, or the machine's. UTC has one name, so that its aliases are not taken for a change."""
    import zoneinfo

    name = _machine_zone(os.environ.get("TZ")) if name is None else name
    try:
        return zoneinfo.ZoneInfo("UTC" if name.removeprefix("Etc/") in _UTC_ALIASES else name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise Refused(f"unknown time zone {name!r}{suggest(name, zoneinfo.available_timezones())}") from None


@functools.cache
def _machine_zone(variable: str | None) -> str:
    import warnings
    import zoneinfo

    import tzlocal

    year = [datetime.now(UTC) + timedelta(weeks=week) for week in range(52)]
    offsets = [moment.astimezone().utcoffset() for moment in year]
    # tzlocal reads several files, which may be missing, be copies without a name, or disagree with the C library.
    with contextlib.suppress(LookupError, ValueError, OSError), warnings.catch_warnings(action="ignore"):
        name = tzlocal.get_localzone_name() or ""
        if [moment.astimezone(zoneinfo.ZoneInfo(name)).utcoffset() for moment in year] == offsets:
            return name
    if not any(offsets):
        return "UTC"
    source = f"TZ={variable}" if variable else "/etc/localtime"
    raise Refused(
        f'this machine\'s time zone ({source}) has no IANA name; set `timezone`, as in timezone = "Europe/Berlin"'
    )


def format_duration(length_s: float) -> str:
    """A duration in its two largest units, for people."""
    if length_s < 1:
        return f"{length_s * 1000:.0f}ms"
    if length_s < 60:
        return f"{length_s:.1f}".removesuffix(".0") + "s"
    minutes, secs = divmod(round(length_s), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (secs, "s")]
    first = next(index for index, (count, _) in enumerate(parts) if count)
    return "".join(f"{count}{unit}" for count, unit in parts[first : first + 2] if count)


def size(amount: int | str, what: str = "size") -> int:
    """Bytes, from a number or from text such as '500MB' or '2GiB'."""
    match = re.fullmatch(rf"{_NUMBER}\s*(?:([kmgt])(i?))?b?", str(amount).strip().lower())
    if match is None or len(match[1]) > 20:
        raise Refused(f"{what} {amount!r:.80} is not a size; write '500MB' or '2GiB'")
    count, prefix, binary = match.groups()
    # Taken as bytes, `keep_size = 2` would quietly delete all history.
    if match[0] == count and 0 < float(count) < 10_000:
        raise Refused(f"{what} {amount!r} needs a unit; write '500MB' or '2GiB'")
    return int(float(count) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
