"""Rota for Django: add `rota.django` to INSTALLED_APPS. It needs the `django` extra."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

try:
    from rota.django.django_app import app, async_client, client
except ModuleNotFoundError as error:
    error.add_note(
        "rota.django needs Rota's `django` extra: install rota[django] from where you installed Rota"
    )
    raise

if TYPE_CHECKING:
    from rota.django.backend import Backend

__all__ = ["Backend", "app", "async_client", "client"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """The back end is imported on first use, because `django.tasks` came with Django 6."""
        if name != "Backend":
            raise AttributeError(f"module 'rota.django' has no attribute {name!r}")
        from rota.django.backend import Backend

        return Backend
