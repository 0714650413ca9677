"""The supervisor's loop. Signal handlers only wake it; each round makes what runs match what should."""

from __future__ import annotations

import os
import select
import signal
import socket
import sys
import time
from typing import Any

from msgspec import Struct

from rota_protocol import processes
from rota_protocol.errors import Error, Refused
from rota_protocol.home import Home
from rota_protocol.link import Link
from rota_protocol.text import counted
from rota_supervisor import logs, messages
from rota_supervisor.config import Config, Source
from rota_supervisor.tree import leftovers, systemd
from rota_supervisor.tree.children import Child, Nursery, inherited_environment, log
from rota_supervisor.tree.control import Control
from rota_supervisor.tree.deploys import Deploys
from rota_supervisor.tree.gateways import Gateways
from rota_supervisor.tree.generation import Generation, check_extras
from rota_supervisor.tree.lease import Lease
from rota_supervisor.tree.premises import Premises
from rota_supervisor.tree.services import Service
from rota_supervisor.tree.shutdown import Shutdown
from rota_supervisor.tree.workers import Workers

# Less than a client's default timeout, so that a hang is only a pause to it.
_SCHEDULER_SILENCE_S = 5.0
_LONGEST_SLEEP_S = 1.0
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD)


def serve(home: Home, source: Source, lifeline: socket.socket | None = None) -> None:
    """Runs a node until it has drained. Raises an Error if it cannot start.

    A program that embeds the node is told over the lifeline how the start went, and drains it by dying.
    """
    embedder: Link[Any] | None = Link(lifeline, messages.Command) if lifeline else None
    try:
        _serve(home, source, embedder)
    except Error as error:
        if embedder is None:
            raise
        embedder.send(messages.Answer(os.getpid(), str(error)))
        embedder.flush(block=True)


def _serve(home: Home, source: Source, embedder: Link[Any] | None) -> None:
    _fill_standard_descriptors()
    config = source.read()
    check_extras(config)
    logs.configure(config)
    if os.path.exists("/proc/self") and os.readlink("/proc/self") != str(os.getpid()):
        raise Refused(
            "/proc belongs to another pid namespace, so processes cannot be told apart; mount this one's"
        )
    signals_fd = _signals_as_bytes()
    premises = Premises(home, config)
    is_unclean = premises.was_killed or any(home.work.iterdir())
    if is_unclean and (ended := leftovers.end_earlier_nodes(home, premises.home_id)):
        log.warning("ended %d processes that the last node here left behind", ended)
    supervisor = Supervisor(home, source, config, premises, signals_fd, embedder)
    supervisor.run()
    premises.leave()
    if supervisor.start_error:
        raise Refused(supervisor.start_error)
    if supervisor.has_lost_home:
        raise Error(f"stopped, because the home {home.path} was deleted or moved")
    log.info("stopped")


