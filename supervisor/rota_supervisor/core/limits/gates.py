"""Letting runs through the gates of limits.

Each value of a limit is a gate. Its runs wait in its line, and it lets in only as many as could start at once, so the
rest cost nothing. A run holds the gate while it is ready or running. The rate is charged later, in `starts`.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

import msgspec
from msgspec import Struct

from rota_protocol.jobs import limits
from rota_supervisor.core.context import Context
from rota_supervisor.core.deadlines import NextDue
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.limits import pauses
from rota_supervisor.core.limits.pace import US, GateState, Pace
from rota_supervisor.core.limits.routing import Routing
from rota_supervisor.core.limits.timing import Timing, Window
from rota_supervisor.store import extensible
from rota_supervisor.store.changes import ChangeSet
from rota_supervisor.store.job_records import LimitsRecord
from rota_supervisor.store.later import Later
from rota_supervisor.store.run_records import KEY_GATE_PREFIX, GateRecord, GateRow

# When to try again while another node has the gates.
CONTENDED_S = 0.003
# A job's own rate has a gate of this and its name, at which no run ever waits.
JOB_GATE_PREFIX = "job:"

# It is stored as the state of a job of this reserved name.
_RECORD = "rota.limits"
_GATES_PER_TURN = 2000
_RUNS_PER_TURN = 4000
_LINES_SORTED_PER_TURN = 100
# Those that a gate has let in are ahead of other values' runs, so there are never more than this.
_MOST_READY = 512
# A wakeup is taken this early, so that no rounding of its time can put it off.
_EARLY_US = 1
_NO_WINDOW = Window(0, 0, 0)


@dataclass(slots=True)
class Rule:
    pace: Pace
    concurrency: float = math.inf
    # Whether any job that names the limit can start. If none can, its runs stay where they are.
    is_in_use: bool = True
    # As of the turn in which one of its gates was last read.
    window: Window = _NO_WINDOW


class Gate(Struct, gc=False):
    """It lasts for one turn. `rule` is None for a pause's gate, and for that of a limit which is gone."""

    name: str
    rule: Rule | None
    state: GateState
    # The state's bytes in the store, and when they may be deleted.
    stored: tuple[bytes | None, float | None]
    ready: int
    running: int
    has_line: bool


