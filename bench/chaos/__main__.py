"""Kills the processes of real nodes under load, and judges by the jobs' own marks. Exits 1 on any violation."""

import argparse
import contextlib
import itertools
import json
import random
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[0:1] = [str(ROOT / "bench"), str(ROOT / "tests")]

from chaos.evidence import NOT_KILLS, read_attempts  # noqa: E402
from chaos.judge import judge  # noqa: E402
from chaos.kills import Blows  # noqa: E402
from chaos.load import Load  # noqa: E402
from chaos.nodes import GaveUp, Node, until  # noqa: E402
from chaos.outages import KINDS, Weather  # noqa: E402

from rota_protocol.system import processes  # noqa: E402

_KILLS_PER_SPELL_ON_ONE_NODE = 100
_KILLS_PER_SPELL_IN_A_CLUSTER = 25


def main():
    parser = argparse.ArgumentParser(prog="python bench/chaos", description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--kills", type=int, default=1000)
    length.add_argument("--each-once", action="store_true", help="one of each kind of blow and of weather")
    parser.add_argument("--nodes", type=int, default=1, help="more than one share a private PostgreSQL")
    parser.add_argument("--lease", type=float, default=4.0, help="seconds, for a cluster")
    parser.add_argument("--outage", type=float, default=30.0, help="seconds of a cluster's long outages")
    parser.add_argument(
        "--seed", type=int, default=0, help="chooses the blows and the load, not their timing"
    )
    parser.add_argument("--without", action="append", default=[], choices=KINDS, help="weather to leave out")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if min(options.kills, options.nodes) < 1:
        parser.error("--kills and --nodes must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arena, began = Path(tempfile.mkdtemp(prefix="rota-chaos-")), time.monotonic()
    (arena / "marks").touch()
    submits, blows, weather, stuck = storm(arena, options)
    with (arena / "marks").open() as marks:
        verdict = judge(read_attempts(marks), submits, blows, weather.spells, weather.censuses)
    verdict.violations["stuck"] = stuck
    report = summarise(verdict, submits, blows, weather) | {"seconds": round(time.monotonic() - began)}
    print(json.dumps(report) if options.json else as_text(report))
    if not any(verdict.violations.values()):
        shutil.rmtree(arena)
        return 0
    for kind, cases in verdict.violations.items():
        for case in cases[:5]:
            print(f"{kind}: {case}", file=sys.stderr)
    (arena / "blows").write_text("".join(f"{blow}\n" for blow in [*blows, *weather.spells]))
    print(f"The marks, blows and logs are in {arena}", file=sys.stderr)
    return 1


def storm(arena, options):
    """Returns the submits, the blows, the weather, and what was waited for in vain."""
    processes.adopt_orphans()
    rng, stuck, database, url = random.Random(options.seed), [], None, None
    with contextlib.ExitStack() as exits:
        exits.callback(processes.kill_all, processes.children)
        if options.nodes > 1:
            from support.postgres import Postgres

            database = exits.enter_context(contextlib.closing(Postgres()))
            url = database.url(database.new_database())
        nodes = [
            Node(arena, f"node{number}", url, options.lease, options.outage)
            for number in range(options.nodes)
        ]
        loads = [Load(node.client, random.Random(rng.random())) for node in nodes]
        blows = Blows(nodes, database, options.lease, options.outage, rng)
        weather = Weather(arena, nodes, loads, blows, rng, options.without)
        try:
            _start(nodes, loads)
            (_deal_each_once if options.each_once else _deal_at_random)(blows, weather, options)
            _finish(nodes, loads)
        except GaveUp as error:
            stuck.append(str(error))
        return [submit for load in loads for submit in load.submits], blows.dealt, weather, stuck


def _start(nodes, loads):
    for node in nodes:
        node.start()
    for node, load in zip(nodes, loads, strict=True):
        node.status()
        load.start()
    until(lambda: nodes[0].status().runs["succeeded"] > 100, "the first runs")


def _deal_each_once(blows, weather, options):
    for kind in blows.each_kind():
        blows.deal(kind)
    for kind in weather.kinds:
        weather.bring(kind)


def _deal_at_random(blows, weather, options):
    kills_per_spell = _KILLS_PER_SPELL_IN_A_CLUSTER if options.nodes > 1 else _KILLS_PER_SPELL_ON_ONE_NODE
    blow_kinds, weather_kinds = blows.kinds(), itertools.cycle(weather.kinds)
    next_spell = kills_per_spell // 2
    while (kills := blows.kills) < options.kills:
        if weather.kinds and kills >= next_spell:
            next_spell += kills_per_spell
            weather.bring(next(weather_kinds))
        else:
            blows.deal(next(blow_kinds))


def _finish(nodes, loads):
    for load in loads:  # the last recovery is timed by a run that is submitted after it
        submitted = len(load.submits)
        until(lambda load=load, submitted=submitted: len(load.submits) > submitted + 50, "more submits")
        load.stopping.set()
        load.join()
    nodes[0].client.job("tick").disable(wait=False)
    waiting = ("scheduled", "blocked", "ready", "running")
    until(lambda: not any(map(nodes[0].status().runs.get, waiting)), "the last runs to end")
    for node in nodes:
        node.stop()


def summarise(verdict, submits, blows, weather):
    counts, recoveries = Counter(blow.kind for blow in blows), verdict.recoveries
    recoveries = recoveries | {"all kills": [s for seconds in recoveries.values() for s in seconds]}
    counts["all kills"] = sum(blow.kind not in NOT_KILLS for blow in blows)
    return {
        "runs": sum(submit.acknowledged is not None for submit in submits),
        "reruns": verdict.reruns,
        "reruns_after_the_last_mark": verdict.reruns_after_the_last_mark,
        "violations": {kind: len(cases) for kind, cases in verdict.violations.items()},
        "blows": {kind: {"count": count} | _spread(recoveries.get(kind)) for kind, count in counts.items()},
        "weather": Counter(spell.kind for spell in weather.spells),
        "weather_s": round(sum(spell.over - spell.at for spell in weather.spells)),
        "most_processes": max((census.most for census in weather.censuses), default=None),
    }


def _spread(seconds):
    return (
        {"median_s": round(statistics.median(seconds), 3), "worst_s": round(max(seconds), 3)}
        if seconds
        else {}
    )


def as_text(report):
    row = "{:<18}{:>6}{:>21}{:>11}".format
    return "\n".join(
        [
            row("blow", "count", "median recovery (s)", "worst (s)"),
            *(
                row(kind, figures["count"], figures.get("median_s", ""), figures.get("worst_s", ""))
                for kind, figures in report["blows"].items()
            ),
            *(row(kind, count, "", "") for kind, count in report["weather"].items()),
            f"\n{report['runs']:,} runs in {report['seconds']} s. {report['reruns']} reruns after a death, "
            f"{report['reruns_after_the_last_mark']} of them of a job that had made its last mark.",
            "Violations: " + ", ".join(f"{count} {kind}" for kind, count in report["violations"].items()),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
