"""The supervisor's loop. Signal handlers only wake it; each round makes what runs match what should."""

from __future__ import annotations

import os
import select
import signal
import time
from typing import Any

import msgspec
from msgspec import Struct

from rota_protocol import processes, signals, version
from rota_protocol.errors import Error, Refused
from rota_protocol.home import Home
from rota_protocol.link import Link
from rota_protocol.text import counted
from rota_supervisor import logs, messages
from rota_supervisor.config import Config
from rota_supervisor.specs import no_functions
from rota_supervisor.tree import handover, systemd
from rota_supervisor.tree.children import Child, Nursery, inherited_environment, log
from rota_supervisor.tree.control import Control
from rota_supervisor.tree.deploys import Deploy, Deploys, Request, Step
from rota_supervisor.tree.gateways import Gateways
from rota_supervisor.tree.generation import Generation, check_machine, check_succession
from rota_supervisor.tree.handover import Handover, Origin, Program
from rota_supervisor.tree.installation import Installation
from rota_supervisor.tree.lease import Lease
from rota_supervisor.tree.premises import Premises
from rota_supervisor.tree.services import Service
from rota_supervisor.tree.shutdown import Shutdown
from rota_supervisor.tree.timeouts import Timeouts
from rota_supervisor.tree.trial import Trial
from rota_supervisor.tree.workers import Workers

# Less than a client's default timeout, so that a hang is only a pause to it.
_SCHEDULER_SILENCE_S = 5.0
_LONGEST_SLEEP_S = 1.0


