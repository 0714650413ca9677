"""Importing crontabs."""

import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota_protocol.errors import Refused
from rota_protocol.messages.work import ONE_OFF_JOB
from rota_supervisor.config import specs
from rota_supervisor.config.crontab.importer import import_crontab
from rota_supervisor.config.toml_file import read_config

SAMPLE = """\
# The caf\xe9's dump
MAILTO=ops
30 2 * * 1-5 pg_dump shop
GREETING = " hi "
@daily cat%a%b
"""


def imported(text, system=False):
    """Whatever the table holds, the result must be a config that a node accepts."""
    result = import_crontab(text.encode() if isinstance(text, str) else text, system, "me")
    table = tomllib.loads(result.toml)
    specs.resolve(read_config(table, "."), [], ONE_OFF_JOB)
    return result, table.get("jobs", {})


def scheduled(text, system=False):
    result, jobs = imported(text, system)
    assert result.problems == []
    return [job for job in jobs.values() if "cron" in job]


def test_a_variable_holds_for_the_lines_below_it():
    first, second, third = scheduled(
        "@hourly a\nA=$B # c\n'B' = \" x \"\nC=\nHOME=/srv\nCRON_TZ=Asia/Tokyo\nRANDOM_DELAY=5\nLOGNAME=x\n"
        "@hourly b\nA='it\"s'\nCRON_TZ=\nSHELL=/bin/bash\n@hourly c"
    )
    basic = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin"}
    assert (first["env"], first["cwd"], first["missed"], first["rerun_lost"]) == (basic, "~", "skip", 0)
    assert second["env"] == basic | {"A": "$B # c", "B": " x ", "C": "", "HOME": "/srv"}
    assert (second["cwd"], second["timezone"], second["jitter"]) == ("/srv", "Asia/Tokyo", "5m")
    assert (third["env"]["A"], third["env"]["SHELL"], "timezone" in third) == ('it"s', "/bin/bash", False)


@pytest.mark.parametrize(
    ("written", "command", "stdin"),
    [
        (r"date +\%F  ", "date +%F", None),
        (r"echo '\%s' {x} \n # y", r"echo '%s' {x} \n # y", None),
        (r"cat%a%%b\%\c", "cat", "a\n\nb%\\c\n"),
        ("cat %a%", "cat", "a\n"),
        ("cat%", "cat", None),
        (r"echo \\%in", "echo \\", "in\n"),
        (r"echo '\\\%'", ["/bin/sh", "-c", r"echo '\%'"], None),
        ("a && b 2>&1 '&'", "a && b 2>&1 '&'", None),
        ("a &> /dev/null", "trap wait EXIT; a &> /dev/null", None),
    ],
)
def test_commands(written, command, stdin):
    (job,) = scheduled(f"*\t* * * *\t{written}")
    assert (job["command"], job.get("stdin")) == (command, stdin)


def test_mail_goes_where_cron_sent_it():
    table = "@daily root a\nMAILTO=\n@daily root b\nMAILTO=o'x@y, z\n@daily root c\n@daily root -n d"
    _, jobs = imported(table, system=True)
    assert (jobs["a"]["user"], jobs["a"]["on_output"]) == ("root", "mail-root")
    assert "on_output" not in jobs["b"]
    assert jobs["c"]["on_output"] == jobs["d"]["on_failure"] == "mail-o-x"
    assert "To: o'x@y, z\n" in jobs["mail-o-x"]["stdin"]
    assert imported("@daily a")[1]["a"]["on_output"] == "mail-me"


