"""One turn, one transaction: take the events, apply them, commit once, and only then reply and dispatch.

A turn that fails loses nothing. Outcomes stay in the workers' journals and clients resend, so the core just
forgets what it believed and reads the store again, exactly as a new scheduler does.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from rota_protocol import requests
from rota_protocol.home import Home
from rota_protocol.model import NodeInfo, State
from rota_supervisor import messages
from rota_supervisor.core import status, watchdog
from rota_supervisor.core.admission import Admission
from rota_supervisor.core.catalog import Catalog
from rota_supervisor.core.context import Context
from rota_supervisor.core.crew import Crew, Worker
from rota_supervisor.core.deadlocks import Deadlocks
from rota_supervisor.core.desk import Desk
from rota_supervisor.core.dispatcher import Dispatcher
from rota_supervisor.core.drain import Drain, wind_up_reminders
from rota_supervisor.core.endings import Endings
from rota_supervisor.core.events import Asked, ClockStepped, Effect, Event, Hinted, Now, Rang
from rota_supervisor.core.harvest import Harvest
from rota_supervisor.core.intake import Intake
from rota_supervisor.core.job_requests import JobRequests
from rota_supervisor.core.lending import Lending
from rota_supervisor.core.neighbours import Neighbours
from rota_supervisor.core.outcomes import Outcomes
from rota_supervisor.core.pace import Pace
from rota_supervisor.core.pools import Pools
from rota_supervisor.core.pruning import SHORTAGE, Pruning
from rota_supervisor.core.recurrence import Recurrence
from rota_supervisor.core.rekeying import Rekeying
from rota_supervisor.core.run_requests import RunRequests
from rota_supervisor.core.transactions import Transactions
from rota_supervisor.core.waiters import Waiter, Waiters
from rota_supervisor.core.why import Why
from rota_supervisor.store.interface import Store
from rota_supervisor.store.records import Hint

_UPKEEP_EVERY_S = 1.0
_SCHEDULES_NAMED = 20


class Core:
    def __init__(
        self, store: Store, home: Home, setup: messages.Setup, now: Now, lead_s: float = 0.0
    ) -> None:
        self.context = context = Context(store, home, setup, now, lead_s)
        self._catalog = catalog = Catalog(context)
        self._crew = crew = Crew(context, catalog)
        self._admission = Admission(context, crew)
        self._pace = pace = Pace()
        self._waiters = waiters = Waiters(context)
        self._pruning = pruning = Pruning(context)
        harvest = Harvest(context, crew, pace, pruning)
        self._rekeying = Rekeying(context, catalog)
        lending = Lending(context, catalog, crew, waiters)
        self._dispatcher = dispatcher = Dispatcher(context, catalog, crew, pace, lending, self._rekeying)
        self._pools = Pools(context, catalog, crew, dispatcher, pace, lending)
        self._recurrence = recurrence = Recurrence(context, catalog, waiters)
        self._endings = endings = Endings(context, catalog, dispatcher, recurrence, waiters)
        self._outcomes = Outcomes(harvest, endings)
        self._neighbours = store.cluster and Neighbours(
            context, store.cluster, catalog, crew, dispatcher, endings, waiters
        )
        self._hints: set[Hint] = set()
        deadlocks = Deadlocks(context, catalog, crew, waiters)
        runs = RunRequests(context, crew, harvest, endings, deadlocks, recurrence)
        jobs = JobRequests(context, catalog, crew, recurrence, deadlocks, dispatcher)
        self._desk = Desk(
            context,
            waiters,
            {
                requests.Submit: Intake(context, catalog, pruning, runs.unstarted).submit,
                requests.GetRun: runs.get,
                requests.ListRuns: runs.page,
                requests.WaitRun: runs.wait,
                requests.GetOutput: runs.output,
                requests.GetAttempts: runs.attempts,
                requests.Cancel: runs.cancel,
                requests.CancelJob: runs.cancel_job,
                requests.RetryRun: runs.retry,
                requests.Reschedule: runs.reschedule,
                requests.ListJobs: jobs.describe,
                requests.AddJob: jobs.add,
                requests.RemoveJob: jobs.remove,
                requests.SetEnabled: jobs.set_enabled,
                requests.WaitJob: jobs.wait,
                requests.Trigger: jobs.trigger,
                requests.ScheduleGroup: jobs.schedule_group,
                requests.Why: Why(context, catalog, crew, jobs, waiters).explain,
                requests.ListSpans: lambda asked: store.history.spans(asked.since, asked.limit),
                requests.GetStatus: self._status,
                requests.GetStats: lambda _: status.stats(context, endings.tally),
            },
        )
        self._drain = Drain(context, crew, waiters)
        self._transactions = Transactions(
            context, crew, self._desk, self._note_commit, self._note_rollback, self._outcomes.isolate
        )
        self._must_resync = True
        # How far the wall clock has stepped since schedules were last realigned; None if they need not be.
        self._stepped_s: float | None = 0.0
        self._upkeep_at = 0.0

    def sleep_s(self, now: Now) -> float:
        """How long nothing needs doing. Whoever sleeps should cap it: the wall clock may step."""
        context = self.context
        sleep_s = context.timers.earliest() - now.mono
        if context.outage:
            return max(0.0, min(sleep_s, self._transactions.retry_at - now.mono))
        fires_jobs = context.is_loaded and not context.draining
        due = min(self._admission.wake_at(), context.jobs_due if fires_jobs else math.inf)
        return max(0.0, min(sleep_s, due - now.wall))

    def cares_for(self, hints: set[Hint]) -> bool:
        """Every run that ends anywhere makes a hint, and few are awaited."""
        return bool(hints if self._waiters.by_topic else hints - {Hint.ENDED})

    def turn(self, now: Now, events: Iterable[Event]) -> list[Effect]:
        context = self.context
        context.now, context.effects, context.reply_bytes = now, [], 0
        context.after_sending.clear()
        self._outcomes.begin_turn()
        asked = []
        for event in events:
            if isinstance(event, Asked):
                asked.append(event)
            else:
                self._observe(event)
        woken = self._wake()
        self._transactions.run(asked, lambda: self._apply(asked, woken))
        for worker in self._crew.to_check:
            watchdog.watch(context, worker)
        self._crew.to_check = dict.fromkeys(self._outcomes.unread)  # they come first in the next turn
        if self._outcomes.unread:
            context.timers.set("again", now.mono)
        if self._crew.has_changed and not self._must_resync:
            self._pools.resize()
        if context.draining:
            self._drain.follow(knows_claims=not self._must_resync)
        return context.effects

    def note_sent(self, mono: float) -> None:
        """The effects of the last turn have left."""
        for action in self.context.after_sending:
            action(mono)

    def close(self) -> None:
        for worker in self._crew.workers.values():
            if worker.journal:
                worker.journal.close()

    def _observe(self, event: Event) -> None:
        context, crew = self.context, self._crew
        if isinstance(event, Rang):
            if worker := crew.workers.get(event.worker):
                worker.silent_until = 0.0
                crew.to_check[worker] = None
        elif isinstance(event, messages.WorkerUp):
            crew.arrive(event)
        elif isinstance(event, messages.WorkerGone):
            crew.leave(event)
        elif isinstance(event, messages.Children):
            context.children, crew.has_changed = event, True
        elif isinstance(event, messages.Setup):
            context.setup, context.config = event, event.config
            self._pace.forget()
            crew.follow_setup()
            context.effects.append(messages.Serving(event.generation))
        elif isinstance(event, messages.Drain):
            self._drain.begin(event.force)
        elif isinstance(event, messages.Frozen):
            context.has_frozen_attempts = True
        elif isinstance(event, ClockStepped):
            self._stepped_s = (self._stepped_s or 0.0) + event.by_s
        elif isinstance(event, Hinted):
            self._hints |= event.hints
            if Hint.TAKEN_OVER in event.hints:
                self._must_resync = self._catalog.is_stale = True
        if self._neighbours and isinstance(event, messages.Setup | messages.Drain):
            self._neighbours.describe_self()

    def _wake(self) -> set[object]:
        woken: set[object] = set()
        for name in self.context.timers.pop_due(self.context.now.mono):
            if isinstance(name, Worker):
                self._crew.to_check[name] = None
            elif isinstance(name, Waiter):
                self._waiters.expire(name)
            else:
                woken.add(name)
        return woken

    def _apply(self, asked: list[Asked], woken: set[object]) -> None:
        context, now = self.context, self.context.now
        self._outcomes.begin_transaction()
        if (cluster := context.store.cluster) and cluster.catalog_has_changed:
            self._catalog.is_stale = True
        if context.has_frozen_attempts and cluster and now.mono < (lease := cluster.lease).stop_at:
            # Reading the claims under a fresh lease kills what was taken over, and nothing more can be until it ends.
            self._must_resync = True
            context.staged.append(messages.Thaw(lease))
            context.after_commit.append(lambda: setattr(context, "has_frozen_attempts", False))
        if self._catalog.is_stale or self._must_resync:
            self._resync()
        if self._hints and self._neighbours:
            self._neighbours.follow(self._hints)
            context.after_commit.append(self._hints.clear)
        if self._stepped_s is not None and context.is_loaded:
            self._recurrence.realign(self._stepped_s)
            context.after_commit.append(lambda: setattr(self, "_stepped_s", None))
        if self._crew.to_check:
            self._outcomes.store(self._crew.to_check)
            wind_up_reminders(context, self._catalog, self._crew.to_check)
        for one in asked:
            self._transactions.serving = one
            self._desk.serve(one)
            if self._catalog.is_stale:
                self._resync()
        self._transactions.serving = None
        if context.jobs_due <= now.wall and context.is_loaded and not context.draining:
            self._recurrence.fire_due()
        self._rekeying.advance()
        self._admission.admit()
        self._dispatcher.dispatch()
        self._pools.measure_demand("pools" in woken)
        if now.mono >= self._upkeep_at or "prune" in woken:
            self._keep_up()

    def _resync(self) -> None:
        context = self.context
        if self._catalog.is_stale:
            changed, cluster = self._catalog.sync(), context.store.cluster
            # A job whose nodes are only down keeps its schedule's times, as it does on one machine.
            changed = sorted(set(changed).difference(cluster.parked if cluster else ()))
            context.store.jobs.load(changed, lock=True)
            counts = context.store.history.counts_by_job() if changed else {}
            for name in changed:
                self._recurrence.follow(name)
                if name in self._catalog.present and State.BLOCKED in counts.get(name, ()):
                    context.store.queue.step_in(name)
            if self._neighbours:
                context.jobs_due = -math.inf
                self._neighbours.check_peers()
        if self._must_resync:
            self._must_resync = False
            self._crew.resync()
            context.runs_due = context.jobs_due = -math.inf
        self._rekeying.resync()
        self._dispatcher.resync()

    def _keep_up(self) -> None:
        context = self.context
        self._upkeep_at = context.now.mono + _UPKEEP_EVERY_S
        self._crew.has_changed = True
        context.store.tidy(context.now.wall)
        if self._pruning.prune():
            context.timers.set("prune", context.now.mono)

    def _note_commit(self) -> None:
        self._catalog.is_uncommitted = False
        self._drain.note_commit()
        if self._catalog.is_stale:
            self.context.timers.set("again", self.context.now.mono)

    def _note_rollback(self) -> None:
        self._must_resync = True
        self._catalog.former_keys.clear()
        self._catalog.is_stale |= self._catalog.is_uncommitted

    def _status(self, _: requests.GetStatus) -> NodeInfo:
        store = self.context.store
        nodes = store.cluster.peers() if store.cluster else []
        info = status.node_info(self.context, self._crew, store.history.counts(), nodes)
        refused = self._catalog.refused_schedules()
        info.problems.extend(refused[:_SCHEDULES_NAMED])
        if others := len(refused[_SCHEDULES_NAMED:]):
            info.problems.append(f"nor do {others:,} more jobs; `rota jobs` shows which")
        if self._pruning.is_short_of_room:
            info.notes.append(SHORTAGE)
        return info