class Supervisor:
    def __init__(
        self, origin: Origin, config: Config, premises: Premises, signals_fd: int, state: Handover | None
    ) -> None:
        self._origin, self._premises, self._signals_fd = origin, premises, signals_fd
        self._home = home = Home(origin.home)
        self._program = (state and state.returns_to) or Program(
            Installation.current(), origin.start.destination()
        )
        # Where the node goes back to if the restart that brought it here fails.
        self._previous: Program | None = None
        environment = inherited_environment() | {"ROTA_HOME": origin.home}
        self._nursery = Nursery(
            self._program.installation, environment, origin.mark, state.foreigners if state else None
        )
        self._scheduler = Service("scheduler", self._start_scheduler, _SCHEDULER_SILENCE_S)
        self._gateways = Gateways(home, self._nursery, config, premises.web)
        self._workers = Workers(home, self._nursery, self._scheduler.send, origin.open_files)
        self._lease = Lease(self._workers, self._scheduler.send)
        self._timeouts = Timeouts(self._workers)
        self._deploys = Deploys(
            self._workers, self._read_config, self._start_trial, state.deploys if state else None
        )
        self._control = Control(premises, self._deploys.forget_asker)
        self._shutdown = Shutdown(self._scheduler, self._workers, self._gateways)
        self._embedder: Link[Any] | None = None
        self._generation = Generation(0, config, self._program.installation)
        self._served_generation = 0
        self._reported: messages.Children | None = None
        self._stop_signals = 0
        self._has_been_ready = state is not None
        self._exit_error: Error | None = None
        self.stops_when_ready = False

    @classmethod
    def start(
        cls, origin: Origin, config: Config, premises: Premises, signals_fd: int, embedder: Link[Any] | None
    ) -> Supervisor:
        supervisor = cls(origin, config, premises, signals_fd, None)
        supervisor._embedder = embedder
        supervisor._program.installation.offer_command(supervisor._home)
        supervisor._deploys.request()
        return supervisor

    @classmethod
    def resume(cls, state: Handover, signals_fd: int) -> Supervisor:
        config = state.workers.generations[state.generation].config
        logs.configure(config)
        premises = Premises.resume(Home(state.origin.home), state.premises)
        self = cls(state.origin, config, premises, signals_fd, state)
        self._generation = self._workers.resume(state.workers)[state.generation]
        self._generation.is_serving, self._served_generation = True, state.generation
        self._scheduler.resume(state.scheduler, self._nursery, messages.FromScheduler)
        self._gateways.resume(state.gateways)
        self._control.resume(state.control)
        self._embedder = Link.resume(state.embedder, messages.Command) if state.embedder else None
        self._lease.end = state.lease
        if state.returns_to is None:
            self._previous = state.sender if state.sender.installation != self._program.installation else None
        elif self._deploys.active:
            self._deploys.active.fail(state.failure or "")
            if not self._scheduler.is_ready:
                self._scheduler.replace()
        return self

    def _state(self) -> Handover:
        return Handover(
            version=version.OURS,
            origin=self._origin,
            sender=self._program,
            premises=self._premises.state(),
            workers=self._workers.state(self._generation),
            scheduler=self._scheduler.state(),
            gateways=self._gateways.state(),
            deploys=self._deploys.state(),
            control=[link.state() for link in self._control.links],
            embedder=self._embedder.state() if self._embedder else None,
            lease=self._lease.end,
            foreigners=self._nursery.foreigners(),
            generation=self._generation.number,
        )

    def run(self) -> None:
        """Returns once the node has drained. Raises an Error if it could not start, or could not go on."""
        look_at = 0.0
        while not self._shutdown.is_closing or self._nursery.children or self._workers.all:
            self._sleep(look_at)
            self._nursery.reap()
            self._look_after_home()
            for link, command in self._control.commands():
                self._obey(link, command)
            for message in self._scheduler.receive():
                self._hear_scheduler(message)
            look_at = self._reconcile()
        self._premises.leave()
        if self._exit_error:
            raise self._exit_error

    def _sleep(self, until: float) -> None:
        poller = select.poll()
        poller.register(self._signals_fd, select.POLLIN)
        if self._control.has_room:
            poller.register(self._premises.control, select.POLLIN)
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
            elif number in signals.FOR_THE_NODE:
                self._stop_signals += 1
                self._stop(None if self._stop_signals == 1 else 0.0)

    def _look_after_home(self) -> None:
        if self._exit_error:
            return
        if self._premises.is_lost:
            self._exit_error = Error(f"stopped, because the home {self._home.path} was deleted or moved")
            log.error("the home %s was deleted or moved, so this node cannot go on", self._home.path)
            self._stop(None)
        elif self._premises.mend_sockets():
            self._scheduler.replace()  # only a new one can take the new listening socket

    def _reconcile(self) -> float:
        """Returns when to look again."""
        look_at = min(self._lease.enforce(), self._timeouts.enforce(), self._workers.reconcile())
        if self._shutdown.drain:
            look_at = min(look_at, self._shutdown.advance(self._generation.is_serving))
        if self._generation.is_serving and not self._shutdown.drain:
            self._workers.announce(self._generation)
            look_at = min(look_at, self._workers.fill(self._generation))
        look_at = min(look_at, self._scheduler.reconcile(), self._gateways.reconcile())
        children = messages.Children(
            self._scheduler.info(),
            self._workers.pools(self._generation),
            self._gateways.info(),
            logs.losses(),
        )
        if children != self._reported:
            self._reported = children
            self._scheduler.send(children)
        if not self._shutdown.drain:
            look_at = min(look_at, self._deploys.advance())
            if self._deploys.active and self._take_step(self._deploys.active):
                return 0.0
        return look_at

    def _start_scheduler(self) -> Child:
        fds = [listener.fileno() for listener in self._premises.listeners]
        arguments = [str(self._home.path), *map(str, fds)]
        child = self._nursery.spawn("rota_supervisor.scheduler", messages.FromScheduler, arguments, fds)
        conditions = [self._shutdown.drain, messages.Frozen() if self._lease.frozen else None]
        briefing: list[Struct] = [*self._workers.briefing(), *filter(None, conditions), self._setup()]
        for message in briefing:
            child.link.send(message)
        self._reported = None
        return child

    def _setup(self) -> messages.Setup:
        generation, started = self._generation, self._origin.started
        return messages.Setup(
            generation.config, generation.number, generation.functions, os.getpid(), started, version.OURS
        )

    def _hear_scheduler(self, message: messages.FromScheduler) -> None:
        scheduler = self._scheduler
        if isinstance(message, messages.Pulse):
            self._lease.renew(message.lease)
        elif isinstance(message, messages.Thaw):
            self._lease.thaw(message.lease)
        elif isinstance(message, messages.Serving):
            scheduler.note_ready()
            scheduler.complaint, self._served_generation = None, message.generation
        elif isinstance(message, messages.Want) and message.generation == self._generation.number:
            self._generation.wanted, self._generation.needed = message.workers, message.needed
        elif isinstance(message, messages.Retire | messages.Interrupt | messages.Kill):
            self._workers.obey(message)
        elif isinstance(message, messages.Drained):
            self._shutdown.is_closing = True
        elif isinstance(message, messages.StopNode):
            self._stop(None)
        elif isinstance(message, messages.Fatal):
            scheduler.complaint = message.error
            if not self._has_been_ready:
                self._abandon_deploys(message.error)
                scheduler.stop()  # another would only say the same
                self._shutdown.is_closing = True

    def _obey(self, link: Link[Any], command: messages.Command) -> None:
        if isinstance(command, messages.ReloadNode):
            self._reload(command.restart, link.fileno())
            return
        if isinstance(command, messages.StopNode):
            self._stop(command.grace)
        ticks = processes.start_ticks(os.getpid()) or 0
        link.send(messages.Answer(os.getpid(), None, self._reported, ticks, version.OURS))

    def _reload(self, restart: bool, asker: int | None) -> None:
        self._deploys.request(restart, asker)
        if self._shutdown.drain:
            self._abandon_deploys("the node is draining")

    def _stop(self, grace_s: float | None) -> None:
        is_first = self._shutdown.drain is None
        self._shutdown.begin(self._generation.config.grace if grace_s is None else grace_s)
        if is_first:
            log.info("draining: running jobs will finish, and nothing new starts; a second signal ends them")
            systemd.notify("STOPPING=1")
            self._abandon_deploys("the node is draining")

    # Deploys

    def _read_config(self) -> tuple[Config, Installation]:
        start, program = self._origin.start, self._program
        if self._has_been_ready and (destination := start.destination()) != program.destination:
            raise Refused(
                f"{start.program[0]} now leads to {destination}, while the node runs {program.destination}; "
                "`rota restart` moves the whole node there, and its jobs run on"
            )
        config = self._origin.source.read()
        check_machine(config)
        check_succession(self._generation.config, config)
        return config, program.installation.with_search_path(start.search_path, start.folder)

    def _start_trial(self) -> Trial:
        return Trial(self._home, self._nursery, self._origin.start, msgspec.msgpack.encode(self._state()))

    def _take_step(self, deploy: Deploy) -> bool:
        """Whether the deploy has moved on. A new scheduler comes before new workers, so that both can be undone."""
        scheduler, step = self._scheduler, deploy.step
        if step is Step.HANDOVER:
            self._hand_on(deploy)
        elif step is Step.LOADED and deploy.request.restart:
            scheduler.replace()
            deploy.step = Step.NEW_SCHEDULER
        elif step is Step.LOADED or (step is Step.NEW_SCHEDULER and scheduler.is_ready):
            self._switch(deploy)
        elif step is Step.FAILED:
            self._go_back(deploy)
            self._finish_deploy(deploy.error)
        elif scheduler.keeps_failing and (
            step in (Step.NEW_SCHEDULER, Step.SWITCHED) or not self._has_been_ready
        ):
            deploy.fail(f"the scheduler cannot start: {scheduler.info().error}")
        elif step is Step.SWITCHED and self._is_served and self._gateways.have_started:
            self._finish_deploy(None)
        else:
            return False
        return True

    @property
    def _is_served(self) -> bool:
        return self._scheduler.is_ready and self._served_generation == self._generation.number

    def _hand_on(self, deploy: Deploy) -> None:
        assert deploy.trial
        is_as_tried = deploy.trial.destination == self._origin.start.destination()
        self._deploys.discard_unused()
        if not is_as_tried:
            deploy.step = Step.TRIAL
        elif self._lease.frozen:
            deploy.fail("jobs are frozen until the node reaches its database; restart it after that")
        else:
            try:
                handover.hand_on(self._state(), self._signals_fd)
            except OSError as error:
                deploy.fail(f"cannot start {self._origin.start.program[0]}: {error}")

    def _go_back(self, deploy: Deploy) -> None:
        if self._previous and not self._lease.frozen:
            self._deploys.discard_unused()
            try:
                handover.hand_back(self._state(), self._previous, deploy.error or "", self._signals_fd)
            except OSError as error:
                log.error("cannot go back to %s: %s", self._previous.destination, error)

    def _switch(self, deploy: Deploy) -> None:
        generation = deploy.generation
        assert generation
        if generation.error:
            return deploy.fail(generation.error)
        for worker in self._workers.of(self._generation):
            if not worker.is_announced:
                worker.kill()
        self._generation, generation.is_serving = generation, True
        deploy.step, self._previous = Step.SWITCHED, None
        logs.configure(generation.config)
        self._program.installation.offer_command(self._home)
        self._workers.announce(generation)
        self._scheduler.send(self._setup())
        self._gateways.follow(generation.config, deploy.request.restart)

    def _abandon_deploys(self, error: str) -> None:
        self._finish_deploy(error)
        if waiting := self._deploys.waiting:
            self._deploys.waiting = None
            self._report(waiting, error)

    def _finish_deploy(self, error: str | None) -> None:
        if deploy := self._deploys.active:
            self._deploys.finish()
            self._previous = None
            self._report(deploy.request, error)

    def _report(self, request: Request, error: str | None) -> None:
        self._control.answer(request.askers, messages.Answer(os.getpid(), error))
        what = "restart" if request.restart else "reload"
        if not self._has_been_ready:
            self._report_start(error)
        elif error:
            log.error("the %s failed: %s", what, error)
        else:
            log.info("the %s is done: new runs go to the new code", what)

    def _report_start(self, error: str | None) -> None:
        if error is None:
            self._has_been_ready = True
            workers = counted(len(self._workers.all), "worker")
            log.info("ready: pid %d, %s, home %s", os.getpid(), workers, self._home.path)
            if (app := self._generation.config.app) and not msgspec.msgpack.decode(
                self._generation.functions
            ):
                log.warning("%s", no_functions(app))
            systemd.notify("READY=1")
            if self._embedder:
                self._embedder.send(messages.Answer(os.getpid()))
            if self.stops_when_ready:
                self._stop(None)
        elif not self._shutdown.drain:
            self._exit_error = Refused(error)
            self._shutdown.begin(None)
            self._abandon_deploys(error)
