"""The node's log: standard logging to stderr, as text or as JSON lines. Writing to it never blocks."""

from __future__ import annotations

import atexit
import io
import json
import logging
import os
import sys
import threading
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from rota_protocol.system.log_writer import LogWriter
from rota_protocol.values.text import describe_dropped_log_lines, escape_controls
from rota_supervisor.config.settings import Config
from rota_supervisor.messages import LogLosses

_NO_LOSSES = LogLosses()
# Lines that can wait take only this much of the writer's queue, which leaves room for the node's own.
_ROOM_BYTES = 2**19
_writer: LogWriter | None = None
_writing = threading.RLock()


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that no line of a user's text can pass for one of ours.
        return escape_controls(super().format(record)).replace("\n", "\n    ")

    def format_lines(self, record: logging.LogRecord, lines: list[str]) -> str:
        head = self.format(record)
        # `escape_controls` would take a carriage return at a line's end for a part of that end.
        text = escape_controls("\n".join(lines).replace("\r", "\\r"))
        text = text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
        return head + text.replace("\n", f"\n{head}") + "\n"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self._entry(record))

    def format_lines(self, record: logging.LogRecord, lines: list[str]) -> str:
        entry = self._entry(record)
        del entry["message"]
        head = json.dumps(entry).removesuffix("}")
        return "".join(f'{head}, "message": {json.dumps(line)}}}\n' for line in lines)

    def _entry(self, record: logging.LogRecord) -> dict[str, Any]:
        entry = {
            "time": datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return entry


_formatter: _Text | _Json = _Text()


class _Stderr(io.RawIOBase):
    def __init__(self, writer: LogWriter) -> None:
        self._writer = writer

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def write(self, data: Any) -> int:
        with _writing:
            self._writer.write(bytes(data))
        return len(data)


def configure(config: Config) -> None:
    """For the node's own processes. From the first call on, an error in any thread also ends the process."""
    global _writer, _formatter
    if _writer is None:
        _writer = LogWriter(2)
        # Tracebacks and warnings go to `sys.stderr` directly, and must not block either.
        sys.stderr = io.TextIOWrapper(_Stderr(_writer), "utf-8", "backslashreplace", line_buffering=True)
        atexit.register(_writer.flush)
        threading.excepthook = _end_process
    is_json = config.log_format == "json"
    _formatter = formatter = _Json() if is_json else _Text("%(asctime)s %(levelname)s %(name)s: %(message)s")
    _writer.drop_notice = lambda lines: formatter.format(
        logging.LogRecord("rota.log", logging.WARNING, "", 0, describe_dropped_log_lines(lines), None, None)
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=config.log_level.upper(), handlers=[handler], force=True)


def has_room() -> bool:
    """Whether `write_lines` may be called without crowding out other lines."""
    return _writer is not None and _writer.unwritten_bytes < _ROOM_BYTES


def write_lines(logger: str, level: int, prefix: str, lines: list[str], fields: Mapping[str, object]) -> None:
    """Logs each of a user's lines as an entry of its own, whatever the log's level.

    Text has the prefix before each, and JSON has the fields instead.
    """
    record = logging.LogRecord(logger, level, "", 0, prefix, None, None)
    record.fields = fields
    data = _formatter.format_lines(record, lines).encode(errors="backslashreplace")
    assert _writer
    with _writing:
        _writer.write(data)


def losses() -> LogLosses:
    return (
        LogLosses(_writer.dropped_lines, _writer.is_stalled)
        if _writer and _writer.dropped_lines
        else _NO_LOSSES
    )


def flush(timeout_s: float) -> None:
    if _writer:
        _writer.flush(timeout_s)


def _end_process(failure: threading.ExceptHookArgs) -> None:
    """A process that has lost a thread would go on without that thread's work. The supervisor replaces it."""
    logging.getLogger("rota").critical("a thread has failed", exc_info=failure.exc_value)
    flush(1.0)
    os._exit(1)
