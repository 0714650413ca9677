"""A run's stdout and stderr, capped to a head and a tail."""

from __future__ import annotations

from typing import NamedTuple

HALF_BYTES = 5_000_000


class Output(NamedTuple):
    """`total` bytes were written; those that `data` lacks lay between its head and its tail."""

    total: int = 0
    data: bytes = b""

    def then(self, later: Output) -> Output:
        data = self.data + later.data
        if len(data) > 2 * HALF_BYTES:
            data = data[:HALF_BYTES] + data[-HALF_BYTES:]
        return Output(self.total + later.total, data)

    def since(self, offset: int) -> bytes:
        """What was written from that offset on, with a line that stands for anything dropped."""
        dropped = self.total - len(self.data)
        if not dropped or offset >= HALF_BYTES + dropped:
            return self.data[offset - dropped :]
        missed = dropped - max(0, offset - HALF_BYTES)
        gap = f"\n[{missed:,} bytes of output left out]\n".encode()
        return self.data[offset:HALF_BYTES] + gap + self.data[HALF_BYTES:]
