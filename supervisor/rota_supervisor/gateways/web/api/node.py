"""Routes for the node as a whole."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.openapi.utils import get_openapi
from msgspec import Struct

from rota_protocol.messages.model import NodeInfo, Pause
from rota_supervisor.gateways.web.access.proxies import link_root
from rota_supervisor.gateways.web.api.json_bodies import SCHEMAS, described, read_body, reply
from rota_supervisor.gateways.web.context import Node

router = APIRouter(tags=["node"])


@router.get("/status", **described(NodeInfo))
async def get_status(node: Node) -> Response:
    """What `rota status --json` prints."""
    return reply(await node.status())


class Paused(Struct, forbid_unknown_fields=True):
    """One of the three."""

    job: str | None = None
    key: str | int | None = None
    pool: str | None = None


class PauseChange(Struct):
    """`changed` is false if it was so already."""

    changed: bool


@router.get("/pauses", **described(list[Pause]))
async def list_pauses(node: Node) -> Response:
    """Oldest first."""
    return reply(await node.pauses())


@router.post("/pause", **described(PauseChange, Paused))
async def pause(request: Request, node: Node) -> Response:
    """Once it has answered, no node starts such a run. Running attempts finish."""
    which = await read_body(request, Paused, empty={})
    return reply(PauseChange(await node.pause(job=which.job, key=which.key, pool=which.pool)))


@router.post("/resume", **described(PauseChange, Paused))
async def resume(request: Request, node: Node) -> Response:
    which = await read_body(request, Paused, empty={})
    return reply(PauseChange(await node.resume(job=which.job, key=which.key, pool=which.pool)))


@router.get("/openapi.json", **described(dict[str, Any]))
async def get_openapi_document(request: Request) -> Response:
    servers: Any = [{"url": link_root(request) or "/"}]
    document = get_openapi(title="Rota", version=version("rota"), routes=request.app.routes, servers=servers)
    components = document.setdefault("components", {})
    components["schemas"] = components.get("schemas", {}) | SCHEMAS
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return reply(document | {"security": [{"token": []}]})
