"""The sockets that the supervisor holds for services. One stays open for as long as any service uses its address."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from rota_protocol.errors import Refused
from rota_protocol.system.accounts import Account
from rota_supervisor.config.services import tcp_address
from rota_supervisor.tree import unix_sockets
from rota_supervisor.tree.services.definition import Definition

_BACKLOG = 4096


class Listener(Struct):
    fd: int
    service: str | None
    # The device and inode of a Unix socket's file.
    file: tuple[int, int] | None = None


class Listeners:
    def __init__(self, by_address: dict[str, Listener]) -> None:
        self.by_address = by_address

    def descriptor(self, definition: Definition, account: Account | None) -> int | None:
        """Raises Refused if the address cannot be had."""
        if (address := definition.settings.listen) is None:
            return None
        listener = self.by_address.get(address)
        if listener and listener.service not in (None, definition.name):
            raise Refused(f"cannot listen on {address}: the service {listener.service} does")
        try:
            if listener and listener.file and unix_sockets.file_at(address) != listener.file:
                self._close(address)
                listener = None
            listener = self.by_address[address] = listener or _listen(address)
            if listener.file:
                gid = unix_sockets.group_id(definition.settings.listen_group, "listen_group")
                os.chown(address, account.uid if account else os.geteuid(), -1 if gid is None else gid)
                os.chmod(address, 0o600 if gid is None else 0o660)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise Refused(f"cannot listen on {address}: {cause}") from None
        listener.service = definition.name
        return listener.fd

    def keep_only(self, users: Mapping[str, set[str]]) -> None:
        """`users` has, by address, the services that use it or are about to."""
        for address, listener in list(self.by_address.items()):
            if address not in users:
                self._close(address)
            elif listener.service not in users[address]:
                listener.service = None

    def _close(self, address: str) -> None:
        listener = self.by_address.pop(address)
        with contextlib.suppress(OSError):
            if listener.file and unix_sockets.file_at(address) == listener.file:
                os.unlink(address)
        os.close(listener.fd)


def _listen(address: str) -> Listener:
    file = None
    if tcp := tcp_address(address):
        family = socket.AF_INET6 if ":" in tcp[0] else socket.AF_INET
        stream = socket.create_server(tcp, family=family, backlog=_BACKLOG, dualstack_ipv6=tcp[0] == "::")
        # Accepted connections inherit this. uvicorn takes any inherited socket for a Unix one and so does not set it,
        # which would delay its replies by 40 ms.
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    else:
        stream, bound = unix_sockets.bind(Path(address), None)
        file = bound.file
    stream.setblocking(True)  # as systemd passes it
    return Listener(stream.detach(), None, file)
