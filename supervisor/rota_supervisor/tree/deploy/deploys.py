"""Rolling onto new code, one deploy at a time. Until its last step, a deploy that fails has changed nothing."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from enum import Enum, auto

from msgspec import Struct

from rota_protocol.errors import Refused
from rota_supervisor.config.settings import Config
from rota_supervisor.tree.children.child_processes import call_in_thread, log
from rota_supervisor.tree.children.workers import Workers
from rota_supervisor.tree.deploy.generation import Generation
from rota_supervisor.tree.deploy.installation import Installation
from rota_supervisor.tree.deploy.trial import Trial

_READ_TIMEOUT_S = 120.0


class Step(Enum):
    """A restart takes every step in order. A reload begins at READING, and skips NEW_SCHEDULER.

    `Deploys` handles TRIAL, READING and LOADING, which leave the running node as it is. `Rollout` handles the rest.
    """

    TRIAL = auto()
    HANDOVER = auto()
    READING = auto()
    LOADING = auto()
    LOADED = auto()
    NEW_SCHEDULER = auto()
    SWITCHED = auto()
    SERVICES = auto()
    FAILED = auto()


class Request(Struct):
    """`askers` are the descriptors of the control connections that wait for the answer."""

    restart: bool = False
    askers: list[int] = []

    @property
    def name(self) -> str:
        return "restart" if self.restart else "reload"


class DeploysState(Struct):
    count: int
    active: Request | None
    waiting: Request | None


@dataclass
class Deploy:
    request: Request
    step: Step = Step.READING
    began: float = field(default_factory=time.monotonic)
    trial: Trial | None = None
    config: Future[tuple[Config, Installation]] | None = None
    generation: Generation | None = None
    error: str | None = None
    # No code was serving before it.
    is_first: bool = False

    def fail(self, error: str) -> None:
        self.step = Step.FAILED
        self.error = error


class Deploys:
    """Requests that come during a deploy share the next, as the code may have changed again."""

    def __init__(
        self,
        workers: Workers,
        read_config: Callable[[], tuple[Config, Installation]],
        start_trial: Callable[[], Trial],
    ) -> None:
        self._workers = workers
        self._read_config = read_config
        self._start_trial = start_trial
        self._count = 0
        self.active: Deploy | None = None
        self.waiting: Request | None = None

    def resume(self, state: DeploysState) -> None:
        self._count = state.count
        self.waiting = state.waiting
        # A restart that was handed over to this program has had its trial.
        self.active = Deploy(state.active) if state.active else None

    def state(self) -> DeploysState:
        return DeploysState(self._count, self.active.request if self.active else None, self.waiting)

    def request(self, restart: bool = False, asker: int | None = None) -> None:
        self.waiting = self.waiting or Request()
        self.waiting.restart |= restart
        self.waiting.askers += [] if asker is None else [asker]

    def request_after_edit(self) -> None:
        """Gives up a reload that is still loading, if nobody waits for it: its code is outdated, and may hang."""
        deploy = self.active
        if deploy and deploy.step is Step.LOADING and deploy.request == Request():
            self.finish()
        self.request()

    def forget_asker(self, asker: int) -> None:
        for request in (self.active and self.active.request, self.waiting):
            if request:
                request.askers = [other for other in request.askers if other != asker]

    def advance(self) -> float:
        """Returns when to look again."""
        if self.active is None and self.waiting:
            self.active = Deploy(self.waiting, Step.TRIAL if self.waiting.restart else Step.READING)
            self.waiting = None
        if (deploy := self.active) is None:
            return math.inf
        try:
            if deploy.step is Step.TRIAL:
                self._follow_trial(deploy)
            elif deploy.step is Step.READING:
                self._follow_reading(deploy)
            elif deploy.step is Step.LOADING:
                self._follow_loading(deploy)
        except (Refused, OSError) as error:
            deploy.fail(str(error))
        except Exception as error:  # Rota's own files may have been replaced under this process
            log.exception("the deploy met an unexpected error")
            deploy.fail(f"{error!r}; if Rota was upgraded, run `rota restart`")
        return deploy.began + _READ_TIMEOUT_S if deploy.step is Step.READING else math.inf

    def discard_unused(self) -> None:
        """Ends whatever the active deploy has started and the node has not switched to."""
        if (deploy := self.active) and deploy.trial:
            deploy.trial.close()
            deploy.trial = None
        if deploy and deploy.generation and not deploy.generation.is_serving:
            for worker in self._workers.of(deploy.generation):
                worker.kill()

    def finish(self) -> None:
        self.discard_unused()
        self.active = None

    def _follow_trial(self, deploy: Deploy) -> None:
        trial = deploy.trial = deploy.trial or self._start_trial()
        if trial.is_over and trial.error:
            deploy.fail(trial.error)
        elif trial.is_over:
            deploy.step = Step.HANDOVER

    def _follow_reading(self, deploy: Deploy) -> None:
        if deploy.config is None:
            deploy.config = call_in_thread(self._read_config)
        if deploy.config.done():
            self._count += 1
            deploy.generation = generation = Generation(self._count, *deploy.config.result())
            deploy.step = Step.LOADING
            # Even where every pool's `min` is zero, one worker must show that the code loads.
            for pool in [name for name, size in generation.wanted.items() for _ in range(size)] or [
                "default"
            ]:
                self._workers.start(generation, pool)
        elif time.monotonic() > deploy.began + _READ_TIMEOUT_S:
            deploy.fail(f"reading the config took over {_READ_TIMEOUT_S:.0f}s")

    def _follow_loading(self, deploy: Deploy) -> None:
        assert deploy.generation
        if deploy.generation.error:
            deploy.fail(deploy.generation.error)
        elif all(worker.functions is not None for worker in self._workers.of(deploy.generation)):
            deploy.step = Step.LOADED
