"""The steps of a deploy that change the running node: the exec, the new scheduler, and the switch of workers.

A new scheduler comes before new workers, so that until the switch the node can still go back to its old program.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from rota_protocol import version
from rota_protocol.errors import Refused
from rota_protocol.system.home import Home
from rota_protocol.values.text import first_line
from rota_supervisor import logs, messages
from rota_supervisor.config.settings import Config
from rota_supervisor.tree.children.child_processes import ChildProcesses, log
from rota_supervisor.tree.children.environment import child_environment
from rota_supervisor.tree.children.freezing import Lease
from rota_supervisor.tree.children.gateways import Gateways
from rota_supervisor.tree.children.single_child import SingleChild
from rota_supervisor.tree.children.workers import Workers
from rota_supervisor.tree.deploy import handover
from rota_supervisor.tree.deploy.deploys import Deploy, Deploys, Request, Step
from rota_supervisor.tree.deploy.generation import Generation, check_machine, check_reloadable
from rota_supervisor.tree.deploy.handover import Handover, Origin, Program
from rota_supervisor.tree.deploy.installation import Installation
from rota_supervisor.tree.deploy.trial import Trial
from rota_supervisor.tree.output_log import OutputLog
from rota_supervisor.tree.services.services import Services


class Node(NamedTuple):
    """What a rollout acts on. `state` describes it all for a handover."""

    origin: Origin
    program: Program
    child_processes: ChildProcesses
    scheduler: SingleChild
    workers: Workers
    gateways: Gateways
    lease: Lease
    services: Services
    output_log: OutputLog
    signals_fd: int
    state: Callable[[], Handover]


class Rollout:
    """`report` is told how each request ended: with the error, or None once the new code is serving."""

    def __init__(self, node: Node, config: Config, report: Callable[[Request, str | None], None]) -> None:
        self._node = node
        self._report = report
        self.deploys = Deploys(node.workers, self._read_config, self._start_trial)
        self.generation = Generation(0, config, node.program.installation)
        # The generation that the scheduler last said it serves.
        self.served = 0
        # Where the node goes back to if the restart that brought it here fails.
        self._previous: Program | None = None
        # Why the last deploy failed. A service that fails in one has an error of its own instead.
        self.error: str | None = None

    def resume(self, state: Handover, generation: Generation) -> None:
        self.generation = generation
        self.served = generation.number
        self.deploys.resume(state.deploys)
        self.error = state.deploy_error
        if state.returns_to is None:
            is_other = state.sender.installation != self._node.program.installation
            self._previous = state.sender if is_other else None
        elif self.deploys.active:
            self.deploys.active.fail(state.failure or "")
            if not self._node.scheduler.is_ready:
                self._node.scheduler.replace()

    def setup(self) -> messages.Setup:
        generation = self.generation
        started = self._node.origin.started
        return messages.Setup(
            generation.config, generation.number, generation.functions, os.getpid(), started, version.OURS
        )

    def advance(self) -> float:
        """Returns when to look again."""
        look_at = self.deploys.advance()
        return 0.0 if self.deploys.active and self._take_step(self.deploys.active) else look_at

    def abandon(self, error: str) -> None:
        self._finish(error)
        if waiting := self.deploys.waiting:
            self.deploys.waiting = None
            self._report(waiting, error)

    def _read_config(self) -> tuple[Config, Installation]:
        start = self._node.origin.start
        program = self._node.program
        if self.generation.is_serving and (destination := start.destination()) != program.destination:
            raise Refused(
                f"{start.program[0]} now leads to {destination}, while the node runs {program.destination}; "
                "`rota restart` moves the whole node there, and its jobs run on"
            )
        config = self._node.origin.source.read()
        check_machine(config)
        check_reloadable(self.generation.config, config)
        return config, program.installation.with_search_path(start.search_path, start.folder)

    def _start_trial(self) -> Trial:
        node = self._node
        if not os.access(program := node.origin.start.program[0], os.X_OK):
            raise Refused(f"{program}, which started this node, is missing or cannot be run")
        return Trial(
            Home(node.origin.home),
            node.child_processes,
            node.origin.start,
            msgspec.msgpack.encode(node.state()),
        )

    def _take_step(self, deploy: Deploy) -> bool:
        """Whether the deploy has moved on."""
        scheduler = self._node.scheduler
        step = deploy.step
        needs_scheduler = step in (Step.NEW_SCHEDULER, Step.SWITCHED) or not self.generation.is_serving
        is_served = scheduler.is_ready and self.served == self.generation.number
        if step is Step.HANDOVER:
            self._hand_on(deploy)
        elif step is Step.LOADED and deploy.request.restart:
            scheduler.replace()
            deploy.step = Step.NEW_SCHEDULER
        elif step is Step.LOADED or (step is Step.NEW_SCHEDULER and scheduler.is_ready):
            self._switch(deploy)
        elif step is Step.FAILED:
            self._go_back(deploy)
            if self.generation.is_serving and deploy.error:
                self.error = f"the last {deploy.request.name} failed: {_summary(deploy.error)}"
            self._finish(deploy.error)
        elif needs_scheduler and scheduler.keeps_failing:
            deploy.fail(f"the scheduler cannot start: {scheduler.info().error}")
        elif step is Step.SWITCHED and is_served and self._node.gateways.have_started:
            self._roll_services(deploy)
        elif step is Step.SERVICES and self._node.services.are_settled:
            error = self._node.services.outcome
            self._finish(
                error
                and f"{error}\nThe rest of the deploy is done. `rota logs SERVICE` shows what a service printed."
            )
        else:
            return False
        return True

    def _hand_on(self, deploy: Deploy) -> None:
        assert deploy.trial
        node = self._node
        is_as_tried = deploy.trial.destination == node.origin.start.destination()
        self.deploys.discard_unused()
        if not is_as_tried:
            deploy.step = Step.TRIAL
        elif node.lease.frozen:
            deploy.fail("jobs are frozen until the node reaches its database; restart it after that")
        else:
            try:
                with node.output_log.paused(), node.services.output.paused():
                    handover.hand_on(node.state(), node.signals_fd)
            except OSError as error:
                deploy.fail(f"cannot start {node.origin.start.program[0]}: {error}")

    def _go_back(self, deploy: Deploy) -> None:
        node = self._node
        if self._previous and not node.lease.frozen:
            self.deploys.discard_unused()
            try:
                with node.output_log.paused(), node.services.output.paused():
                    handover.hand_back(node.state(), self._previous, deploy.error or "", node.signals_fd)
            except OSError as error:
                log.error("cannot go back to %s: %s", self._previous.destination, error)

    def _switch(self, deploy: Deploy) -> None:
        node = self._node
        generation = deploy.generation
        assert generation
        if generation.error:
            return deploy.fail(generation.error)
        for worker in node.workers.of(self.generation):
            if not worker.is_announced:
                worker.kill()
        deploy.is_first = not self.generation.is_serving
        self.generation = generation
        generation.is_serving = True
        deploy.step = Step.SWITCHED
        self._previous = None
        logs.configure(generation.config)
        for warning in generation.warnings:
            log.warning("%s", warning)
        node.child_processes.environment = child_environment(generation.config, Home(node.origin.home))
        node.program.installation.install_command(Home(node.origin.home))
        node.workers.announce(generation)
        node.scheduler.send(self.setup())
        node.gateways.follow(generation.config, deploy.request.restart)

    def _roll_services(self, deploy: Deploy) -> None:
        """They go last, so that the jobs which their new code submits exist. A node's start does not wait for them."""
        generation = self.generation
        self.error = None
        installation = generation.installation or self._node.program.installation
        self._node.services.follow(generation.config, installation, is_deploy=not deploy.is_first)
        deploy.step = Step.SERVICES
        if deploy.is_first:
            self._finish(None)

    def _finish(self, error: str | None) -> None:
        if deploy := self.deploys.active:
            self.deploys.finish()
            self._previous = None
            self._report(deploy.request, error)


def _summary(error: str) -> str:
    """The first line says what failed, and the end of a traceback says why and where."""
    first, *rest = map(str.strip, error.strip().splitlines())
    places = [f"({line})" for line in rest if line.startswith('File "')]
    return " ".join(first_line(line, 300) for line in (first, *rest[-1:], *places[-1:]))
