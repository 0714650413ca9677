"""`rota serve --watch`: noticing that the code, the config or the env file has changed.

The system's notifications only prompt a scan, and the scan decides. So an edit counts once however an editor saves
it, and none is missed while the set of watched folders changes.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from rota_protocol.errors import Refused
from rota_protocol.system import project_environment, threads
from rota_protocol.system.home import Home
from rota_supervisor.config.toml_file import Source

log = logging.getLogger("rota.watch")

_SKIPPED_FOLDERS = {"__pycache__", "node_modules", "site-packages"}
# A folder that holds one of these is a virtual environment or a cache.
_SKIPPED_MARKS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
_EDITORS_PREFIXES = (".", "#", "flycheck_")
_READY_AFTER_MS = 200
_RETRY_S = 1.0


class _Scan(NamedTuple):
    folders: set[str]
    # What identifies each file's content, or None for a named file that is missing.
    files: dict[str, tuple[int, ...] | None]


class Watcher:
    """Its descriptor is readable once something has changed. Make it before the code is loaded."""

    def __init__(self, source: Source, home: Home, search_path: str | None) -> None:
        self._source, self._home = source, str(home.path)
        own = (os.path.join(os.path.realpath(prefix), "") for prefix in (sys.prefix, sys.base_prefix))
        self._pythons = tuple(prefix for prefix in own if prefix != os.sep)
        entries = search_path.split(os.pathsep) if search_path else []
        self._search_path = [entry for entry in entries if not entry.startswith(self._pythons)]
        self._read_fd, self._write_fd = os.pipe()
        os.set_blocking(self._write_fd, False)
        self._changed: list[str] = []
        self._stop, self._stopped = threading.Event(), threading.Event()
        self._last = self._scan()
        threads.start(self._watch_continually, log.error)

    def fileno(self) -> int:
        return self._read_fd

    def take_changes(self) -> list[str]:
        """The paths, relative to the project. Call it only when the descriptor is readable."""
        os.read(self._read_fd, 2**16)
        changed = {self._changed.pop() for _ in range(len(self._changed))}
        return sorted(os.path.relpath(path, os.path.realpath(self._source.folder)) for path in changed)

    def close(self) -> None:
        """A thread that is in the library's code as Python exits would abort the process."""
        self._stop.set()
        self._stopped.wait(_RETRY_S)

    def _watch_continually(self) -> None:
        last_error = None
        while not self._stop.is_set():
            try:
                self._watch_folders(self._last.folders)
            # A folder may vanish or have a name that the library cannot take, and the system limits watches.
            except Exception as error:
                if not isinstance(error, FileNotFoundError) and last_error != (last_error := str(error)):
                    log.warning("watching for changes failed, and is tried again each second: %s", error)
                self._stop.wait(_RETRY_S)
                self._compare()
        self._stopped.set()

    def _watch_folders(self, folders: set[str]) -> None:
        """Returns when there are other folders to watch. A recursive watch would take in every virtual environment."""
        import watchfiles

        logging.getLogger("watchfiles").setLevel(logging.ERROR)
        is_first = True
        for changes in watchfiles.watch(
            *folders,
            watch_filter=None,
            recursive=False,
            stop_event=self._stop,
            rust_timeout=_READY_AFTER_MS,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        ):
            paths = {path for _, path in changes}
            if is_first or any(map(self._may_matter, paths)):
                self._compare()
                # A folder that was deleted and made again is a new one to the system.
                if self._last.folders != folders or any(
                    path in folders for change, path in changes if change != watchfiles.Change.modified
                ):
                    return
            is_first = False

    def _may_matter(self, path: str) -> bool:
        return (
            path.endswith(".py")
            or path in self._last.files
            or path in self._last.folders
            or os.path.isdir(path)
        )

    def _compare(self) -> None:
        before, self._last = self._last.files, self._scan()
        now = self._last.files
        if changed := [path for path in before.keys() | now.keys() if before.get(path) != now.get(path)]:
            self._changed += changed
            with contextlib.suppress(BlockingIOError):
                os.write(self._write_fd, b"\0")

    def _scan(self) -> _Scan:
        scan = _Scan(set(), {})
        project = os.path.realpath(self._source.folder)
        for root in (project, *self._search_path):
            self._scan_tree(root, scan)
        named = [self._source.path]
        with contextlib.suppress(Refused):  # a broken config names no env file, and its repair is noticed
            named += filter(None, [project_environment.find_env_file(self._source.path)])
        for path in named:
            _add_file(os.path.join(os.path.realpath(path.parent), path.name), scan)
        return scan

    def _scan_tree(self, root: str, scan: _Scan) -> None:
        waiting, seen = [root], set()
        while waiting:
            if (folder := waiting.pop()) in seen or folder == self._home:
                continue
            seen.add(folder)
            with contextlib.suppress(OSError):
                entries = list(os.scandir(folder))
                if folder != root and _SKIPPED_MARKS.intersection(entry.name for entry in entries):
                    continue
                scan.folders.add(folder)
                for entry in entries:
                    if entry.name.startswith(_EDITORS_PREFIXES) or entry.name in _SKIPPED_FOLDERS:
                        continue
                    if entry.name.endswith(".py"):
                        _add_file(entry.path, scan)
                    elif entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
                    elif entry.is_symlink() and os.path.exists(os.path.join(entry.path, "__init__.py")):
                        waiting.append(os.path.realpath(entry.path))


def _add_file(path: str, scan: _Scan) -> None:
    for one in {path, os.path.realpath(path)} if os.path.islink(path) else [path]:
        try:
            status = os.stat(one)
            scan.files[one] = (status.st_ino, status.st_size, status.st_mtime_ns)
        except OSError:
            scan.files[one] = None
        if (folder := os.path.dirname(one)) not in scan.folders and Path(folder).is_dir():
            scan.folders.add(folder)
