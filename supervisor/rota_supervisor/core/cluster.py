"""Keeping up with the other nodes of a shared store: what they added, ended and cancelled, and their deaths."""

from __future__ import annotations

import logging
from collections import Counter

from rota_protocol.messages.model import PeerInfo, State, Status
from rota_protocol.values import codec, times
from rota_protocol.values.text import counted
from rota_supervisor.core.context import Context, log
from rota_supervisor.core.dispatch.dispatcher import Dispatcher
from rota_supervisor.core.jobs.catalog import Catalog
from rota_supervisor.core.requests.waiters import Waiters
from rota_supervisor.core.runs import retry_policy
from rota_supervisor.core.runs.completion import Completion
from rota_supervisor.core.runs.transitions import Settlement
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.store.cluster import Cluster, Hint
from rota_supervisor.store.run_records import Claim, Rank

# Looking for what other nodes did costs by the ready jobs or the waiters. Past this many, a pause follows that is
# long enough to keep it to a small share of the node's time, and the next poll stands in for the hints that it misses.
_FEW = 200
_PAUSE_EACH_S = 0.0001
_READ_ALL = 20


class OtherNodes:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        catalog: Catalog,
        registry: Registry,
        dispatcher: Dispatcher,
        completion: Completion,
        waiters: Waiters,
    ) -> None:
        self._context = context
        self._cluster = cluster
        self._catalog = catalog
        self._registry = registry
        self._dispatcher = dispatcher
        self._completion = completion
        self._waiters = waiters
        self._problems_logged: list[str] = []
        self._look_for_ready_at = 0.0
        self._look_for_ended_at = 0.0

    def describe_self(self) -> None:
        status = Status.TERMINATING if self._context.draining else Status.ACTIVE
        self._cluster.describe_self(status, str(times.zone(self._context.config.timezone)))

    def follow(self, hints: set[Hint]) -> None:
        context = self._context
        is_poll = Hint.POLL in hints
        if is_poll and context.is_loaded:
            context.when_read(self._cluster.take_over(), self._take_over, changes_runs=True)
        if is_poll or Hint.WORK in hints:
            context.look_for_due()
            self._look_for_ready()
        gates = self._dispatcher.starts.gates
        if is_poll or Hint.WAKEUPS in hints or (gates.rules and Hint.WORK in hints):
            gates.look()
        if is_poll:
            context.expiry_due.set_by(context.now.wall)
        if Hint.THROTTLED in hints:
            self._registry.revoke_unstarted()
        if is_poll or Hint.CANCEL in hints:
            self._learn_of_cancels()
        if is_poll or Hint.ENDED in hints:
            self._answer_waiters()

    def check_peers(self) -> None:
        problems = problems_among(self._cluster.peers())
        for problem in problems:
            if problem not in self._problems_logged:
                log.warning("%s", problem)
        self._problems_logged = problems

    def _look_for_ready(self) -> None:
        context = self._context
        if context.now.mono >= self._look_for_ready_at:
            context.when_read(context.store.queue.heads(), self._note_heads)

    def _note_heads(self, heads: dict[str, Rank]) -> None:
        self._dispatcher.offer(heads)
        self._look_for_ready_at = self._context.now.mono + _pause_s(len(heads))

    def _take_over(self, abandoned: dict[str, list[tuple[Claim, float]]]) -> None:
        context, now = self._context, self._context.now.wall
        for node, claims in abandoned.items():
            self._catalog.is_stale = True
            settlements = []
            for claim, started in claims:
                settlement = Settlement(claim, State.FAILED, started, now)
                options = self._catalog.options(claim.job)
                if claim.cancelling:
                    settlements.append(retry_policy.cancelled(settlement))
                else:
                    settlements.append(
                        retry_policy.lost(
                            settlement, options, f"its node, {node}, stopped renewing its lease"
                        )
                    )
            self._completion.settle(settlements)
            if claims:
                taken = counted(len(claims), "run")
                context.report(logging.WARNING, "node %s is gone; took over %s", node, taken)

    def _learn_of_cancels(self) -> None:
        if any(worker.claims for worker in self._registry.workers):
            self._context.when_read(self._cluster.cancelled(), self._note_cancelled)

    def _note_cancelled(self, run_ids: list[int]) -> None:
        if not run_ids:
            return
        claims = (claim for worker in self._registry.workers for claim in worker.claims.values())
        known = {claim.id for claim in claims if claim.cancelling}
        for worker in self._registry.note_cancelled(set(run_ids) - known).values():
            self._context.deadlines.set(worker, self._registry.recall_by(worker, self._context.now.mono))

    def _answer_waiters(self) -> None:
        context, topics = self._context, self._waiters.by_topic
        if context.now.mono < self._look_for_ended_at:
            return
        self._look_for_ended_at = context.now.mono + _pause_s(len(topics))
        if run_ids := [topic for topic in topics if isinstance(topic, int)]:
            # Among a few it costs less to read them all than to ask first which have ended.
            if len(run_ids) <= _READ_ALL:
                self._completion.announce(run_ids)
            else:
                context.when_read(self._cluster.ended(run_ids), self._completion.announce)
        if occurrences := [topic for topic in topics if isinstance(topic, tuple)]:
            loaded = context.store.jobs.load([job for job, _ in occurrences])
            context.when_read(loaded, lambda _: self._answer_for_occurrences(occurrences))

    def _answer_for_occurrences(self, occurrences: list[tuple[str, int]]) -> None:
        for job, number in occurrences:
            if all(one.number != number for one in self._context.store.jobs.state(job).occurrences):
                self._waiters.answer((job, number), codec.NIL)


def _pause_s(how_many: int) -> float:
    return how_many * _PAUSE_EACH_S if how_many > _FEW else 0.0


def problems_among(peers: list[PeerInfo]) -> list[str]:
    living = [peer for peer in peers if peer.status is not Status.INACTIVE]
    problems = [
        f"{nodes} nodes are named {name}, and share their one-off programs; if one's home is a copy, "
        "stop it and delete the file `node` there"
        for name, nodes in Counter(peer.name for peer in living).items()
        if nodes > 1
    ]
    if len({peer.timezone for peer in living}) > 1:
        listed = ", ".join(f"{peer.name} has {peer.timezone}" for peer in living)
        problems.append(
            f"the nodes' default time zones differ ({listed}); set `timezone` to one zone on all of them"
        )
    return problems
