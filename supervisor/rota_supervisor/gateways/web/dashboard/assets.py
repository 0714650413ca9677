"""The style and script, and the policy that allows only them. They are inline, so signing in needs no open route."""

from __future__ import annotations

import base64
import hashlib
from pathlib import Path

_FOLDER = Path(__file__).parent
_STYLES = ("theme", "frame", "controls", "tables", "pictures", "details")
_SCRIPTS = (
    "session",
    "times",
    "patch",
    "place",
    "messages",
    "terminal",
    "output",
    "loading",
    "actions",
    "start",
)

STYLE = "".join((_FOLDER / "styles" / f"{name}.css").read_text("utf-8") for name in _STYLES)
SCRIPT = '"use strict";\n' + "".join(
    (_FOLDER / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS
)


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


CONTENT_POLICY = (
    f"default-src 'none'; style-src {_digest(STYLE)}; script-src {_digest(SCRIPT)}; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
