import tomllib

import pytest

from rota_protocol.errors import Refused
from rota_supervisor.config.settings import Probe
from rota_supervisor.config.toml_file import read_config


def read(lines):
    return read_config(tomllib.loads(f'[services.web]\ncommand = "serve"\n{lines}'), "/srv/app").services[
        "web"
    ]


@pytest.mark.parametrize(
    ("lines", "key", "value"),
    [
        ('listen = "localhost:8000"', "listen", "127.0.0.1:8000"),
        ('listen = "[0::1]:80"', "listen", "[::1]:80"),
        ('listen = "unix:/run/web.sock"', "listen", "/run/web.sock"),
        ('listen = "unix:///run/web.sock"', "listen", "/run/web.sock"),
        ('listen = "./web.sock"', "listen", "/srv/app/web.sock"),
        ('listen = "web.sock"', "listen", "/srv/app/web.sock"),
        ('ready = "2m"', "ready", 120.0),
        ("ready = 0", "ready", 0.0),
        ('ready = { command = ["true"] }', "ready", Probe(command=["true"], every=0.1)),
        ('stop_signal = "SIGQUIT"', "stop_signal", "QUIT"),
        ('backoff = "1m"', "backoff_max", 60.0),
        ("env = { PORT = 80 }", "env", {"PORT": "80"}),
    ],
)
def test_a_setting_is_read_as_people_write_it(lines, key, value):
    assert getattr(read(lines), key) == value


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ("listen = 8000", "as in 127.0.0.1:8000"),
        ('listen = ":8000"', "an IP address and a port"),
        ('listen = "http://127.0.0.1:8000"', "an IP address and a port"),
        ("count = 1001", "from 0 to 1000"),
        ("count = true", "whole number"),
        ('ready = "notfiy"', 'must be "notify"'),
        ('health = "http://127.0.0.1/up"', "health must be a table"),
        ("health = { every = 1 }", "one of `http` and `command`"),
        ('health = { http = "https://example.com" }', "use a `command`"),
        ('health = { http = "/up" }', "needs `listen`"),
        ('health = { command = "true", failure = 1 }', "did you mean 'failures'"),
        ('stop_signal = "TREM"', "did you mean 'TERM'"),
        ('on_reload = "roll"', "takes restart or keep"),
        ("numprocs = 2", "write `count`"),
        ('listen_group = "www-data"', "Unix socket"),
        ('[services.other]\ncommand = "serve %(process_num)02d"', "write {instance}"),
        ("[services.other]", "command is missing"),
        ('[services."../x"]', "a name is up to 64"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(lines, complaint):
    with pytest.raises(Refused, match=r"^\[services") as refusal:
        read(lines)
    assert complaint in str(refusal.value)
