"""How long a tab waits before it refreshes, so that all tabs together take little of a busy node's time."""

from __future__ import annotations

from rota_protocol.messages.model import NodeInfo, State

HEADER = "Rota-Refresh-After"

_SHORTEST_S = 2.0
_LONGEST_S = 30.0
_SHARE_OF_A_BUSY_NODE = 0.02
_SHARE_OF_A_SEARCH = 0.05


def has_backlog(info: NodeInfo) -> bool:
    """Without one, a page takes no time from any run. Short runs wait in workers' batches, and count as running."""
    # A paused job's runs are ready too, but they wait for no worker.
    full_pools = {one.pool for one in info.workers} - {one.pool for one in info.workers if not one.runs}
    return bool(full_pools and info.runs.get(State.READY)) or any(
        len(one.runs) > len(one.activity) + 1 for one in info.workers
    )


class RefreshPace:
    def __init__(self) -> None:
        # By this time the pages made so far will have taken no more than their share.
        self._within_share_at = 0.0
        self._busy_until = 0.0

    def rest_s(self, now: float, took_s: float, is_busy: bool) -> float:
        # A page sees one moment, and even a busy node has some in which no run waits.
        if is_busy:
            self._busy_until = now + _LONGEST_S
        if now >= self._busy_until:
            return _SHORTEST_S
        owed_s = max(0.0, self._within_share_at - now) + took_s / _SHARE_OF_A_BUSY_NODE
        self._within_share_at = now + min(owed_s, _LONGEST_S)
        return max(_SHORTEST_S, min(owed_s, _LONGEST_S))

    def rest_after_search_s(self, took_s: float) -> float:
        """One of the whole history may take seconds."""
        return max(_SHORTEST_S, took_s / _SHARE_OF_A_SEARCH)
