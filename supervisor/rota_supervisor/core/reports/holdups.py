"""What holds work back: the longest lines at keys and at limits, and what is throttled.

No line's length is stored, as that would cost every keyed run a write. Where too many runs wait to count them all, a
sample of them says which lines are worth counting.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from rota_protocol.jobs import limits
from rota_protocol.messages import requests
from rota_protocol.messages.history import Holdups, KeyLine, LimitLine
from rota_protocol.messages.model import State
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.limits.pace import US, GateState
from rota_supervisor.core.limits.starts import Starts
from rota_supervisor.store import extensible
from rota_supervisor.store.report_records import LineRow
from rota_supervisor.store.run_records import KEY_GATE_PREFIX

COUNTED_WHOLE = 3000
_PROBES = 300
_JOBS_SAMPLED = 20
# The lines that are counted share this many runs, by how often the sample met each.
_COUNTED = 10_000
_LEAST_COUNTED = 100
_RECORDS_READ = 300
_PREFIXES = (KEY_GATE_PREFIX, limits.GATE_PREFIX)

_Counts = Mapping[str, Mapping[State, int]]


class HoldupReports:
    def __init__(self, context: Context, catalog: Catalog, starts: Starts) -> None:
        self._context = context
        self._catalog = catalog
        self._gates = starts.gates
        self._pauses = starts.pauses

    def describe(self, request: requests.GetHoldups) -> Holdups:
        store, limit = self._context.store, request.limit
        firsts = [store.reports.first_lines(prefix, limit, COUNTED_WHOLE) for prefix in _PREFIXES]
        records = store.reports.gate_records(self._gates.now, _RECORDS_READ)
        counts = store.history.counts_by_job().get()
        blocked = Counter({job: states.get(State.BLOCKED, 0) for job, states in counts.items()})
        has_counted_all = all(first.get()[1] for first in firsts)
        met = Counter[str]() if has_counted_all else self._sample(+blocked)
        closed = self._closed_gates(records.get()[0], limit)
        most = dict.fromkeys(closed, max(_LEAST_COUNTED, COUNTED_WHOLE // limit))
        for prefix, first in zip(_PREFIXES, firsts, strict=True):
            lengths, is_all = first.get()
            most |= (
                {gate: runs + 1 for gate, runs in lengths.items()}
                if is_all
                else _shares(prefix, lengths, met, limit)
            )
        asked = {gate: store.reports.line(gate, runs) for gate, runs in most.items()}
        states = store.limits.read([gate for gate in most if gate.startswith(limits.GATE_PREFIX)])
        jobs, has_read_all_jobs = self._throttled_jobs(counts)
        lines = {gate: line.get() for gate, line in asked.items()}
        at_limits = jobs + [
            self._limit_line(gate, lines[gate].waiting, most[gate], running, record)
            for gate, record, _, _, running, _ in states.get()
        ]
        at_limits.sort(key=lambda line: (line.throttled_until is None, -line.waiting))
        keys = [
            self._key_line(gate, line, most[gate])
            for gate, line in lines.items()
            if gate.startswith(KEY_GATE_PREFIX) and line.waiting
        ]
        return Holdups(
            now=self._context.now.wall,
            blocked=blocked.total(),
            keys=sorted(keys, key=lambda line: (-line.waiting, line.key))[:limit],
            limits=[line for line in at_limits if line.waiting or line.throttled_until][:limit],
            is_sample=not (has_counted_all and records.get()[1] and has_read_all_jobs),
        )

    def _sample(self, blocked: Counter[str]) -> Counter[str]:
        reports, jobs = self._context.store.reports, blocked.most_common(_JOBS_SAMPLED)
        total = sum(runs for _, runs in jobs)
        samples = [reports.sample_gates(job, 1 + _PROBES * runs // total) for job, runs in jobs]
        return Counter(gate for sample in samples for gate in sample.get())

    def _closed_gates(self, records: Mapping[str, bytes], limit: int) -> list[str]:
        until = {
            gate: at
            for gate, record in records.items()
            if gate.startswith(limits.GATE_PREFIX) and (at := self._closed_until(record))
        }
        return sorted(until, key=until.__getitem__, reverse=True)[:limit]

    def _closed_until(self, record: bytes | None) -> float | None:
        return self._if_to_come(extensible.decode(record, GateState).closed_until / US) if record else None

    def _if_to_come(self, at: float | None) -> float | None:
        """From the limits' clock to the wall's."""
        return self._context.now.wall + at - self._gates.now if at and at > self._gates.now else None

    def _throttled_jobs(self, counts: _Counts) -> tuple[list[LimitLine], bool]:
        """A throttled run stays ready, so only jobs with ready runs are read. Also says whether all those were."""
        jobs = self._context.store.jobs
        ready = +Counter({job: states.get(State.READY, 0) for job, states in counts.items()})
        names = [job for job, _ in ready.most_common(_RECORDS_READ)]
        if names:
            jobs.load(names).get()
        lines = [
            LimitLine(
                limit=None,
                value="",
                job=job,
                waiting=ready[job],
                has_more=False,
                running=counts[job].get(State.RUNNING, 0),
                concurrency=None,
                throttled_until=until,
            )
            for job in names
            if (until := self._if_to_come(jobs.state(job).closed_until))
        ]
        return lines, len(names) == len(ready)

    def _limit_line(
        self, gate: str, waiting: int, most: int, running: int, record: bytes | None
    ) -> LimitLine:
        name, value = limits.name_and_value(gate)
        rule = self._catalog.limits.get(name)
        return LimitLine(
            limit=name,
            value=value,
            job=None,
            waiting=waiting,
            has_more=waiting == most,
            running=running,
            concurrency=rule.concurrency if rule else None,
            throttled_until=self._closed_until(record),
        )

    def _key_line(self, gate: str, line: LineRow, most: int) -> KeyLine:
        key = gate.removeprefix(KEY_GATE_PREFIX)
        return KeyLine(
            key=key,
            waiting=line.waiting,
            has_more=line.waiting == most,
            is_paused=key in self._pauses.keys,
            holder=line.holder,
            job=line.job,
            state=State(line.state) if line.state else None,
            started=line.started if line.state == State.RUNNING else None,
        )


def _shares(prefix: str, seen: Mapping[str, int], met: Counter[str], limit: int) -> dict[str, int]:
    """The gates that may have the longest lines, each with how far to count. `seen` has the first few runs' gates."""
    likely = Counter({gate: times for gate, times in met.items() if gate.startswith(prefix)}).most_common(
        limit
    )
    total = sum(times for _, times in likely)
    most = {gate: max(_LEAST_COUNTED, runs + 1) for gate, runs in seen.items()}
    return most | {
        gate: max(most.get(gate, _LEAST_COUNTED), _COUNTED * times // total) for gate, times in likely
    }
