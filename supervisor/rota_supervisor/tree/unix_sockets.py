"""Listening at a path, without taking it from another program."""

from __future__ import annotations

import contextlib
import errno
import grp
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from rota_protocol.errors import Refused
from rota_protocol.system.home import reachable


class BoundSocket(Struct):
    """`file` is the device and inode that were bound. `gid` is that of the group which may use it."""

    path: str
    fd: int
    file: tuple[int, int]
    gid: int | None


def file_at(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino


def group_id(group: str | None, setting: str) -> int | None:
    try:
        gid = None if not group else int(group) if group.isdecimal() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise Refused(f"{setting}: there is no group {group!r}") from None
    if gid is not None and os.geteuid() and gid not in (os.getegid(), *os.getgroups()):
        raise Refused(f"{setting}: this account is not in the group {group!r}")
    return gid


def bind(path: Path, gid: int | None) -> tuple[socket.socket, BoundSocket]:
    if path.exists() and not path.is_socket():
        raise Refused(f"{path} exists and is not a socket")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(reachable(path)) in (0, errno.EAGAIN):
            raise Refused(f"another program is listening at {path}")
    if not path.parent.exists():
        path.parent.mkdir(parents=True)
        path.parent.chmod(0o755)
    path.unlink(missing_ok=True)
    with contextlib.ExitStack() as undo:
        listener = undo.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(reachable(path))
        undo.callback(path.unlink)
        if gid is not None:
            os.chown(path, -1, gid)
        path.chmod(0o600 if gid is None else 0o660)  # before anyone can connect
        listener.listen(4096)
        listener.setblocking(False)
        status = path.stat()
        undo.pop_all()
    return listener, BoundSocket(str(path), listener.fileno(), (status.st_dev, status.st_ino), gid)


@contextlib.contextmanager
def borrowed(fd: int) -> Iterator[socket.socket]:
    """A socket object for a descriptor of any family, which stays open."""
    stream = socket.socket(fileno=fd)
    try:
        yield stream
    finally:
        stream.detach()
