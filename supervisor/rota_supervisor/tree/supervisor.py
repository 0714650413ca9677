"""The supervisor's loop. Signal handlers only wake it; each round makes what runs match what should."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import time
from typing import Any

import msgspec
from msgspec import Struct

from rota_protocol import version
from rota_protocol.errors import Error, Refused
from rota_protocol.system import processes, signals
from rota_protocol.system.framed_socket import FramedSocket
from rota_protocol.system.home import Home
from rota_protocol.values.text import counted
from rota_supervisor import logs, messages
from rota_supervisor.config.job_kinds import kind_by_name
from rota_supervisor.config.settings import Config
from rota_supervisor.config.specs import no_functions
from rota_supervisor.tree import systemd
from rota_supervisor.tree.children.child_processes import Child, ChildProcesses, log
from rota_supervisor.tree.children.environment import child_environment
from rota_supervisor.tree.children.freezing import Lease
from rota_supervisor.tree.children.gateways import Gateways
from rota_supervisor.tree.children.single_child import SingleChild
from rota_supervisor.tree.children.timeouts import Timeouts
from rota_supervisor.tree.children.workers import Workers
from rota_supervisor.tree.control import Control
from rota_supervisor.tree.deploy.deploys import Request
from rota_supervisor.tree.deploy.generation import Generation
from rota_supervisor.tree.deploy.handover import Handover, Origin, Program
from rota_supervisor.tree.deploy.installation import Installation
from rota_supervisor.tree.deploy.rollout import Node, Rollout
from rota_supervisor.tree.deploy.watcher import Watcher
from rota_supervisor.tree.lock_and_sockets import LockAndSockets
from rota_supervisor.tree.output_log import OutputLog
from rota_supervisor.tree.services.services import Services, ServicesState
from rota_supervisor.tree.shutdown import Shutdown

# Less than a client's default timeout, so that a hang is only a pause to it.
_SCHEDULER_SILENCE_S = 5.0
_LONGEST_SLEEP_S = 1.0


class Supervisor:
    def __init__(
        self,
        origin: Origin,
        config: Config,
        lock_and_sockets: LockAndSockets,
        signals_fd: int,
        state: Handover | None,
    ) -> None:
        self._origin = origin
        self._lock_and_sockets = lock_and_sockets
        self._signals_fd = signals_fd
        self._home = home = Home(origin.home)
        self._program = (state and state.returns_to) or Program(
            Installation.current(), origin.start.destination()
        )
        environment = child_environment(config, home)
        self._child_processes = ChildProcesses(
            self._program.installation, environment, origin.mark, state.foreign_processes if state else None
        )
        self._scheduler = SingleChild("scheduler", self._start_scheduler, _SCHEDULER_SILENCE_S)
        self._gateways = Gateways(home, self._child_processes, config, lock_and_sockets.web)
        self._workers = Workers(home, self._child_processes, self._scheduler.send, origin.open_files)
        self._lease = Lease(self._workers, self._scheduler.send)
        self._timeouts = Timeouts(self._workers)
        self._output_log = OutputLog(home)
        self._services = Services(
            home, self._child_processes, origin.open_files, state.services if state else ServicesState()
        )
        search_path = self._program.installation.search_path
        self._watcher = Watcher(origin.source, home, search_path) if origin.watches else None
        parts = (self._child_processes, self._scheduler, self._workers, self._gateways, self._lease)
        self._rollout = Rollout(
            Node(origin, self._program, *parts, self._services, self._output_log, signals_fd, self._state),
            config,
            self._report,
        )
        self._control = Control(lock_and_sockets, self._forget_asker)
        self._shutdown = Shutdown(self._scheduler, self._workers, self._gateways, self._services)
        self._embedder: FramedSocket[Any] | None = None
        self._reported: messages.Children | None = None
        self._stop_signals = 0
        self._has_been_ready = state is not None
        # The app may need a service in order to load, so a first failure counts only once those have started.
        self._may_load_again = state is None and bool(config.services)
        self._exit_error: Error | None = None
        self.stops_when_ready = False

    @classmethod
    def start(
        cls,
        origin: Origin,
        config: Config,
        lock_and_sockets: LockAndSockets,
        signals_fd: int,
        embedder: FramedSocket[Any] | None,
    ) -> Supervisor:
        supervisor = cls(origin, config, lock_and_sockets, signals_fd, None)
        supervisor._embedder = embedder
        supervisor._services.follow(config, supervisor._program.installation, is_deploy=False)
        supervisor._rollout.deploys.request()
        return supervisor

    @classmethod
    def resume(cls, state: Handover, signals_fd: int) -> Supervisor:
        config = state.workers.generations[state.generation].config
        logs.configure(config)
        lock_and_sockets = LockAndSockets.resume(Home(state.origin.home), state.lock_and_sockets)
        self = cls(state.origin, config, lock_and_sockets, signals_fd, state)
        generations = self._workers.resume(state.workers)
        self._scheduler.resume(state.scheduler, self._child_processes, messages.FromScheduler)
        self._gateways.resume(state.gateways)
        self._control.resume(state.control)
        self._embedder = FramedSocket.resume(state.embedder, messages.Command) if state.embedder else None
        self._lease.end = state.lease
        self._rollout.resume(state, generations[state.generation])
        return self

    @property
    def _generation(self) -> Generation:
        return self._rollout.generation

    def _state(self) -> Handover:
        return Handover(
            version=version.OURS,
            origin=self._origin,
            sender=self._program,
            lock_and_sockets=self._lock_and_sockets.state(),
            workers=self._workers.state(self._generation),
            scheduler=self._scheduler.state(),
            gateways=self._gateways.state(),
            deploys=self._rollout.deploys.state(),
            control=[connection.state() for connection in self._control.connections],
            embedder=self._embedder.state() if self._embedder else None,
            lease=self._lease.end,
            foreign_processes=self._child_processes.foreign_processes(),
            generation=self._generation.number,
            services=self._services.state(),
            deploy_error=self._rollout.error,
        )

    def run(self) -> None:
        """Returns once the node has drained. Raises an Error if it could not start, or could not go on."""
        look_at = 0.0
        while not self._is_over:
            self._sleep(look_at)
            self._child_processes.reap()
            self._check_home()
            for connection, command in self._control.commands():
                self._handle_command(connection, command)
            for message in self._scheduler.receive():
                self._handle_scheduler_message(message)
            look_at = self._reconcile()
        self._stop_watching()
        self._services.close()
        self._output_log.close()
        self._lock_and_sockets.release()
        if self._exit_error:
            raise self._exit_error

    @property
    def _is_over(self) -> bool:
        has_children = self._child_processes.children or self._workers.all or self._services.instances
        return self._shutdown.is_closing and not has_children

    def _sleep(self, until: float) -> None:
        poller = select.poll()
        poller.register(self._signals_fd, select.POLLIN)
        if self._control.has_room:
            poller.register(self._lock_and_sockets.control, select.POLLIN)
        if self._embedder:
            poller.register(self._embedder, select.POLLIN)
        if self._watcher:
            poller.register(self._watcher, select.POLLIN)
        for instance in self._services.instances:
            if instance.state.notify_fd is not None:
                poller.register(instance.state.notify_fd, select.POLLIN)
        for link in (
            *self._control.connections,
            *(child.link for child in self._child_processes.children.values()),
        ):
            link.flush()
            if not link.ended:
                poller.register(link, select.POLLIN | (select.POLLOUT if link.has_backlog else 0))
        asleep_at = time.monotonic()
        ready = dict(poller.poll(1000 * min(max(0.0, until - asleep_at), _LONGEST_SLEEP_S)))
        if time.monotonic() > asleep_at + 2 * _LONGEST_SLEEP_S:
            self._scheduler.extend_hang_deadline()
        if self._embedder and self._embedder.fileno() in ready:
            self._embedder = None
            self._stop(None)
        if self._watcher and self._watcher.fileno() in ready and (changed := self._watcher.take_changes()):
            others = f" and {counted(len(changed) - 1, 'other file')}" if changed[1:] else ""
            log.info("%s%s changed; reloading", changed[0], others)
            self._rollout.deploys.request_after_edit()
        for number in os.read(self._signals_fd, 512) if self._signals_fd in ready else ():
            if number == signal.SIGHUP:
                self._reload(False, None)
            elif number in signals.FOR_THE_NODE:
                self._stop_signals += 1
                self._stop(None if self._stop_signals == 1 else 0.0)

    def _stop_watching(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _check_home(self) -> None:
        if self._exit_error:
            return
        if self._lock_and_sockets.is_lost:
            self._exit_error = Error(f"stopped, because the home {self._home.path} was deleted or moved")
            log.error("the home %s was deleted or moved, so this node cannot go on", self._home.path)
            self._stop(None)
        elif self._lock_and_sockets.rebind_deleted_sockets():
            self._scheduler.replace()  # only a new one can take the new listening socket

    def _reconcile(self) -> float:
        """Returns when to look again."""
        look_at = min(self._lease.enforce(), self._timeouts.enforce(), self._workers.reconcile())
        if self._generation.config.log_output or self._rollout.deploys.active:
            self._output_log.follow()
        if self._shutdown.drain:
            look_at = min(look_at, self._shutdown.advance(self._generation.is_serving))
        if self._generation.is_serving and not self._shutdown.drain:
            self._workers.announce(self._generation)
            look_at = min(look_at, self._workers.fill(self._generation))
        look_at = min(
            look_at, self._scheduler.reconcile(), self._gateways.reconcile(), self._services.reconcile()
        )
        self._report_children()
        for asker, error in self._services.take_answers().items():
            self._control.answer([asker], messages.Answer(os.getpid(), error, self._reported))
        if not self._shutdown.drain:
            deploys = self._rollout.deploys
            if (
                self._may_load_again
                and self._services.are_settled
                and not (deploys.active or deploys.waiting)
            ):
                self._may_load_again = False
                deploys.request()
            look_at = min(look_at, self._rollout.advance())
        return look_at

    def _report_children(self) -> None:
        children = messages.Children(
            self._scheduler.info(),
            self._workers.pools(self._generation),
            self._gateways.info(),
            logs.losses(),
            self._services.describe(),
            {one.state.pid: one.state.started for one in self._services.instances},
            self._rollout.error,
        )
        if children != self._reported:
            self._reported = children
            self._scheduler.send(children)

    def _start_scheduler(self) -> Child:
        fds = [listener.fileno() for listener in self._lock_and_sockets.listeners]
        arguments = [str(self._home.path), *map(str, fds)]
        child = self._child_processes.spawn(
            "rota_supervisor.scheduler", messages.FromScheduler, arguments, fds
        )
        conditions = [self._shutdown.drain, messages.Frozen() if self._lease.frozen else None]
        initial_messages: list[Struct] = [
            *self._workers.status_messages(),
            *filter(None, conditions),
            self._rollout.setup(),
        ]
        for message in initial_messages:
            child.link.send(message)
        self._reported = None
        return child

    def _handle_scheduler_message(self, message: messages.FromScheduler) -> None:
        scheduler = self._scheduler
        if isinstance(message, messages.Alive):
            self._lease.renew(message.lease)
        elif isinstance(message, messages.Thaw):
            self._lease.thaw(message.lease)
        elif isinstance(message, messages.Serving):
            scheduler.note_ready()
            scheduler.complaint = None
            self._rollout.served = message.generation
        elif isinstance(message, messages.Want) and message.generation == self._generation.number:
            self._generation.wanted = message.workers
            self._generation.needed = message.needed
        elif isinstance(message, messages.Retire | messages.Interrupt | messages.Kill):
            self._workers.handle_order(message)
        elif isinstance(message, messages.Drained):
            self._shutdown.is_closing = True
        elif isinstance(message, messages.StopNode):
            self._stop(None)
        elif isinstance(message, messages.SteerService):
            # The scheduler has checked it, and only a race can refuse it now.
            with contextlib.suppress(Refused):
                self._steer(message, None)
        elif isinstance(message, messages.Fatal):
            scheduler.complaint = message.error
            if not self._has_been_ready:
                self._stop_watching()  # no edit can repair this
                self._may_load_again = False
                self._report_start(message.error)
                # A replacement would fail in the same way.
                scheduler.stop()
                self._shutdown.is_closing = True

    def _handle_command(self, connection: FramedSocket[Any], command: messages.Command) -> None:
        if isinstance(command, messages.ReloadNode):
            self._reload(command.restart, connection.fileno())
            return
        if isinstance(command, messages.SteerService):
            try:
                self._steer(command, connection.fileno())
            except Refused as error:
                connection.send(messages.Answer(os.getpid(), str(error), is_refused=True))
            return
        if isinstance(command, messages.StopNode):
            self._stop(command.grace)
        ticks = processes.start_ticks(os.getpid()) or 0
        connection.send(messages.Answer(os.getpid(), None, self._reported, ticks, version.OURS))

    def _steer(self, command: messages.SteerService, asker: int | None) -> None:
        # The jobs that a drain waits for may need a service that was stopped.
        if self._shutdown.is_closing or (self._shutdown.drain and command.action != "start"):
            raise Refused("the node is draining")
        self._services.steer(command, asker)

    def _forget_asker(self, asker: int) -> None:
        self._rollout.deploys.forget_asker(asker)
        self._services.forget_asker(asker)

    def _reload(self, restart: bool, asker: int | None) -> None:
        self._rollout.deploys.request(restart, asker)
        if self._shutdown.drain:
            self._rollout.abandon("the node is draining")

    def _stop(self, grace_s: float | None) -> None:
        is_first = self._shutdown.drain is None
        self._shutdown.begin(self._generation.config.grace if grace_s is None else grace_s)
        if is_first:
            self._stop_watching()
            log.info("draining: running jobs will finish, and nothing new starts; a second signal ends them")
            systemd.notify("STOPPING=1")
            self._services.abandon_rolls("the node is draining")
            self._rollout.abandon("the node is draining")

    def _report(self, request: Request, error: str | None) -> None:
        python = self._program.installation.python
        self._report_children()  # so that a status which follows the answer shows the outcome
        self._control.answer(
            request.askers, messages.Answer(os.getpid(), error, version=version.OURS, python=python)
        )
        if not self._has_been_ready:
            self._report_start(error)
        elif error:
            log.error("the %s failed: %s", request.name, error)
        else:
            log.info(
                "the %s is done: new runs go to the new code, on Rota %s and %s",
                request.name,
                version.RELEASE,
                python,
            )

    def _report_start(self, error: str | None) -> None:
        if error is None:
            self._has_been_ready = True
            self._may_load_again = False
            workers = counted(len(self._workers.all), "worker")
            log.info("ready: pid %d, %s, home %s", os.getpid(), workers, self._home.path)
            names = [function["name"] for function in msgspec.msgpack.decode(self._generation.functions)]
            if (app := self._generation.config.app) and all(kind_by_name(name).is_internal for name in names):
                log.warning("%s", no_functions(app))
            systemd.notify("READY=1")
            if self._embedder:
                self._embedder.send(messages.Answer(os.getpid()))
            if self.stops_when_ready:
                self._stop(None)
        elif self._may_load_again and not self._shutdown.drain:
            log.warning(
                "the start is tried again once the services are up: %s", error.strip().splitlines()[-1]
            )
        elif self._watcher:
            log.error("the node starts once an edit has repaired this: %s", error)
        elif not self._shutdown.drain:
            self._exit_error = Refused(error)
            self._shutdown.begin(None)
            self._rollout.abandon(error)
