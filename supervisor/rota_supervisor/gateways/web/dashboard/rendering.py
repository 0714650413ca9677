"""Templates, and what they may call. Style and script are inline, so the sign-in page needs no open route."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import re
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from rota_protocol.values import codec, times
from rota_protocol.values.text import counted, escape_controls, first_line
from rota_supervisor.config.settings import DASHBOARD_PAGES
from rota_supervisor.gateways.web.access.proxies import link_root
from rota_supervisor.gateways.web.context import CSRF_HEADER

PAGES = DASHBOARD_PAGES

_FOLDER = Path(__file__).parent
_STYLE, _SCRIPT = ((_FOLDER / name).read_text("utf-8") for name in ("style.css", "script.js"))
_MAX_VALUE_LENGTH = 20_000


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


CONTENT_POLICY = (
    f"default-src 'none'; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def page(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    root = link_root(request, for_browser=True)

    def link(path: str, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{root}{path if path == '/' else PAGES + path}{given and '?'}{given}"

    def api(*segments: object) -> str:
        return "/".join([root + request.app.state.endpoint, *(quote(str(s), safe="") for s in segments)])

    values["csrf_header"] = request.scope.get(CSRF_HEADER)
    html = _templates.get_template(template).render(values, link=link, api=api, now=datetime.now(UTC))
    return HTMLResponse(html, status)


def _shown(value: object) -> object:
    """Beyond escaping: a control character, or one that reverses the text, is spelled out."""
    return escape_controls(value) if type(value) is str else "" if value is None else value


def _relative(moment: datetime, now: datetime) -> str:
    gap_s = round((moment - now).total_seconds())
    return (
        f"in {times.format_duration(gap_s)}"
        if gap_s > 0
        else f"{times.format_duration(-gap_s)} ago"
        if gap_s
        else "now"
    )


def _value(value: object) -> str:
    text = json.dumps(codec.jsonable(value), ensure_ascii=False)
    if len(text) > _MAX_VALUE_LENGTH:
        return f"{text[:_MAX_VALUE_LENGTH]}… (the API gives all of it)"
    return text if len(text) < 80 else json.dumps(codec.jsonable(value), ensure_ascii=False, indent=2)


def _share(done: float, total: float | None) -> float | None:
    share = done / total if total else math.nan
    return min(1.0, max(0.0, share)) if math.isfinite(share) else None


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"style": Markup(_STYLE), "script": Markup(_SCRIPT), "share": _share}
_templates.filters |= {
    "around_commands": re.compile(r"`(rota [^`]+)`").split,
    "counted": counted,
    "first_line": first_line,
    "moment": times.moment,
    "number": "{:,.10g}".format,
    "relative": _relative,
    "format_duration": times.format_duration,
    "value": _value,
}
