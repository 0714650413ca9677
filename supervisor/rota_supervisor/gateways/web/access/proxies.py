"""Working behind a reverse proxy, which may add a prefix to our paths and rewrite `Host` without saying so."""

from __future__ import annotations

import re
from urllib.parse import quote

from starlette.requests import Request
from starlette.routing import Match

from rota_supervisor.gateways.web.context import root_path, route_path

_PROXY_HEADERS = ("forwarded", "via", "x-forwarded-", "x-real-ip")


def mount_under_prefix(request: Request) -> None:
    """For a proxy that names its prefix and leaves it in the path."""
    prefix = _prefix(request)
    scope = request.scope
    if (
        prefix
        and not root_path(request)
        and scope["path"].startswith(f"{prefix}/")
        and not _has_route(request)
    ):
        scope["root_path"] = prefix


def may_have_unknown_prefix(request: Request) -> bool:
    return _is_proxied(request) and not _has_route(request)


def link_root(request: Request, *, for_browser: bool = False) -> str:
    """What to put before one of our paths to link to it.

    A relative link is right under any prefix. A program that calls us directly gets a path from the root all
    the same, because many put it straight after the host's name.
    """
    root = quote(root_path(request))
    prefix = _prefix(request)
    if prefix:
        return root if f"{root}/".startswith(f"{prefix}/") else prefix + root
    if _is_proxied(request) or (for_browser and not root):
        return "/".join([".."] * (route_path(request).count("/") - 1)) or "."
    return root


def _is_proxied(request: Request) -> bool:
    """Left to itself, nginx adds no header but speaks HTTP/1.0."""
    has_header = any(name.startswith(_PROXY_HEADERS) for name in request.headers)
    return has_header or request.scope.get("http_version") == "1.0"


def _has_route(request: Request) -> bool:
    return any(route.matches(dict(request.scope))[0] is not Match.NONE for route in request.app.routes)


def _prefix(request: Request) -> str:
    """Only a plain path, which cannot lead a link to another host."""
    prefix = request.headers.get("x-forwarded-prefix", "").rstrip("/")
    return prefix if re.fullmatch(r"(/[\w~-][\w.~-]*)+", prefix, re.ASCII) else ""
