"""What English schedules mean. The expected times are model-labelled."""

from datetime import UTC, datetime

import pytest

from rota_protocol.errors import Refused
from rota_protocol.schedules.english import parse_english

WEDNESDAY = "2027-01-13 10:07:13"


def firings(text, count, after=WEDNESDAY):
    calendar = parse_english(text, UTC)
    moment = datetime.fromisoformat(after + "Z").timestamp()
    found = []
    while len(found) < count and (moment := calendar.next_after(moment)) is not None:
        found.append(datetime.fromtimestamp(moment, UTC))
    return found


def spelled_out(times):
    """Each entry repeats only as much of the date as changes; a date alone is midnight."""
    day = WEDNESDAY[:10]
    for entry in times.split(", "):
        parts = entry.split()
        if "-" in parts[0]:
            date = parts.pop(0)
            day = day[: -len(date)] + date
        yield datetime.fromisoformat(f"{day} {parts[0] if parts else '00:00'}Z")


# Inputs that the `later` library misreads.
MISREAD_ELSEWHERE = {
    "every 90 minutes": "10:30, 12:00, 13:30",
    "every 90 seconds": "10:07:30, 10:09, 10:10:30",
    "every 36 hours": "01-14, 01-15 12:00, 01-17",
    "every 45 minutes": "10:30, 11:15, 12:00, 12:45",
    "every 45 seconds": "10:07:30, 10:08:15, 10:09",
    "every 5 hours": "11:00, 16:00, 21:00, 01-14 02:00",
    "every 5 months": "02-01, 07-01, 12-01, 2028-05-01",
    "every 2 days": "01-14, 01-16, 01-18, 01-20, 01-22, 01-24, 01-26, 01-28, 01-30, 02-01, 02-03",
    "every 7 days": "01-14, 01-21, 01-28, 02-04",
    "every 2 weeks": "01-14, 01-28, 02-11",
    "every 4 years": "2028-01-01, 2032-01-01",
    "every minute": "10:08, 10:09",
    "every day": "01-14, 01-15",
    "every day at 9:00 am": "01-14 09:00, 01-15 09:00",
    "every monday": "01-18, 01-25",
    "on the first monday of the month": "02-01, 03-01, 04-05",
    "on the 1st and last day": "01-31, 02-01, 02-28",
    "in march": "03-01, 2028-03-01",
    "at 5pm": "17:00, 01-14 17:00",
    "at 5 pm": "17:00, 01-14 17:00",
    "at noon": "12:00, 01-14 12:00",
    "at 18:45, 6:15 and 12:00": "12:00, 18:45, 01-14 06:15",
    "on fri,mon,wed": "01-15, 01-18, 01-20, 01-22",
    "on fri-mon": "01-15, 01-16, 01-17, 01-18, 01-22",
    "on mon-sun": "01-14, 01-15, 01-16, 01-17, 01-18, 01-19, 01-20",
    "on sat-sun": "01-16, 01-17, 01-23",
    "of nov-feb": "02-01, 11-01, 12-01, 2028-01-01",
    "on mondays": "01-18, 01-25",
    "on weekdays": "01-14, 01-15, 01-18",
    "of sep": "09-01, 2028-09-01",
    "at 9:00 am, on monday": "01-18 09:00, 01-25 09:00",
    "at 9:00 am and every weekday": "01-14 09:00, 01-15 09:00, 01-18 09:00",
    "every 1 hour after 10:00 pm and before 2:00 am": "22:00, 23:00, 01-14 00:00, 01:00, 22:00",
    "every 2 hours between the 9th and 17th hour": "11:00, 13:00, 15:00, 17:00, 01-14 09:00",
    "every 15 minutes starting on the 50th minute": "10:20, 10:35, 10:50, 11:05",
    "every 1 month at 9:00": "02-01 09:00, 03-01 09:00",
    "every 4 hours except at 12:00": "16:00, 20:00, 01-14 00:00",
    "at 9:00 except on thursday except on friday": "01-16 09:00, 01-17 09:00",
    "at 9:00 ": "01-14 09:00",
    "on the last day of the month": "01-31, 02-28",
}

