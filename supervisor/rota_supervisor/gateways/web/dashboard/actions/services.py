"""Restarting a service."""

from __future__ import annotations

from fastapi import APIRouter, Response
from msgspec import Struct

from rota_protocol.errors import Refused
from rota_protocol.messages import requests
from rota_protocol.values.text import counted
from rota_supervisor.gateways.web.dashboard.actions.press import Press
from rota_supervisor.gateways.web.dashboard.pages.services import named

router = APIRouter()


class Restart(Struct, forbid_unknown_fields=True):
    name: requests.Name
    is_confirmed: bool = False


@router.post("/restart")
async def restart(press: Press) -> Response:
    asked = await press.read(Restart)
    service = named(await press.node.status(), asked.name)
    if service.is_restarting:
        raise Refused(f"{service.name} was restarting already; nothing was changed")
    if not asked.is_confirmed:
        detail = f"This replaces its {counted(service.count, 'instance')} on this node."
        return press.ask(f"Restart {service.name}?", detail, "Restart it", Restart(service.name, True))
    await press.change(requests.RestartService(name=service.name), object)
    link = press.links.page("/services", name=service.name)
    return press.done(f"Began to restart {service.name}.", link, "Follow it")
