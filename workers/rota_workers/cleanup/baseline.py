"""What every attempt starts from."""

from __future__ import annotations

import contextvars
import os
from dataclasses import dataclass, field


@dataclass
class Baseline:
    """The context and the environment, as the app's import and its start hooks left them."""

    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
