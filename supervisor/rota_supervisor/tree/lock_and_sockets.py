"""What a node holds for as long as it lives: its home's lock, and its listening sockets."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import stat
import time
from pathlib import Path

from msgspec import Struct

from rota_protocol.errors import Refused
from rota_protocol.system.home import Home, is_still_at, reachable
from rota_supervisor.config.settings import Config, Web
from rota_supervisor.tree import previous_node
from rota_supervisor.tree.children.child_processes import log
from rota_supervisor.tree.unix_sockets import BoundSocket, bind, file_at, group_id

# Clients test the lock by taking it for an instant, so a node that finds it taken retries for this long.
_LOCK_TIMEOUT_S = 0.3
_CHECK_SOCKETS_EVERY_S = 0.5


class LockAndSocketsState(Struct):
    """The first socket is the supervisor's own, and the others are the scheduler's."""

    lock_fd: int
    folder_fd: int
    sockets: list[BoundSocket]
    web_fd: int | None


class LockAndSockets:
    def __init__(self, home: Home, lock_fd: int, folder_fd: int) -> None:
        self._home = home
        self._lock_fd = lock_fd
        self._folder_fd = folder_fd
        identity = os.fstat(lock_fd)
        # Nothing else has this while we hold the lock, not even a copy of the home.
        self.home_id = f"{identity.st_dev:x}-{identity.st_ino:x}"
        self._sockets: list[tuple[socket.socket, BoundSocket]] = []
        self.web: socket.socket | None = None
        self._check_sockets_at = 0.0
        self._rebind_error = ""

    @classmethod
    def take(cls, home: Home, config: Config) -> LockAndSockets:
        """Locks the home, ends what a killed node left there, and listens."""
        lock_and_sockets = None
        try:
            _make_private(home)
            lock_and_sockets = cls(home, _lock(home), _lock_folder(home))
            lock_and_sockets._end_earlier_nodes()  # their scheduler may still be listening
            lock_and_sockets._listen(config)
        except BaseException as error:
            if lock_and_sockets:
                lock_and_sockets._close()
            if isinstance(error, OSError):
                raise Refused(f"cannot set up the node in {home.path}: {error}") from None
            raise
        return lock_and_sockets

    @classmethod
    def resume(cls, home: Home, state: LockAndSocketsState) -> LockAndSockets:
        lock_and_sockets = cls(home, state.lock_fd, state.folder_fd)
        lock_and_sockets._sockets = [(socket.socket(fileno=bound.fd), bound) for bound in state.sockets]
        lock_and_sockets.control.setblocking(False)
        lock_and_sockets.web = None if state.web_fd is None else socket.socket(fileno=state.web_fd)
        return lock_and_sockets

    def state(self) -> LockAndSocketsState:
        sockets = [bound for _, bound in self._sockets]
        return LockAndSocketsState(
            self._lock_fd, self._folder_fd, sockets, self.web.fileno() if self.web else None
        )

    @property
    def control(self) -> socket.socket:
        return self._sockets[0][0]

    @property
    def listeners(self) -> list[socket.socket]:
        return [listener for listener, _ in self._sockets[1:]]

    @property
    def is_lost(self) -> bool:
        """Once the home is deleted or moved, its lock no longer keeps a second node out."""
        return not is_still_at(self._home.lock, os.fstat(self._lock_fd))

    def rebind_deleted_sockets(self) -> bool:
        """Listens anew where a socket's file has gone. Returns whether one of the scheduler's was among them."""
        if time.monotonic() < self._check_sockets_at:
            return False
        self._check_sockets_at = time.monotonic() + _CHECK_SOCKETS_EVERY_S
        before = self.listeners
        for index, (listener, bound) in enumerate(self._sockets):
            try:
                # For a deep folder, this renews the symlink through which clients connect.
                reachable(Path(bound.path))
                if file_at(bound.path) != bound.file:
                    self._sockets[index] = bind(Path(bound.path), bound.gid)
                    listener.close()
                    log.warning("the socket %s was deleted, and has been made again", bound.path)
            except (OSError, Refused) as error:
                if self._rebind_error != str(error):
                    log.error("cannot make the socket %s again: %s", bound.path, error)
                self._rebind_error = str(error)
        return before != self.listeners

    def release(self) -> None:
        """Marks the exit as clean by emptying the lock file, so the next node need not search for old processes."""
        os.ftruncate(self._lock_fd, 0)
        self._close()

    def _close(self) -> None:
        for listener, bound in self._sockets:
            with contextlib.suppress(OSError):
                if file_at(bound.path) == bound.file:
                    os.unlink(bound.path)
            listener.close()
        if self.web:
            self.web.close()
        os.close(self._folder_fd)
        os.close(self._lock_fd)

    def _end_earlier_nodes(self) -> None:
        is_unclean = os.fstat(self._lock_fd).st_size > 0 or any(self._home.work.iterdir())
        with contextlib.suppress(OSError):  # a full disk must not keep the node from starting
            os.pwrite(self._lock_fd, f"{os.getpid():<10}\n".encode(), 0)
        if is_unclean and (ended := previous_node.end_earlier_nodes(self._home, self.home_id)):
            log.warning("ended %d processes that the last node here left behind", ended)

    def _listen(self, config: Config) -> None:
        home = self._home
        for path in (home.control, home.socket):
            path.unlink(missing_ok=True)
            self._sockets.append(bind(path, None))
        if config.socket and Path(config.socket).resolve() != home.socket:
            gid = group_id(config.socket_group, "socket_group")
            try:
                self._sockets.append(bind(Path(config.socket), gid))
            except Refused as error:
                raise Refused(f"socket: {error}") from None
        self.web = _listen_for_web(config.web) if config.web else None


def _lock(home: Home) -> int:
    fd = os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600)
    deadline = time.monotonic() + _LOCK_TIMEOUT_S
    while True:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return fd
        except BlockingIOError:
            if time.monotonic() > deadline:
                pid = os.pread(fd, 10, 0).decode().strip()
                os.close(fd)
                raise Refused(f"a node is already running in {home.path}, with pid {pid}") from None
            time.sleep(0.02)


def _lock_folder(home: Home) -> int:
    """Locks the home's folder, because systemd-tmpfiles deletes nothing inside a folder that is locked."""
    fd = os.open(home.path, os.O_RDONLY)
    with contextlib.suppress(OSError):
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    return fd


def _listen_for_web(web: Web) -> socket.socket:
    host, port = web.address()
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family, backlog=1024)
    except OSError as error:
        raise Refused(f"[web]: cannot listen on {web.listen}: {error.strerror}") from None


def _make_private(home: Home) -> None:
    if not home.path.exists():
        home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home.path / ".gitignore").write_text("*\n")
    status = home.path.stat()
    if status.st_uid != os.geteuid():
        raise Refused(
            f"the home {home.path} belongs to another account; run the node as its owner, or name a folder inside it"
        )
    if status.st_mode & stat.S_ISVTX:
        raise Refused(f"{home.path} is a shared folder; give the node a home of its own inside it")
    home.path.chmod(0o700)
    home.work.mkdir(mode=0o700, exist_ok=True)
