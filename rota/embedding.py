"""`rota.serve`: a real node for the length of a `with` block."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

from rota_protocol.client import ambient
from rota_protocol.client.aio import AsyncClient
from rota_protocol.client.locating import by_socket
from rota_protocol.client.sync import Client
from rota_protocol.errors import Refused
from rota_protocol.system.framed_socket import FramedSocket
from rota_protocol.system.home import Home, PathLike
from rota_protocol.system.processes import describe_exit
from rota_protocol.values import times
from rota_protocol.values.times import Duration
from rota_supervisor.messages import Answer


def serve(
    app: str | None = None,
    home: PathLike | None = None,
    *,
    config: PathLike | None = None,
    grace: Duration | None = None,
    timeout: Duration = 10,
) -> EmbeddedNode:
    """Gives a client of a ready node, and drains it on exit. `timeout` is the client's."""
    if not isinstance(app, str | None):
        raise Refused("name the app as 'module:app': workers are processes of their own, and import it")
    file = Path(config).absolute() if config else None
    options = {"--config": file, "--grace": None if grace is None else times.seconds(grace, "grace")}
    arguments = [f"{flag}={value}" for flag, value in options.items() if value is not None]
    return EmbeddedNode(Home.find(home, file), [*arguments, *filter(None, [app])], timeout)


class EmbeddedNode:
    def __init__(self, home: Home, arguments: list[str], timeout: Duration) -> None:
        self._home = home
        self._arguments = arguments
        self._timeout = times.seconds(timeout, "timeout")
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> Client:
        with contextlib.ExitStack() as exits:
            ours, theirs = socket.socketpair()
            # The node drains when this closes, so it does not outlive a program that is killed.
            lifeline: FramedSocket[Answer] = FramedSocket(exits.enter_context(ours), Answer)
            command = [sys.executable, "-P", "-m", "rota", "serve", f"--home={self._home.path}"]
            with theirs:
                node = subprocess.Popen(
                    [*command, f"--lifeline={theirs.fileno()}", *self._arguments],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            exits.callback(_drain, node)
            answer = next(iter(lifeline.wait()), None)
            if answer is None or answer.error:
                raise Refused(
                    answer.error if answer else f"the node {describe_exit(node.wait())} as it started"
                )
            client = exits.enter_context(Client.over(by_socket(self._home.socket), self._timeout))
            exits.enter_context(ambient.use_transport(client.transport))
            self._exits = exits.pop_all()
        return client

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    async def __aenter__(self) -> AsyncClient:
        import asyncio

        starting = asyncio.ensure_future(asyncio.to_thread(self.__enter__))
        try:
            await asyncio.shield(starting)
        except asyncio.CancelledError:  # the thread goes on, and must not leave a node behind
            await asyncio.wait([starting])
            await self.__aexit__()
            raise
        return AsyncClient.over(by_socket(self._home.socket), self._timeout)

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        await asyncio.to_thread(self._exits.close)


def _drain(node: subprocess.Popen[bytes]) -> None:
    node.terminate()
    try:
        node.wait()
    except KeyboardInterrupt:
        node.terminate()  # the second signal ends the jobs
        node.wait()
        raise
