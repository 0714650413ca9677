"""The examples in docs/schedules.md are true."""

import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from rota_protocol.errors import Refused
from rota_protocol.schedules.cron import parse_cron
from rota_protocol.schedules.english import parse_english
from support.paths import ROOT

PAGE = (ROOT / "docs" / "schedules.md").read_text()
NOW = datetime.fromisoformat(re.search(r"after Wednesday (.*?) UTC", PAGE)[1] + "Z").timestamp()


def rows(heading):
    tables = re.findall(rf"^\| {heading} \|.*\n\|[-|]+\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    assert tables
    return [row.strip("| ").split(" | ") for table in tables for row in table.splitlines()]


def quoted(cell):
    return re.findall("`(.*?)`", cell)


@pytest.mark.parametrize(
    ("parse", "example", "times"),
    [(parse_cron, *row) for row in rows("Cron")] + [(parse_english, *row) for row in rows("Schedule")],
)
def test_examples_fire_as_listed(parse, example, times):
    calendar, moment = parse(example.strip("`"), UTC), NOW
    for time in times.split(", "):
        moment = calendar.next_after(moment)
        assert datetime.fromtimestamp(moment, UTC) == datetime.fromisoformat(time).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    "form", [form for row in rows("Clause") + rows("Refused") for form in quoted(row[1])]
)
def test_listed_forms_are_accepted(form):
    assert parse_english(form, UTC).next_after(NOW) > NOW


@pytest.mark.parametrize("form", [quoted(row[0])[0] for row in rows("Refused")])
def test_ambiguous_forms_are_refused(form):
    with pytest.raises(Refused):
        parse_english(form, UTC)


@pytest.mark.parametrize(("theirs", "ours"), rows("From elsewhere"))
def test_lines_from_other_crons_are_refused_until_rewritten(theirs, ours):
    with pytest.raises(Refused):
        parse_cron(theirs.strip("`"), UTC)
    assert parse_cron(ours.strip("`"), UTC).ever_fires()


def test_the_refusal_shown_is_the_real_one():
    with pytest.raises(Refused) as refusal:
        parse_cron("0 1,25 * * *", UTC)
    assert f"\n{refusal.value}\n" in PAGE


def test_the_daylight_saving_examples():
    zone = ZoneInfo("America/New_York")
    spring = parse_cron("30 2 * * *", zone).next_after(datetime(2026, 3, 8, tzinfo=zone).timestamp())
    assert spring == datetime(2026, 3, 8, 3, tzinfo=zone).timestamp()
    autumn = parse_cron("30 1 * * *", zone).next_after(datetime(2026, 11, 1, 1, 30, tzinfo=zone).timestamp())
    assert autumn == datetime(2026, 11, 2, 1, 30, tzinfo=zone).timestamp()
