"""The services of the node that answers."""

from __future__ import annotations

from fastapi import APIRouter, Response

from rota_protocol.errors import NotFound, suggest
from rota_protocol.messages.model import NodeInfo
from rota_protocol.messages.services import ServiceInfo
from rota_supervisor.gateways.web.api.runs import Filter
from rota_supervisor.gateways.web.dashboard.frame import FrameWithoutStore

router = APIRouter()


@router.get("/services")
async def services(frame: FrameWithoutStore, name: Filter = "") -> Response:
    """With a name, that service alone, and its output."""
    shown = [named(frame.info, name)] if name else frame.info.services
    return frame.render("services.html", name or "Services", services=shown, name=name)


def named(info: NodeInfo, name: str) -> ServiceInfo:
    by_name = {service.name: service for service in info.services}
    if name not in by_name:
        raise NotFound(f"this node has no service {name!r:.80}{suggest(name, by_name)}")
    return by_name[name]
