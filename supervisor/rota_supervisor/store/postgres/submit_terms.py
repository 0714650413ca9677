"""What a submit that no node makes must know of a job. It is kept beside the spec, which may hold secrets."""

from __future__ import annotations

import functools
import operator
from typing import Any

import msgspec

from rota_protocol.jobs.signature import key_text
from rota_protocol.jobs.templates import FIELD
from rota_protocol.values import codec
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.store.postgres.session import Session

_REWRITE = """
    update jobs set terms = given.terms, signature = given.signature
    from unnest(%s::text[], %s::jsonb[], %s::bytea[]) as given(name, terms, signature)
    where jobs.name between given.name and given.name
"""


def of(encoded_spec: bytes | None) -> tuple[str | None, bytes | None]:
    """The columns `terms`, for `submit` in SQL, and `signature`, for clients. An internal job has neither."""
    spec = msgspec.msgpack.decode(encoded_spec, type=JobSpec) if encoded_spec else None
    if spec is None or spec.kind.is_internal:
        return None, None
    return _terms(spec), _signature(spec)


def rewrite(db: Session) -> None:
    """For a migration, as nodes write a job's row only when its spec changes."""
    if rows := [(name, *of(spec)) for name, spec in db.rows("select name, spec from jobs")]:
        db.execute(_REWRITE, [list(column) for column in zip(*rows, strict=True)])


def _signature(spec: JobSpec) -> bytes:
    """Only the parameters that a template names keep their defaults."""
    named = {path.partition(".")[0] for path in _paths(spec)}
    replace = msgspec.structs.replace
    parameters = [
        p if p.name in named or p.kind == "*" else replace(p, default=None) for p in spec.parameters
    ]
    return msgspec.msgpack.encode(replace(spec.stored_signature, parameters=parameters))


def _paths(spec: JobSpec) -> list[str]:
    return FIELD.findall(f"{spec.options.key} {spec.limit_template}")


def _default_text(spec: JobSpec, path: str) -> str | None:
    """What a name in a template stands for when its argument is not given."""
    name, *fields = path.split(".")
    default = next((p.default for p in spec.parameters if p.name == name and "*" not in p.kind), None)
    try:
        return (
            key_text(functools.reduce(operator.getitem, fields, codec.decode(default))) if default else None
        )
    except (KeyError, TypeError):
        return None


def _terms(spec: JobSpec) -> str:
    parameters = spec.parameters
    key_parts = FIELD.split(spec.options.key) if spec.options.key else []
    described: dict[str, Any] = {
        "positional": [p.name for p in parameters if p.kind in ("positional", "either")],
        "named": [p.name for p in parameters if p.kind in ("keyword", "either")],
        "required": [p.name for p in parameters if p.required],
        "any_args": any(p.kind == "*" for p in parameters),
        "any_kwargs": any(p.kind == "**" for p in parameters),
        "defaults": {path: text for path in _paths(spec) if (text := _default_text(spec, path)) is not None},
        "secret": spec.signature.secret_places(spec.secret, parameters, spec.secret) if spec.secret else None,
        "key": key_parts,
        "limit": FIELD.split(spec.limit_template) if spec.limit_template else [],
        "expires": spec.options.expires,
        "priority": spec.options.priority,
    }
    return msgspec.json.encode(described).decode()
