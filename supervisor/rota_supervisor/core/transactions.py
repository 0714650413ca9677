"""Committing a turn: replaying it after a conflict, and carrying on while the store cannot be written."""

from __future__ import annotations

from collections.abc import Callable

from rota_protocol.messages import requests
from rota_protocol.messages.model import State
from rota_supervisor.core.context import Context, declined, log
from rota_supervisor.core.events import Asked
from rota_supervisor.core.reports import status
from rota_supervisor.core.requests.router import Router
from rota_supervisor.core.workers.registry import Registry
from rota_supervisor.store.interface import Conflict, StoreBusy, StoreError

_RETRY_STORE_S = 0.1
_REPLAYS = 3
_OF_WORKFLOWS = (requests.StepChange, requests.ListSteps, requests.ListChildren, requests.GetResults)


class Transactions:
    def __init__(
        self,
        context: Context,
        registry: Registry,
        router: Router,
        on_commit: Callable[[], None],
        on_rollback: Callable[[], None],
        isolate: Callable[[], bool],
    ) -> None:
        """`isolate` is called for an error that no request caused, and says whether a replay can do better."""
        self._context = context
        self._registry = registry
        self._router = router
        self._on_commit = on_commit
        self._on_rollback = on_rollback
        self._isolate = isolate
        self._failure: StoreError | None = None
        self.retry_at = 0.0
        # Set for the rest of a turn in which a set of requests raised, to find the one that is to blame.
        self._serves_apart = False

    def run(self, asked: list[Asked], apply: Callable[[], None]) -> None:
        """A request that makes the turn raise is refused and taken out of `asked`, and the turn is replayed."""
        context, store = self._context, self._context.store
        replays = 0
        self._serves_apart = False
        # A replay sends each statement by itself, so that it assumes nothing and an error shows its cause.
        gathers = self._failure is None
        if self._failure and context.now.mono < self.retry_at:
            return self._serve_without_writing(asked, self._failure)
        while True:
            try:
                # Even a request that needs no statement must learn whether another node has changed the jobs.
                store.begin(gathers=gathers, may_stay_unused=not asked)
                apply()
                store.commit()
            except Exception as error:
                suspects = self._router.serving
                self._router.serving = ()
                failure = self._abandon(error)
                had_gathered, gathers = gathers and store.gathers, False
                if failure is None and had_gathered:
                    continue
                if failure is None and not suspects:
                    if not self._isolate():
                        raise
                elif failure is None and len(suspects) > 1:
                    self._serves_apart = True
                elif failure is None:
                    log.exception("a request could not be served")
                    asked.remove(culprit := suspects[0])
                    context.effects.append(declined(culprit, "refused", f"internal error: {error!r:.200}"))
                elif isinstance(failure, Conflict) and replays < _REPLAYS:
                    replays += 1
                else:
                    self._note_outage(failure)
                    return self._serve_without_writing(asked, failure)
            else:
                return self._release()

    def serve(self, asked: list[Asked], after_each_set: Callable[[], None]) -> None:
        for part in [[one] for one in asked] if self._serves_apart else [asked]:
            self._router.serve(part, after_each_set)

    def _release(self) -> None:
        context = self._context
        if self._failure:
            log.info("the store works again")
            self._failure = context.outage = None
        for action in context.after_commit:
            action()
        context.effects += context.staged
        context.staged.clear()
        context.after_commit.clear()
        context.after_rollback.clear()
        self._on_commit()

    def _abandon(self, error: Exception) -> StoreError | None:
        """Undoes the turn. Returns the store's failure, if that is what the error is."""
        context = self._context
        context.store.rollback()
        context.undo_turn()
        self._router.forget_receipts()
        self._on_rollback()
        return error if isinstance(error, StoreError) else context.store.explain(error)

    def _note_outage(self, failure: StoreError) -> None:
        context = self._context
        # A database that is one of the node's own services stops before the scheduler does.
        has_drained = context.draining and not self._registry.workers
        if str(failure) != context.outage and not has_drained:
            log.error("%s; the outcomes of running jobs are kept until they can be written", failure)
        self._failure = failure
        context.outage = str(failure)
        self.retry_at = context.now.mono + _RETRY_STORE_S

    def _serve_without_writing(self, asked: list[Asked], failure: StoreError) -> None:
        context = self._context
        for one in asked:
            # A workflow's attempt waits for the store, as an outcome does, and does not fail.
            may_resend = isinstance(failure, StoreBusy) or isinstance(one.request, _OF_WORKFLOWS)
            code: requests.ProblemCode = "unavailable" if may_resend else "refused"
            try:
                context.store.begin()
                if not one.request.changes:
                    self._router.serve([one], lambda: None)
                elif not self._router.repeat_answer(one):
                    context.decline(one, code, str(failure))
            except Exception:
                if isinstance(one.request, requests.GetStatus):
                    info = status.node_info(context, self._registry, dict.fromkeys(State, 0), [])
                    context.answer(one, requests.encode(info))
                else:
                    context.decline(one, code, str(failure))
            context.effects += context.staged
            context.staged.clear()
            context.store.rollback()
        self._router.serving = ()
