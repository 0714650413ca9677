"""Runs the benchmark, and prints Markdown. With no workload named it runs all but the soak.

    python -m bench                                    everything but the soak
    python -m bench bulk -s rota pgqueuer -r 1         one row, against one peer
    python -m bench pending history --scale 0.1        a tenth of the counts
    python -m bench soak                               ten minutes

It needs Linux, a C compiler, and the programs of PostgreSQL and Redis. It exits with 1 if a trial failed; a missed
target is only reported.
"""

import argparse
import dataclasses
import json
import signal
import sys
import time
from pathlib import Path

from bench.harness.runner import ROOT, Runner
from bench.reporting import chart, report
from bench.reporting.results import Outcome, Results, number
from bench.systems import SYSTEMS
from bench.workloads.catalog import WORKLOADS


def _read_arguments() -> tuple[argparse.Namespace, dict[str, list[str]]]:
    """The options, and the systems to run for each workload."""
    listing = "\n".join(f"  {name:16}{w.title}: {' '.join(w.systems)}" for name, w in WORKLOADS.items())
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog=f"workloads, and their systems:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD")
    parser.add_argument(
        "-s", "--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), metavar="SYSTEM"
    )
    parser.add_argument("-r", "--repeats", type=int, default=3, help="default: 3")
    parser.add_argument("--scale", type=float, default=1, help="multiplies counts and durations; default: 1")
    parser.add_argument("--soak", action="store_true", help="run the soak as well")
    parser.add_argument(
        "--output",
        type=Path,
        default=ROOT / "bench" / "results",
        help="the folder for report.md, chart.svg, results.json and logs; default: bench/results",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if options.repeats < 1 or not 0 < options.scale <= 50:
        parser.error("--repeats must be at least 1, and --scale above 0 and at most 50")
    names = (options.workloads or [name for name in WORKLOADS if name != "soak"]) + ["soak"] * options.soak
    plan = {
        name: systems
        for name in names
        if (systems := [system for system in WORKLOADS[name].systems if system in options.systems])
    }
    if not plan:
        parser.error("none of those systems takes part in those workloads; --help lists which do")
    return options, plan


def _measure(runner: Runner, name: str, systems: list[str], repeats: int) -> dict[str, Outcome]:
    workload = WORKLOADS[name]
    outcomes = {system: Outcome() for system in systems}
    for _ in range(1 if workload.run_once else repeats):
        for system, outcome in outcomes.items():
            if outcome.failure:
                continue
            began = time.monotonic()
            try:
                outcome.repeats.append(runner.run(name, workload, system))
                summary = (
                    f"{number(outcome.repeats[-1][workload.headline])} {workload.columns[workload.headline]}"
                )
            except Exception as error:
                outcome.failure = str(error) or repr(error)
                summary = f"failed: {outcome.failure}"
            print(f"[{time.monotonic() - began:5.1f} s] {name}, {system}: {summary}", file=sys.stderr)
    return outcomes


def main() -> int:
    options, plan = _read_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logs = options.output / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    (options.output / "chart.svg").unlink(missing_ok=True)
    results: Results = {}
    with (
        (options.output / "report.md").open("w") as file,
        Runner(options.scale, options.repeats, logs) as runner,
    ):

        def publish(text: str) -> None:
            for stream in (sys.stdout, file):
                print(text, file=stream, flush=True)

        servers = {SYSTEMS[system].server for systems in plan.values() for system in systems}
        publish(report.preamble(options.repeats, options.scale, servers))
        for name, systems in plan.items():
            results[name] = _measure(runner, name, systems, options.repeats)
            publish(report.section(name, results[name]))
            (options.output / "results.json").write_text(
                json.dumps(results, default=dataclasses.asdict, indent=1)
            )
        publish(report.setups(system for systems in plan.values() for system in systems))
        publish(report.targets_section(results))
    if drawing := chart.draw(results):
        (options.output / "chart.svg").write_text(drawing)
    print(f"Written to {options.output}", file=sys.stderr)
    return any(outcome.failure for outcomes in results.values() for outcome in outcomes.values())


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
