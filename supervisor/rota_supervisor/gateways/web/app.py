"""Putting the ASGI app together."""

from __future__ import annotations

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from rota_protocol.client.aio import AsyncClient
from rota_protocol.client.ambient import find_transport
from rota_protocol.errors import Error
from rota_protocol.system.home import Home, PathLike
from rota_supervisor.config.settings import Web
from rota_supervisor.gateways.web import health, metrics, problems
from rota_supervisor.gateways.web.access import guard
from rota_supervisor.gateways.web.api import (
    frames,
    jobs,
    long_poll,
    memory_limits,
    node,
    runs,
    selections,
    services,
)
from rota_supervisor.gateways.web.dashboard import routes as dashboard
from rota_supervisor.gateways.web.dashboard.refresh_pace import RefreshPace


def create_app(
    home: PathLike | None = None, *, authorize: guard.Authorize | None = None, endpoint: str = "/api"
) -> FastAPI:
    """The API, metrics and dashboard of the node in `home`, which is found as `rota.Client` finds it.

    `authorize(request)` replaces the check of the node's token. It may be async. It returns True to
    admit the request, or raises Starlette's HTTPException to choose the reply.
    """
    app = FastAPI(
        openapi_url=None, redirect_slashes=False, generate_unique_id_function=lambda route: route.name
    )
    app.state.client = AsyncClient.over(find_transport(home), guest=True)
    app.state.endpoint = endpoint = Web(endpoint=endpoint).prefix()
    app.state.health = health.Probe(app.state.client)
    app.state.long_polls = long_poll.LongPolls()
    app.state.refresh_pace = RefreshPace()
    app.state.channels_under_way = set()
    app.state.limits = memory_limits.Limits()
    # True only in the gateway's own process, where no other application's middleware surrounds it.
    app.state.is_standalone = False
    for router in (selections.router, runs.router, jobs.router, node.router, services.router, frames.router):
        app.include_router(router, prefix=endpoint, dependencies=[Depends(memory_limits.limit_large_body)])
    for router in (health.router, metrics.router, dashboard.router):
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, Error, TimeoutError, Exception):
        app.add_exception_handler(kind, problems.answer)
    app.add_middleware(guard.Guard, authorize=authorize or guard.by_token(Home.find(home)))
    return app
