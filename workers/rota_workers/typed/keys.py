"""Noticing a run whose key is not that of the values that its job would get."""

from __future__ import annotations

import contextlib
import re

from msgspec.structs import replace

from rota_protocol.errors import Refused
from rota_protocol.jobs.signature import Signature
from rota_protocol.values import codec
from rota_workers.typed.calls import CallConverter


class KeyCheck:
    """A caller without the code fills in the key before a validator has, say, put an address in lower case."""

    def __init__(self, job: str, converter: CallConverter, template: str) -> None:
        self._job, self._converter, self._template = job, converter, template
        self._is_needed = any(map(converter.converts, re.findall(r"\{(\w+)", template)))
        self._by_schema = Signature(job, converter.parameters, template)
        # SQL knows no schema, and reads the values as they are written.
        self._as_written = Signature(job, [replace(p, schema=None) for p in converter.parameters], template)

    def check(self, key: str, stored: codec.Call, loaded: codec.Call) -> None:
        """A key that the template did not give is the caller's or the config's own, and is left alone."""
        if not self._is_needed:
            return
        try:
            proper = self._by_schema.key(*self._converter.dump_loaded(*loaded))
        except Refused:
            return
        if proper != key and key in (_key(self._by_schema, stored), _key(self._as_written, stored)):
            raise Refused(
                f"{self._job}: the run has the key {key!r}, but its arguments give {proper!r} once they are "
                f"converted, so it could overlap that key's runs; send what {self._template} names in that form"
            )


def _key(signature: Signature, call: codec.Call) -> str | None:
    with contextlib.suppress(Refused):
        return signature.key(*call)
    return None