class Gates:
    def __init__(self, context: Context, catalog: Catalog, routing: Routing, timing: Timing) -> None:
        self._context = context
        self._catalog = catalog
        self._routing = routing
        self._timing = timing
        self.rules: dict[str, Rule] = {}
        self._job_rules: dict[str, Rule] = {}
        self._stepped_s = 0.0
        # Read only once: a commit whose answer was lost may have stored a step that is then applied again.
        self._committed_steps_s: float | None = None
        # The first wakeup, on the limits' clock.
        self._due = NextDue()
        self.begin_transaction()

    def begin_transaction(self) -> None:
        self._loaded: dict[str, Gate] = {}
        self._has_lock: bool | None = None

    @property
    def now(self) -> float:
        """The limits' clock, which no step of the wall clock moves."""
        return self._context.now.wall - self._stepped_s

    @property
    def now_us(self) -> int:
        return round(self.now * US)

    def wake_at(self) -> float | None:
        return None if self._due.at is None else self._due.at + self._stepped_s

    def look(self) -> None:
        """For when the store may have wakeups that this scheduler has not heard of."""
        if self.rules:
            self._due.set_by(self.now)
        else:  # wakeups are rare then, so looking for one must cost no round trip of its own
            self._context.when_read(self._context.store.limits.take_wakeups(self.now, 0), self._note_next)

    def _note_next(self, found: tuple[list[str], float | None]) -> None:
        self._due.set_by(found[1])

    def resync(self) -> None:
        catalog, store, is_exact = self._catalog, self._context.store, self._timing.is_exact
        record = store.jobs.state(_RECORD).limits or LimitsRecord()
        if self._committed_steps_s is None:
            self._stepped_s = self._committed_steps_s = record.stepped_s
        limited = sorted(
            (name, spec.limit_template or "", spec.layer.get("rate"), self._routing.can_start(name))
            for name, spec in catalog.known.items()
            if spec.limit_template or spec.layer.get("rate")
        )
        in_use = {catalog.known[name].options.limit for name, *_, can_start in limited if can_start}
        self.rules = {
            name: Rule(Pace(one.rate, one.burst, is_exact), one.concurrency or math.inf, name in in_use)
            for name, one in catalog.limits.items()
        }
        self._job_rules = {
            name: Rule(Pace(catalog.known[name].options.rate, 1, is_exact))
            for name, _, rate, _ in limited
            if rate
        }
        self.look()
        described = msgspec.msgpack.encode([catalog.limits, limited], order="sorted")
        digest = hashlib.sha256(described).digest() if catalog.limits or limited else b""
        if self._context.is_loaded and digest != record.digest:
            self._lock(wait=True).get()
            store.limits.wake_all(self.now)
            self._due.set_by(self.now)
            self._save(digest=digest)

    def realign(self, stepped_s: float) -> None:
        if stepped_s or self._stepped_s != self._committed_steps_s:
            self._stepped_s = (self._committed_steps_s or 0.0) + stepped_s
            self._save(stepped_s=self._stepped_s)
            self._context.after_commit.append(lambda: setattr(self, "_committed_steps_s", self._stepped_s))

    def _save(self, **fields: object) -> None:
        jobs = self._context.store.jobs
        state = jobs.state(_RECORD, lock=True)
        state.limits = msgspec.structs.replace(state.limits or LimitsRecord(), **fields)
        jobs.save_state(_RECORD, state)

    def _rule_of(self, gate: str) -> Rule | None:
        if gate.startswith(limits.GATE_PREFIX):
            return self.rules.get(gate.split(":", 2)[1])
        return (
            self._job_rules.get(gate.removeprefix(JOB_GATE_PREFIX))
            if gate.startswith(JOB_GATE_PREFIX)
            else None
        )

    def peek(self, name: str) -> Gate:
        """For a report, which changes nothing and so needs no lock."""
        return self._take_in(self._context.store.limits.read([name]).get(), {})[0]

    def load(self, names: Collection[str], wait: bool = False) -> dict[str, Gate] | None:
        """At least those gates, to be changed in place. None if another node has the gates, unless it may `wait`."""
        missing = [name for name in names if name not in self._loaded]
        return self._loaded if not missing or self._read(missing, wait=wait) is not None else None

    def _read(
        self, names: Collection[str], if_lined: Collection[str] = (), wait: bool = False
    ) -> list[Gate] | None:
        has_lock = self._lock(wait)
        if has_lock.is_ready and not has_lock.get():
            return None
        rows = self._context.store.limits.read(names, if_lined)
        return self._take_in(rows.get(), self._loaded) if has_lock.get() else None

    def _take_in(self, rows: list[GateRow], loaded: dict[str, Gate]) -> list[Gate]:
        """A gate that the turn has read before keeps its state, and gets new counts."""
        now, gates, timed = self.now_us, [], None
        for name, stored, forget_at, ready, running, has_line in rows:
            if gate := loaded.get(name):
                gate.ready, gate.running, gate.has_line = ready, running, has_line
            else:
                state = extensible.decode(stored, GateState) if stored else GateState()
                # A due wakeup may have been taken, and the next node to look may have a clock that is behind.
                if state.wake_at <= now + 2 * _EARLY_US:
                    state.wake_at = 0
                if rule := self._rule_of(name):
                    rule.pace.update(state, now)
                    if rule is not timed:
                        timed, rule.window = rule, self._timing.window(rule.pace, now)
                gate = loaded[name] = Gate(name, rule, state, (stored, forget_at), ready, running, has_line)
            gates.append(gate)
        return gates

    def _lock(self, wait: bool) -> Later[bool]:
        if self._has_lock or (self._has_lock is False and not wait):
            return Later.of(self._has_lock)

        def note(has_lock: bool) -> bool:
            self._has_lock = has_lock
            return has_lock

        return self._context.store.limits.lock(wait).then(note)

    def open(self) -> None:
        """Looks at the gates that this turn has touched, and at those whose wakeups are due."""
        store = self._context.store
        touched, released = self._touched()
        if not self._context.is_loaded:
            return
        if self._due.is_reached(self.now + _EARLY_US / US):
            self._take_wakeups()
        if not (touched or released):
            return
        names = list(islice(touched, _GATES_PER_TURN))
        if (gates := self._read(names, [name for name in released if name not in touched])) is None:
            return
        released.clear()
        for name in names:
            del touched[name]
        most = max(1, _RUNS_PER_TURN // max(1, len(gates)))
        misplaced = [gate.name for gate in gates if not gate.rule and self._must_empty(gate)]
        if rooms := {gate.name: min(room, most) for gate in gates if (room := _room(gate))}:
            runs, lined = store.limits.let_in(rooms)
            store.summary.changes += bool(runs)
            for name in rooms:
                self._loaded[name].has_line = name in lined
            limit_of = {job: self._startable_limit(job) for job in {job for _, job in runs}}
            for name, job in runs:
                gate = self._loaded[name]
                gate.ready += 1
                if gate.rule is not limit_of[job]:
                    misplaced.append(name)
        for name in sorted(set(misplaced))[:_LINES_SORTED_PER_TURN]:
            if self._routing.sort_line(name) > _RUNS_PER_TURN // _LINES_SORTED_PER_TURN:
                break
        touched.update(dict.fromkeys(misplaced))

    def _startable_limit(self, job: str) -> Rule | None:
        return (
            self.rules.get(self._catalog.options(job).limit or "") if self._routing.can_start(job) else None
        )

    def _touched(self) -> tuple[dict[str, None], dict[str, None]]:
        summary = self._context.store.summary
        if (
            summary.released
            and self._catalog.limits
            and not any(one.concurrency for one in self._catalog.limits.values())
        ):
            summary.released.clear()  # a run that ends makes room only where there is a `concurrency`
        if summary.has_wakeups:
            summary.has_wakeups = False
            self._due.set_by(self.now)
        return summary.touched, summary.released

    def _take_wakeups(self) -> None:
        store, now = self._context.store, self.now + _EARLY_US / US
        names, self._due.at = store.limits.take_wakeups(now, _GATES_PER_TURN).get()
        if not names and self._due.is_reached(now):
            self._due.at = now + CONTENDED_S
        if keys := [name for name in names if name.startswith(KEY_GATE_PREFIX)]:
            store.queue.apply(ChangeSet(gates_to_open=keys))
        store.summary.touched.update((name, None) for name in names if not name.startswith(KEY_GATE_PREFIX))

    def _must_empty(self, gate: Gate) -> bool:
        is_paused = gate.name.startswith(pauses.GATE_PREFIX) and self._routing.is_still_paused(gate.name)
        return gate.has_line and not is_paused

    def finish(self) -> None:
        """Stores what the turn has changed, and a wakeup for all that it has not got to."""
        touched, released = self._touched()
        if not (touched or released or self._loaded):
            return
        now = self.now_us
        records: list[GateRecord] = []
        wakeups = [(now, name) for name in touched | released]
        for name, gate in self._loaded.items():
            state, forget_at = gate.state, None
            if not gate.has_line:
                matters_until = gate.rule.pace.matters_until(state) if gate.rule else state.closed_until
                if matters_until <= now and gate.stored[0] is None:
                    continue
                forget_at = matters_until / US
            elif name not in touched and (at := _opens_at(gate, now)) and not 0 < state.wake_at <= at:
                wakeups.append((at, name))
                state.wake_at = at
            if ((encoded := extensible.encode(state)), forget_at) != gate.stored:
                records.append((name, encoded, forget_at))
        if records or wakeups:
            self._context.store.limits.write(records, [(at / US, name) for at, name in wakeups])
        if wakeups:
            self._due.set_by(max(min(wakeups)[0] / US, self.now + CONTENDED_S * (self._has_lock is False)))
        touched.clear()
        released.clear()

    def tidy(self) -> None:
        self._context.store.limits.forget(self.now)

    def note_commit(self) -> None:
        """Some wakeups are known to have been stored only now."""
        self._touched()


def _room(gate: Gate) -> int:
    rule = gate.rule
    if not (gate.has_line and rule and rule.is_in_use) or rule.pace.earliest(gate.state) > rule.window.due:
        return 0
    starts = rule.pace.room(gate.state, rule.window.soonest, rule.window.latest)
    return int(max(0, min(starts, _MOST_READY, rule.concurrency - gate.running) - gate.ready))


def _opens_at(gate: Gate, now: int) -> int | None:
    """For one that has a line. None if only a holder can make room, by starting or by leaving."""
    rule = gate.rule
    if _room(gate):
        return now
    if not (rule and rule.is_in_use) or gate.ready or gate.running >= rule.concurrency:
        return None
    return rule.pace.earliest(gate.state) - (rule.window.due - now)
