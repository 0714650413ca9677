"""Kills the processes of real nodes under load, and judges by the jobs' own marks. Exits 1 on any violation."""

import argparse
import contextlib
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

from chaos.blows import NOT_KILLS, Blows  # noqa: E402
from chaos.judge import judge, read_attempts  # noqa: E402
from chaos.load import Load  # noqa: E402
from chaos.victims import GaveUp, Node, until  # noqa: E402

from rota_protocol import processes  # noqa: E402


def main():
    parser = argparse.ArgumentParser(prog="python bench/chaos", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--nodes", type=int, default=1, help="more than one share a private PostgreSQL")
    parser.add_argument("--lease", type=float, default=4.0, help="seconds, for a cluster")
    parser.add_argument(
        "--seed", type=int, default=0, help="chooses the blows and the load, not their timing"
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if min(options.kills, options.nodes) < 1:
        parser.error("--kills and --nodes must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arena, began = Path(tempfile.mkdtemp(prefix="rota-chaos-")), time.monotonic()
    (arena / "marks").touch()
    submits, blows, stuck = storm(arena, options)
    with (arena / "marks").open() as marks:
        verdict = judge(read_attempts(marks), submits, blows)
    verdict.violations["stuck"] = stuck
    report = summarise(verdict, submits, blows) | {"seconds": round(time.monotonic() - began)}
    print(json.dumps(report) if options.json else as_text(report))
    if not any(verdict.violations.values()):
        shutil.rmtree(arena)
        return 0
    for kind, cases in verdict.violations.items():
        for case in cases[:5]:
            print(f"{kind}: {case}", file=sys.stderr)
    (arena / "blows").write_text("".join(f"{blow}\n" for blow in blows))
    print(f"The marks, blows and logs are in {arena}", file=sys.stderr)
    return 1


def storm(arena, options):
    """Returns the submits, the blows, and what was waited for in vain."""
    processes.adopt_orphans()
    rng, stuck, database, url = random.Random(options.seed), [], None, None
    with contextlib.ExitStack() as exits:
        exits.callback(processes.kill_all, processes.children)
        if options.nodes > 1:
            from postgres import Postgres

            database = exits.enter_context(contextlib.closing(Postgres()))
            url = database.url(database.new_database())
        nodes = [Node(arena, f"node{number}", url, options.lease) for number in range(options.nodes)]
        loads = [Load(node.client, random.Random(rng.random())) for node in nodes]
        blows = Blows(nodes, database, options.lease, rng)
        try:
            _fight(nodes, loads, blows, options.kills)
        except GaveUp as error:
            stuck.append(str(error))
        return [submit for load in loads for submit in load.submits], blows.dealt, stuck


def _fight(nodes, loads, blows, kills):
    for node in nodes:
        node.start()
    for node, load in zip(nodes, loads, strict=True):
        node.status()
        load.start()
    until(lambda: nodes[0].status().runs["succeeded"] > 100, "the first runs")
    for kind in blows.kinds():
        if blows.kills >= kills:
            break
        blows.deal(kind)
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


def summarise(verdict, submits, blows):
    counts, recoveries = Counter(blow.kind for blow in blows), verdict.recoveries
    recoveries = recoveries | {"all kills": [s for seconds in recoveries.values() for s in seconds]}
    counts["all kills"] = sum(blow.kind not in NOT_KILLS for blow in blows)
    return {
        "runs": sum(submit.acknowledged is not None for submit in submits),
        "reruns": verdict.reruns,
        "reruns_after_the_last_mark": verdict.reruns_after_the_last_mark,
        "violations": {kind: len(cases) for kind, cases in verdict.violations.items()},
        "blows": {kind: {"count": count} | _spread(recoveries.get(kind)) for kind, count in counts.items()},
    }


def _spread(seconds):
    return (
        {"median_s": round(statistics.median(seconds), 3), "worst_s": round(max(seconds), 3)}
        if seconds
        else {}
    )


def as_text(report):
    row = "{:<14}{:>6}{:>21}{:>11}".format
    return "\n".join(
        [
            row("blow", "count", "median recovery (s)", "worst (s)"),
            *(
                row(kind, figures["count"], figures.get("median_s", ""), figures.get("worst_s", ""))
                for kind, figures in report["blows"].items()
            ),
            f"\n{report['runs']:,} runs in {report['seconds']} s. {report['reruns']} reruns after a death, "
            f"{report['reruns_after_the_last_mark']} of them of a job that had made its last mark.",
            "Violations: " + ", ".join(f"{count} {kind}" for kind, count in report["violations"].items()),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
