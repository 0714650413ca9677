"""What the commands share: their options, their client, and printing for people or for scripts."""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click
from msgspec.structs import replace

from rota_protocol.client import ambient, locating
from rota_protocol.client.locating import HomeOrDatabase
from rota_protocol.client.sync import Client
from rota_protocol.client.transport import STARTUP_TIMEOUT_S, in_haste
from rota_protocol.errors import Error, Refused
from rota_protocol.system import home
from rota_protocol.values import codec, times
from rota_protocol.values.text import escape_controls

if TYPE_CHECKING:
    from rich.table import Table

    from rota_supervisor.config.toml_file import Source

Command = TypeVar("Command", bound=click.Command)

delay_option = click.option("--in", "--delay", "delay", metavar="DURATION", help="Run after this long.")
at_option = click.option("--at", metavar="TIME", help="Run at this ISO 8601 time; local without an offset.")

_LOCAL_COMMANDS = ("serve", "stop", "reload", "restart", "check", "backup", "migrate", "service")
_COLOURS = {
    "succeeded": "green", "active": "green", "failed": "red", "running": "cyan",
    "terminating": "yellow", "blocked": "yellow", "cancelled": "dim", "inactive": "dim",
}  # fmt: skip


def with_path_options(command: Command) -> Command:
    """Adds --home, --config and --url, which may stand before a command's name or after it."""
    for flag, text in (
        ("--home", "The node's folder. Default: ROTA_HOME, or .rota"),
        ("--config", "Default: rota.toml, here or above."),
    ):
        command.params.append(
            click.Option([flag], type=Path, help=text, expose_value=False, callback=_remember_path)
        )
    text = "The nodes' database, or a gateway's API. Default: ROTA_URL."
    command.params.append(
        click.Option(
            ["--url", "nodes_url"], metavar="URL", help=text, expose_value=False, callback=_remember_url
        )
    )
    return command


def _remember_url(context: click.Context, option: click.Parameter, url: str | None) -> None:
    if url is not None:
        context.meta["url"] = url
    name = next(iter(context.command_path.split()[1:]), None)
    if "url" in context.meta and name in _LOCAL_COMMANDS:
        raise Refused(f"`rota {name}` works on this machine only, so it takes no --url")


def has_url_option() -> bool:
    return "url" in click.get_current_context().meta


def _remember_path(context: click.Context, option: click.Parameter, path: Path | None) -> None:
    if path is not None:
        home.refuse_url(path, option.opts[0])
        if option.name == "config" and not path.is_file():
            raise click.BadParameter(f"there is no file {path}")
        context.meta[str(option.name)] = path


def _path_option(name: str) -> Path | None:
    return click.get_current_context().meta.get(name)


def command(
    name: str | None = None, json_help: str = "Print JSON."
) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a command with the options that all have. Its function takes `as_json`."""

    def make(function: Callable[..., None]) -> click.Command:
        made = click.command(name)(function)
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help=json_help))
        return with_path_options(made)

    return make


def find_home() -> home.Home:
    return home.Home.find(_path_option("home"), _path_option("config"))


def config_source(follows_url: bool = True, **overrides: object) -> Source:
    """With `follows_url`, a project that has no store of its own takes the database of ROTA_URL."""
    from rota_supervisor.config.toml_file import Source

    source = Source.find(_path_option("config"), **overrides)
    if follows_url:
        source = replace(source, home=str(find_home().path))
    folder, fallbacks = _project()
    if folder is None:
        return source
    file = source.file if _path_option("config") else os.path.join(folder, home.CONFIG_NAME)
    return replace(
        source, folder=folder, file=file if file and os.path.isfile(file) else None, fallbacks=fallbacks
    )


def _project() -> tuple[str | None, dict[str, object]]:
    """What `manage.py rota` says: the project's folder, and the settings that its rota.toml may leave out."""
    given = click.get_current_context().find_root().params.get("project")
    folder, fallbacks = json.loads(given) if given else (None, {})
    return folder, fallbacks


