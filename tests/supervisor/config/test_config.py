"""`rota.toml`, as people save and mistype it."""

import os
import re

import pytest

import rota
from rota_supervisor.config.toml_file import Source

SAMPLE = '''
# café
timezone = "Europe/Berlin"
keep = "30 days"
keep_size = "1.5GB"
grace = 90
log_level = "DEBUG"

[defaults]
retries = 2

[pools.heavy]
max = 1
max_memory = "500MB"

[jobs.backup]
command = """
echo one
echo two
"""

[web]
'''


def read(folder, content):
    (folder / "rota.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Source.find(folder / "rota.toml").read()


def test_the_defaults(tmp_path):
    config = read(tmp_path, "")
    assert (config.keep, config.keep_size, config.schema, config.log_level) == (
        7 * 86400,
        2e9,
        "rota",
        "info",
    )
    assert (config.app, config.database, config.grace, config.web, config.socket) == (None,) * 5
    pool = config.pools["default"]
    assert (pool.min, pool.max, pool.slots) == (2, max(16, 2 * os.cpu_count()), 1)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    config = read(tmp_path, SAMPLE.replace("\n", line_end).encode(encoding))
    assert (config.keep, config.keep_size, config.grace, config.log_level) == (30 * 86400, 1.5e9, 90, "debug")
    assert config.jobs == {"backup": {"command": "echo one\necho two\n"}}
    heavy = config.pools["heavy"]
    assert (heavy.min, heavy.max, heavy.max_memory) == (1, 1, 500e6)
    assert (config.web.listen, config.web.endpoint) == ("127.0.0.1:8765", "/api")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('time_zone = "UTC"', "unknown key 'time_zone'; did you mean 'timezone'"),
        ("[pool.default]", "did you mean 'pools'"),
        ("[pools.default]\nmaxx = 1", "[pools.default]: unknown key 'maxx'; did you mean 'max'"),
        ("[jobs.a]\ncomand = 'x'", "[jobs.a]: unknown key 'comand'; did you mean 'command'"),
        ("[defaults]\nretry = 1", "did you mean 'retries'"),
        ("[web]\nlisen = 'x'", "did you mean 'listen'"),
        ("[web]\nkeep = '1d'", "top of the file"),
        ("[jobs.a]\nlog_level = 'info'", "top of the file"),
        ("[defaults]\napp = 'jobs:app'", "top of the file"),
        ("retries = 1", "under [defaults]"),
        ("[[jobs]]\nname = 'a'", "[jobs] must be a table"),
        ("[jobs.db.backup]\ncommand = 'x'", '[jobs."db.backup"]'),
        ("[pools.default]\nmin = 3\nmax = 2", "min (3) is more than max (2)"),
        ("[pools.default]\nmax = 0", "max: expected int >= 1"),
        ("[pools.default]\nthreads = 0", "threads: expected int >= 1"),
        ("[pools.default]\nthreads = 1001", "threads may be 1000 at most"),
        ("[pools.default]\nmax = '4'", "max: expected int, got str"),
        ("[pools.default]\nmax_memory = 500", "500MB"),
        ("keep_size = 2", "500MB"),
        ("keep = '1 month'", "not a duration"),
        ("keep = nan", "keep"),
        ("schema = ''", "schema must be 1 to 63"),
        ("lease = 0", "lease"),
        ("timezone = 'Europe/Berln'", "did you mean 'Europe/Berlin'"),
        ("log_level = 'loud'", "debug, info, warning or error"),
        ("database = 'sqlite:///a.db'", "postgresql://"),
        ("socket = 5", "socket"),
        ("socket_group = 'www-data'", "needs `socket`"),
        ("[jobs.a]\nenv = {'A=B' = 'c'}", "env"),
        ("[jobs.a]\nparams = ['a', 'A']", "params"),
        ("\napp = jobs:app", "line 2, column 7); text needs quotes"),
        ("[web]\nendpoint = '/{x}'", "[web]: endpoint must be a plain path"),
        ("[web]\nendpoint = '/ui/api'", "where the dashboard's pages are"),
        ("[web]\nlisten = '8000'", "[web]: listen must be HOST:PORT"),
        ("[web]\nlisten = 'http://localhost:8000'", "HOST:PORT"),
        ("30 2 * * 1-5 backup.sh", "a crontab's line becomes"),
        ("@daily backup.sh", "a crontab's line becomes"),
        ("[jobs.a]\ncron = 30 2 * * *", "text needs quotes"),
        ('[jobs.a]\ncommand = "date +\\%F"', "write a plain %"),
        ("[jobs.a]\ncommand = 'date \"+\\%F\"'", "write a plain %"),
        ("[jobs.a]\ncommand = 'date '+%F''", "goes between"),
        ("MAILTO = 'ops'", "on_output"),
        ("[defaults]\nenv = {MAILTO = 'ops'}", "Rota sends no mail"),
        ("[jobs.a]\nenv = {CRON_TZ = 'UTC'}", "`timezone`"),
        ("[jobs.a]\nenv = {PATH = '/opt/bin:$PATH'}", "env is not expanded"),
        ("[jobs.a]\nuser = 0", "user must be 1 to 200 printable characters"),
        ("app = \u201cjobs:app\u201d", "LEFT DOUBLE QUOTATION MARK"),
        ("app\u00a0= 'jobs:app'", "NO-BREAK SPACE"),
        (SAMPLE.encode("utf-16"), "save it as UTF-8"),
        (SAMPLE.encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, content, cause):
    with pytest.raises(rota.Refused, match=re.escape(cause)) as raised:
        read(tmp_path, content)
    assert str(tmp_path / "rota.toml") in str(raised.value)


def test_a_bad_or_missing_config_exits_2(project):
    project.write(config="kep = 1")
    for command in ("serve", "check"):
        assert "did you mean 'keep'" in project.rota(command, code=2).stderr
    for command in ("serve", "status"):
        assert "absent.toml" in project.rota(command, "--config", "absent.toml", code=2).stderr
    assert not project.home.exists()


def test_a_deep_folder_with_spaces_and_accents(projects):
    project = projects("/".join(["données d'été 100% ?#"] * 8))
    project.write(config="[jobs.here]\ncommand = ['pwd']")
    config = project.folder / "rota.toml"
    config.write_text(config.read_text(), encoding="utf-8-sig", newline="\r\n")
    client = project.start()
    assert client.submit("echo", [1]).result(30) == 1
    run_id = project.rota("submit", "here", "--wait").stdout.split()[0]
    assert project.rota("logs", run_id).stdout == f"{project.folder}\n"
    project.rota("backup", "copy.db")
    project.rota("stop")


def test_the_config_outranks_the_decorator_which_outranks_defaults(project):
    code = """
    app.job(echo.function, name="a")
    app.job(echo.function, name="b", priority=2)
    app.job(echo.function, name="c", priority=2)
    """
    client = project.serve(code, "[defaults]\npriority = 1\n[jobs.c]\npriority = 3")
    assert [client.submit(job).info().priority for job in "abc"] == [1, 2, 3]


@pytest.mark.parametrize(
    "job",
    [
        "command = 'date +%F >> log 2>&1'",
        "command = 'date +\\%F'",
        "command = ['sh', '-c', 'grep \"\\%\" file']",
        "command = 'mail $MAILTO'\nenv = {MAILTO = 'ops'}",
        "command = 'x'\nenv = {MAILTO = '', PASSWORD = 'a$b', PATH = '$PATHS'}",
    ],
)
def test_what_only_resembles_a_crontab_habit_is_accepted(tmp_path, job):
    assert read(tmp_path, f"[jobs.a]\n{job}").jobs["a"]["command"]
