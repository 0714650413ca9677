"""What a node holds for as long as it lives: its home's lock, and its listening sockets."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import socket
import stat
import time
from pathlib import Path

from rota_protocol.errors import Refused
from rota_protocol.home import Home, is_still_at, reachable
from rota_supervisor.config import Config, Web

# Clients look at the lock by taking it for an instant.
_LOCK_PATIENCE_S = 0.3


class Premises:
    def __init__(self, home: Home, config: Config) -> None:
        self._home, self._exits = home, contextlib.ExitStack()
        try:
            _make_private(home)
            self._lock_fd = self._lock(home)
            identity = os.fstat(self._lock_fd)
            # Nothing else has this while we hold the lock, not even a copy of the home.
            self.home_id = f"{identity.st_dev:x}-{identity.st_ino:x}"
            self.was_killed = identity.st_size > 0
            with contextlib.suppress(OSError):  # a full disk must not keep the node from starting
                os.pwrite(self._lock_fd, f"{os.getpid():<10}\n".encode(), 0)
            self.control = self._listen(home.control)
            self.listeners = [self._listen(home.socket)]
            if config.socket and Path(config.socket).resolve() != home.socket:
                self.listeners.append(self._share(Path(config.socket), config.socket_group))
            self.web = self._listen_for_web(config.web) if config.web else None
        except BaseException as error:
            self._exits.close()
            if isinstance(error, OSError):
                raise Refused(f"cannot set up the node in {home.path}: {error}") from None
            raise

    @property
    def is_lost(self) -> bool:
        """Once the home is deleted or moved, its lock no longer keeps a second node out."""
        return not is_still_at(self._home.lock, os.fstat(self._lock_fd))

    def leave(self) -> None:
        """For a node that has left no process behind."""
        os.ftruncate(self._lock_fd, 0)
        self._exits.close()

    def _lock(self, home: Home) -> int:
        fd = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
        self._exits.callback(os.close, fd)
        deadline = time.monotonic() + _LOCK_PATIENCE_S
        while True:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return fd
            except BlockingIOError:
                if time.monotonic() > deadline:
                    pid = os.pread(fd, 10, 0).decode().strip()
                    raise Refused(f"a node is already running in {home.path}, with pid {pid}") from None
                time.sleep(0.02)

    def _listen(self, path: Path) -> socket.socket:
        path.unlink(missing_ok=True)
        listener = self._exits.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(reachable(path))
        self._exits.callback(_unlink_own, path, path.stat())
        path.chmod(0o600)  # before anyone can connect
        listener.listen(4096)
        listener.setblocking(False)
        return listener

    def _share(self, path: Path, group: str | None) -> socket.socket:
        if path.exists() and not path.is_socket():
            raise Refused(f"socket: {path} exists and is not a socket")
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(reachable(path)) == 0:
                raise Refused(f"socket: another program is listening at {path}")
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
        listener = self._listen(path)
        if group:
            try:
                shutil.chown(path, group=int(group) if group.isdecimal() else group)
            except LookupError:
                raise Refused(f"socket_group: there is no group {group!r}") from None
            except PermissionError:
                raise Refused(f"socket_group: this account is not in the group {group!r}") from None
            path.chmod(0o660)
        return listener

    def _listen_for_web(self, web: Web) -> socket.socket:
        host, port = web.address()
        family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        try:
            listener = socket.create_server((host.strip("[]"), port), family=family, backlog=1024)
        except OSError as error:
            raise Refused(f"[web]: cannot listen on {web.listen}: {error.strerror}") from None
        return self._exits.enter_context(listener)


def _unlink_own(path: Path, own: os.stat_result) -> None:
    if is_still_at(path, own):
        path.unlink(missing_ok=True)


def _make_private(home: Home) -> None:
    if not home.path.exists():
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home.path / ".gitignore").write_text("*\n")
    status = home.path.stat()
    if status.st_uid != os.geteuid():
        raise Refused(f"the home {home.path} belongs to another account; run the node as its owner")
    if status.st_mode & stat.S_ISVTX:
        raise Refused(f"{home.path} is a shared folder; give the node a home of its own inside it")
    home.path.chmod(0o700)
    home.work.mkdir(mode=0o700, exist_ok=True)
