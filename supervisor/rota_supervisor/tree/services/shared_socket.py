"""Connecting to one instance through the socket that it shares with others.

The kernel gives a connection to whichever process asks first. So this connects without sending anything, asks the
kernel which socket has the other end, and looks for that among the instance's descriptors. It needs Linux.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import struct
import time
from collections.abc import Iterator

import psutil

from rota_protocol.system import processes
from rota_supervisor.tree.services.listeners import Target

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_SHOW_PEER = 4
_ANY = 2**32 - 1
# Connections that come together give an instance that is slower to wake a chance at one.
_MOST_AT_ONCE = 8
_ROUNDS_OF_EVIDENCE = 16
_LOOK_EVERY_S = 0.002
_LONGEST_PAUSE_S = 0.1


class NotReached(Exception):
    def __init__(self, others_accept: bool) -> None:
        self.others_accept = others_accept


def is_served(target: Target, timeout_s: float) -> bool:
    """Whether any process accepts a connection."""
    give_up_at = time.monotonic() + timeout_s
    with target.connect(timeout_s) as stream:
        while (is_waiting := _other_end(stream) == 0) and time.monotonic() < give_up_at:
            time.sleep(_LOOK_EVERY_S)
    return not is_waiting


def connect_to_instance(target: Target, pid: int, timeout_s: float) -> socket.socket:
    """A connection that this process, or a descendant, has accepted. Raises NotReached or OSError.

    One that wakes for most connections but is always too late for them is not hung. A sibling then answers for it.
    """
    give_up_at = time.monotonic() + timeout_s
    tree = processes.tree_of(pid)
    wakes_before = _wakes(tree)
    others_accept = False
    waiting: list[socket.socket] = []
    rounds = 0
    try:
        while time.monotonic() < give_up_at:
            if not waiting:
                if others_accept and rounds >= _ROUNDS_OF_EVIDENCE:
                    wakes = _wakes(tree)
                    if any(
                        2 * (wakes[one] - wakes_before[one]) >= rounds for one in wakes.keys() & wakes_before
                    ):
                        return target.connect(timeout_s)
                # Each connection keeps another instance's worker busy for a moment, so they come seldom.
                time.sleep(min(rounds * _LOOK_EVERY_S, _LONGEST_PAUSE_S))
                waiting.extend(target.connect(timeout_s) for _ in range(min(2**rounds, _MOST_AT_ONCE)))
                rounds += 1
            time.sleep(_LOOK_EVERY_S)
            accepted = {stream: inode for stream in waiting if (inode := _other_end(stream)) != 0}
            own = set(_open_files(tree)) if accepted else set()
            for stream, inode in accepted.items():
                waiting.remove(stream)
                if f"socket:[{inode}]" in own:
                    return stream
                # One that was closed while the descriptors were listed may have been this instance's.
                others_accept |= inode is not None and _other_end(stream) == inode
                stream.close()
            if accepted and rounds % _ROUNDS_OF_EVIDENCE == 0:
                tree = processes.tree_of(pid)  # it may have forked a worker since
        raise NotReached(others_accept)
    finally:
        for stream in waiting:
            stream.close()


def _open_files(pids: list[int]) -> Iterator[str]:
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for name in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    yield os.readlink(f"/proc/{pid}/fd/{name}")


def _wakes(pids: list[int]) -> dict[int, int]:
    """How often the main thread of each has gone to sleep."""
    counts = {}
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            counts[pid] = psutil.Process(pid).num_ctx_switches().voluntary
    return counts


def _other_end(stream: socket.socket) -> int | None:
    """The inode of the server's socket: 0 until it is accepted, and None once the server has closed it."""
    is_closed = select.poll()
    is_closed.register(stream, select.POLLRDHUP)
    if is_closed.poll(0):
        return None
    if stream.family == socket.AF_UNIX:
        inode = os.fstat(stream.fileno()).st_ino
        answer = _ask_kernel(
            struct.pack("=BBHIIIII", stream.family, 0, 0, _ANY, inode, _SHOW_PEER, _ANY, _ANY)
        )
        return int(struct.unpack_from("=I", answer, 20)[0])
    (server, server_port, *_), (client, client_port, *_) = stream.getpeername(), stream.getsockname()
    addresses = (socket.inet_pton(stream.family, host) for host in (server, client))
    answer = _ask_kernel(
        struct.pack("=BBBBI", stream.family, socket.IPPROTO_TCP, 0, 0, _ANY)
        + struct.pack(">HH16s16s", server_port, client_port, *addresses)
        + struct.pack("=III", 0, _ANY, _ANY)
    )
    # While the handshake is unfinished, the answer describes the listening socket, which has no peer's port.
    has_peer = struct.unpack_from(">H", answer, 6)[0]
    return int(struct.unpack_from("=I", answer, 68)[0]) if has_peer else 0


def _ask_kernel(request: bytes) -> bytes:
    """One question of sock_diag(7)."""
    header = struct.Struct("=IHHII")
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(header.pack(header.size + len(request), _SOCK_DIAG_BY_FAMILY, 1, 0, 0) + request)
        answer = kernel.recv(4096)
    if header.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        code = -struct.unpack_from("=i", answer, header.size)[0]
        raise OSError(code, os.strerror(code))
    return answer[header.size :]
