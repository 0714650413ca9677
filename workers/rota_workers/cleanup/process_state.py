"""Undoing the changes that a run made to its process, so that they do not affect the next run."""

from __future__ import annotations

import contextlib
import functools
import os
import resource
import signal
import sys
from _thread import RLock
from collections.abc import Callable, Collection
from os import dup2, fchdir, umask  # bound at import, so that our own calls are not watched
from typing import Any, NamedTuple, TextIO

from rota_protocol.client import ambient
from rota_workers.cleanup.descriptors import Descriptor
from rota_workers.cleanup.environment import EnvironmentChanges
from rota_workers.cleanup.signal_state import SignalState
from rota_workers.cleanup.watched_calls import watch
from rota_workers.run.event_loop import LoopState

_MOST_WRAPPERS = 10_000
# A run that calls one of these is followed by the thorough check, also within a batch.
_CHANGING_CALLS = {
    signal: "signal pthread_sigmask set_wakeup_fd alarm setitimer",
    resource: "setrlimit prlimit",
    sys: "setrecursionlimit",
    os: "putenv unsetenv chdir fchdir umask nice setpriority sched_setaffinity sched_setscheduler chroot "
    "setgroups initgroups setuid seteuid setreuid setresuid setgid setegid setregid setresgid",
}


class _Setting(NamedTuple):
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object] | None = None


class ProcessState:
    """Make it before the app is imported, and call `remember` afterwards: what the app set up for itself stays."""

    def __init__(self) -> None:
        self._signals = SignalState()
        # The attempts that have made such a call since the last thorough check. None stands for any other code.
        self._changed_by: set[object] = set()
        self._make_lock()
        os.register_at_fork(after_in_child=self._make_lock)
        # Streams that runs which share the worker have put in place of ours, and the runs that may have done it.
        self._other_streams: tuple[object, object] = (None, None)
        self._may_use_other_streams: set[object] = set()
        for module, names in _CHANGING_CALLS.items():
            watch(module, names, self._note_change)

    def _make_lock(self) -> None:
        """It keeps a job's thread from making a change while the main thread is undoing those of another."""
        self._lock = RLock()

    def _note_change(self, *_: object) -> None:
        with self._lock:
            self._changed_by.add(ambient.attempt())

    def remember(self) -> None:
        self._signals.remember()
        self._environment = EnvironmentChanges(self._note_change)
        self._loops = LoopState()
        self._folder_fd = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        self._standard_fds = []
        for fd in (0, 1, 2):
            with contextlib.suppress(OSError):  # the app has closed it
                self._standard_fds.append((os.dup(fd), fd))
        self.descriptors = [
            Descriptor(self._folder_fd),
            *(Descriptor(copy) for copy, _ in self._standard_fds),
        ]
        self._stdin, self._stdout, self._stderr = sys.stdin, sys.stdout, sys.stderr
        # Streams that jobs wrapped around ours. They are kept, as collecting one would close what it wraps.
        self._wrappers: list[TextIO] = []
        self._umask = umask(0o077)
        umask(self._umask)
        self._settings = [(setting, setting.read()) for setting in _settings()]

    def was_changed_by(self, attempt: object) -> bool:
        return attempt in self._changed_by

    def restore_beside(self, ended: object, executing: Collection[object]) -> str | None:
        """As `restore`, for a worker that may never be idle. It leaves what the executing runs may rely on."""
        if ended in self._changed_by:
            with self._lock:
                if not self._changed_by.isdisjoint(executing):
                    self._changed_by.remove(ended)  # its changes are undone with those of the last such run
                elif changed := self.restore_thoroughly(is_idle=False):
                    return changed
        if sys.stdout is self._stdout and sys.stderr is self._stderr:
            return None
        if sys.stdout is not self._other_streams[0] or sys.stderr is not self._other_streams[1]:
            self._other_streams, self._may_use_other_streams = (sys.stdout, sys.stderr), set(executing)
        self._may_use_other_streams.discard(ended)
        return None if self._may_use_other_streams else self._restore_output_streams()

    def restore(self) -> str | None:
        """For a worker that is executing nothing. Returns the name of anything that could not be restored.

        This is quick enough for every run, but misses what C code did to signals, limits and the like.
        """
        if self._changed_by or os.environ is not self._environment.environ:
            return self.restore_thoroughly(is_idle=True)
        try:
            fchdir(self._folder_fd)
            umask(self._umask)
            return self._restore_streams_and_loop()
        except Exception as error:
            return _not_restored(error)

    def restore_thoroughly(self, is_idle: bool) -> str | None:
        """Unless `is_idle`, it leaves the streams and the loop, as nothing says which run has changed those."""
        try:
            self._signals.restore()  # first, as a job's timer may be about to fire
            self._environment.undo()
            fchdir(self._folder_fd)
            umask(self._umask)
            if is_idle and (changed := self._restore_streams_and_loop()):
                return changed
            return self._restore_settings()
        except Exception as error:
            return _not_restored(error)

    def _restore_settings(self) -> str | None:
        for setting, kept in self._settings:
            if setting.read() != kept and not _restore_setting(setting, kept):
                return setting.name
        self._changed_by.clear()
        return None

    def _restore_output_streams(self) -> str | None:
        for stream in (sys.stdout, sys.stderr):
            if stream is not self._stdout and stream is not self._stderr and _reaches_output(stream):
                self._wrappers.append(stream)
        sys.stdout, sys.stderr = self._stdout, self._stderr
        self._other_streams = (None, None)
        self._may_use_other_streams.clear()
        return "its standard streams" if len(self._wrappers) > _MOST_WRAPPERS else None

    def _restore_streams_and_loop(self) -> str | None:
        stdout, stderr = self._stdout, self._stderr
        is_replaced = sys.stdout is not stdout or sys.stderr is not stderr
        if is_replaced and (changed := self._restore_output_streams()):
            return changed
        for copy, fd in self._standard_fds:
            dup2(copy, fd)
        if getattr(self._stdin, "closed", False):  # the builtin `exit` closes it
            self._stdin = open(0, closefd=False)  # noqa: SIM115
        sys.stdin = self._stdin
        if getattr(stdout, "closed", False) or getattr(stderr, "closed", False):
            return "its standard streams"  # a new stream would not help the log handlers that hold this one
        if "asyncio" in sys.modules and not self._loops.restore():
            return "its event loop"
        return None


