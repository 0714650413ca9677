import pytest

from rota_supervisor.core.selections import bulk_changes, search
from support.both_stores import shared_database, start

__all__ = ["shared_database", "start"]


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    """So that a few runs take many steps."""
    monkeypatch.setattr(search, "LOOKED_AT_PER_STEP", 7)
    monkeypatch.setattr(bulk_changes, "CHANGED_PER_STEP", 3)
