"""Refusing a key that a table of settings does not have, with advice on what was meant."""

from __future__ import annotations

from typing import Any

from rota_protocol.errors import Refused, suggest
from rota_protocol.jobs.options import Layer, Options, read_layer
from rota_supervisor.config import crontab_mistakes
from rota_supervisor.config.settings import GROUP_OPTIONS, Settings


def check_keys(table: dict[str, Any], known: tuple[str, ...], where: str) -> None:
    for key in table:
        if key not in known:
            hint = suggest(key, known)
            if where and key in Settings.__struct_fields__:
                hint = "; it belongs at the top of the file, before any [table]"
            elif advice := crontab_mistakes.ADVICE.get(key.lower()):
                hint = f"; {advice}" if not where or "cron" in known else hint
            elif not where and key in Options.__struct_fields__:
                hint = (
                    suggest(key, ("pools", "groups", "limits"))
                    or "; it belongs under [defaults] or [jobs.NAME]"
                )
            raise Refused(f"{where}: unknown key {key!r}{hint}".removeprefix(": "))


def read_group(table: dict[str, Any], where: str) -> Layer:
    check_keys(table, GROUP_OPTIONS, where)
    return read_layer(table, where)
