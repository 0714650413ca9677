"""Cases whose answers come from other implementations; each one's `oracle` says from which.

The refusals are model-labelled.
"""

import json
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from rota_protocol.errors import Refused
from rota_protocol.schedules.cron import parse_cron
from rota_protocol.schedules.english import parse_english

CASES = [json.loads(line) for line in Path(__file__).with_name("schedules.jsonl").read_text().splitlines()]
PARSERS = {"cron": parse_cron, "text": parse_english}


def name(case):
    return f"{case['kind']}: {case['expr']}"


@pytest.mark.parametrize("case", [case for case in CASES if "next" in case], ids=name)
def test_fires_when_the_oracle_says(case):
    calendar = PARSERS[case["kind"]](case["expr"], ZoneInfo(case["tz"]))
    moment = datetime.fromisoformat(case["after"]).timestamp()
    for expected in case["next"]:
        moment = calendar.next_after(moment)
        assert datetime.fromtimestamp(moment, UTC) == datetime.fromisoformat(expected)


@pytest.mark.parametrize("case", [case for case in CASES if "error" in case], ids=name)
def test_is_refused(case):
    with pytest.raises(Refused):
        PARSERS[case["kind"]](case["expr"], UTC)