def _not_restored(error: Exception) -> str:
    """Streams and signal handlers may be a job's own objects, so restoring them can raise anything."""
    return f"what could not be put back ({type(error).__name__})"


def _settings() -> list[_Setting]:
    partial, recursion_limit = functools.partial, sys.getrecursionlimit()
    limits = {getattr(resource, name): name for name in dir(resource) if name.startswith("RLIMIT_")}
    priority = (os.PRIO_PROCESS, 0)
    settings = [
        _Setting("its user", lambda: (os.getuid(), os.geteuid())),
        _Setting("its groups", lambda: (os.getgid(), os.getegid(), os.getgroups())),
        _Setting("its root folder", lambda: os.stat("/")[1:3]),
        _Setting("its priority", partial(os.getpriority, *priority), partial(os.setpriority, *priority)),
        _Setting("its output pipe", partial(os.get_blocking, 1), partial(os.set_blocking, 1)),
        _Setting("its standard streams", partial(_stream_settings, sys.stdout, sys.stderr)),
        # Libraries raise it as they are imported, and rely on that.
        _Setting(
            "its recursion limit",
            lambda: min(sys.getrecursionlimit(), recursion_limit),
            sys.setrecursionlimit,
        ),
        *(
            _Setting(f"its {name}", partial(resource.getrlimit, limit), partial(resource.setrlimit, limit))
            for limit, name in limits.items()
        ),
    ]
    if hasattr(os, "sched_getaffinity"):
        settings.append(
            _Setting("its cores", partial(os.sched_getaffinity, 0), partial(os.sched_setaffinity, 0))
        )
    if hasattr(os, "sched_getscheduler"):
        settings.append(_Setting("its scheduling policy", partial(os.sched_getscheduler, 0)))
    return [setting for setting in settings if _is_readable(setting)]


def _is_readable(setting: _Setting) -> bool:
    try:
        setting.read()
    except (OSError, ValueError):  # a sandbox forbids the call, or the kernel does not know the limit
        return False
    return True


def _restore_setting(setting: _Setting, kept: Any) -> bool:
    if setting.write:
        with contextlib.suppress(OSError, ValueError):
            setting.write(kept)
    return bool(setting.read() == kept)


def _stream_settings(*streams: TextIO) -> list[object]:
    return [
        getattr(stream, name, None) for stream in streams for name in ("encoding", "errors", "write_through")
    ]


def _reaches_output(stream: TextIO) -> bool:
    try:
        stream.flush()
        return stream.fileno() in (1, 2)
    except Exception:  # it is a job's own object, or None
        return False
