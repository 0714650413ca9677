"""Cron beyond the corpus. The expected times are model-labelled."""

from datetime import UTC, datetime

import pytest

from rota_protocol.errors import Refused
from rota_protocol.schedules.cron import parse_cron


def firings(expr, count):
    calendar = parse_cron(expr, UTC)
    moments = [datetime(2027, 1, 13, 10, 7, 13, tzinfo=UTC).timestamp()]
    for _ in range(count):
        moments.append(calendar.next_after(moments[-1]))
    return [datetime.fromtimestamp(moment, UTC) for moment in moments[1:]]


@pytest.mark.parametrize(
    ("expr", "plain"),
    [
        ("0 22-2 * * *", "0 0,1,2,22,23 * * *"),
        ("0 21-3/2 * * *", "0 1,3,21,23 * * *"),
        ("0 0 * * FRI-MON", "0 0 * * 0,1,5,6"),
        ("0 0 * * sat-tue/2", "0 0 * * 1,6"),
        ("0 0 * * 7-2", "0 0 * * 0,1,2"),
        ("0 0 * * mon-sun", "0 0 * * *"),
        ("0 0-0 * * *", "0 0 * * *"),
        ("0 0 1 nov-feb *", "0 0 1 1,2,11,12 *"),
        ("0 0 * March Friday", "0 0 * 3 5"),
        ("0 0 * * FRIL,mon#2", "0 0 * * 5L,1#2"),
        ("*/90 * * * *", "0 * * * *"),
        ("\t0\u00a09 ? * ? \n", "0 9 * * *"),
        ("@annually", "0 0 1 1 *"),
        ("0 0 12 ? * FRI#3", "0 12 * * 5#3"),
        ("0 0 12 ? * 0", "0 12 * * sun"),
    ],
)
def test_spellings_agree(expr, plain):
    assert firings(expr, 20) == firings(plain, 20)


@pytest.mark.parametrize(
    ("expr", "dates"),
    [
        ("30 7 * * 4", "01-14 01-21"),
        ("0 0 L-2 * *", "01-29 02-26 03-29"),
        ("0 0 31W * *", "01-29 03-31 05-31 07-30"),
        ("0 0 1W 5,8 *", "05-03 08-02"),
        ("0 0 15,L * *", "01-15 01-31 02-15"),
    ],
)
def test_days(expr, dates):
    assert [f"{time:%m-%d}" for time in firings(expr, len(dates.split()))] == dates.split()


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("@reboot", "@reboot is an event"),
        ("@daily 5", r"'5' \(column 8\): nothing may follow"),
        ("0 1,25 * * *", r"'25' \(column 5\): the hour must be 0 to 23"),
        ("0 0 30 2 *", "'30'.*never fires"),
        ("0 0 L-30 2 *", "'L-30'.*never fires"),
        ("0 0 * * 8", "'8'.*0 to 7"),
        ("0 0 * * mnd", "did you mean 'monday'"),
        ("0 0 * * 5#6", "1 to 5"),
        ("0 0 * * L", "needs a day of the week"),
        ("0 0 1 1 * 2030", "'2030'.*no year field"),
        ("0 0 0 1 1 * 2030", "'2030'.*not 7"),
        ("0 3 * * ? *", r"AWS's layout.*write '0 3 \* \* \*'"),
        ("0 12 ? * 2-6 *", r"AWS's layout.*write '0 12 \* \* mon-fri'"),
        ("0 18 L * ? 2030", "AWS's layout.*no year field"),
        ("cron(0 12 ? * 6L *)", r"write '0 12 \* \* friL'"),
        ("rate(5 minutes)", "write 'every 5 minutes' in `schedule`"),
        ("0 0 12 ? * 6#3", "'fri#3' if this comes from Quartz.*or else 'sat#3'"),
        ("0 12 ? * 2", "'mon' if this comes from Quartz.*or else 'tue'"),
        ("? 12 * * *", "only the two day fields"),
        ("0 9-5 * * *", "write 9-17, or 9-23,0-5"),
        ("H/15 * * * *", "`jitter`"),
        ("0 9 * * end", "or a name such as 'sun'$"),
        ("* * * *", "the end.*not 4"),
        ("\u00b2 * * * *", "the minute must be"),
        ("1," * 500 + "1 * * * *", "limit is 1000"),
    ],
)
def test_refusal_points_at_the_word_and_names_the_cause(expr, message):
    with pytest.raises(Refused, match=message):
        parse_cron(expr, UTC)
