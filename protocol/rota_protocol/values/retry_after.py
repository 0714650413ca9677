"""Reading the header Retry-After. It comes from another's server, so nothing in it is an error."""

from __future__ import annotations

import contextlib
import time

from rota_protocol.errors import Refused
from rota_protocol.values import times

# Nobody means thirty years by a number: it is a Unix time, which some servers send instead.
_UNIX_TIME = 1e9


def seconds(header: times.Duration | bytes | None) -> float | None:
    """None if it cannot be read."""
    from email.utils import mktime_tz, parsedate_tz

    if header is None:
        return None
    if isinstance(header, bytes):
        header = header.decode("latin-1")
    with contextlib.suppress(Refused, ValueError, OverflowError):
        if isinstance(header, str) and (date := parsedate_tz(header)):
            return max(0.0, mktime_tz(date) - time.time())
        # Libraries join a header that was sent twice with a comma.
        length_s = times.seconds(header.partition(", ")[0] if isinstance(header, str) else header, "after")
        return max(0.0, length_s - time.time()) if length_s >= _UNIX_TIME else length_s
    return None
