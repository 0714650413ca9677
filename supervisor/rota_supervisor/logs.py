"""The node's log: standard logging to stderr, as text or as JSON lines."""

from __future__ import annotations

import json
import logging
from datetime import datetime

from rota_protocol.text import inert
from rota_supervisor.config import Config


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Indented, so that no line of a user's text can pass for one of ours.
        return inert(super().format(record)).replace("\n", "\n    ")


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


def configure(config: Config) -> None:
    handler = logging.StreamHandler()
    is_json = config.log_format == "json"
    handler.setFormatter(_Json() if is_json else _Text("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=config.log_level.upper(), handlers=[handler], force=True)
