"""What the routes share: the client, and where in its host the app is mounted."""

from __future__ import annotations

from typing import Annotated

from fastapi import Depends, Path, Request

from rota_protocol.client.aio import AsyncClient

MAX_ID = 2**63 - 1
# Under this key of the ASGI scope, a host gives the name and value of a header that the dashboard's buttons must send.
CSRF_HEADER = "rota.csrf_header"


async def _client(request: Request) -> AsyncClient:
    client: AsyncClient = request.app.state.client
    return client


Node = Annotated[AsyncClient, Depends(_client)]
RunId = Annotated[int, Path(alias="id", ge=0, le=MAX_ID)]


def root_path(request: Request) -> str:
    return str(request.scope.get("root_path", ""))


def route_path(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(root_path(request))
