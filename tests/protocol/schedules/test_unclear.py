"""English without one plain meaning is refused, with advice that can be followed. The cases are model-labelled."""

import re
from datetime import UTC

import pytest

from rota_protocol.errors import Refused
from rota_protocol.schedules.english import parse_english

# By what the refusal must say.
UNCLEAR = {
    "am or pm": [
        "at 9 and 5",
        "at 9am and at 5",
        "at noon and 6",
        "weekdays at 6pm and saturday at 5",
        "at 9, 12 and 3",
        "monday at 9am and friday at 5",
        "hourly from 10 to 2am",
        "hourly after 9 before 5",
        "hourly from 9 to midnight",
        "hourly from 6:00 to 10:00 pm",
        "every night at 6",
    ],
    "a delay": [
        "in 2 days",
        "in 1h",
        "in 5",
        "in an hour",
        "in 3 business days",
        "after 2 hours",
        "5 minutes from now",
        "every hour starting in 5 minutes",
        "next monday",
        "last week",
        "once at 9am",
    ],
    "'also'": [
        "in march and on mondays",
        "every hour and on fridays",
        "daily and weekly",
        "every monday and dec 25",
        "on the 1st and march 15",
        "every other friday and every monday",
        "mon at 9am and fri at 5pm in march",
        "weekdays at 9am and 10am on weekends",
        "every day at 9am and 6pm on weekends",
        "daily on the 15th",
        "hourly every month",
        "monthly yearly",
        "every day of every quarter",
        "every 20 minutes on the 7th minute",
        "friday the 13th and on the 14th",
        "every monday at 9am and 5pm on the last day",
    ],
    "minutes or months": [
        "every 1h30M",
        "every M",
    ],
    "could stop at": [
        "every 15 minutes starting at 9:00",
        "every 6 hours from 6am",
        "every 5 hours starting at 1:00",
        "every 2 hours starting at 9",
        "every 8 hours starting on the 8th hour",
        "every 15 minutes starting at :20",
        "every 45 minutes starting on the 5th minute",
    ],
    "on a date": [
        "every 10 days starting on the 5th",
        "every 2 months starting on the 5th",
        "daily until march",
        "daily until friday",
    ],
    "'the first monday of": [
        "quarterly on monday",
        "yearly in march on monday",
        "monthly on weekdays",
        "monthly between the 1st and 5th",
        "last week of the month on friday",
        "every other week of the month on monday",
    ],
    "'yearly on march 15'": [
        "yearly on the 5th",
        "yearly on 2030-03-15",
    ],
    "'every week on monday'": [
        "weekly on the 15th",
        "weekly on the first monday",
        "weekly between the 8th and 14th",
    ],
    "name only the": [
        "monthly in march",
        "every 6 months on jan 1",
        "every 3 days on monday",
        "every 30 days on the 1st",
        "every 48 hours on monday",
    ],
    "that many moments": [
        "twice daily",
        "twice a day at 9am",
        "once a day at 9 and 17",
        "once a week on weekdays",
    ],
    "this could": [
        "every day between 9 and 17",
        "every hour between the 1st and 5th",
        "every 5 minutes between 10 and 20",
        "daily after the 15th",
        "15th and last business day",
        "last friday in 2030",
        "daily 2000",
        "hourly from 2000 to 2200",
        "every 1.30 hours",
        "hourly but on weekdays",
        "every hour except every 2 hours on sunday",
        "daily except sunday until 2027-06-30",
    ],
    "does not say": [
        "daily at :30",
        "last hour of every month",
        "every monday except the first",
    ],
    "never fires at this time": [
        "hourly from 9am to 5pm except at 1",
        "daily at 9am except sunday also at 5pm",
    ],
    "next day": [
        "friday night at 2am",
    ],
    "holidays are not known": [
        "daily except holidays",
        "weekdays except bank holidays",
    ],
}
CASES = [(text, cause) for cause, texts in UNCLEAR.items() for text in texts]


def cause_of_refusal(text):
    with pytest.raises(Refused) as refusal:
        parse_english(text, UTC)
    return re.split(r"\(column \d+\): |the end: ", str(refusal.value))[1]


@pytest.mark.parametrize(("text", "cause"), CASES)
def test_is_refused_with_its_cause(text, cause):
    assert cause in cause_of_refusal(text)


def test_the_schedules_that_refusals_advise_are_accepted():
    advised = {
        example
        for text, _ in CASES
        for example in re.findall(
            r"'((?:every|the|twice|yearly|monthly|mon-\w+) [^']+)'", cause_of_refusal(text)
        )
    }
    assert len(advised) > 10
    for example in advised:
        assert parse_english(example, UTC).ever_fires()


def test_a_step_that_would_stop_at_midnight_is_told_where_to_start():
    assert "'starting at 02:30'" in cause_of_refusal("every 6 hours starting at 8:30am")


@pytest.mark.parametrize(
    "text", ["end", "on holidays", "every moment", "every money", "every tour", "every then"]
)
def test_a_good_word_is_not_taken_for_a_slip(text):
    assert "did you mean" not in cause_of_refusal(text)


@pytest.mark.parametrize(
    ("text", "meant"), [("evry day", "every"), ("every wensday", "wednesday"), ("on the frist", "first")]
)
def test_a_slip_is_corrected(text, meant):
    assert f"did you mean {meant!r}" in cause_of_refusal(text)
