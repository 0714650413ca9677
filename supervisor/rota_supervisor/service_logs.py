"""A service's output on disk: `NAME.log`, and its rotated parts `NAME.log.1` (the newest) to `NAME.log.4`."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
from collections.abc import Collection
from pathlib import Path

from rota_protocol.messages.services import ServiceOutput

_FILES = 5
_PART_BYTES = 2**20
# An empty file beside a log says that Rota made it. Users may keep logs of their own in the folder.
_OWN_SUFFIX = ".service"


def exists(folder: Path, name: str) -> bool:
    return os.sep not in name and any(map(os.path.exists, _paths(folder, name)))


def append(folder: Path, name: str, data: bytes, total_bytes: int) -> None:
    """Raises OSError. The file is opened anew each time, so that it may be deleted or emptied from outside."""
    paths = _paths(folder, name)
    try:
        size = os.stat(paths[0]).st_size
    except FileNotFoundError:
        folder.mkdir(0o700, exist_ok=True)
        (folder / f".{name}{_OWN_SUFFIX}").touch()
        size = 0
    if size and size + len(data) > total_bytes // _FILES:
        for newer, older in reversed(list(itertools.pairwise(paths))):
            with contextlib.suppress(FileNotFoundError):
                os.replace(newer, older)
    with open(paths[0], "ab") as file:
        file.write(data)


def prune(folder: Path, services: Collection[str], keep_s: float) -> None:
    """Deletes the files of all other services, if nothing has been written to them for that long."""
    for marker in folder.glob(f".*{_OWN_SUFFIX}"):
        name = marker.stem[1:]
        paths = [path for path in _paths(folder, name) if os.path.exists(path)]
        if name not in services and all(os.path.getmtime(path) < time.time() - keep_s for path in paths):
            for path in reversed(paths):
                os.unlink(path)
            marker.unlink()


def read(folder: Path, name: str, cursor: str | None, tail: int | None) -> ServiceOutput:
    """From the cursor of an earlier part; or the whole lines among the last `tail` bytes; or from the start."""
    with contextlib.ExitStack() as exits:
        # Opened from the newest on, so that a rotation meanwhile may show a file twice but cannot hide one.
        files = {}
        for path in _paths(folder, name):
            with contextlib.suppress(FileNotFoundError):
                file = exits.enter_context(open(path, "rb"))
                status = os.fstat(file.fileno())
                files[str(status.st_ino)] = (file, status.st_size)
        starts, total = {}, 0
        for inode, (_, size) in reversed(files.items()):
            starts[inode] = total
            total += size
        inode, _, offset = (cursor or "").partition(":")
        if inode in files and offset.isdecimal():
            position = starts[inode] + (int(offset) if int(offset) <= files[inode][1] else 0)
        else:
            position = 0 if cursor or tail is None else max(0, total - tail - 1)
        data = b""
        for inode, start in starts.items():
            file, size = files[inode]
            if len(data) < _PART_BYTES and (skipped := max(0, position - start)) <= size:
                part = os.pread(file.fileno(), min(size - skipped, _PART_BYTES - len(data)), skipped)
                data += part
                cursor, end = f"{inode}:{skipped + len(part)}", start + skipped + len(part)
        if not files:
            return ServiceOutput(b"", "start", 0)
        if position and not offset:
            data = data[data.find(b"\n", 0, len(data) - 1) + 1 or 1 :]
        return ServiceOutput(data, cursor or "start", total - end)


def _paths(folder: Path, name: str) -> list[str]:
    return [f"{folder}/{name}.log{f'.{age}' if age else ''}" for age in range(_FILES)]
