"""Integers as sets of small numbers, so that a day of seconds or a year of dates is one operand."""

from __future__ import annotations

from collections.abc import Iterable, Iterator


def from_members(numbers: Iterable[int]) -> int:
    return sum(1 << number for number in set(numbers))


def lowest(bits: int) -> int:
    return (bits ^ (bits - 1)).bit_length() - 1


def members(bits: int) -> Iterator[int]:
    while bits:
        yield lowest(bits)
        bits &= bits - 1


def repeated(pattern: int, step: int, count: int) -> int:
    """`count` copies of the pattern, each `step` bits above the one before."""
    copies = 1
    while copies < count:
        more = min(copies, count - copies)
        pattern |= pattern << more * step
        copies += more
    return pattern if count > 0 else 0
