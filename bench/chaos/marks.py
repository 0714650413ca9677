"""Writing and following the file of marks. As a program, it is a job's child that marks until a file appears."""

import contextlib
import json
import os
import sys
import threading
import time

# The shared limit, for each shop. A mark under it has this prefix and the shop in place of a key.
LIMIT_PREFIX = "shop-"
LIMIT_STARTS, LIMIT_PERIOD_S, LIMIT_CONCURRENCY = 50, 5, 2

_HEARTBEAT_S = 0.02


def mark(event, tag, key, pid=None):
    incarnation = os.environ["CHAOS_INCARNATION"]
    thread = 0 if threading.current_thread() is threading.main_thread() else threading.get_native_id()
    line = json.dumps(
        [event, tag, key, incarnation, pid or os.getpid(), time.monotonic(), time.time(), thread]
    )
    fd = os.open(f"{os.environ['CHAOS_FOLDER']}/marks", os.O_WRONLY | os.O_APPEND)
    # A kill can cut a write short where it crosses a page, so each mark starts a line of its own.
    os.write(fd, f"\n{line}".encode())
    os.close(fd)


class NewMarks:
    """The marks that are written from now on."""

    def __init__(self, path):
        self._path = path
        self._offset = path.stat().st_size
        self._seen = []

    def of(self, event):
        """The tag and the node's incarnation of each."""
        with self._path.open("rb") as file:
            file.seek(self._offset)
            data = file.read()
        # The last line is read again next time, as it may not be whole yet.
        self._offset += max(0, data.rfind(b"\n"))
        for line in data.split(b"\n")[:-1]:
            with contextlib.suppress(json.JSONDecodeError):
                self._seen.append(json.loads(line))
        return [(tag, incarnation) for kind, tag, _, incarnation, *_ in self._seen if kind == event]

    def cover(self, event, tags):
        return set(tags) <= {tag for tag, _ in self.of(event)}


if __name__ == "__main__":
    worker_pid, gate = sys.argv[1:]
    while not os.path.exists(gate):
        mark("heartbeat", None, None, int(worker_pid))
        time.sleep(_HEARTBEAT_S)
