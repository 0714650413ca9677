"""The checks of an instance that need a connection. Each runs in a thread, and returns what is wrong, or None."""

from __future__ import annotations

import contextlib
import http.client
import socket
from urllib.parse import urlsplit

from rota_supervisor.config.services import INSTANCE_FIELD, tcp_address
from rota_supervisor.tree.services import shared_socket
from rota_supervisor.tree.services.shared_socket import NotReached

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


def get(url: str, number: int, listen: str | None, pid: int | None, timeout_s: float) -> str | None:
    """With `pid`, the socket is shared, and only that instance's answer counts."""
    parts = urlsplit(url.replace(INSTANCE_FIELD, str(number)))
    connection = http.client.HTTPConnection(parts.hostname or "localhost", parts.port, timeout_s)
    try:
        if listen and goes_through(url, listen):
            connection.sock = _connect(listen, pid, timeout_s)
        target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        connection.request("GET", target, headers={"Connection": "close", "User-Agent": "rota-probe"})
        with connection.getresponse() as response:
            # Closing with the body unread would reset the connection, which servers log as an error.
            response.read(2**16)
            return None if response.status < 400 else f"{url} answered {response.status}"
    except (OSError, NotReached, http.client.HTTPException) as error:
        return f"{url}: {getattr(error, 'strerror', None) or error}"
    finally:
        connection.close()


def takes_connections(listen: str, pid: int) -> str | None:
    """A server may report that it is ready before it has loaded its code, as gunicorn does.

    Only a connection that another instance took is evidence against this one.
    """
    try:
        with contextlib.suppress(OSError):
            shared_socket.connect_to_instance(listen, pid, _ACCEPT_TIMEOUT_S).close()
    except NotReached as error:
        if error.others_accept:
            return f"it takes no connection on {listen}, which it gets as descriptor 3"
    return None


def _connect(listen: str, pid: int | None, timeout_s: float) -> socket.socket:
    if pid is not None:
        # A sandbox may hide who holds a socket. That must not make a healthy instance fail.
        with contextlib.suppress(OSError):
            return shared_socket.connect_to_instance(listen, pid, timeout_s)
    return shared_socket.connect(listen, timeout_s)
