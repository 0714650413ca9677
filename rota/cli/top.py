"""`rota top`: the node, live."""

from __future__ import annotations

import sys
import time

import rich
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from rota.cli import common, node, runs
from rota_protocol.client.sync import Client
from rota_protocol.errors import Unavailable
from rota_protocol.model import FINAL, NodeInfo, State
from rota_protocol.text import inert

_EVERY_S = 1.0


def watch(client: Client, as_json: bool) -> None:
    info = client.status()
    while as_json:
        common.print_json(info)
        time.sleep(_EVERY_S)
        info = client.status()
    if not sys.stdout.isatty():
        rich.print(_screen(client, info, None))
        return
    client.timeout = _EVERY_S
    with Live(_screen(client, info, None), screen=True, auto_refresh=False) as live:
        asked_at = time.monotonic()
        while True:
            live.refresh()
            time.sleep(_EVERY_S)
            try:
                before, info = info, client.status()
                rate = max(0, _ended(info) - _ended(before)) / (time.monotonic() - asked_at)
                asked_at = time.monotonic()
                live.update(_screen(client, info, rate))
            except Unavailable as error:
                live.update(Text(inert(str(error)), "red"))


def _ended(info: NodeInfo) -> int:
    return sum(info.runs[state] for state in FINAL)


def _screen(client: Client, info: NodeInfo, rate: float | None) -> RenderableType:
    lines = node.summary(info) + ([] if rate is None else [f"{'ending':<9} {rate:,.0f} runs/s"])
    parts: list[RenderableType] = [
        Text(inert("\n".join(lines)) + "\n"),
        _table(node.WORKER_HEADINGS, node.worker_rows(info)),
    ]
    for title, state in (("Latest runs", None), ("Latest failures", State.FAILED)):
        if found := client.runs(state, limit=8, brief=True):
            parts += [Text(f"\n{title}", "bold"), _table(runs.HEADINGS, [runs.row(run) for run in found])]
    return Group(*parts)


def _table(headings: tuple[str, ...], rows: list[tuple[object, ...]]) -> RenderableType:
    return common.rich_table(headings, [[common.cell_text(cell) for cell in row] for row in rows])
