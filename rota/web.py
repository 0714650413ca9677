"""The API, metrics and dashboard as an ASGI app, to mount in your own. It needs the `web` extra."""

from rota_supervisor.gateways.web.app import create_app
from rota_supervisor.gateways.web.guard import Authorize

__all__ = ["Authorize", "create_app"]
