"""The `baggage` header, which OpenTelemetry and Sentry both write."""

from __future__ import annotations

from collections.abc import Mapping

_NAME = "baggage"
# Baggage comes from whoever called the application, and must not push a submit past the limit on its headers.
_MOST_BAGGAGE_BYTES = 2048


def add_headers(headers: dict[str, str], added: Mapping[str, str]) -> None:
    """As `update`, except that the two `baggage` headers are merged. Added entries that do not fit are left out."""
    headers.update((name, value) for name, value in added.items() if name != _NAME)
    entries = _entries(headers.get(_NAME, ""))
    room = _MOST_BAGGAGE_BYTES - len(headers.get(_NAME, ""))
    for name, entry in _entries(added.get(_NAME, "")).items():
        if len(entry) < room:
            entries[name] = entry
            room -= len(entry) + 1
    if entries:
        headers[_NAME] = ",".join(entries.values())


def _entries(baggage: str) -> dict[str, str]:
    return {entry.partition("=")[0].strip(): entry for entry in baggage.split(",") if entry}
