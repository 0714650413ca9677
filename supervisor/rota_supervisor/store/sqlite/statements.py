"""Giving one statement many values, which costs a third as much for each as a statement apiece."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import msgspec


def json_list(values: Iterable[str | int]) -> str:
    """For `json_each`."""
    return msgspec.json.encode(list(values)).decode()


def parts(total: int, sizes: Sequence[int]) -> Iterator[slice]:
    """Cuts rows into parts of few sizes, so that the statement for each size stays compiled."""
    done = 0
    for size in sizes:
        while total - done >= size:
            yield slice(done, done := done + size)
