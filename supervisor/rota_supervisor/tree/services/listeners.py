"""The sockets that the supervisor holds for services. An address stays open for as long as any service uses it.

A new version gets a spare socket on the same address, which only probes reach until the switch. So it serves nobody
before it is ready, and the old version has stopped getting connections before it is told to stop. That matters as
servers such as uvicorn drop a connection that they have only just accepted.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from rota_protocol.errors import Refused
from rota_protocol.system.accounts import Account
from rota_protocol.system.home import reachable
from rota_supervisor.config.services import tcp_address
from rota_supervisor.tree import unix_sockets
from rota_supervisor.tree.services import steering
from rota_supervisor.tree.services.definition import Definition

_BACKLOG = 4096
_SPARE_SUFFIX = ".next"
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Listener(Struct):
    fd: int
    service: str | None = None
    # The device and inode of a Unix socket's file.
    file: tuple[int, int] | None = None
    # The new version's socket, or after the switch the old version's.
    spare_fd: int | None = None


class Target(NamedTuple):
    """One of an address's sockets, for a probe."""

    address: str
    is_spare: bool = False

    def connect(self, timeout_s: float) -> socket.socket:
        tcp = tcp_address(self.address)
        with contextlib.ExitStack() as undo:
            stream = undo.enter_context(socket.socket(_family(self.address)))
            stream.settimeout(timeout_s)
            if tcp and self.is_spare:
                steering.aim_at_second(stream)
            if tcp:
                stream.connect((_LOOPBACK.get(tcp[0], tcp[0]), tcp[1]))
            else:
                stream.connect(reachable(Path(self.address + (_SPARE_SUFFIX if self.is_spare else ""))))
            undo.pop_all()
        return stream


class Listeners:
    def __init__(self, by_address: dict[str, Listener]) -> None:
        self.by_address = by_address

    def descriptor(self, definition: Definition, account: Account | None, wants_spare: bool) -> int | None:
        """Raises Refused if the address cannot be had."""
        if (address := definition.settings.listen) is None:
            return None
        listener = self.by_address.get(address)
        if listener and listener.service not in (None, definition.name):
            raise Refused(f"cannot listen on {address}: the service {listener.service} does")
        try:
            if (
                listener
                and listener.file
                and not wants_spare
                and unix_sockets.file_at(address) != listener.file
            ):
                self._close(address)
                listener = None
            if listener is None:
                listener = self.by_address[address] = Listener(_listen(address), file=_file_of(address))
            listener.service = definition.name
            if wants_spare and listener.spare_fd is None:
                listener.spare_fd = _listen_beside(address, listener.fd)
            if listener.file:
                gid = unix_sockets.group_id(definition.settings.listen_group, "listen_group")
                path = address + (_SPARE_SUFFIX if wants_spare else "")
                os.chown(path, account.uid if account else os.geteuid(), -1 if gid is None else gid)
                os.chmod(path, 0o600 if gid is None else 0o660)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise Refused(f"cannot listen on {address}: {cause}") from None
        return listener.spare_fd if wants_spare and listener.spare_fd is not None else listener.fd

    def pass_on(self, address: str, old_service: str, new_service: str) -> None:
        if (listener := self.by_address.get(address)) and listener.service == old_service:
            listener.service = new_service

    def switch(self, address: str) -> None:
        """New connections go to the spare socket from now on. Raises OSError, having changed nothing."""
        listener = self.by_address[address]
        if listener.spare_fd is None:
            return
        if listener.file:
            os.replace(address + _SPARE_SUFFIX, address)
            listener.file = _file_of(address)
        else:
            steering.all_to_second(listener.fd)
        listener.fd, listener.spare_fd = listener.spare_fd, listener.fd

    def is_spare_awaited(self, address: str) -> bool:
        """Whether connections wait there to be accepted."""
        poller = select.poll()
        if (fd := self.by_address[address].spare_fd) is not None:
            poller.register(fd, select.POLLIN)
        return bool(poller.poll(0))

    def close_spare(self, address: str) -> None:
        if (listener := self.by_address.get(address)) and listener.spare_fd is not None:
            with socket.socket(fileno=listener.spare_fd) as spare, contextlib.suppress(OSError):
                # It leaves its address even if a process that could not be killed still holds it.
                spare.shutdown(socket.SHUT_RD)
                if listener.file:
                    os.unlink(address + _SPARE_SUFFIX)
            listener.spare_fd = None

    def keep_only(self, users: Mapping[str, set[str]]) -> None:
        """`users` has, by address, the services that use it or are about to."""
        for address, listener in list(self.by_address.items()):
            if address not in users:
                self._close(address)
            elif listener.service not in users[address]:
                self.close_spare(address)
                listener.service = None

    def _close(self, address: str) -> None:
        self.close_spare(address)
        listener = self.by_address.pop(address)
        with contextlib.suppress(OSError):
            if listener.file and unix_sockets.file_at(address) == listener.file:
                os.unlink(address)
        os.close(listener.fd)


def _family(address: str) -> int:
    return {"/": socket.AF_UNIX, "[": socket.AF_INET6}.get(address[0], socket.AF_INET)


def _file_of(address: str) -> tuple[int, int] | None:
    return None if tcp_address(address) else unix_sockets.file_at(address)


def _listen(address: str, joins: bool = False) -> int:
    if (tcp := tcp_address(address)) is None:
        stream = unix_sockets.bind(Path(address), None)[0]
        stream.setblocking(True)  # as systemd passes it
        return stream.detach()
    with socket.socket(_family(address)) as stream:
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # Accepted connections inherit this. uvicorn takes an inherited socket for a Unix one and so does not set it,
        # which would delay its replies by 40 ms.
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The first socket binds without this, so that it fails if any other program has the port.
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, joins)
        stream.bind(tcp)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        stream.listen(_BACKLOG)
        return stream.detach()


def _listen_beside(address: str, first_fd: int) -> int | None:
    """None where the system cannot steer connections, as in some sandboxes. Both versions then share one socket."""
    if tcp_address(address) is None:
        return _listen(address + _SPARE_SUFFIX)
    try:
        steering.only_probes_to_second(first_fd, _family(address))
    except OSError:
        return None
    return _listen(address, joins=True)
