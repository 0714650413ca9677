"""The queries behind reports. Each reads a bounded number of runs, and both databases take the same SQL.

`{by:name}` names the index that SQLite must use. In PostgreSQL the indexes hold ids negated, so the order of ids is
spelled `{place}`, and `{rising}` and `{falling}` are the directions in which ids then do so. `{in:name}` tests for
membership in a list.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from itertools import starmap
from typing import Any

from rota_protocol.messages.history import Child
from rota_protocol.messages.model import State
from rota_protocol.messages.stats import Period, Span
from rota_supervisor.store import columns
from rota_supervisor.store.later import Later
from rota_supervisor.store.report_records import (
    CauseRow,
    CauseTotals,
    LineRow,
    PeriodRow,
    UptimeRow,
    WorkerRow,
)
from rota_supervisor.store.workflows import StepRow

Rows = list[Any]

UPTIMES_KEPT_S = 9 * 86400.0
# A cause that no run has any more is remembered this long, so that a retry which fails again keeps its first time.
CAUSES_KEPT_S = 86400.0
WORKERS_KEPT = 10_000
FORGOTTEN_AT_ONCE = 2000

_GROUPS = """
    select cause, min(job) as job, cast(sum(failed) as bigint) as failed, cast(sum(retrying) as bigint) as retrying,
           max(latest) as latest, min(earliest) as earliest
    from causes where coalesce(job = :job, true) and cause between :least and :most
    group by cause having sum(failed) + sum(retrying) > 0
"""
_OF_CAUSE = "from runs {by:runs_by_failure} where cause = page.cause order by failed_at"
# Runs are looked up in subqueries and never joined, as PostgreSQL might plan a join while the table is small.
_CAUSES = f"""
    select cause, job, failed, retrying, case when earliest < first then earliest else first end,
           (select failed_at from runs where id = run), run,
           (select error from runs where id = run)
    from (select page.*, (select failed_at {_OF_CAUSE} limit 1) as first, (select id {_OF_CAUSE} desc limit 1) as run
          from ({_GROUPS} order by max(latest) desc, cause limit :limit offset :offset) page limit :limit) found
"""
_CAUSE_TOTALS = f"""
    select count(*),
           cast((select coalesce(sum(runs), 0) from counts where state = 'failed' and coalesce(job = :job, true))
                - (select coalesce(sum(failed), 0) from causes where coalesce(job = :job, true)) as bigint)
    from ({_GROUPS}) grouped
"""
_COLUMNS = """
    select series, (start - :start) / :width, sum(succeeded), sum(unsuccessful), sum(lateness_sum_s),
           max(lateness_max_s), sum(failed), sum(cancelled), sum(duration_sum_s)
    from periods where series {in:series} and step = :step and start >= :start and start < :end group by 1, 2
"""
_ENDED = (
    f"from runs {{by:runs_ended}} where ended >= :since and ended <= :until and {columns.HISTORY_KIND} = "
)
_NEWEST_OF_JOB = f"""
    select {columns.SPAN} from runs {{by:runs_by_state}} where state = :state and job = :job
    order by {{place}} {{falling}} limit :limit
"""
_ATTEMPTS = "from attempts {by:attempts_ended} where ended >= :since and ended <= :until order by ended desc"
_EARLIER = f"""
    select * from (
        select run, (select job from runs where id = run) as job, 'failed' as state,
               (select key from runs where id = run) as key, worker, started, ended, number
        from (select run, worker, started, ended, number {_ATTEMPTS} limit :most) latest) described
    where job = coalesce(:job, job) and (key is not null or not :keyed) order by ended desc limit :limit
"""
_FIRST_LINES = """
    select gate, count(*), cast(sum(count(*)) over () as bigint) from (
        select gate from runs {by:runs_at_gate} where gate >= :first and gate < :last order by gate limit :most) seen
    group by gate order by 2 desc, 1 limit :limit
"""
_BLOCKED = "from runs {by:runs_by_state} where state = 'blocked' and job = :job"
# Steps of the golden ratio spread evenly, and do not fall in with keys that take turns.
_SAMPLE = f"""
    with recursive probes(number, low, high) as (
        select 1, (select {{place}} {_BLOCKED} order by {{place}} limit 1),
                  (select {{place}} {_BLOCKED} order by {{place}} desc limit 1)
        union all select number + 1, low, high from probes where number < :probes)
    select (select gate from runs where id = probed) from (
        select distinct (
            select id {_BLOCKED}
            and {{place}} >= low + cast((high - low) * (number * 40503 % 65536 / 65536.0) as bigint)
            order by {{place}} limit 1) as probed
        from probes) sample
