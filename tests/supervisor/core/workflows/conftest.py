import pytest

from support.both_stores import shared_database, start

__all__ = ["shared_database", "start"]


class Calls(list):
    """Notes each value that it is called with, and returns it."""

    def __call__(self, value=None):
        self.append(value)
        return value


@pytest.fixture
def calls():
    return Calls()
