"""Finding violations in the jobs' marks and the harness's records. Rota's own records are not consulted."""

import bisect
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field

from chaos.marks import LIMIT_CONCURRENCY, LIMIT_PERIOD_S, LIMIT_PREFIX, LIMIT_STARTS
from chaos.records import NOT_KILLS

VIOLATIONS = (
    "lost",
    "overlap",
    "over a rate",
    "over a concurrency",
    "repeat",
    "early",
    "out of order",
    "refused",
    "killed by an outage",
    "too many processes",
    "stall",
)
# A job's last mark comes a moment before its worker notes the outcome, and that before the commit.
LAST_MOMENT_S = 1.0
# A node that is back needs a moment to learn what was taken over, and to kill it.
KILLING_FROZEN_S = 2.0
# Longer than a killed supervisor needs to be back at work on a busy machine.
STALL_S = 10.0
# A process can be held up, or frozen, between its worker's look at the clock and its first mark.
LATE_MARKS_PER_WINDOW = 1


@dataclass
class Findings:
    violations: dict[str, list[str]]
    # Seconds, by the kind of fault.
    recoveries: dict[str, list[float]] = field(default_factory=dict)
    reruns: int = 0
    reruns_after_the_last_mark: int = 0
    # Under the shared limit: all attempts, and the most of one shop in a period of the rate, and at once.
    limited: int = 0
    most_in_a_window: int = 0
    most_at_once: int = 0


def check(attempts, submits, faults, lasting_faults, process_counts):
    by_tag, by_key, by_shop = defaultdict(list), defaultdict(list), defaultdict(list)
    for attempt in attempts:
        by_tag[attempt.tag].append(attempt)
        if attempt.key:
            (by_shop if attempt.key.startswith(LIMIT_PREFIX) else by_key)[attempt.key].append(attempt)
    findings = Findings({kind: [] for kind in VIOLATIONS})
    found = findings.violations
    full_disks = [lasting for lasting in lasting_faults if lasting.kind in ("full disk", "burst of output")]
    for submit in submits:
        tries = by_tag.get(submit.tag, [])
        if submit.acknowledged is None:
            if not any(
                lasting.at <= submit.refused_at and submit.sent <= lasting.over for lasting in full_disks
            ):
                found["refused"].append(str(submit))
        elif not any(attempt.ended for attempt in tries):
            found["lost"].append(f"{submit} never finished: {tries}")
        if tries and submit.due_wall and tries[0].started_wall < submit.due_wall:
            found["early"].append(f"{tries[0]} came before {submit}")
    at_once = {submit.tag: submit for submit in submits if submit.acknowledged and not submit.due_wall}
    for of_one_key in by_key.values():
        found["overlap"] += _overlaps(of_one_key, faults)
        found["out of order"] += _overtakings([a for a in of_one_key if a is by_tag[a.tag][0]], at_once)
    for of_one_shop in by_shop.values():
        findings.limited += len(of_one_shop)
        _check_rate(of_one_shop, findings)
        _check_concurrency(of_one_shop, faults, findings)
    found["stall"] += _stalls(attempts, lasting_faults)
    found["too many processes"] += [
        str(process_count) for process_count in process_counts if process_count.most > process_count.ceiling
    ]
    found["killed by an outage"] += _never_resumed(by_tag, faults)
    rerun_at = _check_repeats(by_tag, faults, findings)
    _time_recoveries(by_tag, at_once, faults, rerun_at, findings)
    return findings


def _overlaps(of_one_key, faults):
    busy_until = -math.inf
    unfinished = []
    for attempt in of_one_key:
        if _has_clashed(attempt, unfinished, faults) or attempt.started < busy_until:
            yield f"{attempt} began while its key was in use"
        busy_until = max(busy_until, attempt.last_mark)
        if not attempt.ended:
            unfinished.append(attempt)


def _check_rate(of_one_shop, findings):
    starts = [attempt.started for attempt in of_one_shop]
    for index, attempt in enumerate(of_one_shop):
        in_window = index + 1 - bisect.bisect_right(starts, attempt.started - LIMIT_PERIOD_S)
        findings.most_in_a_window = max(findings.most_in_a_window, in_window)
        if in_window > LIMIT_STARTS + LATE_MARKS_PER_WINDOW:
            findings.violations["over a rate"].append(f"{attempt} was start {in_window} of its window")