BEYOND_THE_BASICS = {
    "every second": "10:07:14, 10:07:15",
    "at 9:00:30": "01-14 09:00:30",
    "every 5 hours on the 30th minute": "11:30, 16:30, 21:30, 01-14 02:30",
    "every 2 hours on the 15th second": "12:00:15, 14:00:15",
    "every 10 minutes on the 15th-35th minute": "10:20, 10:30, 11:20",
    "every 10 minutes starting on the 35th minute": "10:35, 10:45, 10:55, 11:35",
    "every 5 minutes between 20 and 30": "10:20, 10:25, 10:30, 11:20",
    "every 12 hours starting at 18:00": "18:00, 01-14 06:00, 18:00",
    "every 90 minutes from 22:15 to 2am": "22:15, 23:45, 01-14 01:15, 22:15",
    "every 2 hours between 9 and 11 and between 14 and 16": "11:00, 14:00, 16:00, 01-14 09:00",
    "every hour from 11am to 1pm at :30": "11:30, 12:30, 01-14 11:30",
    "every hour from 10pm until midnight": "22:00, 23:00, 01-14 00:00, 22:00",
    "every hour after 10pm before midnight": "22:00, 23:00, 01-14 22:00",
    "after 22nd hour": "22:00, 23:00, 01-14 22:00",
    "every 15 minutes except every hour": "10:15, 10:30, 10:45, 11:15",
    "every 30 minutes except on the 11th hour": "10:30, 12:00",
    "every 8 hours except on wednesday, at 16:00": "01-14 00:00, 08:00, 16:00",
    "every other friday": "01-15, 01-29, 02-12",
    "every 2 weeks starting on 2027-02-02 at 9": "02-02 09:00, 02-16 09:00",
    "daily until 2027-01-15 also in 2030": "01-14, 01-15, 2030-01-01",
    "every 3 months starting in may": "02-01, 05-01, 08-01, 11-01",
    "every 3 years starting in 2029": "2029-01-01, 2032-01-01",
    "every 10 days of the month": "01-21, 01-31, 02-01",
    "every week at 9:00": "01-18 09:00, 01-25 09:00",
    "in march at 9:00": "03-01 09:00, 03-02 09:00",
    "on the 2nd week of the month": "02-07, 03-07, 04-04, 05-02",
    "on the first week of the month": "02-01, 03-01, 04-01",
    "on the last week of the month": "01-31, 02-28, 03-28, 04-25",
    "on the 53rd week of the year on friday": "2032-12-31, 2038-01-01",
    "on the 2nd day instance": "02-08, 03-08",
    "on the second to last day of the month": "01-30, 02-27",
    "on the 30th to last day": "01-30, 01-31, 03-30",
    "on the 15th and on the last friday": "01-15, 01-29, 02-15",
    "last business day of the month": "01-29, 02-26, 03-31",
    "on the 3rd weekday of the month": "02-03, 03-03, 04-05",
    "on the last day of every quarter": "03-31, 06-30",
    "on the first monday of the quarter": "04-05, 07-05",
    "on the last friday of the year": "12-31, 2028-12-29",
    "friday the 13th": "08-13, 2028-10-13",
    "on jan 1 and july 4 at noon": "07-04 12:00, 2028-01-01 12:00, 07-04 12:00",
    "every monday at 9am and friday at 5pm": "01-15 17:00, 01-18 09:00, 01-22 17:00",
    "daily except on weekends and in february-december": "01-14, 01-15, 01-18",
    "every day except in 1971-8000": "8001-01-01",
    "every day except friday at 9am": "01-14 09:00, 01-16 09:00",
    "every day except weekends, at 9am and 5pm": "17:00, 01-14 09:00, 17:00, 01-15 09:00, 17:00, 01-18 09:00",
    "every weekday except on thursday and on january 18 at 9am": "01-15 09:00, 01-19 09:00",
    "every day except thursday at 9am except on friday": "01-16 09:00",
    "every day except thursday every 12 hours": "12:00, 01-15 00:00, 12:00",
    "every month except march on the 15th at 9am": "01-15 09:00, 02-15 09:00, 04-15 09:00",
    "every month except on monday at 9am": "04-01 09:00, 05-01 09:00",
    "every month except on march 1 at 9am": "02-01 09:00, 04-01 09:00",
    "every month except on march 15": "02-01, 03-01",
    "every year except 2028 on july 4": "07-04, 2029-07-04",
    "every year except in 2028 on the 4th of july at noon": "07-04 12:00, 2029-07-04 12:00",
    "every week except in january on friday": "02-05, 02-12",
    "every week except on january 18": "01-25, 02-01",
    "every 12 hours except on january 14": "12:00, 01-15 00:00",
    "at 9am and 5pm except thursday at 5pm": "17:00, 01-14 09:00, 01-15 09:00",
    "on the 14-15 at 9:00/17:00": "01-14 09:00, 17:00, 01-15 09:00",
    "on 1-2 march": "03-01, 03-02",
    "every minute on the 30th second": "10:07:30, 10:08:30",
    "every 5 hours starting on 2027-01-20": "01-20, 05:00, 10:00, 15:00, 20:00, 01-21 01:00",
    "the last day of the quarter starting on 2027-02-10": "03-31, 06-30",
    "the last friday of the year starting on 2027-02-10": "12-31, 2028-12-29",
    "every monday at 9am and every other friday at 5pm": "01-15 17:00, 01-18 09:00, 01-25 09:00, 01-29 17:00",
    "mon at 9am and fri at 5pm starting on 2027-02-01": "02-01 09:00, 02-05 17:00",
    "first monday after the 28th": "02-01, 03-01, 03-29, 05-03",
    "first weekday after dec 31": "2028-01-03, 2029-01-01",
    "last weekday before jan 1": "12-31, 2028-12-29",
    "first monday after 2027-03-15": "03-22",
    "first business day on or after the 15th": "01-15, 02-15, 03-15, 04-15, 05-17",
    "friday before the 15th": "02-12, 03-12, 04-09",
    "the friday after the fourth thursday of november": "11-26, 2028-11-24, 2029-11-23",
    "2 business days before month end": "01-28, 02-25, 03-29",
    "every 1.5 years": "2028-07-01, 2030-01-01",
}


