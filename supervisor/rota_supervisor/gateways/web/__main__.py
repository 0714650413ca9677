"""The web gateway's process. Its one argument is the descriptor of its link to the supervisor."""

from __future__ import annotations

import asyncio
import contextlib
import ipaddress
import logging
import signal
import socket
import sys
from typing import TYPE_CHECKING

from rota_protocol.errors import Refused
from rota_protocol.home import Home
from rota_protocol.link import Link, Quit
from rota_supervisor import logs
from rota_supervisor.gateways.web import tokens
from rota_supervisor.messages import Health, LaunchGateway

if TYPE_CHECKING:
    from fastapi import FastAPI

log = logging.getLogger("rota.web")

# Less than the supervisor waits before it kills a child that was asked to quit.
_LAST_REPLIES_S = 3


def main(link_fd: str) -> int:
    # systemd signals every process of a node, and a drain is when the dashboard is wanted most.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    link: Link[LaunchGateway | Quit] = Link(socket.socket(fileno=int(link_fd)), LaunchGateway | Quit)
    messages = link.wait()
    if len(messages) != 1 or not isinstance(launch := messages[0], LaunchGateway):
        return 0
    assert launch.config.web and launch.listen_fd is not None
    logs.configure(launch.config)
    logging.getLogger("uvicorn").setLevel(logging.WARNING)

    from rota_supervisor.gateways.web.app import create_app

    home, listener = Home(launch.home), socket.socket(fileno=launch.listen_fd)
    try:
        tokens.ensure(home)
        app = create_app(home.path, endpoint=launch.config.web.endpoint)
    except Refused as error:
        link.send(Health(str(error)))
        link.flush(block=True)
        return 2
    _announce(listener, home)
    asyncio.run(_serve(app, listener, link))
    return 0


def _announce(listener: socket.socket, home: Home) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    log.info("the dashboard is at %s and its token is in %s", url, tokens.source(home))
    if not ipaddress.ip_address(host).is_loopback:
        log.warning("other machines can reach %s, which is not encrypted; put a TLS proxy in front", url)


async def _serve(app: FastAPI, listener: socket.socket, link: Link[LaunchGateway | Quit]) -> None:
    import uvicorn

    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_LAST_REPLIES_S,
    )
    server, loop = uvicorn.Server(config), asyncio.get_running_loop()
    server.capture_signals = contextlib.nullcontext  # type: ignore[assignment]

    def hear_supervisor() -> None:
        if link.receive() or link.ended:
            loop.remove_reader(link.fileno())
            app.state.holds.release_all()
            server.should_exit = True

    loop.add_reader(link.fileno(), hear_supervisor)
    link.send(Health())
    await server.serve([listener])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