def _fill_standard_descriptors() -> None:
    """One that was left closed would be taken by a socket or the store, which logging would then write to."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)


def _signals_as_bytes() -> int:
    read_fd, write_fd = os.pipe()
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
    for number in _SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # children inherit the mask
    return read_fd


class Supervisor:
    def __init__(
        self,
        home: Home,
        source: Source,
        config: Config,
        premises: Premises,
        signals_fd: int,
        embedder: Link[Any] | None,
    ) -> None:
        self._home, self._premises, self._signals_fd, self._embedder = home, premises, signals_fd, embedder
        self._started = time.time()
        mark = leftovers.new_mark(premises.home_id)
        self._nursery = Nursery(inherited_environment() | {"ROTA_HOME": str(home.path)}, mark)
        self._control = Control(premises.control)
        self._scheduler = Service("scheduler", self._start_scheduler, _SCHEDULER_SILENCE_S)
        self._gateways = Gateways(home, self._nursery, config, premises.web)
        self._workers = Workers(home, self._nursery, self._scheduler.send)
        self._lease = Lease()
        self._deploys = Deploys(source, self._workers)
        self._generation = Generation(0, config)
        self._served_generation = 0
        self._reported: messages.Children | None = None
        self._stop_signals = 0
        self._shutdown = Shutdown(self._scheduler, self._workers, self._gateways)
        self._has_been_ready = False
        self.start_error: str | None = None
        self.has_lost_home = False

    def run(self) -> None:
        self._deploys.request(False, self._first_deploy_ended)
        look_at = 0.0
        while not self._shutdown.is_closing or self._nursery.children or self._workers.all:
            self._sleep(look_at)
            self._nursery.reap()
            if not self.has_lost_home and self._premises.is_lost:
                self.has_lost_home = True
                log.error("the home %s was deleted or moved, so this node cannot go on", self._home.path)
                self._stop(None)
            for link, command in self._control.commands():
                self._obey(link, command)
            for message in self._scheduler.receive():
                self._hear_scheduler(message)
            look_at = self._reconcile()

    def _sleep(self, until: float) -> None:
        poller = select.poll()
        poller.register(self._signals_fd, select.POLLIN)
        poller.register(self._control.listener, select.POLLIN)
        if self._embedder:
            poller.register(self._embedder, select.POLLIN)
        for link in (*self._control.links, *(child.link for child in self._nursery.children.values())):
            link.flush()
            if not link.ended:
                poller.register(link, select.POLLIN | (select.POLLOUT if link.has_backlog else 0))
        asleep_at = time.monotonic()
        ready = dict(poller.poll(1000 * min(max(0.0, until - asleep_at), _LONGEST_SLEEP_S)))
        if time.monotonic() > asleep_at + 2 * _LONGEST_SLEEP_S:
            self._scheduler.excuse_silence()
        if self._embedder and self._embedder.fileno() in ready:
            self._embedder = None
            self._stop(None)
        for number in os.read(self._signals_fd, 512) if self._signals_fd in ready else ():
            if number == signal.SIGHUP:
                self._reload(False, None)
            elif number != signal.SIGCHLD:
                self._stop_signals += 1
                self._stop(None if self._stop_signals == 1 else 0.0)

    def _reconcile(self) -> float:
        """Returns when to look again."""
        look_at = min(self._lease.enforce(self._workers.all.values()), self._workers.reconcile())
        if self._shutdown.drain:
            look_at = min(look_at, self._shutdown.advance(self._generation.is_serving))
        else:
            self._follow_deploy()
        if self._generation.is_serving and not self._shutdown.drain:
            self._workers.announce(self._generation)
            look_at = min(look_at, self._workers.fill(self._generation))
        look_at = min(look_at, self._scheduler.reconcile(), self._gateways.reconcile())
        if (children := self._children()) != self._reported:
            self._reported = children
            self._scheduler.send(children)
        if not self._shutdown.drain:
            self._finish_deploy()
        return look_at

    def _children(self) -> messages.Children:
        return messages.Children(
            self._scheduler.info(), self._workers.pools(self._generation), self._gateways.info()
        )

    def _start_scheduler(self) -> Child:
        fds = [listener.fileno() for listener in self._premises.listeners]
        arguments = [str(self._home.path), *map(str, fds)]
        child = self._nursery.spawn("rota_supervisor.scheduler", messages.FromScheduler, arguments, fds)
        briefing: list[Struct] = [
            *self._workers.briefing(),
            *filter(None, [self._shutdown.drain]),
            self._setup(),
        ]
        for message in briefing:
            child.link.send(message)
        self._reported = None
        return child

    def _setup(self) -> messages.Setup:
        generation = self._generation
        return messages.Setup(
            generation.config, generation.number, generation.functions, os.getpid(), self._started
        )

    def _hear_scheduler(self, message: messages.FromScheduler) -> None:
        scheduler = self._scheduler
        if isinstance(message, messages.Pulse):
            self._lease.renew(message.lease, self._workers.all.values())
        elif isinstance(message, messages.Serving):
            scheduler.note_ready()
            scheduler.complaint, self._served_generation = None, message.generation
        elif isinstance(message, messages.Want) and message.generation == self._generation.number:
            self._generation.wanted = message.workers
        elif isinstance(message, messages.Retire | messages.Interrupt | messages.Kill):
            self._workers.obey(message)
        elif isinstance(message, messages.Drained):
            self._shutdown.is_closing = True
        elif isinstance(message, messages.StopNode):
            self._stop(None)
        elif isinstance(message, messages.Fatal):
            scheduler.complaint = message.error
            if not self._has_been_ready:
                self._deploys.abandon(message.error)
                scheduler.stop()  # another would only say the same
                self._shutdown.is_closing = True

    def _obey(self, link: Link[Any], command: messages.Command) -> None:
        if isinstance(command, messages.ReloadNode):
            self._reload(command.restart, link)
            return
        if isinstance(command, messages.StopNode):
            self._stop(command.grace)
        link.send(
            messages.Answer(os.getpid(), None, self._children(), processes.start_ticks(os.getpid()) or 0)
        )

    def _reload(self, restart: bool, link: Link[Any] | None) -> None:
        what = "restart" if restart else "reload"

        def ended(error: str | None) -> None:
            if error:
                log.error("the %s failed: %s", what, error)
            else:
                log.info("the %s is done: new runs go to the new code", what)
            if link and not link.ended:
                link.send(messages.Answer(os.getpid(), error))

        if self._shutdown.drain:
            ended("the node is draining")
        else:
            self._deploys.request(restart, ended)

    def _follow_deploy(self) -> None:
        if (generation := self._deploys.advance(self._generation)) is None or self._deploys.active is None:
            return
        for worker in self._workers.of(self._generation):
            if not worker.is_announced:
                worker.child.kill()
        self._generation, generation.is_serving = generation, True
        logs.configure(generation.config)
        self._workers.announce(generation)
        self._scheduler.send(self._setup())
        if self._deploys.active.restart:
            self._scheduler.replace()
        self._gateways.follow(generation.config, self._deploys.active.restart)

    def _finish_deploy(self) -> None:
        deploy, scheduler = self._deploys.active, self._scheduler
        if deploy is None:
            return
        is_served = scheduler.is_ready and self._served_generation == self._generation.number
        if scheduler.keeps_failing:
            self._deploys.finish(f"the scheduler cannot start: {scheduler.info().error}")
        elif deploy.generation is self._generation and is_served and self._gateways.have_started:
            self._deploys.finish(None)
            self._follow_deploy()

    def _first_deploy_ended(self, error: str | None) -> None:
        if error is None:
            self._has_been_ready = True
            workers = counted(len(self._workers.all), "worker")
            log.info("ready: pid %d, %s, home %s", os.getpid(), workers, self._home.path)
            systemd.notify("READY=1")
            if self._embedder:
                self._embedder.send(messages.Answer(os.getpid()))
        elif not self._shutdown.drain:
            self.start_error = error
            self._shutdown.begin(None)

    def _stop(self, grace_s: float | None) -> None:
        is_first = self._shutdown.drain is None
        self._shutdown.begin(self._generation.config.grace if grace_s is None else grace_s)
        if is_first:
            log.info("draining: running jobs will finish, and nothing new starts; a second signal ends them")
            systemd.notify("STOPPING=1")
            self._deploys.abandon("the node is draining")
