"""The web gateway's process."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import socket
import sys

from rota_protocol.system.home import Home
from rota_supervisor.gateways.process import SupervisorLink, run_gateway
from rota_supervisor.gateways.web.access import tokens
from rota_supervisor.messages import Health, LaunchGateway

log = logging.getLogger("rota.web")


async def _serve(launch: LaunchGateway, supervisor: SupervisorLink) -> None:
    # These take long to import, and until `run_gateway` had begun a SIGTERM would have killed us.
    from rota_supervisor.gateways.web.app import create_app
    from rota_supervisor.gateways.web.server import Server

    assert launch.config.web and launch.listen_fd is not None
    logging.getLogger("uvicorn").setLevel(logging.WARNING)
    home = Home(launch.home)
    listener = socket.socket(fileno=launch.listen_fd)
    tokens.ensure(home)
    app = create_app(home.path, endpoint=launch.config.web.endpoint)
    app.state.is_standalone = True
    server = Server(app)
    _announce(listener, home)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve([listener]))
        supervisor.report(Health())
        await supervisor.wait_for_exit_request()
        app.state.long_polls.release_all()
        server.should_exit = True


def _announce(listener: socket.socket, home: Home) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    log.info("the dashboard is at %s and its token is in %s", url, tokens.source(home))
    if not ipaddress.ip_address(host).is_loopback:
        log.warning("other machines can reach %s, which is not encrypted; put a TLS proxy in front", url)


if __name__ == "__main__":
    sys.exit(run_gateway(_serve))
