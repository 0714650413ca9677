"""Two TCP sockets on one address, and telling Linux which of them gets new connections."""

from __future__ import annotations

import ctypes
import socket
import struct

from rota_supervisor.tree.unix_sockets import borrowed

_SO_ATTACH_REUSEPORT_CBPF = 51
_LOAD_BYTE, _JUMP_IF_EQUAL, _RETURN = 0x30, 0x15, 0x06
_IP_HEADER = 2**32 - 0x100000
# A probe that is meant for the second socket says so by a time to live that no other packet has.
_PROBE_TTL = 1


def only_probes_to_second(fd: int, family: int) -> None:
    """Raises OSError where the system cannot."""
    ttl = _IP_HEADER + (7 if family == socket.AF_INET6 else 8)
    _attach(
        fd,
        [(_LOAD_BYTE, 0, 0, ttl), (_JUMP_IF_EQUAL, 0, 1, _PROBE_TTL), (_RETURN, 0, 0, 1), (_RETURN, 0, 0, 0)],
    )


def all_to_second(fd: int) -> None:
    """Once the first is closed there is no second, and the kernel takes the one that is left."""
    _attach(fd, [(_RETURN, 0, 0, 1)])


def aim_at_second(probe: socket.socket) -> None:
    if probe.family == socket.AF_INET6:
        probe.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_UNICAST_HOPS, _PROBE_TTL)
    else:
        probe.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, _PROBE_TTL)


def _attach(fd: int, instructions: list[tuple[int, int, int, int]]) -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    with borrowed(fd) as listener:
        listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_REUSEPORT_CBPF, program)