"""
_LINE = """
    select (select count(*) from (
               select 1 from runs {by:runs_at_gate} where gate = :gate order by line limit :most) line),
           holder, (select job from runs where id = holder), (select state from runs where id = holder),
           (select started from runs where id = holder)
    from (select (select run from gate_holders where gate = :gate) as holder) held
"""
_GATE_RECORDS = """
    select * from (select name, state, 0 from gates where forget_at is null limit :limit) lined union all
    select * from (select name, state, 1 from gates where forget_at > :now order by forget_at desc limit :limit) idle
"""
_KEYS = """
    with recursive near(name, number) as (
        select ({first}), 1
        union all select ({next}), number + 1 from near where name is not null and number < :limit)
    select name from near where name is not null
"""
_NEXT_KEY = "select key from runs {by:runs_by_key} where key <> '' and key %s order by key %s limit 1"
_KEYS_AROUND = [
    _KEYS.format(first=_NEXT_KEY % (first, order), next=_NEXT_KEY % (following, order))
    for first, following, order in ((">= :key", "> name", "asc"), ("< :key", "< name", "desc"))
]
_STEP = columns.select_list(StepRow, result="null")
_STEPS = f"select {_STEP} from steps where run = :run and position > :after order by position limit :limit"
_AWAITED = f"""select {_STEP} from steps {{by:steps_open}} where run = :run and ended is null and is_awaited
               order by position limit :limit"""
_CHILD = columns.select_list(Child)
_SOME_CHILDREN = f"""
    select * from (
        select {_CHILD} from runs {{by:runs_by_parent}}
        where parent = :run and {columns.IS_OPEN} = %d and {{place}} between :low and :high
        order by {{place}} {{rising}} limit :most) some_of_them
"""
_CHILDREN = f"""
    select {_CHILD}, count(*) over () - count(ended) over ()
    from ({_SOME_CHILDREN % 0} union all {_SOME_CHILDREN % 1}) seen
    order by case state when 'failed' then 0 when 'running' then 1 when 'succeeded' then 3 else 2 end, id limit :limit
