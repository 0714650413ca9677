"""What every request must pass before it is routed: who sent it, and from which page."""

from __future__ import annotations

import hmac
import inspect
from collections.abc import Awaitable, Callable

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rota_protocol.errors import Refused
from rota_protocol.system.home import Home
from rota_supervisor.gateways.web import problems
from rota_supervisor.gateways.web.access import proxies, tokens
from rota_supervisor.gateways.web.context import route_path
from rota_supervisor.gateways.web.dashboard.assets import CONTENT_POLICY

Authorize = Callable[[Request], bool | Awaitable[bool]]

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": CONTENT_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_FORWARD_HOST = (
    "; a proxy in front must forward the Host header with its port "
    "(nginx: `proxy_set_header Host $http_host;`)"
)


def by_token(home: Home) -> Authorize:
    """No cookie stands in for the header: a browser would send it to every other port of the host too."""

    async def authorize(request: Request) -> bool:
        scheme, _, shown = request.headers.get("authorization", "").partition(" ")
        try:
            token = tokens.read(home)  # each time, so that a token can be replaced while the node runs
        except Refused as error:
            problems.log.error("%s", error)
            token = None
        if (
            token
            and scheme.lower() == "bearer"
            and hmac.compare_digest(shown.strip().encode(), token.encode())
        ):
            return True
        message = "send the node's token as `Authorization: Bearer TOKEN`"
        raise HTTPException(401, message, {"WWW-Authenticate": 'Bearer realm="rota"'})

    return authorize


class Guard:
    def __init__(self, app: ASGIApp, authorize: Authorize) -> None:
        self._app = app
        self._authorize = authorize

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # no route takes a WebSocket
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope)
        responder = self._app
        proxies.mount_under_prefix(request)
        try:
            if route_path(request) != "/healthz":
                await self._admit(request)
        except HTTPException as refusal:
            responder = await problems.answer(request, refusal)
        await responder(scope, receive, send_with_headers)

    async def _admit(self, request: Request) -> None:
        if inspect.iscoroutinefunction(self._authorize):
            decision: object = self._authorize(request)
        else:  # it may query a database
            decision = await run_in_threadpool(self._authorize, request)
        # Only True admits. A hook that returns a redirect to its login page, instead of raising it, returns a truthy
        # value too.
        if (await decision if inspect.isawaitable(decision) else decision) is not True:
            raise HTTPException(403, "you are not allowed to use this")
        if _is_from_another_origin(request):
            advice = "" if "sec-fetch-site" in request.headers else _FORWARD_HOST
            raise HTTPException(403, f"a page from another origin may not use this{advice}")


def _is_from_another_origin(request: Request) -> bool:
    """Matters where the browser signs requests by itself, as with the cookies of an app that mounts this one."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        follows_a_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not follows_a_link
    # Browsers send the header above only to HTTPS and to loopback.
    if (origin := headers.get("origin")) is None:
        return False
    names = ["host"]
    if request.app.state.is_standalone:
        # A page can send these to another origin only after a CORS preflight, which the gateway never grants.
        # An application that mounts us might grant it.
        names += ["x-forwarded-host", "rota-host"]
    scheme, _, authority = origin.lower().partition("://")
    default_port = ":443" if scheme == "https" else ":80"
    hosts = {headers.get(name, "").partition(",")[0].lower().removesuffix(default_port) for name in names}
    return not authority or authority not in hosts
