"""The addresses of pages, actions and the API, under whatever prefix a request came by."""

from __future__ import annotations

from urllib.parse import quote, urlencode

from fastapi import Request

from rota_supervisor.config.settings import DASHBOARD_PAGES
from rota_supervisor.gateways.web.access.proxies import link_root

PAGES = DASHBOARD_PAGES
ACTIONS = f"{PAGES}/actions"


class Links:
    """Names go in the query or the body, because browsers and proxies rewrite `..` and `%2F` in a path."""

    def __init__(self, request: Request) -> None:
        self._root = link_root(request, for_browser=True)
        self._endpoint: str = request.app.state.endpoint

    def page(self, path: str, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{self._root}{path if path == '/' else PAGES + path}{given and '?'}{given}"

    def run(self, run_id: int) -> str:
        return f"{self._root}{PAGES}/runs/{run_id}"

    def job(self, name: str) -> str:
        # Rota's own jobs have runs, but no page.
        return self.page("/runs", job=name) if name.startswith("rota.") else self.page("/job", name=name)

    def action(self, name: str) -> str:
        return f"{self._root}{ACTIONS}/{name}"

    def api(self, *segments: object) -> str:
        return "/".join([self._root + self._endpoint, *(quote(str(one), safe="") for one in segments)])
