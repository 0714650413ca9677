"""What the commands share: their options, their client, and printing for people or for scripts."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rota_protocol import codec, home, times
from rota_protocol.client.sync import Client
from rota_protocol.errors import Error, Refused
from rota_protocol.text import inert

if TYPE_CHECKING:
    from rich.table import Table

Home = Annotated[Path | None, typer.Option("--home", help="The node's folder. Default: ROTA_HOME, or .rota")]
ConfigFile = Annotated[Path | None, typer.Option("--config", help="Default: rota.toml, here or above.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RunId = Annotated[int, typer.Argument(metavar="ID", min=0, max=2**63 - 1, help="A run's id.")]

# Enough for a `rota serve &` just before to have taken its lock.
_STARTUP_PATIENCE_S = 1.5
_COLOURS = {
    "succeeded": "green", "active": "green", "failed": "red", "running": "cyan",
    "terminating": "yellow", "blocked": "yellow", "cancelled": "dim", "inactive": "dim",
}  # fmt: skip


@dataclass
class Defaults:
    """The options that were given before the command's name."""

    home: Path | None = None
    config: Path | None = None


defaults = Defaults()


def find_home(folder: Path | None, config: Path | None) -> home.Home:
    return home.Home.find(folder or defaults.home, config or defaults.config)


def connect(folder: Path | None, config: Path | None) -> Client:
    """Where no node holds the home, there is no point in waiting out a client's whole timeout."""
    is_named = folder or config or defaults.home or defaults.config
    found = find_home(folder, config)
    client = Client(found.path if is_named else None)
    if is_named or home.find_socket() == found.socket:
        deadline = time.monotonic() + _STARTUP_PATIENCE_S
        while not found.is_held():
            if time.monotonic() > deadline:
                client.timeout = 0.1
                break
            time.sleep(0.02)
    else:
        client.timeout = 10 if home.find_socket().parent.exists() else _STARTUP_PATIENCE_S
    return client


@contextlib.contextmanager
def as_action() -> Iterator[None]:
    """A refusal in here means that the action failed, not that the command was mistyped."""
    try:
        yield
    except Refused as error:
        raise Error(str(error)) from None


def local_time(text: str, what: str, zone: str | None = None) -> datetime:
    given = times.parse_time(text, what)
    return given if given.tzinfo else given.replace(tzinfo=times.zone(zone))


def say(text: str) -> None:
    print(inert(text), flush=True)


def complain(text: str) -> None:
    print(f"rota: {inert(text)}", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(codec.jsonable(value), indent=2 if sys.stdout.isatty() else None), flush=True)


def report(as_json: bool, value: object, text: str) -> None:
    if as_json:
        print_json(value)
    else:
        say(text)


def show_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}" if moment else ""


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
    return "" if cell is None else inert(str(cell)).replace("\n", " ")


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
