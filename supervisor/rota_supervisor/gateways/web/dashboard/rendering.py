"""Templates, and what they may call."""

from __future__ import annotations

from datetime import UTC, datetime
from pathlib import Path

import jinja2
import msgspec
from fastapi import Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup, escape

from rota_protocol.values import times
from rota_protocol.values.text import counted, escape_controls, first_line
from rota_supervisor.gateways.web.context import CSRF_HEADER
from rota_supervisor.gateways.web.dashboard import assets, formats
from rota_supervisor.gateways.web.dashboard.links import Links


def render(request: Request, template: str, status: int, values: dict[str, object]) -> HTMLResponse:
    common = {
        "links": Links(request),
        "now": datetime.now(UTC),
        "csrf_header": request.scope.get(CSRF_HEADER),
    }
    return HTMLResponse(_templates.get_template(template).render(common | values), status)


def _shown(value: object) -> object:
    """Beyond escaping: a control character, or one that reverses the text, is spelled out."""
    return escape_controls(value) if type(value) is str else "" if value is None else value


def _exact(text: str) -> Markup:
    """For an attribute that is sent back, in which nothing may be spelled out."""
    return escape(text)


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"style": Markup(assets.STYLE), "script": Markup(assets.SCRIPT), "share": formats.share}
_templates.filters |= {
    "counted": counted,
    "duration": times.format_duration,
    "exact": _exact,
    "first_line": first_line,
    "json": lambda value: _exact(msgspec.json.encode(value).decode()),
    "moment": formats.as_moment,
    "number": formats.number,
    "one_line": formats.one_line,
    "relative": formats.relative,
    "shortened": formats.shortened,
    "size": formats.size,
    "value": formats.value,
}