def test_names_say_what_runs_and_differ():
    commands = {
        "backup": "nice -n 5 /opt/backup.sh --full > /dev/null 2>&1",
        "backup-2": "/usr/bin/flock -n /tmp/b.lock bash /opt/backup.sh",
        "clearsessions": "cd /srv && A=1 venv/bin/python3 manage.py clearsessions",
        "cron-daily": "test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }",
        "certbot-renew": "certbot renew",
        "job": ":",
    }
    assert list(imported("MAILTO=\n" + "".join(f"@daily {c}\n" for c in commands.values()))[1]) == list(
        commands
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"60 * * * * a", "the minute must be 0 to 59"),
        (b"0 5 * * /bin/a b", "the day of the week"),
        (b"0 0 5 * * * a", "more than five time fields"),
        (b"0 5 * * *", "no command"),
        (b"@daily \x0c", "no command"),
        (b"0 22-2 * * * a", "runs backwards"),
        (b"@often a", "unknown alias"),
        (b"@daily root a", "give --system"),
        (b"export A=1", "no `export`"),
        (b"A='b", "not closed"),
        (b'A="b" # c', "not even a comment"),
        (b"MAILTO=-Cfile", "no plain mail address"),
        (b"MAILTO=$(id)", "no plain mail address"),
        (b"  --more", "cron joins no lines"),
        (b"0\xc2\xa05 * * * * a", "NO-BREAK SPACE"),
        (b"@daily echo caf\xe9", "not UTF-8"),
        pytest.param(b"@daily " + b"a" * 20_000, "longer than", id="long"),
    ],
)
def test_a_line_that_cannot_be_carried_over_is_reported_and_harms_no_other(line, cause):
    result, jobs = imported(b"MAILTO=\n@daily before\n" + line + b"\n@daily after\n")
    ((number, text),) = result.problems
    assert (number, list(jobs)) == (3, ["before", "after"])
    assert cause in text
    assert f"# Line 3 is NOT carried over: {text}" in result.toml


def test_jobs_under_an_unknown_zone_are_not_given_another():
    result, jobs = imported("MAILTO=\nCRON_TZ=Mars/Base\n@daily a\nCRON_TZ=UTC\n@daily b")
    assert ([problem.line for problem in result.problems], list(jobs)) == ([2, 3], ["b"])


def test_sendmail_is_looked_for_on_the_tables_path_and_a_daemon_at_reboot_gets_a_warning():
    result, jobs = imported("MAILTO=ops\nPATH=/opt/my mail\n@reboot server &\n@reboot true")
    assert "PATH='/opt/my mail':$PATH:" in jobs["mail-ops"]["command"]
    assert [(warning.line, "[services]" in warning.text) for warning in result.warnings] == [(3, True)]


def test_what_is_carried_over_with_a_doubt_gets_a_warning():
    table = "@daily no-such-user a\n1~5 * * * * root date +%F\nPATH=$PATH:/x\n@daily root echo \\\\\nA=\xa0"
    result, jobs = imported(table, system=True)
    assert [warning.line for warning in result.warnings] == [1, 2, 2, 3, 4, 5]
    assert 1 <= int(jobs["date"]["cron"].split()[0]) <= 5
    assert jobs["echo"]["command"][:2] == ["/usr/bin/env", "PATH=$PATH:/x"]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.rstrip(),
        SAMPLE.replace("30 2 ", "  30\t2  "),
        "# DO NOT EDIT THIS FILE - edit the master and reinstall.\n# (- installed on Mon)\n" + SAMPLE,
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved):
    assert imported(saved)[0] == imported(SAMPLE)[0]
    assert imported(saved)[0].toml.startswith("# The caf\xe9's dump\n[jobs.pg_dump-shop]\n")


def test_other_encodings_and_sizes():
    assert imported(SAMPLE.encode("cp1252"))[1] == imported(SAMPLE)[1]
    for data, cause in (
        (SAMPLE.encode("utf-16"), "UTF-8"),
        (b"#" * 2**21, "bytes"),
        (b"\n" * 20_000, "lines"),
    ):
        with pytest.raises(Refused, match=cause):
            imported(data)


PIECES = [
    "@daily ",
    "* * * * * ",
    "1~",
    "MAILTO=",
    "HOME=",
    "SHELL=",
    "A=",
    "$A",
    "a",
    "#",
    *" %\\'\"\n\x1b\x0c\x85{-",
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.booleans())
def test_any_table_gives_a_valid_config(text, system):
    assert "\x1b" not in imported(text, system)[0].toml
