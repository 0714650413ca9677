"""The parts of `why` that explain limits, rates and pauses."""

from __future__ import annotations

import shlex
from collections.abc import Callable

from rota_protocol.jobs.limits import name_and_value
from rota_protocol.messages.model import Pause, State
from rota_supervisor.core.context import Context
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.limits.gates import JOB_GATE_PREFIX
from rota_supervisor.core.limits.pace import US
from rota_supervisor.core.limits.starts import Starts
from rota_supervisor.core.reports.place_in_line import Place
from rota_supervisor.store.run_records import RunRow


class WhyLimited:
    def __init__(
        self, context: Context, catalog: Catalog, starts: Starts, show_time: Callable[[float], str]
    ) -> None:
        self._context = context
        self._catalog = catalog
        self._pauses = starts.pauses
        self._gates = starts.gates
        self._show_time = show_time

    def paused(self, job: str, key: str | None = None) -> list[str]:
        return [self._pause(one) for one in (self._pauses.of_job(job), self._pauses.of_key(key)) if one]

    def _pause(self, pause: Pause) -> str:
        kind, _, name = str(pause).partition(" ")
        since = self._show_time(pause.since.timestamp())
        return f"{kind} {name!r} has been paused since {since}; `rota resume --{kind} {shlex.quote(name)}` ends that"

    def at_limit(self, run: RunRow) -> str:
        name, value = name_and_value(run.gate or "")
        title = f"limit {name!r}" + (f" for {value!r}" if value else "")
        gate, rule = self._gates.peek(run.gate or ""), self._catalog.limits.get(name)
        if rule is None or gate.rule is None:
            return f"{title} is gone, and its runs are leaving its line"
        place, now = Place.of(self._context, run), self._gates.now_us
        parts = [f"{title} allows {rule.allowance}"] if rule.allowance else []
        if gate.state.closed_until > now:
            parts.append(f"{'it' if parts else title} {self._throttled(run, gate.state.closed_until)}")
        turn = f"the run is {place}"
        wait_us = gate.rule.pace.wait_for(gate.state, now, place.ahead + gate.ready)
        if gate.ready + gate.running >= gate.rule.concurrency:
            holders = ", ".join(map(str, self._context.store.history.holders(gate.name)[:5]))
            soonest = f", and not before about {self._at(now + wait_us)}" if wait_us else ""
            turn += (
                f", and starts when a place comes free{soonest}; the runs that hold them include {holders}"
            )
        elif gate.ready and gate.rule.pace.earliest(gate.state) <= now and (first := self._let_in(gate.name)):
            turn += (
                f", behind run {first}, whose turn has come and which has not started; see `rota why {first}`"
            )
        else:
            turn += f", and starts {'at about' if place.is_exact else 'after'} {self._at(now + wait_us)}"
        return "; ".join([*(parts or [f"it waits at {title}"]), turn])

    def _let_in(self, gate: str) -> int | None:
        history = self._context.store.history
        holders = history.runs(history.holders(gate)).get().values()
        return min((run.id for run in holders if run.state is State.READY), default=None)

    def _throttled(self, run: RunRow, until_us: int) -> str:
        return f"is throttled until {self._at(until_us)}, or until `rota retry {run.id}`"

    def job_is_held(self, run: RunRow) -> str | None:
        """For a ready run."""
        job = run.job
        closed_until, now = self._context.store.jobs.state(job).closed_until, self._gates.now_us
        if closed_until and closed_until * US > now:
            return f"the job {self._throttled(run, round(closed_until * US))}"
        gate = self._gates.peek(JOB_GATE_PREFIX + job) if (rates := self._catalog.options(job).rate) else None
        if gate and gate.rule and (earliest := gate.rule.pace.earliest(gate.state)) > now:
            allowed = " and ".join(map(str, rates))
            return f"the job's rate is {allowed}; its next run starts at about {self._at(earliest)}"
        return None

    def _at(self, at_us: int) -> str:
        return self._show_time(self._context.now.wall + (at_us - self._gates.now_us) / US)
