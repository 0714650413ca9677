"""The last answer to each channel's changes, by which a resent change takes effect once."""

from __future__ import annotations

from collections.abc import Iterable

from rota_protocol.messages.requests import Request
from rota_supervisor.core.context import Context
from rota_supervisor.store.interface import Receipt

_CHANNELS_KEPT = 5000
_LARGEST_KEPT_BYTES = 1024


class Receipts:
    """The latest are kept in memory too, so that neither a new request nor a resent one need read the store.

    A store that gathers its statements is not asked about an unknown channel either. If the request is a repeat after
    all, saving its receipt fails the turn, and the replay reads.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        # Oldest first. An empty answer stands for one that is too large to keep.
        self._kept: dict[bytes, Receipt] = {}
        self._unsaved: dict[bytes, Receipt] = {}

    def forget(self) -> None:
        self._kept.clear()
        self._unsaved.clear()

    def find(self, changes: Iterable[Request]) -> dict[bytes, Receipt]:
        store = self._context.store
        found: dict[bytes, Receipt] = {}
        to_read = []
        for request in changes:
            channel = request.channel
            receipt = self._unsaved.get(channel) or self._kept.get(channel)
            if receipt and (receipt.answer or receipt.seq != request.seq):
                found[channel] = receipt
            elif receipt or not store.gathers:
                to_read.append(channel)
        return found | store.receipts(to_read) if to_read else found

    def add(self, request: Request, answer: bytes) -> None:
        self._unsaved[request.channel] = Receipt(request.seq, answer)

    def note_saved(self, request: Request, answer: bytes = b"") -> None:
        """For one that the store saves with a submit's runs. The answer may not be known yet."""
        self._unsaved.pop(request.channel, None)
        self._keep(request.channel, Receipt(request.seq, answer))

    def save(self) -> None:
        if self._unsaved:
            self._context.store.save_receipts(self._unsaved, self._context.now.wall)
            for channel, receipt in self._unsaved.items():
                self._keep(channel, receipt)
            self._unsaved = {}

    def _keep(self, channel: bytes, receipt: Receipt) -> None:
        earlier = self._kept.pop(channel, None)
        if earlier and earlier.seq > receipt.seq:
            receipt = earlier
        self._kept[channel] = (
            receipt if len(receipt.answer) <= _LARGEST_KEPT_BYTES else Receipt(receipt.seq, b"")
        )
        if len(self._kept) > _CHANNELS_KEPT:
            del self._kept[next(iter(self._kept))]