@pytest.mark.parametrize(("text", "times"), (MISREAD_ELSEWHERE | BEYOND_THE_BASICS).items())
def test_means_what_a_person_means(text, times):
    expected = list(spelled_out(times))
    assert firings(text, len(expected)) == expected


@pytest.mark.parametrize(
    ("text", "after", "times"),
    [
        ("every 1 hour after 9:30 am", "2027-01-13 08:00", "10:00, 11:00"),
        ("every 10 minutes between 9 and 17", "2027-01-13 16:45", "16:50, 17:00, 01-14 09:00, 09:10"),
        ("every 10 minutes between 9:00 and 17:00", "2027-01-13 16:45", "16:50, 17:00, 01-14 09:00"),
        ("every 15 minutes starting at 9:00 until 23:59", "2027-01-13 23:40", "23:45, 01-14 09:00, 09:15"),
        ("at 9:00 except on the last day instance", "2027-01-23 10:00", "01-24 09:00, 02-01 09:00"),
        ("on the last day of the month", "2027-01-31 10:07", "02-28"),
        ("every 5 minutes", "2027-01-13 10:05:13", "10:10"),
        ("every 5 minutes", "2027-01-13 10:04:59.999", "10:05"),
        ("every 2 weeks on monday", "2026-12-20 00:00", "2026-12-28, 2027-01-11, 01-25"),
    ],
)
def test_at_the_edges_of_its_periods(text, after, times):
    expected = list(spelled_out(times))
    assert firings(text, len(expected), after) == expected


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("  Every\u00a0DAY\tat 9\u202fA.M. ", "at 9:00"),
        ("daily at 9am.", "at 9:00"),
        ("once a day at nine", "at 9:00"),
        ("@9 o'clock", "at 9:00"),
        ("9.30pm", "at 21:30"),
        ("at 12 noon", "at 12:00"),
        ("at midnight", "at 0:00"),
        ("Mon.\u2013Fri. at 8", "every weekday at 8:00"),
        ("every business day at 8", "every weekday at 8:00"),
        ("each mon/wed & fri", "on mon,wed,fri"),
        ("Tuesdays, Thursdays, and Sundays", "on tue,thu,sun"),
        ("every forty-five minutes", "every 45 minutes"),
        ("every five mins", "every 5 minutes"),
        ("every 1 hour and 30 minutes", "every 90 minutes"),
        ("every half hour", "every 30 minutes"),
        ("every other hour", "every 2 hours"),
        ("every second day", "every 2 days"),
        ("fortnightly", "every 14 days"),
        ("quarterly", "every 3 months"),
        ("hourly at 15 minutes past the hour", "on the 15th minute"),
        ("every hour on the hour", "every 1 hour"),
        ("every 2 hours from 9am to 5pm", "every 2 hours between 9 and 17"),
        ("every 2 hours from 1 to 5pm", "at 13:00, 15:00, 17:00"),
        ("weekdays 9am-5pm every 4 hours", "at 9:00, 13:00, 17:00 on mon-fri"),
        ("last friday of the month", "on the last day instance on friday"),
        ("every second tuesday of the month", "on the 2nd day instance on tuesday"),
        ("every 15th day of the month", "on the 15th day"),
        ("on day 15 of the month", "on the 15th day"),
        ("on the twenty-first of each month", "on the 21st day"),
        ("every March 15th", "on the 15th day of march"),
        ("15 march, 2030", "on 2030-03-15"),
        ("daily, but not on sundays", "on mon-sat"),
        ("nightly at 2", "at 2:00"),
        ("nightly at 11", "at 23:00"),
        ("every night at 12:30", "at 0:30"),
        ("every morning and evening at 8", "at 8:00 and 20:00"),
        ("every morning at 8 and evening at 6", "at 8:00 and 18:00"),
        ("at 8 in the morning and 6 in the evening", "at 8:00 and 18:00"),
        ("at 6 and 8 in the evening", "at 18:00 and 20:00"),
        ("weeknights at 10", "weekdays at 22:00"),
        ("every night except sunday at 2", "mon-sat at 2:00"),
        ("every night from 10 to 2 every 2 hours", "at 22:00, 0:00 and 2:00"),
        ("at 9:00 and 5:30 pm", "at 9:00 and 17:30"),
        ("every 4 hours from 18:00 to 8:00", "at 18:00, 22:00, 2:00 and 6:00"),
        ("at seven-thirty pm", "at 19:30"),
        ("at nine oh five", "at 9:05"),
        ("at 9.30 and 17.45", "at 9:30 and 17:45"),
        ("every 4 hours from 0900 to 1700", "at 9:00, 13:00 and 17:00"),
        ("every sunday evening at half past six", "sunday at 18:30"),
        ("at a quarter to midnight", "at 23:45"),
        ("at quarter to one pm", "at 12:45"),
        ("at twenty-five to six pm", "at 17:35"),
        ("hourly at 10 to the hour", "at :50"),
        ("M-W-F", "mon, wed and fri"),
        ("all days but Su", "mon-sat"),
        ("at ten past nine", "at 9:10"),
        ("at quarter past and quarter to", "at :15 and :45"),
        ("on the hour and the half hour", "every 30 minutes"),
        ("5 minutes before the hour", "at :55"),
        ("at the top of every hour", "hourly"),
        ("at 8 M-F", "weekdays at 8"),
        ("every 5 m, M/W/F", "every 5 minutes on mon, wed and fri"),
        ("Tu,Th at 9", "tue and thu at 9"),
        ("mon wed fri", "mon, wed and fri"),
        ("weekdays but friday at 9am", "mon-thu at 9am"),
        ("every 12 hours but only on weekends", "every 12 hours on weekends"),
        ("month-end at 6pm", "the last day at 18:00"),
        ("at the end of each quarter", "the last day of mar, jun, sep and dec"),
        ("start and end of the month", "the 1st and last day"),
        ("last 3 days of the month", "the last day, 2nd last day and 3rd last day"),
        ("3 days before the end of the month", "the 4th last day"),
        ("every hour and a half", "every 90 minutes"),
        ("every 2 and a half minutes", "every 150 seconds"),
        ("every 1.5 days", "every 36 hours"),
        ("every 6 mo", "every 6 months"),
        ("mondays and the 15th at 9am", "monday at 9am also the 15th at 9am"),
        ("the 1st, 15th and last friday", "the 1st and 15th also the last friday"),
        ("every 14 days on monday", "every 2 weeks on monday"),
        ("every 30 minutes at :15 and :45", "at :15 and :45"),
        ("every 12 hours at 6am and 6pm", "at 6:00 and 18:00"),
        ("every 15 minutes on the hour", "every 15 minutes"),
        ("quarterly in feb, may, aug and nov", "every 3 months starting in may"),
        ("every 6 months on jan 1 and july 1", "every 6 months"),
        ("twice a week on mon and thu at 9", "mon and thu at 9"),
        ("every monday of every month", "every monday"),
        ("mondays before the 8th", "the first monday"),
        ("every 1st day", "on the 1st"),
        ("daily starting march 15, 2027", "daily starting on 2027-03-15"),
    ],
)
def test_reads_text_as_people_type_it(typed, plain):
    assert firings(typed, 12) == firings(plain, 12) != []


