"""Counting and slowing commits from outside, by preloading `syncs.c` into Rota, the peers and their servers.

What is counted is calls of fsync and fdatasync: one for each durable commit or group of them, and a few for
checkpoints. With no delay set, the shim adds one atomic increment to each.
"""

import contextlib
import mmap
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

VARIABLE = "BENCH_SYNCS"


def build(folder: Path, memory: Path) -> dict[str, str]:
    """Compiles the shim, and returns the environment that loads it."""
    library = folder / "syncs.so"
    counters = memory / "syncs"
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", library, source], check=True)
    counters.write_bytes(bytes(16))
    return {"LD_PRELOAD": str(library), VARIABLE: str(counters)}


class Syncs:
    def __init__(self, path: str | None = None) -> None:
        with open(path or os.environ[VARIABLE], "r+b") as file:
            self._shared = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")

    @property
    def count(self) -> int:
        return self._shared[0]

    def delay(self, seconds: float) -> None:
        self._shared[1] = round(seconds * 1e9)

    @contextlib.contextmanager
    def delayed(self, seconds: float) -> Iterator[None]:
        self.delay(seconds)
        try:
            yield
        finally:
            self.delay(0)
