"""The results as Markdown."""

import ast
import inspect
import platform
import re
import sqlite3
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil

import rota
from bench.harness.runner import REQUIREMENTS
from bench.reporting import targets
from bench.reporting.results import Outcome, Results, number
from bench.systems import SYSTEMS
from bench.workloads.catalog import WORKLOADS
from bench.workloads.idle_and_soak import SOAK_PERIODS
from tests.support import postgres

_PEERS = ("pgqueuer", "asyncpg", "uvloop", "huey", "dramatiq", "celery", "APScheduler")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, rule, *rows))


def _version(program: str | Path) -> str:
    return re.search(r"\d+(\.\d+)+", subprocess.check_output([program, "--version"], text=True))[0]


def preamble(repeats: int, scale: float, servers: set[str | None]) -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = [
        f"Rota {rota.__version__}",
        f"Python {platform.python_version()}",
        f"SQLite {sqlite3.sqlite_version}",
    ]
    if "postgres" in servers:
        versions.append(f"PostgreSQL {_version(postgres.binaries() / 'postgres')}")
    if "redis" in servers:
        versions.append(f"Redis {_version('redis-server')}")
    pins = dict(re.findall(r"(\S+)==(\S+)", REQUIREMENTS.read_text()))
    versions += [f"{name} {pins[name]}" for name in _PEERS]
    return (
        "# Benchmark\n\n"
        f"- Machine: {psutil.cpu_count()} cores of {processor[1] if processor else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release()}; "
        f"load {psutil.getloadavg()[0]:.1f} at the start.\n"
        f"- Versions: {', '.join(versions)}.\n"
        f"- Figures are medians of {repeats}, at scale {scale:g}. Every system has two workers.\n"
        "- `submitters`, `waiters`, `firings` and `urgent` are measured once, and `firings` lets its pool grow.\n"
        "- Slow peers are given fewer jobs, to bound the time: see each table's count.\n"
        "- Where PgQueuer ran both with and without a pool, the targets take the better.\n"
    )


def setups(systems: Iterable[str]) -> str:
    """From the docstrings of the systems' modules, which cannot be imported without the peers."""
    modules = dict.fromkeys(SYSTEMS[system].driver.partition(":")[0] for system in systems)
    sources = [(Path(__file__).parents[1] / "systems" / f"{module}.py").read_text() for module in modules]
    notes = [" ".join(ast.get_docstring(ast.parse(source)).split()) for source in sources]
    return "## Set-up\n\n" + "".join(f"- {note}\n" for note in notes)


def _soak_series(outcome: Outcome) -> str:
    periods = range(SOAK_PERIODS)
    rows = [
        [heading, *(number(outcome.median(f"{figure}_{period}")) for period in periods)]
        for figure, heading in (("rss", "RSS, MB"), ("store", "Home, MB"))
    ]
    return table(["Tenth", *(str(period + 1) for period in periods)], rows)


def section(name: str, outcomes: dict[str, Outcome]) -> str:
    workload = WORKLOADS[name]
    columns = {
        figure: heading
        for figure, heading in ({"count": "Count"} | workload.columns).items()
        if any(outcome.values(figure) for outcome in outcomes.values())
    }
    first = next(iter(outcomes))
    ours = outcomes[first].median(workload.headline) if len(outcomes) > 1 else None

    def cell(outcome: Outcome, figure: str) -> str:
        values = outcome.values(figure)
        if figure == workload.headline and len(values) > 1:
            return f"{number(outcome.median(figure))} ({number(min(values))} to {number(max(values))})"
        return "failed" if outcome.failure else number(outcome.median(figure))

    rows = []
    for system, outcome in outcomes.items():
        row = [SYSTEMS[system].title, *(cell(outcome, figure) for figure in columns)]
        theirs = outcome.median(workload.headline)
        rows.append([*row, number(ours / theirs) if theirs else ""] if ours else row)
    ratio = [f"{workload.columns[workload.headline]}: first row over this"] if ours else []
    parts = [f"## {workload.title} (`{name}`)\n", f"{inspect.getdoc(workload.measure)}\n"]
    if columns:
        parts.append(table(["System", *columns.values(), *ratio], rows))
    if name == "soak" and columns:
        parts.append(_soak_series(outcomes[first]))
    parts += [f"**{SYSTEMS[s].title} failed:** {o.failure}\n" for s, o in outcomes.items() if o.failure]
    return "\n".join(parts)


def targets_section(results: Results) -> str:
    rows = list(targets.table_rows(results))
    return "## Targets\n\n" + table(["Figure", "Target", "Measured", "From", "Result"], rows) if rows else ""
