"""Keeping a run's secret arguments out of what a tracer sends."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rota_workers.api.current import Current
from rota_workers.api.job import Job

HIDDEN = "[secret]"
# A shorter value is hidden only where it is a word of its own, or no message would stay readable.
_LEAST_HIDDEN_INSIDE_WORDS = 4


def secret_names(job: Job[..., Any, Any]) -> tuple[str, ...]:
    return getattr(job, "secret", ())


class Secrets:
    """True if the attempt may have any. Their values are worked out only when there is something to hide."""

    def __init__(self, jobs: Mapping[str, Job[..., Any, Any]], attempt: Current | None) -> None:
        self._attempt = attempt
        candidates: Sequence[Job[..., Any, Any]] = ()
        if attempt:
            # A name that the app does not have may be an alias, which the config or `add_job` gave any of its jobs.
            candidates = [jobs[attempt.job]] if attempt.job in jobs else list(jobs.values())
        self._jobs = list(filter(secret_names, candidates))

    def __bool__(self) -> bool:
        return bool(self._jobs)

    def hide(self, text: str) -> str:
        return self._pattern.sub(HIDDEN, text) if self._pattern else text

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str] | None:
        spellings = {text for value in self._values() for text in _spellings(value) if text}
        patterns = [
            re.escape(text) if len(text) >= _LEAST_HIDDEN_INSIDE_WORDS else rf"(?<!\w){re.escape(text)}(?!\w)"
            for text in sorted(spellings, key=len, reverse=True)
        ]
        return re.compile("|".join(patterns)) if patterns else None

    def _values(self) -> Iterator[Any]:
        for job in self._jobs:
            assert self._attempt
            args, kwargs = self._attempt.args, self._attempt.kwargs
            given = {}
            with contextlib.suppress(TypeError):  # there are too many, so the job is not called with them
                given = inspect.signature(job.function).bind_partial(*args).arguments
            for name in secret_names(job):
                yield given.get(name, kwargs.get(name))


def _spellings(value: Any) -> Iterator[str]:
    """The ways in which a value, or a part of it, appears in a message."""
    if isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _spellings(part)
    elif isinstance(value, str):
        yield from (value, repr(value)[1:-1])
    elif isinstance(value, bytes):
        yield from (value.decode(errors="replace"), repr(value)[2:-1])
    elif value is not None and not isinstance(value, bool):
        yield from (str(value), repr(value))
