"""Requests about this node's services. The supervisor runs them, so the core only checks and passes on."""

from __future__ import annotations

from rota_protocol.errors import Forbidden, NotFound, Refused, suggest
from rota_protocol.messages import requests
from rota_protocol.messages.services import ServiceInfo, ServiceOutput
from rota_supervisor.core.context import Context
from rota_supervisor.messages import SteerService


def output(context: Context, request: requests.GetServiceOutput) -> ServiceOutput:
    return context.files.read_service_output(_find(context, request.name).name, request.cursor, request.tail)


def restart(context: Context, request: requests.RestartService) -> None:
    service = _find(context, request.name)
    if request.guest and not service.remote_restart:
        raise Forbidden(
            f"only the node's owner may restart the service {service.name}, unless it has `remote_restart = true`"
        )
    if context.draining:
        raise Refused("the node is draining")
    if not service.count:
        raise Refused(f"the service {service.name} is stopped; `rota service` starts it")
    context.staged.append(SteerService(service.name, "restart"))


def _find(context: Context, name: str) -> ServiceInfo:
    services = {service.name: service for service in (context.children.services if context.children else ())}
    if name not in services:
        raise NotFound(f"there is no service {name!r} on this node{suggest(name, services)}")
    return services[name]
