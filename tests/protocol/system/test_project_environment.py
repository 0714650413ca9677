import os

import pytest

import rota
from rota_protocol.system import project_environment
from rota_supervisor.config.toml_file import Source

SAMPLE = (
    '# comment\nexport NAME=café # why\nTWO_ROWS="a\nb"\n\nURL=x://${NAME}/${REAL}\nREAL=file\nEMPTY=\nBARE\n'
)


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("REAL", "real")
    (tmp_path / "rota.toml").write_text('env_file = ".env"')
    return tmp_path / "rota.toml"


@pytest.mark.parametrize(
    "data", [SAMPLE.encode(), SAMPLE.replace("\n", "\r\n").encode("utf-8-sig"), SAMPLE.strip().encode()]
)
def test_the_real_environment_is_on_top_of_the_file_however_that_was_saved(config, data):
    config.with_name(".env").write_bytes(data)
    added = {"NAME": "café", "TWO_ROWS": "a\nb", "URL": "x://café/real", "EMPTY": ""}
    assert project_environment.read(config) == added | dict(os.environ)
    assert Source.find(config).read().environment == added
    assert "URL" not in os.environ


def test_without_a_config_or_an_env_file_there_is_only_the_real_environment(config):
    config.write_text("")
    for path in (None, config, config.with_name("missing.toml")):
        assert project_environment.read(path) == dict(os.environ)


def test_the_database_comes_from_the_environment_then_the_env_file_then_the_config(config, monkeypatch):
    config.write_text('env_file = ".env"\ndatabase = "postgresql:///config"')
    config.with_name(".env").write_text("ROTA_DATABASE=postgresql:///file")
    assert Source.find(config).read().database == "postgresql:///file"
    monkeypatch.setenv("ROTA_DATABASE", "postgresql:///real")
    assert Source.find(config).read().database == "postgresql:///real"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "cannot read env_file .*: No such file"),
        (b"A=1\n\n\nKEY hunter2\n", "line 4 is not NAME=VALUE"),
        (b'A=1\nKEY="hunter2\nB=2\n', "line 2 .* quote"),
        (b"KEY:hunter2\n", "line 1"),
        (b"KEY=hunter2\xe9\n", "save it as UTF-8"),
        ("KEY=hunter2".encode("utf-16-le"), "save it as UTF-8"),
        (b"ROTA_HOME=/hunter2", "cannot set ROTA_HOME"),
        pytest.param(b"#" * (2**20 + 1), "larger than", id="huge"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_without_showing_its_values(config, data, message):
    if data:
        config.with_name(".env").write_bytes(data)
    for read in (lambda: project_environment.read(config), Source.find(config).read):
        with pytest.raises(rota.Refused, match=message) as refusal:
            read()
        assert "hunter2" not in str(refusal.value)
