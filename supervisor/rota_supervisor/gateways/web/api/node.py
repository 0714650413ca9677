"""Routes for the node as a whole."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.openapi.utils import get_openapi

from rota_protocol.messages.model import NodeInfo
from rota_supervisor.gateways.web.access.proxies import link_root
from rota_supervisor.gateways.web.api.json_bodies import SCHEMAS, described, reply
from rota_supervisor.gateways.web.context import Node

router = APIRouter(tags=["node"])


@router.get("/status", **described(NodeInfo))
async def get_status(node: Node) -> Response:
    """What `rota status --json` prints."""
    return reply(await node.status())


@router.get("/openapi.json", **described(dict[str, Any]))
async def get_openapi_document(request: Request) -> Response:
    servers: Any = [{"url": link_root(request) or "/"}]
    document = get_openapi(title="Rota", version=version("rota"), routes=request.app.routes, servers=servers)
    components = document.setdefault("components", {})
    components["schemas"] = components.get("schemas", {}) | SCHEMAS
    components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return reply(document | {"security": [{"token": []}]})
