"""A node's stderr: a pipe that is copied to a file, except while it is stalled."""

import contextlib
import os
import select
import threading


class LogPipe:
    def __init__(self, path):
        fifo = path.with_suffix(".pipe")
        os.mkfifo(fifo)
        self._path = path
        self._reading = threading.Lock()
        self._read_fd = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
        # Opened twice, so that the node's end blocks and ours does not.
        self.fd = os.open(fifo, os.O_WRONLY)
        self._fill_fd = os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)
        threading.Thread(target=self._copy, daemon=True).start()

    @contextlib.contextmanager
    def stalled(self):
        """The pipe is full from the start, so the node's very next line would block."""
        with self._reading:
            with contextlib.suppress(BlockingIOError):
                while True:
                    os.write(self._fill_fd, b"\0")
            yield

    def _copy(self):
        with self._path.open("ab", buffering=0) as log:
            while select.select([self._read_fd], [], []):
                with self._reading:
                    log.write(os.read(self._read_fd, 2**16).replace(b"\0", b""))
