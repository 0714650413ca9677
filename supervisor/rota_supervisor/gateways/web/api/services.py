"""Routes for the services of the node that answers."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Path, Query, Response
from msgspec import Struct

from rota_protocol.messages import requests
from rota_protocol.messages.services import ServiceInfo, ServiceOutput
from rota_supervisor.gateways.web.api.json_bodies import described, reply
from rota_supervisor.gateways.web.context import MAX_ID, Node

router = APIRouter(tags=["services"])

Name = Annotated[str, Path(max_length=1000)]


class Restarting(Struct):
    name: str


@router.get("/services", **described(list[ServiceInfo]))
async def list_services(node: Node) -> Response:
    return reply((await node.status()).services)


@router.get("/services/{name}/output", **described("text/plain"))
async def get_service_output(
    node: Node,
    name: Name,
    cursor: Annotated[str | None, Query(max_length=100)] = None,
    tail: Annotated[int, Query(ge=0, le=MAX_ID)] = 64_000,
) -> Response:
    """Its last `tail` bytes, a megabyte at a time. To follow it, ask again with Rota-Cursor as `cursor`."""
    part = await node.ask(requests.GetServiceOutput(name=name, cursor=cursor, tail=tail), ServiceOutput)
    return Response(part.data, headers={"Rota-Cursor": part.cursor}, media_type="text/plain")


@router.post("/services/{name}/restart", **described(Restarting))
async def restart_service(node: Node, name: Name) -> Response:
    """Only for a service with `remote_restart`. It answers as the rolling restart begins."""
    await node.restart_service(name)
    return reply(Restarting(name))
