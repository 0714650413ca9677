"""The gateways that the config asks for."""

from __future__ import annotations

import functools
import socket

from rota_protocol.messages.model import ChildInfo
from rota_protocol.system.home import Home
from rota_supervisor.config.settings import Config
from rota_supervisor.messages import Health, LaunchGateway
from rota_supervisor.tree.children.child_processes import Child, ChildProcesses, log
from rota_supervisor.tree.children.services import Service, ServiceState

# Each is a table of the config, and a module of `rota_supervisor.gateways`.
NAMES = ("web", "job_table")


def module(name: str) -> str:
    return f"rota_supervisor.gateways.{name}"


class Gateways:
    def __init__(
        self, home: Home, child_processes: ChildProcesses, config: Config, web_listener: socket.socket | None
    ) -> None:
        self._home = home
        self._child_processes = child_processes
        self._config = config
        self._web_listener = web_listener
        self.services: dict[str, Service] = {}

    def follow(self, config: Config, replace_all: bool) -> None:
        old = self._config
        self._config = config
        for name in NAMES:
            service = self.services.get(name)
            table = getattr(config, name)
            if service and table is None:
                service.stop()
            elif service:
                service.is_wanted = True
                # The job table's connection may be in a file of its own, which only that gateway reads.
                has_changed = table != getattr(old, name) or config.environment != old.environment
                if replace_all or has_changed or name == "job_table":
                    service.replace()
            elif table:
                self._add(name)

    def state(self) -> dict[str, ServiceState]:
        return {name: service.state() for name, service in self.services.items()}

    def resume(self, states: dict[str, ServiceState]) -> None:
        for name, state in states.items():
            self._add(name).resume(state, self._child_processes, Health)

    def _add(self, name: str) -> Service:
        self.services[name] = Service(f"{name} gateway", functools.partial(self._start, name))
        return self.services[name]

    def stop(self) -> None:
        for service in self.services.values():
            service.stop()

    @property
    def have_started(self) -> bool:
        """Each has reported, or has failed and will be tried again."""
        return all(s.is_ready or s.backoff.failures or not s.is_wanted for s in self.services.values())

    def info(self) -> list[ChildInfo]:
        return [service.info() for service in self.services.values() if service.is_wanted]

    def reconcile(self) -> float:
        if (
            (table := self.services.get("job_table"))
            and table.is_ready
            and not self._home.job_table_socket.exists()
        ):
            log.warning("the socket %s was deleted, and is being made again", self._home.job_table_socket)
            table.replace()
        for service in self.services.values():
            for health in service.receive():
                if health.error != service.complaint:
                    (log.error if health.error else log.info)(
                        "%s: %s", service.name, health.error or "works again"
                    )
                service.complaint = health.error
                service.notes = health.notes
                service.note_ready()
        return min((service.reconcile() for service in self.services.values()), default=float("inf"))

    def _start(self, name: str) -> Child:
        fd = self._web_listener.fileno() if name == "web" and self._web_listener else None
        child = self._child_processes.spawn(module(name), Health, fds=[] if fd is None else [fd])
        child.link.send(LaunchGateway(self._config, str(self._home.path), fd))
        return child
