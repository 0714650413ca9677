"""The gateways that the config asks for."""

from __future__ import annotations

import functools
import socket

from rota_protocol.messages.model import ChildInfo
from rota_protocol.system.home import Home
from rota_supervisor.config.settings import Config
from rota_supervisor.messages import Health, LaunchGateway
from rota_supervisor.tree.children.child_processes import Child, ChildProcesses, log
from rota_supervisor.tree.children.single_child import SingleChild, SingleChildState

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
        self.children: dict[str, SingleChild] = {}

    def follow(self, config: Config, replace_all: bool) -> None:
        old = self._config
        self._config = config
        for name in NAMES:
            gateway = self.children.get(name)
            table = getattr(config, name)
            if gateway and table is None:
                gateway.stop()
            elif gateway:
                gateway.is_wanted = True
                # The job table's connection may be in a file of its own, which only that gateway reads.
                has_changed = table != getattr(old, name) or config.environment != old.environment
                if replace_all or has_changed or name == "job_table":
                    gateway.replace()
            elif table:
                self._add(name)

    def state(self) -> dict[str, SingleChildState]:
        return {name: gateway.state() for name, gateway in self.children.items()}

    def resume(self, states: dict[str, SingleChildState]) -> None:
        for name, state in states.items():
            self._add(name).resume(state, self._child_processes, Health)

    def _add(self, name: str) -> SingleChild:
        self.children[name] = SingleChild(f"{name} gateway", functools.partial(self._start, name))
        return self.children[name]

    def stop(self) -> None:
        for gateway in self.children.values():
            gateway.stop()

    @property
    def have_started(self) -> bool:
        """Each has reported, or has failed and will be tried again."""
        return all(s.is_ready or s.backoff.failures or not s.is_wanted for s in self.children.values())

    def info(self) -> list[ChildInfo]:
        return [gateway.info() for gateway in self.children.values() if gateway.is_wanted]

    def reconcile(self) -> float:
        if (
            (table := self.children.get("job_table"))
            and table.is_ready
            and not self._home.job_table_socket.exists()
        ):
            log.warning("the socket %s was deleted, and is being made again", self._home.job_table_socket)
            table.replace()
        for gateway in self.children.values():
            for health in gateway.receive():
                if health.error != gateway.complaint:
                    (log.error if health.error else log.info)(
                        "%s: %s", gateway.name, health.error or "works again"
                    )
                gateway.complaint = health.error
                gateway.notes = health.notes
                gateway.note_ready()
        return min((gateway.reconcile() for gateway in self.children.values()), default=float("inf"))

    def _start(self, name: str) -> Child:
        fd = self._web_listener.fileno() if name == "web" and self._web_listener else None
        child = self._child_processes.spawn(module(name), Health, fds=[] if fd is None else [fd])
        child.link.send(LaunchGateway(self._config, str(self._home.path), fd))
        return child
