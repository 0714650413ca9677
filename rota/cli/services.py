"""`rota service`, and the output of services for `rota logs`."""

from __future__ import annotations

import codecs
import functools
import time
from collections.abc import Callable
from typing import Literal

import click

from rota.cli import common
from rota.cli.control_socket import ask_supervisor, describe_children
from rota.cli.node_summary import SERVICE_HEADINGS, service_rows
from rota_protocol.errors import Error, NotFound, Refused
from rota_protocol.messages.requests import GetServiceOutput
from rota_protocol.messages.services import ServiceInfo, ServiceOutput
from rota_supervisor import service_logs
from rota_supervisor.messages import Describe, SteerService

ReadOutput = Callable[[str | None, int | None], ServiceOutput]

_FOLLOW_EVERY_S = 0.1
_FOLLOW_TAIL_BYTES = 64_000
_name = click.argument("name")


@common.with_path_options
@click.group()
def service() -> None:
    """List, start, stop, restart or scale this node's services."""


@common.command("list")
def list_services(as_json: bool) -> None:
    """Show each instance. It works while the scheduler is down."""
    children = ask_supervisor(common.find_home(), Describe()).children
    services = children.services_at(time.monotonic()) if children else []
    _show(services, services, as_json)


@common.command()
@_name
def start(name: str, as_json: bool) -> None:
    """Start a stopped service, and return once it is ready."""
    _steer(name, "start", None, as_json)


@common.command()
@_name
def stop(name: str, as_json: bool) -> None:
    """Stop a service until it is started again, even through restarts of the node."""
    _steer(name, "stop", None, as_json)


@common.command()
@_name
def restart(name: str, as_json: bool) -> None:
    """Replace its instances, as a deploy does. Exits 1 if a new one does not become ready."""
    _steer(name, "restart", None, as_json)


@common.command()
@_name
@click.argument("count", metavar="N", type=click.IntRange(0, 2**31))
def scale(name: str, count: int, as_json: bool) -> None:
    """Run N instances, until the config's count is edited."""
    _steer(name, "scale", count, as_json)


for _command in (list_services, start, stop, restart, scale):
    service.add_command(_command)
service.add_command(list_services, "status")


def _steer(
    name: str, action: Literal["start", "stop", "restart", "scale"], count: int | None, as_json: bool
) -> None:
    answer = ask_supervisor(
        common.find_home(), SteerService(name.encode(errors="replace").decode(), action, count)
    )
    if answer.error or not answer.children:
        raise (Refused if answer.is_refused else Error)(answer.error)
    (found,) = [one for one in answer.children.services_at(time.monotonic()) if one.name == name]
    _show(found, [found], as_json)


def _show(value: object, services: list[ServiceInfo], as_json: bool) -> None:
    if as_json:
        common.print_json(value)
        return
    if not services:
        common.say("no services; each is a [services.NAME] table in rota.toml")
        return
    common.print_table(SERVICE_HEADINGS, service_rows(services))
    for one in services:
        for text in filter(None, (one.note, one.error)):
            common.say(f"{one.name}: {text}")


def find_files(name: str) -> ReadOutput | None:
    """What a service has left, even if it has been removed or no node runs."""
    folder = common.find_home().logs
    is_there = not common.has_url_option() and service_logs.exists(folder, name)
    return functools.partial(service_logs.read, folder, name) if is_there else None


def find_output(name: str) -> ReadOutput | None:
    """None if no service has that name. This machine's files are read directly, so they need no scheduler."""
    home = common.find_home()
    if not common.has_url_option() and (children := describe_children(home)):
        is_service = any(one.name == name for one in children.services)
        return functools.partial(service_logs.read, home.logs, name) if is_service else None
    if files := find_files(name):
        return files
    client = common.connect()

    def ask(cursor: str | None, tail: int | None) -> ServiceOutput:
        return client.ask(GetServiceOutput(name=name, cursor=cursor, tail=tail), ServiceOutput)

    try:
        ask(None, 0)
    except NotFound:
        return None
    return ask


def print_output(name: str, read: ReadOutput, follow: bool, as_json: bool) -> None:
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    part = read(None, _FOLLOW_TAIL_BYTES if follow else None)
    # A service may print faster than this reads, so the end is fixed at the start.
    unread = len(part.data) + part.remaining
    while True:
        unread = unread - len(part.data) if part.data else 0
        is_last = not follow and unread <= 0
        text = decoder.decode(part.data, is_last)
        if as_json and (text or not follow):
            common.print_json({"service": name, "output": text})
        elif not as_json:
            common.print_bytes(part.data, text)
        if is_last:
            return
        if not part.remaining:
            time.sleep(_FOLLOW_EVERY_S)
        part = read(part.cursor, None)
