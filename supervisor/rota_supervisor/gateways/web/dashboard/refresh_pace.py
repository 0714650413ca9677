"""How long a tab waits before it refreshes, so that all tabs together take little of a busy node's time."""

from __future__ import annotations

HEADER = "Rota-Refresh-After"

_SHORTEST_S = 2.0
_LONGEST_S = 15.0
_SHARE_OF_A_BUSY_NODE = 0.03
_SHARE_OF_ONE_TAB = 0.1


class RefreshPace:
    def __init__(self) -> None:
        # By this time the pages made so far will have taken no more than their share.
        self._within_share_at = 0.0

    def rest_s(self, now: float, took_s: float, is_busy: bool) -> float:
        """A node is busy while runs are ready. Otherwise a page takes no time from any run."""
        rest_s = max(_SHORTEST_S, took_s / _SHARE_OF_ONE_TAB)
        if not is_busy:
            return rest_s
        owed_s = max(0.0, self._within_share_at - now) + took_s / _SHARE_OF_A_BUSY_NODE
        self._within_share_at = now + min(owed_s, _LONGEST_S)
        return max(rest_s, min(owed_s, _LONGEST_S))
