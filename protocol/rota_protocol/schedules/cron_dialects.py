"""Lines from other crons that would parse here with another meaning, and text that belongs in another option."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rota_protocol.schedules.source import DAY_NAMES, ZONE_ADVICE, ZONE_WORDS, Place

_WRAPPER = re.compile(r"\s*(cron|rate|at)\s*\((.*)\)\s*", re.IGNORECASE | re.DOTALL)
_WEEKDAY_FIELD = re.compile(
    rf"[\d*?].*|l|(?:{'|'.join(DAY_NAMES)})l?\b.*",
    re.IGNORECASE,
)
_YEAR = re.compile("[0-9]{4}")
# The numbers after "#" and "/" are counts, which every cron reads alike.
_WEEKDAY_NUMBER = re.compile(r"(?<![#/0-9])[0-9]+")
_SHORT_NAMES = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")


def refuse_wrapper(language: str, text: str) -> None:
    """Refuse AWS's `cron(...)`, `rate(...)` and `at(...)`."""
    if not (match := _WRAPPER.fullmatch(text)):
        return
    place = Place(language, text, *match.span(1))
    inside = match[2].strip()
    if match[1].lower() == "rate":
        raise place.refusal(f"this is AWS's syntax; write 'every {inside:.40}' in `schedule`")
    if match[1].lower() == "at":
        raise place.refusal("this is AWS's syntax; write 'on 2030-01-31 at 9:00' in `schedule`")
    raise place.refusal(f"this is AWS's syntax; {_advice_for_aws(inside.split())}")


def check_layout(fields: Sequence[Place]) -> None:
    """Refuse all but five fields, or six with seconds first."""
    first = fields[0]
    texts = [field.text for field in fields]
    if re.match(r"h\b", first.text, re.IGNORECASE):
        raise first.refusal("Jenkins's H is not known; write a number, and spread the load with `jitter`")
    if _is_zone(first):
        raise first.refusal(ZONE_ADVICE)
    if first.text.isalpha() or (len(fields) < 4 and texts[-1].isalpha()):
        raise first.refusal("expected the minute; English goes in `schedule`, not in `cron`")
    for extra in fields[5:7]:
        if not _WEEKDAY_FIELD.fullmatch(extra.text):
            raise extra.refusal(f"this is no day of the week; {trailing_advice(extra)}")
    if len(fields) == 7:
        raise fields[6].refusal("expected five fields, or six with seconds first, not 7; leave out the year")
    if len(fields) not in (5, 6):
        culprit = (
            fields[6]
            if len(fields) > 6
            else Place("cron", first.source, len(first.source), len(first.source))
        )
        raise culprit.refusal(
            "expected five fields (minute, hour, day, month, weekday), or six with seconds first, "
            f"not {len(fields)}"
        )
    for index, field in enumerate(fields, -len(fields)):
        if "?" not in field.text or index in (-3, -1):
            continue
        if len(fields) == 6 and index in (-4, -2):
            raise field.refusal(f"this is AWS's layout, with the year last; {_advice_for_aws(texts)}")
        raise field.refusal("only the two day fields take '?'; write '*'")
    if len(fields) == 6 and _YEAR.match(texts[5]):
        raise fields[5].refusal(
            "there is no year field, and of six fields the first is the seconds; "
            "leave the year out, or write 'in 2030' in `schedule`"
        )


def check_weekday_numbers(day: Place, weekday: Place) -> None:
    """A "?" marks a line from Quartz or AWS, where 1 is Sunday, or from Spring or Kubernetes, where 1 is Monday."""
    numbers = {int(number) for number in _WEEKDAY_NUMBER.findall(weekday.text)}
    if day.text == "?" and numbers and numbers <= set(range(1, 8)) and weekday.text != "1-7":
        raise weekday.refusal(
            f"beside '?', 1 could be Sunday or Monday; write {_named(weekday.text, sunday=1)!r} if this comes "
            f"from Quartz or AWS, or else {_named(weekday.text, sunday=0)!r}"
        )


def trailing_advice(extra: Place) -> str:
    """Where something that follows a whole cron line belongs."""
    if _is_zone(extra):
        return ZONE_ADVICE
    if extra.text.startswith("#"):
        return "leave out the comment"
    return "a crontab's command goes in `command`"


def _is_zone(field: Place) -> bool:
    text = field.text.strip("()[]")
    if re.fullmatch(r"[+-]\d\d:?(\d\d)?|[A-Z]{2,3}T|[A-Z][A-Za-z]+(/[A-Z][A-Za-z_-]+)+", text):
        return True
    name = re.fullmatch(r"([a-z_]+)(?:=.*|[+-]?\d.*|/[a-z_/]+)?", text.lower())
    return name is not None and name[1] in ZONE_WORDS


def _advice_for_aws(fields: Sequence[str]) -> str:
    if len(fields) != 6:
        return "write only the five fields (minute, hour, day, month, weekday) in `cron`"
    line = " ".join([*fields[:4], _named(fields[4], sunday=1)]).replace("?", "*")
    years = "" if fields[5] == "*" else ", which has no year field"
    return f"write {line!r:.80} in `cron`{years}"


def _named(weekdays: str, sunday: int) -> str:
    return _WEEKDAY_NUMBER.sub(lambda number: _SHORT_NAMES[(int(number[0]) - sunday) % 7], weekdays)
