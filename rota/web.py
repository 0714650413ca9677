"""The API, metrics and dashboard as an ASGI app, to mount in your own. It needs the `web` extra."""

try:
    from rota_supervisor.gateways.web.access.guard import Authorize
    from rota_supervisor.gateways.web.app import create_app
except ModuleNotFoundError as error:
    error.add_note("rota.web needs Rota's `web` extra: install rota[web] from where you installed Rota")
    raise

__all__ = ["Authorize", "create_app"]
