"""Finding out whether a pooler lends our session to its other clients between our transactions.

No pooler says which mode it is in. A session that is lent must be left with no LISTEN and no lock.
"""

from __future__ import annotations

import contextlib

from rota_supervisor.gateways.job_table.sql.session import NoAnswer, Session

SHARED_SESSION = (
    "`connection` leads to a pooler in transaction mode, such as PgBouncer, which cannot pass on events: "
    "rows are found only by scans, and a program that sets its row's status early frees its user on other "
    "nodes; connect directly, or pool by session"
)

_ROUNDS = 4
_OTHER_TIMEOUT_S = 1.0


async def shares_sessions(ours: Session, other: Session, timeout_s: float) -> bool:
    """Whichever idle session a pooler picks, one of two clients soon changes its own or gets the other's."""
    our_pids = {ours.pid}
    other_pids = set()
    for _ in range(_ROUNDS):
        # A pool by session may have none left for another client.
        if not other.connection.closed:
            with contextlib.suppress(NoAnswer), other.deadline(_OTHER_TIMEOUT_S):
                other_pids |= {await other.read_pid(), await other.read_pid()}
        with ours.deadline(timeout_s):
            our_pids |= {await ours.read_pid(), await ours.read_pid()}
    return len(our_pids) > 1 or len(other_pids) > 1 or bool(our_pids & other_pids)
