"""The receiving end of systemd's notify protocol. Each instance has a socket, for any of its processes."""

from __future__ import annotations

import contextlib
import os
import socket
import struct

from rota_protocol.system import processes
from rota_supervisor.tree.unix_sockets import borrowed

_CREDENTIALS = struct.Struct("iII")
_MESSAGE_BYTES = 4096
# A service that floods its socket must not keep the supervisor here.
_MESSAGES_AT_ONCE = 64


def open_socket() -> tuple[int, str]:
    """Its descriptor, and the value for NOTIFY_SOCKET. It has no file, as another account cannot enter the home."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        name = f"rota/{os.urandom(16).hex()}"
        receiver.bind(f"\0{name}")
        return receiver.detach(), f"@{name}"


def says_ready(fd: int, uid: int, session: int) -> bool:
    """Takes the waiting messages. Anyone can send to such a socket, so only those of that account or session count."""
    is_ready = False
    room = socket.CMSG_SPACE(_CREDENTIALS.size)
    with borrowed(fd) as receiver, contextlib.suppress(BlockingIOError):
        for _ in range(_MESSAGES_AT_ONCE):
            message, extras, _, _ = receiver.recvmsg(_MESSAGE_BYTES, room, socket.MSG_DONTWAIT)
            pid, sender, _ = _CREDENTIALS.unpack(extras[0][2])
            if b"READY=1" in message.split(b"\n"):
                is_ready |= sender in (0, uid) or processes.session_of(pid) == session
    return is_ready