"""


class Reports(ABC):
    # What an id is multiplied by in the indexes.
    _sign: int

    @abstractmethod
    def _send(self, query: str, **values: object) -> Later[Rows]: ...

    @abstractmethod
    def _merged(self, selects: Sequence[str], order: str, limit: str) -> str:
        """The first rows of them all, reading no more of each than it must."""

    @abstractmethod
    def record(
        self, periods: Sequence[PeriodRow], uptime: UptimeRow, workers: Sequence[WorkerRow]
    ) -> None: ...

    @abstractmethod
    def forget(self, now: float) -> Later[bool]:
        """Deletes some of what is too old for any chart, and the causes that no run has. Says whether more is left."""

    @abstractmethod
    def backfill(self) -> Later[int | None]:
        """The id below which an earlier version's failures have no cause yet, locked.

        It is 0 if there are none, and None while another node is at work on them.
        """

    def save_backfill(self, before: int) -> None:
        self._send("update backfill set before_id = :before", before=before)

    def causes(
        self, job: str | None, cause: int | None, offset: int, limit: int
    ) -> Later[tuple[list[CauseRow], CauseTotals]]:
        """Those that last had a failure."""
        which = {"job": job, "least": cause or 0, "most": 2**63 - 1 if cause is None else cause}
        rows = self._send(_CAUSES, **which, offset=offset, limit=limit)
        return self._send(_CAUSE_TOTALS, **which).then(
            lambda totals: (list(starmap(CauseRow, rows.get())), CauseTotals(*totals[0]))
        )

    def periods(
        self, series: Collection[str], step: int, start: int, width: int, count: int
    ) -> Later[list[tuple[str, int, Period]]]:
        """Added up in so many columns of that width. Each that is not empty comes with its series and its number."""
        end = start + width * count
        return self._send(_COLUMNS, series=list(series), step=step, start=start, end=end, width=width).then(
            lambda rows: [
                (name, number, Period(start + number * width, *sums)) for name, number, *sums in rows
            ]
        )

    def uptimes(self, since: float) -> Later[list[tuple[float, float]]]:
        return self._send("select since, until from uptimes where until >= :since", since=since)

    def workers(self, ids: Collection[str]) -> Later[list[WorkerRow]]:
        query = f"select {columns.select_list(WorkerRow)} from workers where id {{in:ids}}"
        return self._send(query, ids=list(ids)).then(lambda rows: list(starmap(WorkerRow, rows)))

    def ended(
        self, kinds: Sequence[int], job: str | None, since: float, until: float, limit: int, most: int
    ) -> Later[tuple[list[Span], float | None]]:
        """The runs that ended last, latest first. For a job, it looks only at the `most` that did.

        Also the end of the first run that it did not look at, if any.
        """
        given = {"job": job, "since": since, "until": until, "limit": limit, "most": most}
        selects = [f"select {columns.SPAN} {_ENDED} {kind}" for kind in kinds]
        if job is None:
            rows = self._send(self._merged(selects, "ended desc", ":limit"), **given)
            return rows.then(lambda found: (_spans(found), None))
        latest = self._merged(selects, "ended desc", ":most")
        rows = self._send(f"select * from ({latest}) latest where job = :job limit :limit", **given)
        ends = self._merged([f"select ended {_ENDED} {kind}" for kind in kinds], "ended desc", ":most + 1")
        cut = self._send(f"select ended from ({ends}) ends limit 1 offset :most", **given)
        return cut.then(lambda at: (_spans(rows.get()), at[0][0] if at else None))

    def newest(self, job: str, state: State, limit: int) -> Later[list[Span]]:
        return self._send(_NEWEST_OF_JOB, job=job, state=state.value, limit=limit).then(_spans)

    def earlier_attempts(
        self, keyed: bool, job: str | None, since: float, until: float, limit: int, most: int
    ) -> Later[tuple[list[Span], float | None]]:
        """As `ended`, of the attempts that did not end their runs."""
        given = {"since": since, "until": until, "most": most}
        rows = self._send(_EARLIER, **given, keyed=keyed, job=job, limit=limit)
        cut = self._send(f"select ended {_ATTEMPTS} limit 1 offset :most", **given)
        return cut.then(lambda at: (_spans(rows.get(), is_earlier=True), at[0][0] if at else None))

    def first_lines(self, prefix: str, limit: int, most: int) -> Later[tuple[Mapping[str, int], bool]]:
        """The longest lines among the first `most` runs at such gates, and whether those runs were all."""
        last = prefix[:-1] + chr(ord(prefix[-1]) + 1)
        return self._send(_FIRST_LINES, first=prefix, last=last, limit=limit, most=most).then(
            lambda rows: ({gate: runs for gate, runs, _ in rows}, not rows or rows[0][2] < most)
        )

    def sample_gates(self, job: str, probes: int) -> Later[list[str]]:
        """The gates of up to so many of the job's blocked runs, from all over the range of their ids."""
        return self._send(_SAMPLE, job=job, probes=probes).then(
            lambda rows: [gate for (gate,) in rows if gate]
        )

    def line(self, gate: str, most: int) -> Later[LineRow]:
        return self._send(_LINE, gate=gate, most=most).then(lambda rows: LineRow(*rows[0]))

    def gate_records(self, now: float, limit: int) -> Later[tuple[Mapping[str, bytes], bool]]:
        """Of gates with a line, and of those that matter longest, up to `limit` each. Also whether that was all."""
        return self._send(_GATE_RECORDS, now=now, limit=limit).then(
            lambda rows: (
                {name: state for name, state, _ in rows},
                all(sum(row[2] == kind for row in rows) < limit for kind in (0, 1)),
            )
        )

    def keys_around(self, key: str, limit: int) -> Later[list[str]]:
        """Up to `limit` on each side of it, in the order of their bytes."""
        after, before = (self._send(query, key=key, limit=limit) for query in _KEYS_AROUND)
        return before.then(lambda rows: [name for (name,) in after.get() + rows])

    def steps(self, run: int, after: int, limit: int, awaited: bool = False) -> Later[list[StepRow]]:
        """By position, and without their results."""
        rows = self._send(_AWAITED if awaited else _STEPS, run=run, after=after, limit=limit)
        return rows.then(lambda found: list(starmap(StepRow, found)))

    def output_ends(self, run: int) -> Later[list[tuple[int, int]]]:
        """The number of each earlier attempt, and how much the run had written by its end."""
        query = "select number, output_end from attempts where run = :run and output_end is not null order by 2, 1"
        return self._send(query, run=run)

    def children(self, step: StepRow, limit: int, most: int) -> Later[tuple[list[Child], int]]:
        """It looks at the first `most` that have ended and that have not, and also counts the latter."""
        low, high = sorted((self._sign * step.first_child, self._sign * step.last_child))
        return self._send(_CHILDREN, run=step.run, low=low, high=high, limit=limit, most=most).then(
            lambda rows: (
                [Child(run, job, State(state), *rest) for run, job, state, *rest, _ in rows],
                rows[0][-1] if rows else 0,
            )
        )


def _spans(rows: Rows, is_earlier: bool = False) -> list[Span]:
    return [
        Span(run, job, State(state), key, worker, started, ended, attempt, is_earlier)
        for run, job, state, key, worker, started, ended, attempt in rows
    ]
