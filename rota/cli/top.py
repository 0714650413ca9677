"""`rota top`: the node, live."""

from __future__ import annotations

import math
import sys
import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from rota.cli import common, node_summary, runs
from rota_protocol.client.sync import Client, latest_failures
from rota_protocol.errors import Error
from rota_protocol.messages.history import Chart
from rota_protocol.messages.requests import GetChart, GetStats
from rota_protocol.messages.stats import PERIOD_S, Stats
from rota_protocol.values import times
from rota_protocol.values.text import counted, escape_controls

_EVERY_S = 1.0
_TIMEOUT_S = 3.0
_PERIODS_SHOWN = 30
_RUNS_SHOWN = 5
_HEIGHTS = " ▁▂▃▄▅▆▇█"


def watch(client: Client, as_json: bool) -> None:
    while as_json:
        common.print_json(client.status())
        time.sleep(_EVERY_S)
    screen = _screen(client)
    if not sys.stdout.isatty():
        Console(width=200).print(screen)
        return
    client.timeout = _TIMEOUT_S
    with Live(screen, screen=True, auto_refresh=False) as live:
        while True:
            live.refresh()
            time.sleep(_EVERY_S)
            try:
                live.update(_screen(client))
            except Error as error:  # it may be restarting
                live.update(Text(escape_controls(str(error)), "red"))


def _screen(client: Client) -> RenderableType:
    info = client.status()
    # Busy workers come first, because the screen may be too short for all.
    info.workers.sort(key=lambda worker: not worker.activity)
    parts: list[RenderableType] = [
        Text(escape_controls("\n".join(node_summary.summary(info) + _throughput_lines(client))) + "\n"),
        _table(node_summary.WORKER_HEADINGS, node_summary.worker_rows(info)),
    ]
    if info.services:
        parts += [Text(""), _table(node_summary.SERVICE_HEADINGS, node_summary.service_rows(info.services))]
    latest = {
        "failures": latest_failures(client, _RUNS_SHOWN),
        "runs": client.runs(limit=_RUNS_SHOWN, brief=True),
    }
    for title, found in latest.items():
        if found:
            parts += [
                Text(f"\nLatest {title}", "bold"),
                _table(runs.HEADINGS, [runs.row(run) for run in found]),
            ]
    return Group(*parts)


def _throughput_lines(client: Client) -> list[str]:
    """Throughput and lateness, from the chart.

    The counts by state cannot give these, because pruning lowers them while runs end.
    """
    stats = client.ask(GetStats(brief=True), Stats)
    periods = client.ask(GetChart(window_s=_PERIODS_SHOWN * PERIOD_S, columns=_PERIODS_SHOWN), Chart).periods
    ended = [period.succeeded + period.unsuccessful for period in periods]
    lines = []
    if total := sum(ended):
        shares = (attempts / max(ended) for attempts in ended)
        graph = "".join(_HEIGHTS[math.ceil(share * (len(_HEIGHTS) - 1))] for share in shares)
        mean_s = sum(period.lateness_sum_s for period in periods) / total
        worst_s = max(period.lateness_max_s for period in periods)
        lines += [
            f"ended     {counted(total, 'attempt')} in {times.format_duration(_PERIODS_SHOWN * PERIOD_S)} |{graph}|",
            f"late by   {times.format_duration(mean_s)} on average, {times.format_duration(worst_s)} at worst",
        ]
    if stats.oldest_due_s:
        lines.append(f"waiting   the oldest due run, for {times.format_duration(stats.oldest_due_s)}")
    return lines


def _table(headings: tuple[str, ...], rows: list[tuple[object, ...]]) -> RenderableType:
    return common.rich_table(headings, [[common.cell_text(cell) for cell in row] for row in rows])
