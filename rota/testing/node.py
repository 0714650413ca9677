"""The real core and store, driven by a fake clock."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import tempfile
import threading
import time
from collections import deque
from collections.abc import Awaitable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import msgspec

from rota.testing import rollbacks
from rota.testing.inline_worker import InlineWorker, outside_any_loop
from rota.testing.livelock import LivelockCheck
from rota.testing.transactions import Transactions
from rota_protocol.client import ambient
from rota_protocol.client.aio import AsyncClient
from rota_protocol.client.channels import Channel
from rota_protocol.client.pending_request import raise_problem
from rota_protocol.client.postgres.drivers import Driver, Rows
from rota_protocol.client.sync import Client
from rota_protocol.errors import Refused, Unavailable
from rota_protocol.messages import requests
from rota_protocol.messages.requests import LongPoll, Reply, Request, Submit
from rota_protocol.system.home import Home, PathLike
from rota_protocol.values import times
from rota_protocol.values.times import Duration, Time
from rota_supervisor import messages
from rota_supervisor.config.settings import Config, Pool
from rota_supervisor.config.toml_file import Source, read_config
from rota_supervisor.core.events import Answered, Asked, Effect, Event, Now, Send, WorkerNotified
from rota_supervisor.core.turn import Core
from rota_supervisor.scheduler.home_files import HomeFiles
from rota_supervisor.store.interface import Store
from rota_supervisor.store.sqlite.store import SqliteStore
from rota_supervisor.tree.deploy.generation import Generation
from rota_workers.api.app import App
from rota_workers.run import event_loop

# A wait with no timeout gives up after this many wake-ups that did not end it.
_LONGEST_WAIT_TURNS = 100_000
_ONE_WORKER = Pool(min=1, max=1, idle_timeout=math.inf)


class Node:
    """Jobs run one at a time and take no time. They run when you advance, read or wait, not when you submit.

    A job that calls `advance` takes that long.
    `config` is a `rota.toml`, as a path or as a dict. Its default time zone is that of `now`.
    """

    def __init__(
        self, app: App, now: Time | None = None, config: PathLike | dict[str, Any] | None = None
    ) -> None:
        if not isinstance(app, App):
            raise Refused(
                f"a test node takes the rota.App itself, as `from jobs import app` gives it, not {app!r:.80}"
            )
        self._app = app
        self._now = time.time() if now is None else times.epoch(now, "now")
        self._started = -math.inf
        self._config = _test_config(config, now)
        self._exits = contextlib.ExitStack()
        self._core: Core | None = None
        self._workers: dict[str, InlineWorker] = {}
        self._wanted: dict[str, int] = {}
        self._killed: set[str] = set()
        self._worker_numbers = itertools.count()
        self._events: list[Event] = []
        # A web application's threads, and a job's, may submit at the same time.
        self._turning = threading.Lock()
        self._dispatches: deque[Send] = deque()
        self._livelock_check = LivelockCheck(lambda: self._store.history.counts())
        self.client = Client.over(self)
        self.async_client = AsyncClient.over(self)

    @property
    def now(self) -> datetime:
        return times.moment(self._now)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as exits:
            self._home = Home(exits.enter_context(tempfile.TemporaryDirectory()))
            self._home.work.mkdir()
            self._store = exits.enter_context(contextlib.closing(self._open_store()))
            self._transactions = Transactions(self._store, lambda request: self.call(request, math.inf))
            exits.callback(event_loop.close)
            exits.enter_context(ambient.use_transport(self))
            exits.callback(self._stop)
            self._start()
            self._exits = exits.pop_all()
        return self

    def _open_store(self) -> Store:
        return SqliteStore(None)

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def restart(self, downtime: Duration = 0, app: App | None = None) -> None:
        """Stops the node, lets time pass, and starts it on the same store, perhaps with other code."""
        end = times.checked(self._now + times.seconds(downtime, "downtime"), "the new time")
        if ambient.attempt() is not None:
            raise Refused("a test node cannot be restarted from inside one of its jobs")
        self._run_until_idle()
        self._stop()
        self._now, self._app = end, app or self._app
        self._start()

    def _start(self) -> None:
        catalog = self._app.catalog()
        pools = {*self._config.pools, *(function.options.get("pool") or "default" for function in catalog)}
        config = msgspec.structs.replace(self._config, pools=dict.fromkeys(pools, _ONE_WORKER))
        self._generation = generation = Generation(1, config)
        generation.check(msgspec.Raw(msgspec.msgpack.encode(catalog)))
        # A start is known by its time, so two at one instant must differ.
        self._started = max(self._now, math.nextafter(self._started, math.inf))
        setup = messages.Setup(config, 1, generation.functions, os.getpid(), self._started)
        self._core = Core(self._store, HomeFiles(self._home), setup, self._clocks())
        outside_any_loop(self._add_worker("default").runner.start)
        self._events.append(setup)
        self._turn()

    def _stop(self) -> None:
        if self._core:
            self._core.context.stop(self._clocks())
            self._core.close()
        for worker in self._workers.values():
            worker.close()
        self._core, self._workers, self._wanted, self._events = None, {}, {}, []
        self._dispatches.clear()

    def advance(self, duration: Duration = 0) -> None:
        """Lets time pass, and runs all that falls due on the way, each at its own time."""
        end = times.checked(self._now + times.seconds(duration), "the new time")
        self._run_until_idle()
        while self._now < end:
            self._sleep(end)
            self._run_until_idle()

    def submit_in_transaction(self, driver: Driver[Rows], request: Submit) -> bytes:
        return self._transactions.submit(request, rollbacks.watch(driver))

    async def submit_in_transaction_async(self, driver: Driver[Awaitable[Rows]], request: Submit) -> bytes:
        return self._transactions.submit(request, await rollbacks.watch_async(driver))

    def call(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes:
        self._running_core()
        self._transactions.undo_rolled_back()
        # A retry or cancel of many runs is one instant here, so no job runs between its steps.
        is_selection = isinstance(request, requests.WaitSelection)
        is_outside_read = not (request.changes or is_selection) and ambient.attempt() is None
        if is_outside_read:
            self._run_until_idle()
        if channel:
            channel.number(request)
        if isinstance(request, LongPoll):
            request.hold = times.LATEST if wait_s is None else wait_s
        request = requests.as_received(request)
        replies: list[Reply] = []
        with self._turning:
            self._events.append(Asked(replies, request))
        for _ in range(_LONGEST_WAIT_TURNS):
            self._turn()
            if replies:
                if is_outside_read and isinstance(request, LongPoll):
                    self._run_until_idle()  # runs what the awaited run has caused, such as its `on_failure`
                if replies[0].error:
                    raise_problem(replies[0].error)
                return bytes(replies[0].value)
            if not is_selection and not self._work() and not self._sleep(times.LATEST, only_if_earlier=True):
                break
        raise TimeoutError("what is being waited for will never end")

    async def call_async(
        self, request: Request, timeout_s: float, wait_s: float | None = None, channel: Channel | None = None
    ) -> bytes:
        return self.call(request, timeout_s, wait_s, channel)

    def close(self) -> None:
        """Closing a client leaves the node as it is."""

    def _clocks(self) -> Now:
        return Now(self._now, self._now)

    def _running_core(self) -> Core:
        if self._core is None:
            raise Unavailable("a test node works only inside its `with` block")
        return self._core

    def _sleep(self, latest: float, only_if_earlier: bool = False) -> bool:
        """Moves the clock to the next wake-up. With `only_if_earlier`, it stays unless that is before `latest`."""
        wake_at = self._now + self._running_core().sleep_s(self._clocks())
        if only_if_earlier and wake_at >= latest:
            return False
        self._livelock_check.reset()
        self._now = min(latest, max(wake_at, math.nextafter(self._now, math.inf)))
        return True

    def _run_until_idle(self) -> None:
        if ambient.attempt() is None:
            self._livelock_check.reset()
        self._running_core()
        self._transactions.undo_rolled_back()
        self._turn()
        while self._work() or self._running_core().sleep_s(self._clocks()) == 0:
            self._turn()

    def _work(self) -> bool:
        """Whether there was anything to do at this instant."""
        if self._dispatches and not self._events:
            self._livelock_check.count(self._dispatches[0].dispatch)
            send = self._dispatches.popleft()
            self._workers[send.worker].take(send.dispatch)
            self._events.append(WorkerNotified(send.worker))
            # A call on this thread cannot be killed, so its worker is removed once the call has returned.
            if send.worker in self._killed:
                self._workers.pop(send.worker).close()
                self._events.append(messages.WorkerGone(send.worker, "was killed"))
                self._fill_pools()
        return bool(self._events)

    def _turn(self) -> None:
        with self._turning:
            events, self._events = self._events, []
            self._deliver(self._running_core().turn(self._clocks(), events))

    def _deliver(self, effects: list[Effect]) -> None:
        for effect in effects:
            if isinstance(effect, Answered) and isinstance(effect.peer, list):
                effect.peer.append(requests.decode_reply(effect.frame))
            elif isinstance(effect, Send):
                self._dispatches.append(effect)
            elif isinstance(effect, messages.Kill):
                self._killed.add(effect.worker)
            elif isinstance(effect, messages.Want):
                self._wanted = effect.workers
                self._fill_pools()

    def _fill_pools(self) -> None:
        for pool, size in self._wanted.items():
            for _ in range(size - sum(worker.pool == pool for worker in self._workers.values())):
                self._add_worker(pool)

    def _add_worker(self, pool: str) -> InlineWorker:
        name = f"inline{next(self._worker_numbers)}"
        self._workers[name] = worker = InlineWorker(
            name, pool, self._home, self._app, self._config.folder, lambda: self._clocks().mono
        )
        self._events.append(messages.WorkerUp(name, os.getpid(), pool, 1, 1, self._generation.functions))
        return worker


def _test_config(given: PathLike | dict[str, Any] | None, now: Time | None) -> Config:
    if given is None or isinstance(given, dict):
        config = read_config(given or {}, os.getcwd())
    else:
        config = Source.find(Path(given)).read()
    zone = getattr(now, "tzinfo", None) if isinstance(now, datetime) else now and times.parse_time(now).tzinfo
    return msgspec.structs.replace(
        config,
        timezone=config.timezone or ("UTC" if zone is UTC else getattr(zone, "key", None)),
        keep=config.keep if isinstance(given, dict) and "keep" in given else math.inf,
        database=None,
    )
