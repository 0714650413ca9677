"""What happens when very many schedules or timers fall due at the same moment."""

import asyncio
import math
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import rota
from bench.harness.run_table import FORBIDDEN
from bench.harness.trial import Figures, Trial
from bench.systems.base import System
from bench.workloads.throughput import in_calls

_ALLOWED_FOR_A_FIRING_S = 10
_POOL_IDLE_TIMEOUT_S = 10
_CONCURRENT_DEFINITIONS = 50
_TIMERS_PER_CALL = 10_000
_URGENT_AFTER_S = 0.02


def _moment_after(expected_s: float) -> int:
    """A whole second of the wall clock that leaves room for set-up that should take `expected_s`."""
    return math.ceil(time.time() + 1.5 * expected_s + 1)


def _sleep_until(moment: float, what: str) -> float:
    """Returns that moment on the monotonic clock. `what` has to be over before it."""
    if (left_s := moment - time.time()) < 0:
        raise RuntimeError(f"{what} ended {-left_s:.1f} s too late")
    monotonic = time.monotonic() + left_s
    time.sleep(left_s)
    return monotonic


def _check_none_early(trial: Trial, count: int, due: float) -> None:
    # The millisecond allows for reading the two clocks one after the other.
    if min(trial.run_table.entered[:count]) < due - 0.001:
        raise RuntimeError("a job started before it was due")


def _define_schedules(node: System, count: int, *moments: float) -> None:
    times = " and ".join(f"{datetime.fromtimestamp(moment, UTC):%H:%M:%S}" for moment in moments)

    async def define(client: rota.AsyncClient, numbers: Iterator[int]) -> None:
        for number in numbers:
            await client.add_job(
                f"daily-{number}", method="noop", args=[number], schedule=f"daily at {times}", timezone="UTC"
            )

    async def define_all() -> None:
        numbers = iter(range(count))
        async with rota.AsyncClient(node.home, timeout=node.client.timeout) as client:
            await asyncio.gather(*(define(client, numbers) for _ in range(_CONCURRENT_DEFINITIONS)))

    asyncio.run(define_all())


def firings(trial: Trial) -> Figures:
    """Each of 5,000 jobs has a no-op as its `method`, and its own schedule of the same two times of day, 20 s apart.
    The pool has its default sizes, so it grows, and has time to shrink between the two. Timed from each due time to
    the last outcome stored. The jobs are defined twice: first for a distant time, to learn how far ahead the real
    one must be."""
    count = trial.scaled(5000)
    with trial.started(autoscaled=True) as node:
        node.submit_many(trial.rows(100))
        trial.await_outcomes(node)
        began = time.monotonic()
        _define_schedules(node, count, time.time() + 12 * 3600)
        first = _moment_after(time.monotonic() - began)
        second = first + trial.scaled(_ALLOWED_FOR_A_FIRING_S, least=3) + _POOL_IDLE_TIMEOUT_S
        _define_schedules(node, count, first, second)

        def time_firing(moment: float, before: str) -> float:
            due = _sleep_until(moment, before)
            took_s = trial.await_outcomes(node) - due
            _check_none_early(trial, count, due)
            trial.check_record(node)
            return took_s

        trial.rows(count)
        first_s = time_firing(first, "defining the jobs")
        trial.rows(count)
        second_s = time_firing(second, "the first firing")
        return {
            "count": count,
            "first": first_s,
            "second": second_s,
            "workers": len(node.client.status().workers),
        }


def urgent(trial: Trial) -> Figures:
    """200,000 timers, each with its own key, fall due at once. 20 ms later a run with another key and a higher
    priority is submitted, and timed from just before that call to its first line. Then all the timers must run.
    A twentieth as many are first set for a distant time, to learn how far ahead the real one must be."""
    count = trial.scaled(200_000)
    with trial.warmed_up() as node:

        def set_distant(numbers: range) -> None:
            node.client.submit_many("keyed", [[FORBIDDEN, -1 - number] for number in numbers], delay="30d")

        def set_timers(numbers: range) -> None:
            at = datetime.fromtimestamp(moment, UTC)
            node.client.submit_many("keyed", [[number, number] for number in numbers], at=at)

        *_, urgent_number = trial.rows(count + 1)
        began = time.monotonic()
        in_calls(set_distant, range(count // 20), _TIMERS_PER_CALL)
        moment = _moment_after(20 * (time.monotonic() - began))
        in_calls(set_timers, range(count), _TIMERS_PER_CALL)
        due = _sleep_until(moment, "setting the timers")
        time.sleep(_URGENT_AFTER_S)
        sent = time.monotonic()
        node.client.submit("noop", [urgent_number], key="urgent", priority=100)
        ended = trial.await_outcomes(node)
        _check_none_early(trial, count, due)
        trial.check_record(node)
        entered = trial.run_table.entered
        return {
            "count": count,
            "delay": 1000 * (entered[urgent_number] - sent),
            "ahead": sum(start < entered[urgent_number] for start in entered[:count]),
            "seconds": ended - due,
        }
