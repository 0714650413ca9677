"""Commands for the node as a whole."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rota.cli import common
from rota.cli.common import print_error, report, say
from rota.cli.control_socket import ask_supervisor, describe_children
from rota.cli.node_summary import SERVICE_HEADINGS, WORKER_HEADINGS, service_rows, summary, worker_rows
from rota_protocol import version
from rota_protocol.client.ipc import IpcTransport
from rota_protocol.client.locating import by_socket
from rota_protocol.client.sync import Client
from rota_protocol.errors import Error, Refused, Unavailable
from rota_protocol.messages.model import NodeInfo, PeerInfo, Status
from rota_protocol.messages.work import CallFunction
from rota_protocol.system import home as homes
from rota_protocol.system import processes
from rota_protocol.values import times
from rota_protocol.values.text import counted

if TYPE_CHECKING:
    from rota_supervisor.config.specs import JobSpec
    from rota_supervisor.config.toml_file import Source

_app_name = click.argument("app", metavar="[MODULE:APP]", required=False)
_grace = click.option("--grace", metavar="DURATION", help="End jobs that a drain has waited for this long.")

_FIRE_TIMES_SHOWN = 3


@common.command(json_help="Log JSON lines.")
@_app_name
@click.option("--web", is_flag=True, help="Serve the API and the dashboard.")
@click.option("--watch", is_flag=True, help="Reload when the code, the config or the env file changes.")
@_grace
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False))
@click.option("--lifeline", type=int, hidden=True)
def serve(
    app: str | None,
    web: bool,
    watch: bool,
    grace: str | None,
    log_level: str | None,
    lifeline: int | None,
    as_json: bool,
) -> None:
    """Run a node in the foreground."""
    from rota_supervisor.tree.serve import serve

    source = common.config_source(
        # A program that embeds a node submits to that node, and must not join the nodes of its ROTA_URL.
        follows_url=lifeline is None,
        app=app,
        web=web or None,
        grace=None if grace is None else times.seconds(grace, "--grace"),
        log_level=log_level,
        log_format="json" if as_json else None,
    )
    if not (source.file or source.fallbacks or app) and lifeline is None and not as_json:
        print_error(f"this node will run only programs: {_no_project(source, 'serve')}")
    with _pointing_to_manage_py(source, "serve"):
        serve(common.find_home(), source, None if lifeline is None else socket.socket(fileno=lifeline), watch)


@contextlib.contextmanager
def _pointing_to_manage_py(source: Source, command: str) -> Iterator[None]:
    """A module that imports Django's models cannot be loaded until Django has been set up."""
    try:
        yield
    except Error as error:
        needs_django = any(name in str(error) for name in ("ImproperlyConfigured", "AppRegistryNotReady"))
        if source.fallbacks or not needs_django:
            raise
        advice = f"In a Django project, run `python manage.py rota {command}`, and name no app."
        raise type(error)(f"{str(error).rstrip()}\n{advice}") from None


def _no_project(source: Source, command: str) -> str:
    return f"there is no rota.toml in {source.folder} or above, and no app is named, as in `rota {command} jobs:app`"


@common.command()
@_grace
def stop(grace: str | None, as_json: bool) -> None:
    """Let running jobs finish, and return when the node has exited."""
    from rota_supervisor.messages import StopNode
    from rota_supervisor.tree import control

    command = StopNode(None if grace is None else times.seconds(grace, "--grace"))
    found = common.find_home()
    connection = control.connect(found)
    connection.send(command)
    answers = connection.wait()
    node = processes.find(answers[0].pid, answers[0].start_ticks) if answers else None
    said = ""
    while not connection.wait(0.5) and not connection.ended:
        with contextlib.suppress(Error):
            if (awaited := _awaited(Client.over(by_socket(found.socket), 0.5).status())) and said != (
                said := awaited
            ):
                print_error(f"waiting for {awaited}")
    while node and processes.is_alive(node):
        time.sleep(0.002)
    report(as_json, {"status": Status.INACTIVE}, "stopped")


def _awaited(info: NodeInfo) -> str | None:
    if running := [run for worker in info.workers for run in worker.activity]:
        return ", ".join(f"run {run.id} of {run.job}" for run in running[:10])
    if stopping := [s.name for s in info.services if any(one.state == "stopping" for one in s.instances)]:
        return ", ".join(f"service {name}" for name in stopping[:10])
    return (
        info.store_error
        and f"outcomes to be stored (`rota stop --grace 0s` keeps them for the next start): {info.store_error}"
    )


@common.command()
def reload(as_json: bool) -> None:
    """Move to the new code and config, and roll the services. Running jobs finish on the old code."""
    _deploy(False, as_json, common.find_home())


@common.command()
def restart(as_json: bool) -> None:
    """Reload, and move the whole node to the Rota and Python that are installed now."""
    from rota_supervisor.messages import Describe

    home = common.find_home()
    if conflict := version.conflict_with(ask_supervisor(home, Describe()).version):
        raise Error(f"nothing was changed: {conflict}")
    _deploy(True, as_json, home)


def _deploy(restart: bool, as_json: bool, home: homes.Home) -> None:
    from rota_supervisor.messages import ReloadNode

    answer = ask_supervisor(home, ReloadNode(restart))
    if answer.error:
        raise Error(f"the {'restart' if restart else 'reload'} failed: {answer.error}")
    text = f"restarted on Rota {answer.version.release} and {answer.python}" if restart else "reloaded"
    report(as_json, {"status": Status.ACTIVE}, text)


