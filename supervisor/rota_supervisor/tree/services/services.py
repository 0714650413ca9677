"""All of a node's services: following the config and the operator, in the order that `after` gives."""

from __future__ import annotations

import functools
import math
import time
from collections import defaultdict
from collections.abc import Iterable

import psutil
from msgspec import Struct
from msgspec.structs import replace

from rota_protocol.errors import NotFound, Refused, suggest
from rota_protocol.messages.services import ServiceInfo
from rota_protocol.system import processes
from rota_protocol.system.home import Home
from rota_supervisor import service_logs
from rota_supervisor.config.services import check_count, order_mistakes
from rota_supervisor.config.settings import Config
from rota_supervisor.messages import SteerService
from rota_supervisor.tree.children.child_processes import ChildProcesses, call_in_thread, log
from rota_supervisor.tree.deploy.installation import Installation
from rota_supervisor.tree.services import orphans, overrides
from rota_supervisor.tree.services.definition import Definition, Launcher
from rota_supervisor.tree.services.instance import Host, Instance
from rota_supervisor.tree.services.listeners import Listener, Listeners
from rota_supervisor.tree.services.output import Output, Pipe
from rota_supervisor.tree.services.overrides import Override
from rota_supervisor.tree.services.service import Hold, Service, ServiceState

_MEASURE_EVERY_S = 10.0
_MEASURE_AFTER_CHANGE_S = 0.5


class ServicesState(Struct):
    services: list[ServiceState] = []
    counts: list[int] = []
    listeners: dict[str, Listener] = {}
    pipes: list[Pipe] = []
    goes_to_log: bool = False
    # By the descriptor of a control connection, the service whose change it waits for.
    askers: dict[int, str] = {}


