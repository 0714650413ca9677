"""A small tmpfs over a node's home, in a mount namespace that only that node's processes enter."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

SIZE_BYTES = 48 * 2**20


class NotAllowed(Exception):
    pass


class SmallDisk:
    def __init__(self, folder):
        if not (shutil.which("unshare") and shutil.which("nsenter")):
            raise NotAllowed("unshare and nsenter are not installed")
        is_root = os.geteuid() == 0
        script = f'mount -t tmpfs -o size={SIZE_BYTES},mode=700 tmpfs "$0" && echo mounted && exec cat'
        # This process keeps the disk through the node's deaths, and ends when we do.
        self._holder = subprocess.Popen(
            ["unshare", *([] if is_root else ["--map-root-user"]), "--mount", "sh", "-c", script, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        if (said := self._holder.stdout.readline().strip()) != "mounted":
            self._holder.communicate()
            raise NotAllowed(f"this account cannot mount a tmpfs in a namespace of its own ({said})")
        self._user_options = [] if is_root else ["--user", "--preserve-credentials"]
        self._filler = self.from_outside(folder / "filler")

    def from_outside(self, path):
        return Path(f"/proc/{self._holder.pid}/root{path}")

    def entering(self, command, folder):
        """The command, made to run in that folder with the disk mounted. Its pid stays the same."""
        enter = ["nsenter", f"--target={self._holder.pid}", *self._user_options, "--mount"]
        return [*enter, "sh", "-c", 'cd "$0" && exec "$@"', folder, *command]

    def fill(self, leaving_bytes):
        usage = shutil.disk_usage(self._filler.parent)
        assert usage.total == SIZE_BYTES, "this is not the small disk"
        with self._filler.open("ab", buffering=0) as filler, contextlib.suppress(OSError):
            for _ in range(leaving_bytes, usage.free, 2**16):
                filler.write(bytes(2**16))

    def free(self):
        self._filler.unlink(missing_ok=True)
