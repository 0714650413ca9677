"""Starting a node, or carrying one on after an exec, and seeing it to its end."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import socket
import sys
import time
import traceback
from typing import Any

from rota_protocol.errors import Error, Refused
from rota_protocol.system import signals
from rota_protocol.system.framed_socket import FramedSocket
from rota_protocol.system.home import Home
from rota_supervisor import logs, messages
from rota_supervisor.config import warnings
from rota_supervisor.config.settings import Config
from rota_supervisor.config.toml_file import Source
from rota_supervisor.store.sqlite.file import backup
from rota_supervisor.tree import previous_node
from rota_supervisor.tree.children.child_processes import log
from rota_supervisor.tree.deploy import handover
from rota_supervisor.tree.deploy.generation import check_machine
from rota_supervisor.tree.deploy.installation import StartCommand
from rota_supervisor.tree.lock_and_sockets import LockAndSockets
from rota_supervisor.tree.supervisor import Supervisor

# What macOS allows where the hard limit is "unlimited".
_UNLIMITED_OPEN_FILES = 10_240


def serve(home: Home, source: Source, lifeline: socket.socket | None = None, watches: bool = False) -> None:
    """Runs a node until it has drained. Raises an Error if it cannot start.

    A program that embeds the node is told over the lifeline how the start went, and drains it by dying.
    """
    embedder: FramedSocket[Any] | None = FramedSocket(lifeline, messages.Command) if lifeline else None
    try:
        _run(_new_node(home, source, embedder, watches))
    except Error as error:
        if embedder is None:
            raise
        embedder.send(messages.Answer(os.getpid(), str(error)))
        embedder.flush(block=True)


def start_and_stop(home: Home, source: Source) -> None:
    supervisor = _new_node(home, source, None, False)
    supervisor.stops_when_ready = True
    _run(supervisor)


def resume(fd: int) -> None:
    """Carries on with the node that the program before this one handed over."""
    state = handover.decode(handover.read(fd))
    signals_fd = _open_signal_pipe()
    try:
        supervisor = Supervisor.resume(state, signals_fd)
    except Exception:
        if state.returns_to is None:
            handover.hand_back(state, state.sender, traceback.format_exc(), signals_fd)
        raise
    _run(supervisor)


def _new_node(home: Home, source: Source, embedder: FramedSocket[Any] | None, watches: bool) -> Supervisor:
    _fill_standard_descriptors()
    config = _checked_config(source)
    signals_fd = _open_signal_pipe()
    logs.configure(config)
    open_files = _raise_open_files()
    lock_and_sockets = LockAndSockets.take(home, config)
    if not config.database:
        backup.unpack(home)
    if config.database and home.store.exists():
        home.store_is_unused.touch(0o600)
    else:
        home.store_is_unused.unlink(missing_ok=True)
    for warning in warnings.about_store(config) if source.home else ():
        log.warning("%s", warning)
    mark = previous_node.new_mark(lock_and_sockets.home_id)
    start = StartCommand.of_this_process()
    origin = handover.Origin(str(home.path), source, start, time.time(), mark, open_files, watches)
    return Supervisor.start(origin, config, lock_and_sockets, signals_fd, embedder)


def _checked_config(source: Source) -> Config:
    config = source.read()
    check_machine(config)
    if os.path.exists("/proc/self") and os.readlink("/proc/self") != str(os.getpid()):
        raise Refused(
            "/proc belongs to another pid namespace, so processes cannot be told apart; mount this one's"
        )
    return config


def _run(supervisor: Supervisor) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # children inherit the mask
    supervisor.run()
    log.info("stopped")


def _raise_open_files() -> int:
    """Each worker and each client costs descriptors. Returns the soft limit as it was."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _UNLIMITED_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, 2**20)
    if soft != resource.RLIM_INFINITY and soft < most:
        with contextlib.suppress(ValueError):  # the system's own limit is lower
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
    return soft


def _fill_standard_descriptors() -> None:
    """Opens /dev/null on any of descriptors 0 to 2 that is closed.

    Otherwise a socket or the store would get that number, and the log would be written into it.
    """
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)


def _open_signal_pipe() -> int:
    read_fd, write_fd = os.pipe()
    os.set_blocking(read_fd, False)
    os.set_blocking(write_fd, False)
    signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
    signals.ignore(signal.SIGCHLD, *signals.FOR_THE_NODE, *signals.IGNORED)
    return read_fd
