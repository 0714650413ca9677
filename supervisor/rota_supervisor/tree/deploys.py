"""Rolling onto new code: start its workers, and switch to them only once all have loaded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from rota_protocol.errors import Refused
from rota_supervisor.config import Source
from rota_supervisor.tree.generation import Generation, check_extras, check_succession
from rota_supervisor.tree.workers import Workers

# Called with the error, or with None when the new code is serving.
Listener = Callable[[str | None], None]


@dataclass
class Deploy:
    restart: bool = False
    listeners: list[Listener] = field(default_factory=list)
    generation: Generation | None = None

    def finish(self, error: str | None) -> None:
        for listener in self.listeners:
            listener(error)


class Deploys:
    """One at a time. Requests that come meanwhile share the next, as the code may have changed again."""

    def __init__(self, source: Source, workers: Workers) -> None:
        self._source, self._workers = source, workers
        self.active: Deploy | None = None
        self._next: Deploy | None = None
        self._count = 0

    def request(self, restart: bool, listener: Listener) -> None:
        self._next = self._next or Deploy()
        self._next.restart |= restart
        self._next.listeners.append(listener)

    def advance(self, serving: Generation) -> Generation | None:
        """The generation to switch to, once, when all its workers have loaded."""
        if self.active is None and self._next:
            self.active, self._next = self._next, None
            try:
                self._begin(self.active, serving)
            except (Refused, OSError) as error:
                self.finish(str(error))
        generation = self.active.generation if self.active else None
        if generation is None or generation.is_serving:
            return None
        if generation.error:
            self.finish(generation.error)
            return self.advance(serving)
        return generation if all(w.functions is not None for w in self._workers.of(generation)) else None

    def finish(self, error: str | None) -> None:
        deploy, self.active = self.active, None
        if deploy is None:
            return
        if deploy.generation and not deploy.generation.is_serving:
            for worker in self._workers.of(deploy.generation):
                worker.child.kill()
        deploy.finish(error)

    def abandon(self, error: str) -> None:
        self.finish(error)
        self.active, self._next = self._next, None
        self.finish(error)

    def _begin(self, deploy: Deploy, serving: Generation) -> None:
        config = self._source.read()
        check_extras(config)
        check_succession(serving.config, config)
        self._count += 1
        deploy.generation = generation = Generation(self._count, config)
        # Even where every pool's `min` is zero, one worker must show that the code loads.
        for pool in [name for name, size in generation.wanted.items() for _ in range(size)] or ["default"]:
            self._workers.start(generation, pool)