class Services:
    def __init__(
        self, home: Home, child_processes: ChildProcesses, open_files: int, state: ServicesState
    ) -> None:
        self.output = Output(home)
        self.output.goes_to_log = state.goes_to_log
        for pipe in state.pipes:
            self.output.add(pipe)
        launcher = Launcher(child_processes, open_files)
        self._host = Host(home, child_processes, launcher, Listeners(state.listeners), self.output)
        self._services = {one.definition.name: Service(self._host, one) for one in state.services}
        for service, count in zip(self._services.values(), state.counts, strict=True):
            service.count = count
        self._overrides = overrides.read(home)
        self._askers = state.askers
        self._is_closing = False
        self._memory: dict[int, int] = {}
        self._measured: set[tuple[int, bool]] = set()
        self._measure_at = self._measured_at = 0.0
        child_processes.spare = self._spare

    def state(self) -> ServicesState:
        return ServicesState(
            [service.handed_over() for service in self._services.values()],
            [service.count for service in self._services.values()],
            self._host.listeners.by_address,
            list(self.output.pipes.copy().values()),
            self.output.goes_to_log,
            self._askers,
        )

    @property
    def instances(self) -> list[Instance]:
        return [instance for service in self._services.values() for instance in service.instances]

    @property
    def are_settled(self) -> bool:
        return all(service.is_settled for service in self._services.values()) and not self._leaving()

    @property
    def outcome(self) -> str | None:
        """What went wrong in the last deploy, once it is settled."""
        failed = [
            f"service {name}: {one.state.outcome}"
            for name, one in self._services.items()
            if one.state.outcome
        ]
        return "\n".join(failed) or None

    def follow(self, config: Config, installation: Installation, is_deploy: bool) -> None:
        self.output.goes_to_log = config.log_output
        mistakes = order_mistakes(config.services)
        kept = {
            name: self._overrides[name].against(settings.count)
            for name, settings in config.services.items()
            if name in self._overrides
        }
        try:
            self._set_overrides(kept)
        except Refused as error:
            log.error("%s", error)
            self._overrides = kept
        for name, service in self._services.items():
            service.state.is_removed, service.state.outcome = name not in config.services, None
        for name, settings in config.services.items():
            definition = Definition.of(name, config, self._host.home, installation)
            renamed = None if name in self._services else self._take_renamed(definition)
            if name not in self._services:
                self._services[name] = renamed or Service(self._host, ServiceState(definition))
            service = self._services[name]
            count = self._count_of(definition)
            service.resize(min(count, service.count))
            service.follow(definition, bool(renamed) or (is_deploy and settings.on_reload == "restart"))
            service.resize(count)
            if (mistake := mistakes.get(name)) and mistake != service.state.mistake:
                log.error("service %s: %s", name, mistake)
            service.state.mistake = service.state.outcome = mistake
        prune = functools.partial(service_logs.prune, self._host.home.logs, set(self._services), config.keep)
        call_in_thread(prune)

    def steer(self, command: SteerService, asker: int | None) -> None:
        """Raises Refused. `take_answers` tells the asker how it went."""
        name = command.name
        if name not in self._services:
            raise NotFound(f"there is no service {name!r}{suggest(name, self._services)}")
        service = self._services[name]
        if service.state.is_removed:
            raise Refused(
                f"service {name} has been removed from the config, and ends with the versions that need it"
            )
        configured = service.state.definition.settings.count
        override = self._overrides.get(name, Override())
        if command.action == "scale":
            count = check_count(command.count)
            override = Override() if count == configured else Override(False, count, configured)
        else:
            override = replace(override, is_stopped=command.action == "stop")
            if not override.is_stopped and not override.count_for(configured):
                raise Refused(
                    f"service {name} has a count of 0; give it one with `rota service scale {name} 1`"
                )
        self._set_overrides(self._overrides | {name: override})
        log.info(
            "service %s: %s",
            name,
            command.action + (f" to {command.count}" if command.count is not None else ""),
        )
        if command.action == "restart":
            service.restart()
        service.resize(override.count_for(configured))
        service.hurry()
        if asker is not None:
            self._askers[asker] = name

    def take_answers(self) -> dict[int, str | None]:
        """By asker, the error of each command that is over."""
        answers = {}
        for asker, name in list(self._askers.items()):
            service = self._services.get(name)
            if service is None or service.is_settled:
                outcome = service.state.outcome if service else "a reload has removed it"
                answers[asker] = outcome and f"service {self._askers[asker]}: {outcome}"
                del self._askers[asker]
        return answers

    def forget_asker(self, asker: int) -> None:
        self._askers.pop(asker, None)

    def abandon_rolls(self, cause: str) -> None:
        for service in self._services.values():
            service.abandon_roll(cause)

    def stop(self) -> None:
        self._is_closing = True

    def close(self) -> None:
        """Call it once all instances are gone."""
        self.output.close()
        self._host.listeners.keep_only({})

    def reconcile(self) -> float:
        """Returns when to look again."""
        if not self._services:
            return math.inf
        look_at = min(service.advance_instances() for service in self._services.values())
        before = self._progress()
        leaving = self._leaving()
        _stop_in_order(leaving)
        for service in self._services.values():
            for first in filter(None, map(self._services.get, _after(service))):
                if first.state.roll_error and not first.is_changing:
                    service.stay_behind(first.name)
            look_at = min(look_at, service.advance(self._hold_on(service, leaving)))
        look_at = min(look_at, orphans.sweep(self._host.child_processes, self.instances))
        self._services = {
            name: one
            for name, one in self._services.items()
            if not one.state.is_removed or one.count or one.instances
        }
        users = defaultdict(set)
        for name, service in self._services.items():
            for address in service.addresses:
                users[address].add(name)
        self._host.listeners.keep_only(users)
        return min(look_at, self._measure()) if self._progress() == before else 0.0

    def describe(self) -> list[ServiceInfo]:
        return [
            service.describe(
                "removed from the config"
                if service.state.is_removed
                else self._overrides.get(name, Override()).note,
                self._memory,
            )
            for name, service in self._services.items()
        ]

    def _progress(self) -> list[object]:
        """A change in this may let another service, or the same one, take its next step."""
        return [
            (service.count, service.is_changing, [instance.is_stopping for instance in service.instances])
            for service in self._services.values()
        ]

    def _take_renamed(self, new: Definition) -> Service | None:
        for name, service in self._services.items():
            if service.state.is_removed and service.state.definition.is_renamed_as(new):
                log.info("service %s: it is %s from now on", name, new.name)
                service.rename(new.name)
                return self._services.pop(name)
        return None

    def _count_of(self, definition: Definition) -> int:
        return self._overrides.get(definition.name, Override()).count_for(definition.settings.count)

    def _set_overrides(self, new: dict[str, Override]) -> None:
        if new != self._overrides:
            try:
                overrides.write(self._host.home, new)
            except OSError as error:
                raise Refused(f"cannot write {self._host.home.service_overrides}: {error.strerror}") from None
            self._overrides = new

    def _leaving(self) -> list[Service]:
        """A removed service stays while an old version of another needs it."""
        if self._is_closing:
            return list(self._services.values())
        removed = {name: one for name, one in self._services.items() if one.state.is_removed}
        staying = [one for one in self._services.values() if not one.state.is_removed]
        while removed and staying:
            needed = [name for name in staying.pop().needs if name in removed and removed[name].count]
            staying += map(removed.pop, needed)
        return list(removed.values())

    def _hold_on(self, service: Service, leaving: list[Service]) -> Hold | None:
        if self._is_closing:
            return Hold("the node is stopping", is_lasting=True)
        for other in leaving:
            # It may own a port or a lock that a new one wants.
            if other is not service:
                return Hold(f"it waits for the removed service {other.name} to end")
        for name in _after(service):
            first = self._services.get(name)
            if first is None or not first.count:
                return Hold(f"it comes after {name}, which is stopped", is_lasting=True, is_problem=True)
            if first.is_changing or not (first.is_serving or first.is_stuck):
                return Hold(f"it waits for {name} to be ready")
            if not first.is_serving:
                return Hold(f"it comes after {name}, which is not ready", is_lasting=True)
        return None

    def _spare(self, adopted: list[psutil.Process]) -> set[psutil.Process]:
        return {
            process for owned in orphans.by_instance(adopted, self.instances).values() for process in owned
        }

    def _measure(self) -> float:
        """Memory is read seldom, as that takes a look at every process of the machine."""
        now = time.monotonic()
        present = {(one.state.pid, one.is_ready) for one in self.instances if one.state.exit_code is None}
        if present - self._measured:
            self._measure_at = min(self._measure_at, self._measured_at + _MEASURE_AFTER_CHANGE_S)
        if present and now >= self._measure_at:
            self._memory = processes.resident_bytes(pid for pid, _ in present)
            self._measured, self._measured_at, self._measure_at = present, now, now + _MEASURE_EVERY_S
        return self._measure_at if present else math.inf


def _stop_in_order(leaving: list[Service]) -> None:
    awaited = {name for service in leaving if service.count or service.instances for name in _after(service)}
    for service in leaving:
        if service.count and service.name not in awaited:
            log.info("service %s: stopping", service.name)
            service.resize(0)


def _after(service: Service) -> Iterable[str]:
    return () if service.state.mistake else service.state.definition.settings.after
