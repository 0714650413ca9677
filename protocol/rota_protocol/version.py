"""Which Rota this is, and whether its processes can work with those of another.

While a node is upgraded, processes of two versions talk to each other. Messages only grow: a new field has a
default, and an unknown field or message is ignored. A change that cannot be made so raises `_OLDEST_PEER`.
"""

from __future__ import annotations

from msgspec import Struct

RELEASE = "0.2.0"
_LEVEL = 3
_OLDEST_PEER = 3

_ADVICE = "stop the node and start it again"


class Version(Struct, frozen=True):
    """The defaults describe 0.1.0, which did not say its version."""

    release: str = "0.1.0"
    level: int = 1
    oldest_peer: int = 1


OURS = Version(RELEASE, _LEVEL, _OLDEST_PEER)
UNSTATED = Version()


def conflict_with(node: Version) -> str | None:
    """Why this version cannot join or take over a node of that one, if it cannot."""
    if node.level >= OURS.oldest_peer and OURS.level >= node.oldest_peer:
        return None
    return f"the node runs Rota {node.release}, which cannot work with Rota {RELEASE}; {_ADVICE}"