@pytest.mark.parametrize(
    ("text", "word", "cause"),
    [
        ("every 0 minutes", "'every 0 minutes'", "more than zero"),
        ("after 5:00 pm", "'after 5:00 pm'", "how often"),
        ("before 5:00 pm", "'before 5:00 pm'", "how often"),
        ("at 9:00 also", "the end", "expected a clause"),
        ("on the 30th day of feb", "'30th day of feb'", "never fires"),
        ("at 9 also on april 31", "'april 31'", "never fires"),
        ("every 14 minutes on the 1st minute", "(column 1)", "both set the pace"),
        ("on 12/25 at 9am", "'12/25'", "a date or a list"),
        ("daily except on 25/12/2030", "'25/12/2030'", "a date or a list"),
        ("on 03-15", "'03-15'", "a date or a range"),
        ("weekdays at 9am except friday at 5pm", "'5pm'", "never fires at this time"),
        ("every night", "'night'", "name the time"),
        ("every day at 9am EST", "'EST'", "`timezone`"),
        ("on monday except on weekdays", "'weekdays'", "leave nothing"),
        ("at 9:00 on mnday", "'mnday' (column 12)", "did you mean 'monday'"),
        ("on the 32nd day", "'32nd'", "1 to 31"),
        ("on the 6th friday", "'6th'", "1 to 5"),
        ("on friday at 24:00", "'24:00'", "only end a range"),
        ("at 13:00 pm", "'13:00 pm'", "1 to 12"),
        ("on 2027-02-30", "'2027-02-30'", "no such date"),
        ("in 2031-2029", "'2029'", "forwards"),
        ("every 5 minutes between 9 and 17", "'between 9 and 17'", "hours or minutes"),
        ("every hour between 9 and 5", "'between 9 and 5'", "am or pm"),
        ("at 9 and 10pm", "'9'", "am or pm"),
        ("at 9:00, 15 march", "'15'", "an hour or a day"),
        ("every second tuesday", "'second'", "weeks or the days of a month"),
        ("biweekly", "'biweekly'", "does not say when"),
        ("every 2 days starting on monday", "'starting on monday'", "start on a date"),
        ("every 6 hours at 13:30", "'every 6 hours at 13:30'", "both set the pace"),
        ("hourly except every 7 minutes", "'every 7 minutes'", "divide the day"),
        ("every 101 years", "'every 101 years'", "100 years"),
        (" also ".join(["at 9"] * 32 + ["at 10"]), "'10'", "limit is 32"),
    ],
)
def test_refusal_points_at_the_word_and_names_the_cause(text, word, cause):
    with pytest.raises(Refused) as refusal:
        parse_english(text, UTC)
    assert word in str(refusal.value).split(", at ", 1)[1]
    assert cause in str(refusal.value)


@pytest.mark.parametrize(("text", "cause"), [("at 9 " * 201, "limit is 1000"), (5, "must be text")])
def test_refuses_what_is_not_a_short_text(text, cause):
    with pytest.raises(Refused, match=cause):
        parse_english(text, UTC)


def test_a_schedule_that_is_over_is_accepted_and_has_no_next_time():
    assert firings("in 2020", 1) == []
