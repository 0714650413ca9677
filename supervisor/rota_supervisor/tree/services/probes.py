"""The checks of an instance that need a connection. Each runs in a thread, and returns what is wrong, or None."""

from __future__ import annotations

import contextlib
import http.client
import socket
from urllib.parse import urlsplit

from rota_supervisor.config.services import INSTANCE_FIELD, tcp_address
from rota_supervisor.tree.services import shared_socket
from rota_supervisor.tree.services.listeners import Target
from rota_supervisor.tree.services.shared_socket import NotReached

NO_CONNECTION = "no answer on its socket; it must take descriptor 3, and a shell must start it with `exec`"
_ACCEPT_TIMEOUT_S = 1.0


def goes_through(url: str, listen: str | None) -> bool:
    """Whether the URL leads to the service's own socket."""
    if url.startswith("/"):
        return True
    tcp = tcp_address(listen) if listen else None
    if tcp is None or INSTANCE_FIELD in urlsplit(url).netloc:
        return False
    parts = urlsplit(url)
    is_same_host = tcp[0] in ("0.0.0.0", "::") or parts.hostname in (tcp[0], "localhost")
    return is_same_host and (parts.port or 80) == tcp[1]


def get(url: str, number: int, target: Target | None, pid: int | None, timeout_s: float) -> str | None:
    """With `pid`, the socket is shared, and only that instance's answer counts."""
    parts = urlsplit(url.replace(INSTANCE_FIELD, str(number)))
    connection = http.client.HTTPConnection(parts.hostname or "localhost", parts.port, timeout_s)
    try:
        if target and goes_through(url, target.address):
            connection.sock = _connect(target, pid, timeout_s)
        path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        connection.request("GET", path, headers={"Connection": "close", "User-Agent": "rota-probe"})
        with connection.getresponse() as response:
            # Closing with the body unread would reset the connection, which servers log as an error.
            response.read(2**16)
            return None if response.status < 400 else f"{url} answered {response.status}"
    except NotReached as error:
        return f"{url}: only other instances answer" if error.others_accept else NO_CONNECTION
    except (OSError, http.client.HTTPException) as error:
        return f"{url}: {getattr(error, 'strerror', None) or error}"
    finally:
        connection.close()


def takes_connections(target: Target, pid: int) -> str | None:
    """A server may report that it is ready before it has loaded its code, as gunicorn does.

    It is held against this instance only if others do take connections, such as those that it is to replace.
    """
    with contextlib.suppress(OSError):
        try:
            shared_socket.connect_to_instance(target, pid, _ACCEPT_TIMEOUT_S).close()
        except NotReached as error:
            if error.others_accept or (
                not shared_socket.is_served(target, _ACCEPT_TIMEOUT_S)
                and shared_socket.is_served(Target(target.address), _ACCEPT_TIMEOUT_S)
            ):
                return NO_CONNECTION
    return None


def _connect(target: Target, pid: int | None, timeout_s: float) -> socket.socket:
    if pid is not None:
        # A sandbox may hide who holds a socket. That must not make a healthy instance fail.
        with contextlib.suppress(OSError):
            return shared_socket.connect_to_instance(target, pid, timeout_s)
    return target.connect(timeout_s)
