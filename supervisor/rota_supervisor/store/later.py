"""A result that may not have come yet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T", covariant=True)
U = TypeVar("U")


class Later(Generic[T]):
    """A store across a network answers with its next round trip, which `get` makes if need be.

    The answer is as of the moment of asking, however late it is fetched.
    """

    __slots__ = ("_fetch", "_value")

    def __init__(self, fetch: Callable[[], T] | None, value: Any = None) -> None:
        self._fetch = fetch
        self._value: T = value

    @staticmethod
    def of(value: U) -> Later[U]:
        return Later(None, value)

    @property
    def is_ready(self) -> bool:
        return self._fetch is None

    def get(self) -> T:
        if self._fetch is not None:
            self._value = self._fetch()
            self._fetch = None
        return self._value

    def then(self, convert: Callable[[T], U]) -> Later[U]:
        """`convert` is called once: now if this is ready, or else at the first `get`."""
        return (
            Later(None, convert(self._value)) if self._fetch is None else Later(lambda: convert(self.get()))
        )


NOTHING: Later[None] = Later.of(None)
