"""Reading `connection`: a URL, or a JSON file. No message repeats anything that could hold the password."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from typing import Any

import psycopg

from rota_protocol.errors import Refused, suggest
from rota_protocol.system.database_url import read_url

_ALIASES = {"database": "dbname", "username": "user", "hostname": "host"}
_REQUIRED = {"host": "host", "dbname": "database", "user": "user"}
_MAX_FILE_BYTES = 2**20


def read_connection(given: str, folder: str) -> dict[str, Any]:
    """libpq's parameters."""
    given = given.strip()
    if given.startswith(("postgresql://", "postgres://")):
        return read_url(given, "[job_table]: connection")
    path = Path(folder, os.path.expanduser(given))
    if re.search(r"[:=@{\0]", given) and not os.path.exists(path):
        raise Refused("[job_table]: connection must be a postgresql:// URL or the path of a JSON file")
    try:
        with path.open("rb") as file:
            return _read_json(file.read(_MAX_FILE_BYTES + 1))
    except OSError as error:
        raise Refused(f"[job_table]: cannot read {path}: {error.strerror}") from None
    except Refused as error:
        raise Refused(f"[job_table]: {path}: {error}") from None


def _read_json(data: bytes) -> dict[str, Any]:
    if len(data) > _MAX_FILE_BYTES:
        raise Refused("it is over 1 MB")
    try:
        # Numbers stay as they were written: a password may be one.
        given = json.loads(data, object_pairs_hook=tuple, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise Refused(f"it is not JSON: {error.msg} at line {error.lineno}, column {error.colno}") from None
    except (UnicodeDecodeError, RecursionError):
        raise Refused("it is not JSON in UTF-8") from None
    if not isinstance(given, tuple):
        raise Refused('it must hold one object: {"host", "port", "database", "user", "password"}')
    found: dict[str, Any] = {}
    for spelling, value in given:
        name = spelling.strip().lower()
        name = _ALIASES.get(name, name)
        if value not in (None, "") and found.setdefault(name, value) != value:
            raise Refused(f"{spelling!r:.80} is given twice, with different values")
    return _parameters(found)


def _parameters(found: dict[str, Any]) -> dict[str, Any]:
    """The file may be the application's own, so keys that mean nothing to libpq are passed over."""
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    parameters = {}
    for name in found.keys() & known:
        if not isinstance(found[name], str):
            raise Refused(f"{name} must be text or a number")
        if re.search(r"[\0\ud800-\udfff]", found[name]):
            raise Refused(f"{name} has a NUL or half a surrogate pair, which PostgreSQL cannot be sent")
        parameters[name] = found[name] if "password" in name else found[name].strip()
    for name, spelling in _REQUIRED.items():
        if not parameters.get(name):
            near = suggest(spelling, found.keys() - known).replace("did you mean", "is it misspelt as")
            raise Refused(f"{spelling} is missing{near}")
    if "port" in parameters:
        parameters["port"] = parameters["port"].removesuffix(".0")
        if not re.fullmatch(r"[0-9]{1,5}(,[0-9]{1,5})*", parameters["port"]):
            raise Refused("port must be a whole number, such as 5432")
    is_verified = os.environ.get("PGSSLMODE", "").startswith("verify-")
    if found.get("ssl") not in (None, False, "false") and not is_verified:
        parameters.setdefault("sslmode", "require")
    return parameters
