"""The verdict, from the evidence alone. Rota's own records have no say."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field

from chaos.evidence import NOT_KILLS

VIOLATIONS = (
    "lost",
    "overlap",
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


@dataclass
class Verdict:
    violations: dict[str, list[str]]
    # Seconds, by the kind of blow.
    recoveries: dict[str, list[float]] = field(default_factory=dict)
    reruns: int = 0
    reruns_after_the_last_mark: int = 0


def judge(attempts, submits, blows, spells, censuses):
    by_tag, by_key = defaultdict(list), defaultdict(list)
    for attempt in attempts:
        by_tag[attempt.tag].append(attempt)
        if attempt.key:
            by_key[attempt.key].append(attempt)
    verdict = Verdict({kind: [] for kind in VIOLATIONS})
    found = verdict.violations
    full_disks = [spell for spell in spells if spell.kind in ("full disk", "burst of output")]
    for submit in submits:
        tries = by_tag.get(submit.tag, [])
        if submit.acknowledged is None:
            if not any(spell.at <= submit.refused_at and submit.sent <= spell.over for spell in full_disks):
                found["refused"].append(str(submit))
        elif not any(attempt.ended for attempt in tries):
            found["lost"].append(f"{submit} never finished: {tries}")
        if tries and submit.due_wall and tries[0].started_wall < submit.due_wall:
            found["early"].append(f"{tries[0]} came before {submit}")
    at_once = {submit.tag: submit for submit in submits if submit.acknowledged and not submit.due_wall}
    for line in by_key.values():
        found["overlap"] += _overlaps(line, blows)
        found["out of order"] += _overtakings([a for a in line if a is by_tag[a.tag][0]], at_once)
    found["stall"] += _stalls(attempts, spells)
    found["too many processes"] += [str(census) for census in censuses if census.most > census.ceiling]
    found["killed by an outage"] += _never_resumed(by_tag, blows)
    rerun_at = _judge_repeats(by_tag, blows, verdict)
    _time_recoveries(by_tag, at_once, blows, rerun_at, verdict)
    return verdict


def _overlaps(line, blows):
    busy_until, unfinished = -math.inf, []
    for attempt in line:
        # A frozen attempt keeps its lock. That is harmless unless it executes again, which its marks would show.
        has_clashed = attempt.clashed and not any(
            _was_frozen(one, attempt.started, blows) for one in unfinished
        )
        if has_clashed or attempt.started < busy_until:
            yield f"{attempt} began while its key was in use"
        busy_until = max(busy_until, attempt.last_mark)
        if not attempt.ended:
            unfinished.append(attempt)


def _was_frozen(attempt, moment, blows):
    return attempt.is_last_of_its_process and any(
        blow.may_freeze
        and blow.life == attempt.life
        and blow.at < moment < blow.over + KILLING_FROZEN_S
        and attempt.last_mark > blow.at - LAST_MOMENT_S
        for blow in blows
    )


def _stalls(attempts, spells):
    for spell in spells:
        if spell.kind in ("stalled log", "filling disk", "burst of output"):
            starts = [
                a.started for a in attempts if spell.at < a.started < spell.over and a.node == spell.node
            ]
            pause_s = max(
                after - before for before, after in itertools.pairwise([spell.at, *starts, spell.over])
            )
            if pause_s > STALL_S:
                yield f"no run started for {pause_s:.1f} s of {spell}"


def _never_resumed(by_tag, blows):
    """Attempts that an outage ended and that had no rerun, as with `rerun_lost = 0`."""
    for *_, last in by_tag.values():
        outage = not last.ended and _outage_under(last, blows)
        if outage and not any(blow.at < outage.over and _explains(blow, last) for blow in blows):
            yield f"{last} did not outlive {outage}"


def _outage_under(attempt, blows):
    for blow in blows:
        if blow.is_outage and attempt.started < blow.over and blow.at < attempt.last_mark + LAST_MOMENT_S:
            return blow
    return None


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
            if cause is None or (again.started < before.last_mark and not cause.may_freeze):
                kind = "killed by an outage" if _outage_under(before, blows) else "repeat"
                verdict.violations[kind].append(f"{again} followed {before}, and no blow explains it")
                continue
            verdict.reruns += 1
            verdict.reruns_after_the_last_mark += before.ended is not None
            rerun_at[cause.at] = max(rerun_at.get(cause.at, 0.0), again.started)
    return rerun_at


def _explains(blow, attempt):
    if blow.life != attempt.life or (attempt.ended and blow.at > attempt.ended + LAST_MOMENT_S):
        return False
    if blow.outlasted_lease and (blow.ends_the_node or (blow.may_freeze and attempt.started < blow.over)):
        return True  # its journals were out of reach, so what it had not committed was taken over
    return attempt.is_last_of_its_process and (blow.ends_the_node or blow.pid == attempt.pid)


def _time_recoveries(by_tag, submits, blows, rerun_at, verdict):
    """From a blow until all that it interrupted has started again, and so has a run submitted after it."""
    started = sorted(
        (submit.sent, by_tag[tag][0].started) for tag, submit in submits.items() if tag in by_tag
    )
    soonest = math.inf
    for blow in sorted(blows, key=lambda blow: -blow.at):
        while started and started[-1][0] > blow.at:
            soonest = min(soonest, started.pop()[1])
        if blow.kind not in NOT_KILLS and soonest < math.inf:
            back_at = max(soonest, rerun_at.get(blow.at, soonest))
            verdict.recoveries.setdefault(blow.kind, []).append(back_at - blow.at)
