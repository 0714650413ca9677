"""Kills the processes of real nodes under load, and checks the marks that jobs wrote. Exits 1 on any violation."""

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

from chaos.checker import check  # noqa: E402
from chaos.faults import FaultInjector  # noqa: E402
from chaos.lasting_faults import KINDS, LastingFaultInjector  # noqa: E402
from chaos.load import Load  # noqa: E402
from chaos.nodes import GaveUp, Node, until  # noqa: E402
from chaos.records import NOT_KILLS, read_attempts  # noqa: E402

from rota_protocol.system import processes  # noqa: E402

_KILLS_BETWEEN_LASTING_ON_ONE_NODE = 100
_KILLS_BETWEEN_LASTING_IN_A_CLUSTER = 25


def main():
    parser = argparse.ArgumentParser(prog="python bench/chaos", description=__doc__)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--kills", type=int, default=1000)
    length.add_argument("--each-once", action="store_true", help="one of each kind of fault")
    parser.add_argument("--nodes", type=int, default=1, help="more than one share a private PostgreSQL")
    parser.add_argument("--lease", type=float, default=4.0, help="seconds, for a cluster")
    parser.add_argument("--outage", type=float, default=30.0, help="seconds of a cluster's long outages")
    parser.add_argument(
        "--seed", type=int, default=0, help="chooses the faults and the load, not their timing"
    )
    parser.add_argument(
        "--without", action="append", default=[], choices=KINDS, help="a lasting fault to leave out"
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if min(options.kills, options.nodes) < 1:
        parser.error("--kills and --nodes must be at least 1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_folder = Path(tempfile.mkdtemp(prefix="rota-chaos-"))
    began = time.monotonic()
    (run_folder / "marks").touch()
    submits, faults, lasting, stuck = run_chaos(run_folder, options)
    with (run_folder / "marks").open() as marks:
        findings = check(
            read_attempts(marks),
            submits,
            faults,
            lasting.injected,
            lasting.process_counts,
        )
    findings.violations["stuck"] = stuck
    report = summarise(findings, submits, faults, lasting) | {"seconds": round(time.monotonic() - began)}
    print(json.dumps(report) if options.json else as_text(report))
    if not any(findings.violations.values()):
        shutil.rmtree(run_folder)
        return 0
    for kind, cases in findings.violations.items():
        for case in cases[:5]:
            print(f"{kind}: {case}", file=sys.stderr)
    (run_folder / "faults").write_text("".join(f"{fault}\n" for fault in [*faults, *lasting.injected]))
    print(f"The marks, faults and logs are in {run_folder}", file=sys.stderr)
    return 1


def run_chaos(run_folder, options):
    """Returns the submits, the faults, the injector of lasting faults, and the waits that timed out."""
    processes.adopt_orphans()
    rng = random.Random(options.seed)
    stuck = []
    database = None
    url = None
    with contextlib.ExitStack() as exits:
        exits.callback(processes.kill_all, processes.children)
        if options.nodes > 1:
            from support.postgres import Postgres

            database = exits.enter_context(contextlib.closing(Postgres()))
            url = database.url(database.new_database())
        nodes = [
            Node(run_folder, f"node{number}", url, options.lease, options.outage)
            for number in range(options.nodes)
        ]
        loads = [Load(node.client, random.Random(rng.random())) for node in nodes]
        faults = FaultInjector(nodes, database, options.lease, options.outage, rng)
        lasting = LastingFaultInjector(run_folder, nodes, loads, faults, rng, options.without)
        try:
            _start(nodes, loads)
            (_inject_each_once if options.each_once else _inject_at_random)(faults, lasting, options)
            _finish(nodes, loads)
        except GaveUp as error:
            stuck.append(str(error))
        return [submit for load in loads for submit in load.submits], faults.injected, lasting, stuck


def _start(nodes, loads):
    for node in nodes:
        node.start()
    for node, load in zip(nodes, loads, strict=True):
        node.status()
        load.start()
    until(lambda: nodes[0].status().runs["succeeded"] > 100, "the first runs")


def _inject_each_once(faults, lasting, options):
    for kind in faults.each_kind():
        faults.inject(kind)
    for kind in lasting.kinds:
        lasting.inject(kind)


def _inject_at_random(faults, lasting, options):
    kills_between_lasting = (
        _KILLS_BETWEEN_LASTING_IN_A_CLUSTER if options.nodes > 1 else _KILLS_BETWEEN_LASTING_ON_ONE_NODE
    )
    fault_kinds = faults.kinds()
    lasting_kinds = itertools.cycle(lasting.kinds)
    next_lasting_at = kills_between_lasting // 2
    while (kills := faults.kills) < options.kills:
        if lasting.kinds and kills >= next_lasting_at:
            next_lasting_at += kills_between_lasting
            lasting.inject(next(lasting_kinds))
        else:
            faults.inject(next(fault_kinds))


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


def summarise(findings, submits, faults, lasting):
    counts = Counter(fault.kind for fault in faults)
    recoveries = findings.recoveries
    recoveries = recoveries | {"all kills": [s for seconds in recoveries.values() for s in seconds]}
    counts["all kills"] = sum(fault.kind not in NOT_KILLS for fault in faults)
    return {
        "runs": sum(submit.acknowledged is not None for submit in submits),
        "reruns": findings.reruns,
        "reruns_after_the_last_mark": findings.reruns_after_the_last_mark,
        "limited": {
            "attempts": findings.limited,
            "most_in_a_window": findings.most_in_a_window,
            "most_at_once": findings.most_at_once,
        },
        "violations": {kind: len(cases) for kind, cases in findings.violations.items()},
        "faults": {kind: {"count": count} | _spread(recoveries.get(kind)) for kind, count in counts.items()},
        "lasting_faults": Counter(one.kind for one in lasting.injected),
        "lasting_faults_s": round(sum(one.over - one.at for one in lasting.injected)),
        "most_processes": max((process_count.most for process_count in lasting.process_counts), default=None),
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
            row("fault", "count", "median recovery (s)", "worst (s)"),
            *(
                row(kind, figures["count"], figures.get("median_s", ""), figures.get("worst_s", ""))
                for kind, figures in report["faults"].items()
            ),
            *(row(kind, count, "", "") for kind, count in report["lasting_faults"].items()),
            f"\n{report['runs']:,} runs in {report['seconds']} s. {report['reruns']} reruns after a death, "
            f"{report['reruns_after_the_last_mark']} of them of a job that had made its last mark.",
            "{attempts:,} attempts under the limit: of one shop at most {most_in_a_window} in a window, "
            "and {most_at_once} at once.".format(**report["limited"]),
            "Violations: " + ", ".join(f"{count} {kind}" for kind, count in report["violations"].items()),
        ]
    )


if __name__ == "__main__":
    sys.exit(main())
