"""The verdict, from the jobs' marks, the submits and the blows. Rota's own records have no say.

Times are on the monotonic clock, which all processes of a machine share, except those named `wall`.
"""

import contextlib
import itertools
import json
import math
from collections import defaultdict
from dataclasses import dataclass, field

VIOLATIONS = ("lost", "overlap", "repeat", "early", "out of order", "refused")
# A job's last mark comes a moment before its worker notes the outcome, and that before the commit.
LAST_MOMENT_S = 1.0


@dataclass
class Submit:
    """`acknowledged` is None if the client got an error."""

    tag: int
    sent: float
    acknowledged: float | None
    due_wall: float | None = None


@dataclass
class Blow:
    """`life` names one start of one node, and `pid` one of its workers. `over` is when service was back."""

    kind: str
    at: float
    over: float
    life: str | None = None
    pid: int | None = None
    outlasted_lease: bool = False

    @property
    def ends_the_node(self):
        return self.kind in ("supervisor", "node", "node for long")


@dataclass
class Attempt:
    tag: int | str
    key: str | None
    life: str
    pid: int
    started: float
    started_wall: float
    ended: float | None = None
    clashed: bool = False
    is_last_of_its_process: bool = True


@dataclass
class Verdict:
    violations: dict[str, list[str]]
    # Seconds, by the kind of blow.
    recoveries: dict[str, list[float]] = field(default_factory=dict)
    reruns: int = 0
    reruns_after_the_last_mark: int = 0


def read_attempts(lines):
    attempts, latest = [], {}
    for line in lines:
        with contextlib.suppress(json.JSONDecodeError):  # its writer was killed half way
            event, tag, key, life, pid, at, wall = json.loads(line)
            if event == "start":
                if before := latest.get((life, pid)):
                    before.is_last_of_its_process = False
                latest[life, pid] = Attempt(tag, key, life, pid, at, wall)
                attempts.append(latest[life, pid])
            elif event == "end":
                latest[life, pid].ended = at
            else:
                latest[life, pid].clashed = True
    return sorted(attempts, key=lambda attempt: attempt.started)


def judge(attempts, submits, blows):
    by_tag, by_key = defaultdict(list), defaultdict(list)
    for attempt in attempts:
        by_tag[attempt.tag].append(attempt)
        if attempt.key:
            by_key[attempt.key].append(attempt)
    verdict = Verdict({kind: [] for kind in VIOLATIONS})
    found = verdict.violations
    for submit in submits:
        tries = by_tag.get(submit.tag, [])
        if submit.acknowledged is None:
            found["refused"].append(str(submit))
        elif not any(attempt.ended for attempt in tries):
            found["lost"].append(f"{submit} never finished: {tries}")
        if tries and submit.due_wall and tries[0].started_wall < submit.due_wall:
            found["early"].append(f"{tries[0]} came before {submit}")
    at_once = {submit.tag: submit for submit in submits if submit.acknowledged and not submit.due_wall}
    for line in by_key.values():
        found["overlap"] += _overlaps(line)
        found["out of order"] += _overtakings([a for a in line if a is by_tag[a.tag][0]], at_once)
    rerun_at = _judge_repeats(by_tag, blows, verdict)
    _time_recoveries(by_tag, at_once, blows, rerun_at, verdict)
    return verdict


def _overlaps(line):
    busy_until = -math.inf
    for attempt in line:
        if attempt.clashed or attempt.started < busy_until:
            yield f"{attempt} began while its key was in use"
        busy_until = max(busy_until, attempt.ended or -math.inf)


def _overtakings(first_attempts, submits):
    youngest = None
    for submit in filter(None, (submits.get(attempt.tag) for attempt in first_attempts)):
        if youngest and youngest.sent > submit.acknowledged:
            yield f"{youngest} started before {submit}"
        if not youngest or submit.sent > youngest.sent:
            youngest = submit


def _judge_repeats(by_tag, blows, verdict):
    """Returns, for each blow by its time, when the last run that it interrupted started again."""
    rerun_at = {}
    for tries in by_tag.values():
        for before, again in itertools.pairwise(tries):
            cause = next(
                (blow for blow in blows if blow.at < again.started and _explains(blow, before)), None
            )
            if cause is None or (before.ended and again.started < before.ended):
                verdict.violations["repeat"].append(f"{again} followed {before}, and no blow explains it")
                continue
            verdict.reruns += 1
            verdict.reruns_after_the_last_mark += before.ended is not None
            rerun_at[cause.at] = max(rerun_at.get(cause.at, 0.0), again.started)
    return rerun_at


def _explains(blow, attempt):
    if blow.life not in (None, attempt.life) or (attempt.ended and blow.at > attempt.ended + LAST_MOMENT_S):
        return False
    if blow.ends_the_node and blow.outlasted_lease:
        return True  # its journals were out of reach, so what it had not committed was taken over
    was_fenced = blow.outlasted_lease and attempt.key is not None and attempt.started < blow.over
    return attempt.is_last_of_its_process and (blow.ends_the_node or blow.pid == attempt.pid or was_fenced)


def _time_recoveries(by_tag, submits, blows, rerun_at, verdict):
    """From a blow until all that it interrupted has started again, and so has a run submitted after it."""
    started = sorted(
        (submit.sent, by_tag[tag][0].started) for tag, submit in submits.items() if tag in by_tag
    )
    soonest = math.inf
    for blow in sorted(blows, key=lambda blow: -blow.at):
        while started and started[-1][0] > blow.at:
            soonest = min(soonest, started.pop()[1])
        if blow.kind not in ("reload", "restart") and soonest < math.inf:
            back_at = max(soonest, rerun_at.get(blow.at, soonest))
            verdict.recoveries.setdefault(blow.kind, []).append(back_at - blow.at)
