"""What was typed into the wrong option is pointed to the right one."""

import pytest

import rota


@pytest.mark.parametrize(
    ("option", "text", "place"),
    [
        ("schedule", "30 2 * * *", "`cron`"),
        ("schedule", " */5 9-17 * * mon-fri", "`cron`"),
        ("cron", "every day at 2am", "`schedule`"),
        ("cron", "30 2 * * * tar czf x", "`command`"),
        ("cron", "30 2 * * * /bin/backup", "`command`"),
        ("cron", "30 2 * * * monitor", "`command`"),
        ("cron", "30 2 * * * UTC", "`timezone`"),
        ("cron", "30 2 * * * Europe/London", "`timezone`"),
        ("cron", "0 30 2 * * * +02:00", "`timezone`"),
        ("cron", "@daily CET", "`timezone`"),
        ("cron", "@every 5m", "`interval`"),
        ("cron", "5 minutes", "`schedule`"),
        ("schedule", "@daily", "`cron`"),
        ("schedule", "cron(0 12 * * ? *)", "`cron`"),
        ("schedule", "daily at 9 (PST)", "`timezone`"),
        ("schedule", "daily at 9:00 +02:00", "`timezone`"),
        ("schedule", "tomorrow at 9", "`delay` or `at`"),
        ("cron", "CRON_TZ=UTC 30 2 * * *", "`timezone`"),
    ],
)
def test_the_right_option_is_named(option, text, place):
    with pytest.raises(rota.Refused, match=place):
        rota.App().job(lambda: None, name="job", **{option: text})
