"""One turn, one transaction: take the events, apply them, commit once, and only then reply and dispatch.

A turn that fails loses nothing. Outcomes stay in the workers' journals and clients resend, so the core just
forgets what it believed and reads the store again, exactly as a new scheduler does.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from rota_protocol.messages.model import State
from rota_supervisor import messages
from rota_supervisor.core.cluster import OtherNodes
from rota_supervisor.core.context import Context
from rota_supervisor.core.deadlines import Deadline
from rota_supervisor.core.dispatch.batch_size import BatchSizes
from rota_supervisor.core.dispatch.dispatcher import Dispatcher
from rota_supervisor.core.dispatch.extra_workers import ExtraWorkers
from rota_supervisor.core.drain import Drain, wind_up_reminders
from rota_supervisor.core.events import Asked, ClockStepped, Effect, Event, Hinted, Now, WorkerNotified
from rota_supervisor.core.jobs import node_starts
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.jobs.overdue import OverdueChecks
from rota_supervisor.core.jobs.recurrence import Recurrence
from rota_supervisor.core.limits.pauses import Pauses
from rota_supervisor.core.limits.starts import Starts
from rota_supervisor.core.requests.change_runs import RunChanges
from rota_supervisor.core.requests.handlers import make_router
from rota_supervisor.core.requests.recall import Recall
from rota_supervisor.core.requests.waiters import Waiter, Waiters
from rota_supervisor.core.runs import absent_jobs, expiry
from rota_supervisor.core.runs.completion import Completion
from rota_supervisor.core.runs.due import DueRuns
from rota_supervisor.core.runs.key_changes import KeyChanges
from rota_supervisor.core.runs.new_runs import RunWriter
from rota_supervisor.core.runs.pruning import Pruning
from rota_supervisor.core.selections.bulk_changes import BulkChanges
from rota_supervisor.core.selections.search import Search
from rota_supervisor.core.transactions import Transactions
from rota_supervisor.core.work_files import WorkFiles
from rota_supervisor.core.workers import stopping
from rota_supervisor.core.workers.autoscaler import Autoscaler
from rota_supervisor.core.workers.journal_reader import JournalReader
from rota_supervisor.core.workers.outcomes import Outcomes
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.core.workers.worker import Worker
from rota_supervisor.core.workflows.cascades import Cascades
from rota_supervisor.core.workflows.wakes import Wakes
from rota_supervisor.store.cluster import Hint
from rota_supervisor.store.interface import Store

_UPKEEP_EVERY_S = 1.0


class Core:
    def __init__(
        self, store: Store, files: WorkFiles, setup: messages.Setup, now: Now, lead_s: float = 0.0
    ) -> None:
        self.context = context = Context(store, files, setup, now, lead_s)
        self._catalog = catalog = Catalog(context)
        self._registry = registry = Registry(context, catalog)
        self._due_runs = DueRuns(context, registry)
        self._batch_sizes = batch_sizes = BatchSizes()
        self._waiters = waiters = Waiters(context)
        self._pruning = pruning = Pruning(context)
        journals = JournalReader(context, registry, batch_sizes, pruning)
        self._key_changes = KeyChanges(context, catalog)
        extra_workers = ExtraWorkers(context, catalog, registry, waiters)
        self._pauses = Pauses(context, catalog, registry)
        starts = Starts(context, catalog, registry, batch_sizes, self._pauses)
        self._gates = starts.gates
        self._dispatcher = dispatcher = Dispatcher(
            context, catalog, registry, batch_sizes, extra_workers, self._key_changes, starts
        )
        self._autoscaler = Autoscaler(context, catalog, registry, dispatcher, batch_sizes, extra_workers)
        writer = RunWriter(context)
        self._overdue = overdue = OverdueChecks(context, catalog, writer)
        self._recurrence = recurrence = Recurrence(context, catalog, waiters, writer, overdue)
        self._wakes = wakes = Wakes(context)
        self._completion = completion = Completion(
            context, catalog, dispatcher, recurrence, waiters, writer, wakes, overdue
        )
        self._outcomes = Outcomes(registry, journals, completion)
        self._other_nodes = store.cluster and OtherNodes(
            context, store.cluster, catalog, registry, dispatcher, completion, waiters
        )
        self._hints: set[Hint] = set()
        recall = Recall(context, registry, journals, completion)
        changes = RunChanges(context, catalog, registry, recall, completion, recurrence, starts, wakes)
        self._cascades = Cascades(context, changes, wakes)
        self._search = search = Search(context, catalog)
        self._bulk_changes = bulk_changes = BulkChanges(context, search, changes, waiters)
        self._router = make_router(
            context, catalog, registry, waiters, pruning, recall, writer, dispatcher, recurrence, completion,
            changes, search, bulk_changes, wakes,
        )  # fmt: skip
        self._drain = Drain(context, registry, waiters)
        self._transactions = Transactions(
            context, registry, self._router, self._note_commit, self._note_rollback, self._outcomes.isolate
        )
        self._must_resync = True
        # How far the wall clock has stepped since schedules were last realigned; None if they need not be.
        self._stepped_s: float | None = 0.0
        self._upkeep_at = 0.0
        self._has_fired_for_start = False

    def sleep_s(self, now: Now) -> float:
        """How long nothing needs doing. Whoever sleeps should cap it: the wall clock may step."""
        context = self.context
        monotonic = [context.deadlines.earliest()]
        wall: list[float | None] = []
        if context.outage:
            monotonic.append(self._transactions.retry_at)
        else:
            wall += self._due_runs.wake_at(), context.expiry_due.at
            if context.is_loaded:
                wall += self._gates.wake_at(), self._overdue.wake_at()
            if context.is_loaded and not context.draining:
                wall.append(context.jobs_due.at)
        waits_s = [at - now.mono for at in monotonic if at is not None]
        waits_s += [at - now.wall for at in wall if at is not None]
        return max(0.0, min(waits_s, default=math.inf))

    def is_idle(self, now: Now) -> bool:
        """Whether nothing is due, and the last runs that were to start all found workers."""
        return not self._dispatcher.starved and self.sleep_s(now) > 0

    def cares_for(self, hints: set[Hint]) -> bool:
        """Whether they are worth a turn. That a run has ended elsewhere matters only if a client waits."""
        return bool(hints if self._waiters.by_topic else hints - {Hint.ENDED})

    def turn(self, now: Now, events: Iterable[Event], starts_runs: bool = True) -> list[Effect]:
        """A caller that turns off `starts_runs` must soon take a turn with it on."""
        context = self.context
        context.now = now
        context.effects = []
        context.reply_bytes = 0
        context.after_sending.clear()
        self._outcomes.begin_turn()
        self._search.begin_turn()
        asked = []
        for event in events:
            if not isinstance(event, Asked):
                self._observe(event)
            elif not self._waiters.renew(event):
                asked.append(event)
        woken = self._wake()
        self._transactions.run(asked, lambda: self._apply(asked, woken, starts_runs))
        for worker in self._registry.to_check:
            stopping.watch(context, self._registry, worker)
        self._registry.end_checks(self._outcomes.unread)
        if self._outcomes.unread:
            context.turn_again()
        if self._registry.pools_need_sizing and not self._must_resync:
            self._autoscaler.resize()
        if context.draining:
            self._drain.follow(knows_claims=not self._must_resync)
        return context.effects

    def note_sent(self, mono: float) -> None:
        """The effects of the last turn have left."""
        for action in self.context.after_sending:
            action(mono)

    def close(self) -> None:
        self._registry.close()

    def _observe(self, event: Event) -> None:
        context, registry = self.context, self._registry
        if isinstance(event, WorkerNotified):
            registry.note_notified(event.worker)
        elif isinstance(event, messages.WorkerUp):
            registry.arrive(event)
        elif isinstance(event, messages.WorkerGone):
            registry.leave(event)
        elif isinstance(event, messages.Children):
            context.children = event
            registry.pools_need_sizing = True
        elif isinstance(event, messages.Setup):
            context.setup = event
            context.config = event.config
            self._batch_sizes.forget()
            registry.follow_setup()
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
        if self._other_nodes and isinstance(event, messages.Setup | messages.Drain):
            self._other_nodes.describe_self()

    def _wake(self) -> set[Deadline]:
        woken = set()
        for name in self.context.deadlines.pop_due(self.context.now.mono):
            if isinstance(name, Worker):
                self._registry.check(name)
            elif isinstance(name, Waiter):
                self._waiters.expire(name)
            elif isinstance(name, Deadline):
                woken.add(name)
        return woken

    def _apply(self, asked: list[Asked], woken: set[Deadline], starts_runs: bool) -> None:
        context, now = self.context, self.context.now
        self._outcomes.begin_transaction()
        self._gates.begin_transaction()
        self._wakes.begin_transaction()
        if (cluster := context.store.cluster) and cluster.catalog_has_changed:
            self._catalog.is_stale = True
        if context.has_frozen_attempts and cluster and now.mono < (lease := cluster.lease).stop_at:
            # A resync kills the attempts that another node took over. No more can be taken over while this lease lasts.
            self._must_resync = True
            context.staged.append(messages.Thaw(lease))
            context.after_commit.append(lambda: setattr(context, "has_frozen_attempts", False))
        if self._catalog.is_stale or self._must_resync:
            self._resync()
        if self._hints and self._other_nodes:
            self._other_nodes.follow(self._hints)
            self._bulk_changes.follow_hints(self._hints)
            if Hint.POLL in self._hints:
                self._cascades.look()
            context.after_commit.append(self._hints.clear)
        if self._stepped_s is not None and context.is_loaded:
            self._recurrence.realign(self._stepped_s)
            self._gates.realign(self._stepped_s)
            self._overdue.resync()
            context.look_for_due()
            context.after_commit.append(lambda: setattr(self, "_stepped_s", None))
        if self._registry.to_check:
            self._outcomes.store(self._registry.to_check)
            wind_up_reminders(context, self._catalog, self._registry.to_check)
        if not self._has_fired_for_start and context.is_loaded and not context.draining:
            self._fire_for_start()
        # Where answers come later, admitting after the requests have read their runs would make them read again.
        if admits_first := context.store.gathers:
            self._due_runs.admit()
        if asked:
            self._transactions.serve(asked, self._resync_if_stale)
        if context.jobs_due.is_reached(now.wall) and context.is_loaded and not context.draining:
            self._recurrence.fire_due()
        if context.is_loaded:
            self._overdue.advance()
        self._key_changes.advance()
        self._bulk_changes.advance()
        if not admits_first:
            self._due_runs.admit()
        if now.mono >= self._upkeep_at or Deadline.PRUNE in woken:
            self._keep_up()
        expiry.expire_due(context, self._completion)
        self._cascades.advance()
        self._gates.open()
        if starts_runs:
            self._dispatcher.dispatch()
            context.after_commit.append(self._dispatcher.note_commit)
        context.finish_reads()
        self._wakes.finish()
        self._cascades.finish()
        self._gates.finish()
        self._router.save_receipts()
        self._autoscaler.measure_demand(Deadline.MEASURE_DEMAND in woken)

    def _fire_for_start(self) -> None:
        node_starts.fire_once(self.context, self._catalog, self._recurrence)
        self.context.after_commit.append(lambda: setattr(self, "_has_fired_for_start", True))

    def _resync_if_stale(self) -> None:
        if self._catalog.is_stale:
            self._resync()

    def _resync(self) -> None:
        context = self.context
        context.finish_reads()
        if self._catalog.is_stale:
            changed = self._catalog.sync()
            cluster = context.store.cluster
            # A job whose nodes are only down keeps its schedule's times, as it does on one machine.
            changed = sorted(set(changed).difference(cluster.jobs_of_gone_nodes if cluster else ()))
            context.store.jobs.load(changed, lock=True)
            counts = context.store.history.counts_by_job(changed).get() if changed else {}
            for name in changed:
                self._recurrence.follow(name)
                if name in self._catalog.present and State.BLOCKED in counts.get(name, ()):
                    absent_jobs.unblock_runs(context, name)
            if self._other_nodes:
                context.jobs_due.set_by(context.now.wall)
                self._other_nodes.check_peers()
        if self._must_resync:
            self._must_resync = False
            self._registry.resync()
            context.look_for_due()
            context.expiry_due.set_by(context.now.wall)
        self._bulk_changes.look()
        self._cascades.look()
        self._pauses.resync()
        self._gates.resync()
        self._key_changes.resync()
        self._overdue.resync()
        self._dispatcher.resync()

    def _keep_up(self) -> None:
        context = self.context
        self._upkeep_at = context.now.mono + _UPKEEP_EVERY_S
        self._registry.pools_need_sizing = True
        self._batch_sizes.expire(context.now.mono)
        context.store.tidy(context.now.wall)
        self._gates.tidy()
        self._pruning.prune()

    def _note_commit(self) -> None:
        self._catalog.is_uncommitted = False
        self._drain.note_commit()
        self._due_runs.note_new_timers()
        self._gates.note_commit()
        expiry.note_new(self.context)
        if self._catalog.is_stale:
            self.context.turn_again()

    def _note_rollback(self) -> None:
        self._must_resync = True
        self._waiters.note_rollback()
        self._search.begin_turn()
        self._catalog.former_keys.clear()
        self._catalog.is_stale |= self._catalog.is_uncommitted
