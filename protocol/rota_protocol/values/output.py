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

    def excerpt(self, most_bytes: int) -> str:
        """Its head and tail, as text that fits that many bytes of an environment variable."""
        size = most_bytes
        while True:
            data, half = self.data, size // 2
            if self.total > size:
                data = data[:half] + _gap(self.total - 2 * half) + data[-half:]
            text = data.decode(errors="replace").replace("\0", "\ufffd")
            if len(text.encode()) <= most_bytes:
                return text
            size = size * 9 // 10  # the gap's line takes room, and a replaced byte takes three

    def since(self, offset: int) -> bytes:
        """What was written from that offset on, with a line that stands for anything dropped."""
        dropped = self.total - len(self.data)
        if not dropped or offset >= HALF_BYTES + dropped:
            return self.data[offset - dropped :]
        missed = dropped - max(0, offset - HALF_BYTES)
        return self.data[offset:HALF_BYTES] + _gap(missed) + self.data[HALF_BYTES:]


def _gap(size: int) -> bytes:
    return f"\n[{size:,} bytes of output left out]\n".encode()
