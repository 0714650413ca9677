"""Who a node is among the others."""

from __future__ import annotations

import hashlib
import os
import socket

from rota_protocol.system import processes
from rota_protocol.system.home import Home


def node_name(home: Home) -> str:
    """Kept in the home, so that its one-off programs find it again under another host name."""
    path = home.path / "node"
    if not (path.exists() and path.read_text().strip()):
        path.write_text(f"{socket.gethostname()}-{os.urandom(2).hex()}\n")
    return path.read_text().strip()


def node_id(home: Home) -> str:
    """The same for every start in one home within one boot. A copy of the home gets another."""
    lock = home.lock.stat()
    identity = f"{processes.boot_id()} {lock.st_dev} {lock.st_ino} {node_name(home)}"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]
