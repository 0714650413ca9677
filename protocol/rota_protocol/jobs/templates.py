"""Templates over a job's arguments, as its key and its limit have."""

from __future__ import annotations

import re

from rota_protocol.errors import Refused

FIELD = re.compile(r"\{(\w+(?:\.\w+)*)\}")
_MAX_LENGTH = 200


def check_template(template: object, what: str) -> str:
    if not isinstance(template, str) or not template.isprintable() or not 0 < len(template) <= _MAX_LENGTH:
        raise Refused(f"{what} must be 1 to {_MAX_LENGTH} printable characters, not {template!r:.80}")
    if {"{", "}"} & set(FIELD.sub("", template)):
        raise Refused(
            f"{what} {template!r} may hold only plain fields, such as '{{user_id}}' or '{{user.id}}'"
        )
    return template
