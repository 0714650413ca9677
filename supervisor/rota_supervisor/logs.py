"""The node's log: standard logging to stderr, as text or as JSON lines. Writing to it never blocks."""

from __future__ import annotations

import atexit
import io
import json
import logging
import os
import sys
import threading
from datetime import datetime
from typing import Any

from rota_protocol.system.log_writer import LogWriter
from rota_protocol.values.text import describe_dropped_log_lines, escape_controls
from rota_supervisor.config.settings import Config
from rota_supervisor.messages import LogLosses

_NO_LOSSES = LogLosses()
_writer: LogWriter | None = None


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that no line of a user's text can pass for one of ours.
        return escape_controls(super().format(record)).replace("\n", "\n    ")


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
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
        return json.dumps(entry)


class _Stderr(io.RawIOBase):
    def __init__(self, writer: LogWriter) -> None:
        self._writer = writer

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def write(self, data: Any) -> int:
        self._writer.write(bytes(data))
        return len(data)


def configure(config: Config) -> None:
    """For the node's own processes. From the first call on, an error in any thread also ends the process."""
    global _writer
    if _writer is None:
        _writer = LogWriter(2)
        # Tracebacks and warnings go to `sys.stderr` directly, and must not block either.
        sys.stderr = io.TextIOWrapper(_Stderr(_writer), "utf-8", "backslashreplace", line_buffering=True)
        atexit.register(_writer.flush)
        threading.excepthook = _end_process
    is_json = config.log_format == "json"
    formatter = _Json() if is_json else _Text("%(asctime)s %(levelname)s %(name)s: %(message)s")
    _writer.drop_notice = lambda lines: formatter.format(
        logging.LogRecord("rota.log", logging.WARNING, "", 0, describe_dropped_log_lines(lines), None, None)
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    logging.basicConfig(level=config.log_level.upper(), handlers=[handler], force=True)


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
