"""The secret that a web client must show: ROTA_TOKEN, or else one that the gateway generates into the home."""

from __future__ import annotations

import os
import re
import secrets
import tempfile

from rota_protocol.errors import Refused
from rota_protocol.system.home import Home

_VARIABLE = "ROTA_TOKEN"
_FILE = "token"


def source(home: Home) -> str:
    """Where the token is, for people."""
    return _VARIABLE if _given() else str(home.path / _FILE)


def read(home: Home) -> str | None:
    try:
        token = _given() or (home.path / _FILE).read_text("utf-8-sig", "replace").strip()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Refused(f"cannot read the token in {source(home)}: {error.strerror}") from None
    if not re.fullmatch(r"[ -~]*", token):
        raise Refused(f"the token in {source(home)} must be one line of ASCII, as it travels in a header")
    return token or None


def ensure(home: Home) -> None:
    if read(home):
        return
    try:
        with tempfile.NamedTemporaryFile("w", dir=home.path, delete=False) as file:  # mode 0600
            file.write(secrets.token_urlsafe(32) + "\n")
        os.replace(file.name, home.path / _FILE)
    except OSError as error:
        raise Refused(f"cannot write a token into {home.path}: {error.strerror}") from None


def _given() -> str:
    return os.environ.get(_VARIABLE, "").strip()
