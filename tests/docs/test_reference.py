"""The reference and the protocol page name everything that the code has."""

import re
from typing import get_args

import click
import pytest

import rota
from rota.cli import commands
from rota_protocol.jobs.options import Options
from rota_protocol.jobs.submit_options import SubmitOptions
from rota_protocol.messages import requests
from rota_supervisor.config.settings import Pool, Probe, Service, Settings
from support.paths import ROOT

DOCS = ROOT / "docs"
REFERENCE = (DOCS / "reference.md").read_text()


@pytest.mark.parametrize("kind", get_args(requests.AnyRequest))
def test_each_operation_is_listed_with_its_fields(kind):
    row = re.search(
        rf"^\| `{kind.__struct_config__.tag}` \|(.*?)\|", (DOCS / "protocol.md").read_text(), re.M
    )
    assert set(re.findall(r"`(\w+)`", row[1])) == {*kind.__struct_fields__} - {
        *requests.Request.__struct_fields__
    }


@pytest.mark.parametrize(
    "kind",
    [
        Options,
        SubmitOptions,
        Settings,
        Pool,
        rota.RunInfo,
        rota.JobInfo,
        rota.NodeInfo,
        rota.ServiceInfo,
        rota.InstanceInfo,
    ],
)
def test_each_option_and_field_is_in_the_reference(kind):
    assert set(kind.__struct_fields__) <= set(re.findall(r"`\[?(\w+)(?:\.NAME)?\]?`", REFERENCE))


def test_each_setting_of_a_service_is_on_its_page():
    named = set(re.findall(r"`(\w+)`", (DOCS / "services.md").read_text()))
    assert {*Service.__struct_fields__, *Probe.__struct_fields__} <= named


def test_each_command_is_in_the_reference():
    names = commands.list_commands(click.Context(commands))
    assert set(re.findall(r"`rota ([\w-]+)", REFERENCE)) == set(names)
