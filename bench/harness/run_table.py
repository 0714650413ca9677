"""The body of every job, and the proof that it ran: a table in shared memory with a row for each job's number.

A job counts itself and notes its process and the monotonic clock, which all processes of a machine share. That
needs no I/O, and is the same code in every system.
"""

import functools
import mmap
import os
import time
from pathlib import Path

ROWS = 2**20
# The number of the jobs that must never start: pending timers, and runs behind a held key.
FORBIDDEN = ROWS - 1
VARIABLE = "BENCH_RUN_TABLE"


class RunTable:
    def __init__(self, path: str) -> None:
        with open(path, "r+b") as file:
            self._memory = mmap.mmap(file.fileno(), 0)
        view = memoryview(self._memory)
        self.runs = view[:ROWS]
        self.pids = view[4 * ROWS : 8 * ROWS].cast("i")
        self.entered = view[8 * ROWS : 16 * ROWS].cast("d")
        self.left = view[16 * ROWS :].cast("d")
        self._in_use = 0
        self._optional: set[int] = set()

    def open_rows(self, count: int) -> range:
        """Checks the rows used before, and clears them for the next jobs."""
        if count >= FORBIDDEN:
            raise ValueError(f"the run table takes fewer than {FORBIDDEN:,} jobs at a time")
        self.verify()
        self.runs[: self._in_use] = bytes(self._in_use)
        self._in_use = count
        self._optional.clear()
        return range(count)

    def add_row(self) -> int:
        """One more row, for a workload that is bounded by time and cannot know its count."""
        if self._in_use >= FORBIDDEN:
            raise ValueError(f"the run table takes at most {FORBIDDEN:,} jobs at a time")
        self._in_use += 1
        return self._in_use - 1

    def make_optional(self, number: int) -> None:
        """The job's submit got no answer, so it may run once or never."""
        self._optional.add(number)

    def all_ran(self) -> bool:
        number = self._memory.find(b"\0", 0, self._in_use)
        while number in self._optional:
            number = self._memory.find(b"\0", number + 1, self._in_use)
        return number < 0

    def verify(self) -> None:
        runs = bytearray(self.runs[: self._in_use])
        for number in self._optional:
            runs[number] = runs[number] or 1
        if (once := runs.count(1)) != len(runs):
            never = runs.count(0)
            raise RuntimeError(
                f"of {len(runs)} jobs, {never} never ran and {len(runs) - once - never} ran again"
            )
        if self.runs[FORBIDDEN]:
            raise RuntimeError("a job ran that was not due, or whose key was held")


def create(path: Path) -> None:
    with path.open("wb") as file:
        file.truncate(24 * ROWS)


@functools.cache
def shared() -> RunTable:
    return RunTable(os.environ[VARIABLE])


def stamp(number: int) -> None:
    now = time.monotonic()
    table = shared()
    table.entered[number] = now
    table.pids[number] = os.getpid()
    table.runs[number] += 1


def stamp_and_sleep(number: int, seconds: float) -> None:
    stamp(number)
    time.sleep(seconds)
    shared().left[number] = time.monotonic()
