"""Reading a row's name so that no name, whatever its length or bytes, can fail the query that reads the others."""

from __future__ import annotations

_MAX_LENGTH = 4000
# Longer than any name is read, so it can stand for one that the server could not send as UTF-8.
_UNREADABLE = "?" * (_MAX_LENGTH + 2)
_UTF8 = (
    r"^(?:[\x01-\x7f]|(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|(?:[\xe1-\xec\xee\xef]"
    r"|\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf])*$"
)


def expression(encoding: str) -> str:
    """SQL for the name, in a database of that encoding."""
    readable = _readable(encoding)
    check = f"when name::text !~ $re${readable}$re$ then repeat('?', {len(_UNREADABLE)})" if readable else ""
    return f"""case when length(name::text) > {_MAX_LENGTH} then repeat('?', {_MAX_LENGTH + 1}) {check}
                    else coalesce(name::text, '') end"""


def fault(name: str) -> str | None:
    if name == _UNREADABLE:
        return "name has bytes that cannot be read as text"
    return f"name is longer than {_MAX_LENGTH} characters" if len(name) > _MAX_LENGTH else None


def _readable(encoding: str) -> str | None:
    """SQL_ASCII and the Windows code pages store any byte, also those that stand for no letter."""
    if encoding == "SQL_ASCII":
        return _UTF8
    if not encoding.startswith("WIN"):
        return None
    page = encoding.replace("WIN", "cp")
    gaps = "".join(f"\\x{byte:x}" for byte in range(128, 256) if not bytes([byte]).decode(page, "ignore"))
    return f"^[^{gaps}]*$" if gaps else None