def connect() -> Client:
    """A client of the node in the home, or else of the nodes that a URL or the config's `database` leads to."""
    client = _find_client()
    give_up_soon_without_a_node()
    return client


def give_up_soon_without_a_node() -> None:
    click.get_current_context().with_resource(in_haste(find_home().is_held))


def _find_client() -> Client:
    found = find_home()
    if url := click.get_current_context().meta.get("url"):
        return Client(url=url)
    if _path_option("config"):
        transport = locating.by_home(found, _path_option("config"))
    else:
        transport = ambient.find_transport(_path_option("home"), folder=_project()[0])
    if not _path_option("home"):
        ambient.check_default(transport)
    if transport is locating.by_socket(found.socket):
        return _client_of(found)
    is_absent = transport is locating.by_socket(shared := home.find_socket()) and not shared.parent.exists()
    return Client.over(transport, STARTUP_TIMEOUT_S if is_absent else 10)


def connect_here() -> Client:
    """A client of this machine's node, unless --url names another."""
    client, found = connect(), find_home()
    is_by_environment = not has_url_option() and os.environ.get("ROTA_URL")
    return _client_of(found) if is_by_environment or isinstance(client.transport, HomeOrDatabase) else client


def connect_for_status() -> Client:
    """Health checks ask for the status, so other nodes do not answer for a home that has had one of its own."""
    client = connect()
    if isinstance(client.transport, HomeOrDatabase):
        local = _client_of(found := find_home())
        if found.lock.exists():
            return local
    return client


def _client_of(found: home.Home) -> Client:
    """If no node has the home's lock, it gets a short timeout, so a command fails fast."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_S
    while not (is_held := found.is_held()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return Client.over(locating.by_socket(found.socket), 10 if is_held else 0.1)


@contextlib.contextmanager
def as_action() -> Iterator[None]:
    """A refusal in here means that the action failed, not that the command was mistyped."""
    try:
        yield
    except Refused as error:
        raise Error(str(error)) from None


def local_time(text: str, what: str, zone: str | None = None) -> datetime:
    given = times.parse_time(text, what)
    if given.tzinfo or zone:
        return given if given.tzinfo else given.replace(tzinfo=times.zone(zone))
    try:
        return given.astimezone()
    except (ValueError, OverflowError):
        raise Refused(
            f"{what} {text!r:.80} is too far away to be read as local time; give it an offset"
        ) from None


def say(text: str) -> None:
    print(escape_controls(text), flush=True)


def print_error(text: str) -> None:
    print(f"rota: {escape_controls(text)}", file=sys.stderr, flush=True)


def print_bytes(data: bytes, text: str) -> None:
    """A pipe gets the very bytes. A terminal must not be steered by them, and gets their text, escaped."""
    sys.stdout.buffer.write(escape_controls(text).encode() if sys.stdout.isatty() else data)
    sys.stdout.flush()


def print_json(value: object) -> None:
    print(json.dumps(codec.jsonable(value), indent=2 if sys.stdout.isatty() else None), flush=True)


def report(as_json: bool, value: object, text: str) -> None:
    if as_json:
        print_json(value)
    else:
        say(text)


def show_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}" if moment else ""


def show_progress(progress: tuple[float, float | None] | None) -> str:
    if progress is None:
        return ""
    done, total = progress
    return f"{done:,.10g}/{total:,.10g} ({done / total:.0%})" if total else f"{done:,.10g}"


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Fitted and coloured on a terminal; for a pipe, aligned and never cut."""
    cells = [[cell_text(cell) for cell in row] for row in rows]
    if sys.stdout.isatty():
        from rich.console import Console

        Console().print(rich_table(headings, cells))
        return
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    for row in (headings, *cells):
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def cell_text(cell: object) -> str:
    return "" if cell is None else escape_controls(str(cell)).replace("\n", " ")


def rich_table(headings: Sequence[str], cells: Sequence[Sequence[str]]) -> Table:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(
            heading, no_wrap=heading != headings[-1], max_width=40 if heading != headings[-1] else None
        )
    for row in cells:
        table.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in row))  # Text: no markup is read
    return table