def _check_concurrency(of_one_shop, faults, findings):
    busy, unfinished = [], []
    for attempt in of_one_shop:
        busy = [*(one for one in busy if one.last_mark > attempt.started), attempt]
        findings.most_at_once = max(findings.most_at_once, len(busy))
        if len(busy) > LIMIT_CONCURRENCY or _has_clashed(attempt, unfinished, faults):
            findings.violations["over a concurrency"].append(f"{attempt} began while its limit was full")
        if not attempt.ended:
            unfinished.append(attempt)


def _has_clashed(attempt, unfinished, faults):
    """A frozen attempt keeps its lock. That is harmless unless it executes again, which its marks would show."""
    return attempt.clashed and not any(_was_frozen(one, attempt.started, faults) for one in unfinished)


def _was_frozen(attempt, moment, faults):
    return attempt.is_last_of_its_thread and any(
        fault.may_freeze
        and fault.incarnation == attempt.incarnation
        and fault.at < moment < fault.over + KILLING_FROZEN_S
        and attempt.last_mark > fault.at - LAST_MOMENT_S
        for fault in faults
    )


def _stalls(attempts, lasting_faults):
    for lasting in lasting_faults:
        if lasting.kind in ("stalled log", "filling disk", "burst of output"):
            starts = [
                a.started
                for a in attempts
                if lasting.at < a.started < lasting.over and a.node == lasting.node
            ]
            pause_s = max(
                after - before for before, after in itertools.pairwise([lasting.at, *starts, lasting.over])
            )
            if pause_s > STALL_S:
                yield f"no run started for {pause_s:.1f} s of {lasting}"


def _never_resumed(by_tag, faults):
    """Attempts that an outage ended and that had no rerun, as with `rerun_lost = 0`."""
    for *_, last in by_tag.values():
        outage = not last.ended and _outage_under(last, faults)
        if outage and not any(fault.at < outage.over and _explains(fault, last) for fault in faults):
            yield f"{last} did not outlive {outage}"


def _outage_under(attempt, faults):
    for fault in faults:
        if fault.is_outage and attempt.started < fault.over and fault.at < attempt.last_mark + LAST_MOMENT_S:
            return fault
    return None


def _overtakings(first_attempts, submits):
    youngest = None
    for submit in filter(None, (submits.get(attempt.tag) for attempt in first_attempts)):
        if youngest and youngest.sent > submit.acknowledged:
            yield f"{youngest} started before {submit}"
        if not youngest or submit.sent > youngest.sent:
            youngest = submit


def _check_repeats(by_tag, faults, findings):
    """Returns, for each fault by its time, when the last run that it interrupted started again."""
    rerun_at = {}
    for tries in by_tag.values():
        for before, again in itertools.pairwise(tries):
            cause = next(
                (fault for fault in faults if fault.at < again.started and _explains(fault, before)), None
            )
            if cause is None or (again.started < before.last_mark and not cause.may_freeze):
                kind = "killed by an outage" if _outage_under(before, faults) else "repeat"
                findings.violations[kind].append(f"{again} followed {before}, and no fault explains it")
                continue
            findings.reruns += 1
            findings.reruns_after_the_last_mark += before.ended is not None
            rerun_at[cause.at] = max(rerun_at.get(cause.at, 0.0), again.started)
    return rerun_at


def _explains(fault, attempt):
    if fault.incarnation != attempt.incarnation or (
        attempt.ended and fault.at > attempt.ended + LAST_MOMENT_S
    ):
        return False
    if fault.outlasted_lease and (fault.ends_the_node or (fault.may_freeze and attempt.started < fault.over)):
        return True  # its journals were out of reach, so what it had not committed was taken over
    return attempt.is_last_of_its_thread and (fault.ends_the_node or fault.pid == attempt.pid)


def _time_recoveries(by_tag, submits, faults, rerun_at, findings):
    """From a fault until all that it interrupted has started again, and so has a run submitted after it."""
    started = sorted(
        (submit.sent, by_tag[tag][0].started) for tag, submit in submits.items() if tag in by_tag
    )
    soonest = math.inf
    for fault in sorted(faults, key=lambda fault: -fault.at):
        while started and started[-1][0] > fault.at:
            soonest = min(soonest, started.pop()[1])
        if fault.kind not in NOT_KILLS and soonest < math.inf:
            back_at = max(soonest, rerun_at.get(fault.at, soonest))
            findings.recoveries.setdefault(fault.kind, []).append(back_at - fault.at)
