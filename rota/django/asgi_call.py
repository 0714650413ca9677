"""Answering one of Django's requests with Rota's ASGI app."""

from __future__ import annotations

import asyncio
import copy
import functools

from asgiref.sync import async_to_sync
from django.conf import settings
from django.http import HttpRequest, HttpResponse, RawPostDataException
from django.http.request import HttpHeaders
from django.middleware.csrf import get_token
from fastapi import FastAPI
from starlette.datastructures import State
from starlette.types import Message, Scope

from rota.django import project
from rota.django.django_app import app
from rota_protocol.client.aio import AsyncClient
from rota_protocol.client.transport import in_haste
from rota_supervisor.gateways.web import health
from rota_supervisor.gateways.web.api import memory_limits
from rota_supervisor.gateways.web.app import create_app
from rota_supervisor.gateways.web.context import CSRF_HEADER

# Django has dealt with cookies and proxies, so their headers are left out.
_PASSED_HEADERS = ("accept", "content-type", "origin", "sec-fetch-dest", "sec-fetch-site")


def respond(request: HttpRequest, root: str, route: str) -> HttpResponse:
    """For a request that has been admitted. `root` is the part of its path that comes before `route`."""
    try:
        body = request.body
    except RawPostDataException:  # Django has parsed it as a form, which no route takes
        return HttpResponse(status=415)
    headers = {name: request.headers[name] for name in _PASSED_HEADERS if name in request.headers}
    headers |= {"host": request.get_host(), "content-length": str(len(body))}
    scope = {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.scheme,
        "root_path": root,
        "path": root + route,
        "query_string": request.GET.urlencode().encode(),
        "headers": [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()],
        CSRF_HEADER: (HttpHeaders.parse_header_name(settings.CSRF_HEADER_NAME), get_token(request)),
    }
    web_app = _app_for_one_request()
    with in_haste():
        return async_to_sync(_call)(web_app, scope, body)


@functools.cache
def _shared_app() -> FastAPI:
    async def is_admitted(request: object) -> bool:
        return True

    shared = create_app(project.folder(), authorize=is_admitted)
    shared.middleware_stack = shared.build_middleware_stack()
    return shared


def _app_for_one_request() -> FastAPI:
    """Under WSGI each request has an event loop of its own, so it can share no task or semaphore with another."""
    own = copy.copy(_shared_app())
    own.state = State(dict(own.state._state))
    own.state.client = AsyncClient.over(app.transport(), guest=True, is_default=True)
    own.state.health = health.Probe(own.state.client)
    own.state.limits = memory_limits.Limits()
    return own


async def _call(web_app: FastAPI, scope: Scope, body: bytes) -> HttpResponse:
    # Nothing follows the body: if the caller leaves, Django cancels this call.
    incoming: asyncio.Queue[Message] = asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})
    response = HttpResponse()

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            response.status_code = message["status"]
            for name, value in message["headers"]:
                response[name.decode("latin-1")] = value.decode("latin-1")
        else:
            response.write(message.get("body", b""))

    await web_app(scope, incoming.get, send)
    return response
