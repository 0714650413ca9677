"""The SQL of a submit over the caller's psycopg connection, which commits or rolls back with their own work."""

from __future__ import annotations

import contextlib
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from rota_protocol.errors import NotFound, Refused
from rota_protocol.jobs.signature import MAX_KEY_LENGTH, check_key, key_text
from rota_protocol.jobs.submit_options import encode_stored
from rota_protocol.messages import requests
from rota_protocol.system.home import find_config
from rota_protocol.values import codec, times

FIND_SCHEMAS = """select nspname from pg_proc join pg_namespace on pg_namespace.oid = pronamespace
                  where proname = 'submit_encoded' order by nspname"""
_SUBMIT = """select id, existed from {}.submit_encoded(
                 %s, %s, %s, %s, %s, coalesce(%s, clock_timestamp() + make_interval(secs => %s)),
                 %s, %s::int, %s::text)"""


def parameters(request: requests.Submit) -> list[Any]:
    if request.replace:
        raise Refused("replace cannot be used with connection; cancel the waiting run by its unique name")
    # The request is validated here, because an error in the database would abort the caller's transaction.
    request.v = requests.VERSION
    requests.decode_request(requests.encode(request))
    payload = bytes(request.calls[0])
    args, kwargs = codec.check_call(payload)
    if any("\0" in name for name in kwargs):
        raise Refused("the name of an argument cannot hold a NUL")
    return [
        request.job,
        payload,
        Jsonb([_as_key_text(value) for value in args]),
        Jsonb({name: _as_key_text(value) for name, value in kwargs.items()}),
        None if request.key is None else check_key(request.key, "key"),
        None if request.at is None else times.moment(request.at),
        request.delay,
        None if request.unique is None else check_key(request.unique, "unique"),
        request.priority,
        encode_stored(request),
    ]


def _as_key_text(value: object) -> str:
    """The database reads arguments only to fill in the key, so one unfit for a key is sent as overlong text."""
    text = key_text(value)
    return text if len(text) <= MAX_KEY_LENGTH and "\0" not in text else "-" * (MAX_KEY_LENGTH + 1)


def statement(rows: Sequence[tuple[Any, ...]]) -> sql.Composed:
    """The statement that submits, given the rows that FIND_SCHEMAS returned."""
    schemas = [schema for (schema,) in rows]
    if not schemas:
        raise Refused("this database has no Rota store; start a node with it as `database` first")
    if len(schemas) > 1:
        config = find_config()
        chosen = tomllib.loads(config.read_text("utf-8-sig")).get("schema", "rota") if config else None
        if chosen not in schemas:
            raise Refused(
                f"this database has several Rota stores ({', '.join(schemas)}); name one as `schema` in a "
                "rota.toml in or above the working folder"
            )
        schemas = [chosen]
    return sql.SQL(_SUBMIT).format(sql.Identifier(schemas[0]))


@contextlib.contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except psycopg.errors.InvalidParameterValue as error:
        message = error.diag.message_primary or str(error)
        raise (NotFound if message.startswith("unknown job") else Refused)(message) from None
