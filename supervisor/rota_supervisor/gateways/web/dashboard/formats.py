"""Numbers, times and users' values as the pages write them."""

from __future__ import annotations

import json
import math
import re
from datetime import datetime

from rota_protocol.values import codec, times

_MAX_VALUE_LENGTH = 20_000
_LARGEST_IN_DIGITS = 1e21


def number(value: float) -> str:
    if not abs(value) < _LARGEST_IN_DIGITS:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4f}".rstrip("0").removesuffix(".")


def size(count: int) -> str:
    power = min(4, int(math.log10(max(count, 1))) // 3)
    return f"{count / 1000**power:,.1f}".removesuffix(".0") + " " + ("bytes", "kB", "MB", "GB", "TB")[power]


def as_moment(time: datetime | float) -> datetime:
    return time if isinstance(time, datetime) else times.moment(time)


def relative(time: datetime | float, now: datetime) -> str:
    gap_s = round((as_moment(time) - now).total_seconds())
    if gap_s > 0:
        return f"in {times.format_duration(gap_s)}"
    return f"{times.format_duration(-gap_s)} ago" if gap_s else "just now"


def value(given: object) -> str:
    text = json.dumps(codec.jsonable(given), ensure_ascii=False)
    if len(text) > _MAX_VALUE_LENGTH:
        return f"{text[:_MAX_VALUE_LENGTH]}… (the API gives all of it)"
    return text if len(text) < 80 else json.dumps(codec.jsonable(given), ensure_ascii=False, indent=2)


def one_line(given: object) -> str:
    return json.dumps(codec.jsonable(given), ensure_ascii=False)


def share(done: float, total: float | None) -> float | None:
    part = done / total if total else math.nan
    return min(1.0, max(0.0, part)) if math.isfinite(part) else None


def shortened(name: str, width: int = 60) -> str:
    """The middle is left out, because names that look alike mostly differ at their ends."""
    return name if len(name) <= width else f"{name[: width // 3]}…{name[-(2 * width // 3) :]}"


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key by which `user:2` comes before `user:10`."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]{0,30})", name)]