@common.command()
def status(as_json: bool) -> None:
    """Show the node, its workers and its runs. Exits 0 once the node is ready."""
    try:
        info = _await_status(common.connect_for_status())
    except Unavailable as error:
        _explain_silence(error, common.find_home(), as_json)
        raise
    if as_json:
        common.print_json(info)
        return
    say("\n".join(summary(info)) + "\n")
    common.print_table(WORKER_HEADINGS, worker_rows(info))
    if info.services:
        say("")
        common.print_table(SERVICE_HEADINGS, service_rows(info.services))
    if info.nodes:
        say("")
        common.print_table(
            ("NODE", "PID", "STATUS", "RUNNING", "ZONE", "SEEN"), list(map(_peer_row, info.nodes))
        )


def _await_status(client: Client) -> NodeInfo:
    """A node that is starting is worth waiting for; one whose scheduler keeps failing is not."""
    if not isinstance(client.transport, IpcTransport):
        return client.status()
    try:
        return Client.over(client.transport, min(client.timeout, 1.0)).status()
    except Unavailable:
        children = describe_children(common.find_home())
        if children and children.scheduler.error and children.scheduler.restarts > 1:
            raise
    return client.status()


def _peer_row(peer: PeerInfo) -> tuple[object, ...]:
    name = f"{peer.name} (this one)" if peer.is_self else peer.name
    return (name, peer.pid, peer.status, peer.running, peer.timezone, common.show_time(peer.seen))


def _explain_silence(error: Unavailable, home: homes.Home, as_json: bool) -> None:
    described: dict[str, Any] = {"status": Status.INACTIVE, "problems": [str(error)]}
    if children := describe_children(home):
        described["scheduler"] = scheduler = children.scheduler
        described["services"] = services = children.services_at(time.monotonic())
        if services and not as_json:
            common.print_table(SERVICE_HEADINGS, service_rows(services))
        if scheduler.error:
            print_error(
                f"the scheduler keeps failing ({counted(scheduler.restarts, 'restart')}): {scheduler.error}"
            )
    if as_json:
        common.print_json(described)


@common.command()
def top(as_json: bool) -> None:
    """Watch the node live. With --json, print its status once a second."""
    from rota.cli.top import watch

    with contextlib.suppress(KeyboardInterrupt):
        watch(common.connect(), as_json)


@common.command()
@_app_name
def check(app: str | None, as_json: bool) -> None:
    """Validate the config and the app. It starts no node."""
    from rota_supervisor.config.services import check_together
    from rota_supervisor.config.specs import group_spec, no_functions
    from rota_supervisor.tree.deploy.inspection import about_services, inspect

    source = common.config_source(app=app)
    if not (source.file or source.fallbacks or app):
        raise Refused(f"nothing to check: {_no_project(source, 'check')}")
    config = source.read_into_environment()
    check_together(config.services)
    for warning in about_services(config, common.find_home()):
        print_error(warning)
    with _pointing_to_manage_py(source, "check"):
        specs = inspect(config, warn=print_error)
    for group in sorted(config.groups.keys() - {name for spec in specs for name in spec.options.group}):
        common.print_error(
            f"no job in the code or config is in [groups.{group}], so its schedule starts nothing"
        )
    if config.app and not any(isinstance(spec.work, CallFunction) for spec in specs):
        if not (specs or config.services):
            raise Refused(no_functions(config.app))
        common.print_error(no_functions(config.app))
    jobs = [_checked(spec) for spec in specs]
    groups = [_checked(group_spec(name, layer, config)) for name, layer in config.groups.items()]
    if as_json:
        common.print_json({"ok": True, "jobs": jobs, "groups": groups, "services": list(config.services)})
        return
    rows = [(job["name"], job["pool"], job["key"], job["schedule"], _show_fire_times(job)) for job in jobs]
    rows += [
        (f"group {group['name']}", "", "", group["schedule"], _show_fire_times(group)) for group in groups
    ]
    if rows:
        common.print_table(("JOB", "POOL", "KEY", "SCHEDULE", "NEXT"), rows)
    services = f", {counted(len(config.services), 'service')}" if config.services else ""
    say(f"ok: {counted(len(jobs), 'job')}{services}")


def _checked(spec: JobSpec) -> dict[str, Any]:
    from rota_supervisor.config.job_kinds import subject_of
    from rota_supervisor.core.jobs import fire_times
    from rota_supervisor.core.reports.run_info import schedule_text

    options = spec.options
    zone = times.zone(options.timezone) if options.timezone or options.calendar() else None
    upcoming = [
        times.moment(fire_time).astimezone(zone)
        for fire_time in fire_times.upcoming(spec, time.time(), _FIRE_TIMES_SHOWN)
    ]
    where = {"pool": options.pool, "key": options.key} if spec.work else {}
    return {
        "name": subject_of(spec.name),
        **where,
        "schedule": schedule_text(options),
        "next": upcoming,
    }


def _show_fire_times(checked: dict[str, Any]) -> str:
    return ", ".join(f"{moment:%a %Y-%m-%d %H:%M:%S %Z}".replace(":00 ", " ") for moment in checked["next"])


@common.command()
@click.argument("file", type=Path)
def backup(file: Path, as_json: bool) -> None:
    """Copy the SQLite store, also while the node runs."""
    from rota_supervisor.store.sqlite.file.backup import back_up

    if common.config_source().read().database:
        raise Refused("this node's store is in PostgreSQL; back it up with pg_dump")
    with common.as_action():
        back_up(common.find_home(), file.absolute())
    report(as_json, {"file": str(file.absolute())}, f"backed up to {file}")
