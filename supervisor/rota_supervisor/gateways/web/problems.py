"""Turning whatever went wrong into a reply with the right status: JSON, or a page for the dashboard."""

from __future__ import annotations

import contextlib
import logging
import re
from http import HTTPStatus

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from rota_protocol.errors import Error, Forbidden, NotFound, Refused, Unavailable
from rota_supervisor.gateways.web.access.proxies import may_have_unknown_prefix
from rota_supervisor.gateways.web.api.json_bodies import Problem, reply
from rota_supervisor.gateways.web.context import route_path
from rota_supervisor.gateways.web.dashboard import rendering
from rota_supervisor.gateways.web.dashboard.links import ACTIONS, PAGES

log = logging.getLogger("rota.web")

_STRIP_PREFIX = (
    "; a proxy must strip its prefix from the path (nginx: end `proxy_pass` with a slash), "
    "or name it in X-Forwarded-Prefix"
)


async def answer(request: Request, error: Exception) -> Response:
    status, message = await _status_and_message(request, error)
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.NOT_FOUND) and may_have_unknown_prefix(request):
        message += _STRIP_PREFIX
    headers = error.headers if isinstance(error, HTTPException) else None
    path = route_path(request)
    response: Response
    if path == "/" or (path.startswith(f"{PAGES}/") and not path.startswith(f"{ACTIONS}/")):
        template = "sign_in.html" if status is HTTPStatus.UNAUTHORIZED else "problem.html"
        response = rendering.render(request, template, status, {"title": status.phrase, "message": message})
    else:
        maybe_stored = isinstance(error, Unavailable) and error.maybe_stored
        response = reply(Problem(message, maybe_stored), status)
    response.headers.update(headers or {})
    return response


async def _status_and_message(request: Request, error: Exception) -> tuple[HTTPStatus, str]:
    message = str(error)
    if isinstance(error, HTTPException):
        return HTTPStatus(error.status_code), error.detail
    if isinstance(error, RequestValidationError):
        return HTTPStatus.BAD_REQUEST, "; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors())
    if isinstance(error, NotFound):
        return HTTPStatus.NOT_FOUND, message
    if isinstance(error, Unavailable | TimeoutError):
        return HTTPStatus.SERVICE_UNAVAILABLE, message
    if not isinstance(error, Refused):
        return HTTPStatus.INTERNAL_SERVER_ERROR, "internal error; the log has its traceback"
    if isinstance(error, Forbidden):
        return HTTPStatus.FORBIDDEN, message
    with contextlib.suppress(Error):  # a full disk is the node's fault, not the request's
        if message == (await request.app.state.client.status()).store_error:
            return HTTPStatus.SERVICE_UNAVAILABLE, message
    # These carry nothing but a name, so what is wrong is the state of the thing named.
    is_bare = request.method == "DELETE" or re.search(r"/runs/[^/]+/(retry|cancel)$", route_path(request))
    is_well_formed = is_bare or getattr(request.state, "is_well_formed", False)
    return HTTPStatus.CONFLICT if is_well_formed else HTTPStatus.BAD_REQUEST, message
