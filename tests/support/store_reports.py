"""What a node and pg_dump tell of a store, in a form that can be saved and compared.

Release 0.1.0 runs this too, so it imports nothing of Rota's.
"""

import subprocess
from datetime import UTC, datetime
from enum import Enum

import msgpack
import msgspec
import zmq

from support.postgres import binaries


def plain(value):
    """For JSON. A value that JSON lacks keeps the name of its type, so that a change of type shows."""
    if isinstance(value, msgspec.Struct):
        return plain(msgspec.structs.asdict(value))
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, dict):
        return {plain(name): plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, datetime):
        return f"datetime {value.astimezone(UTC).isoformat()}"
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return f"{type(value).__name__} {value}"


def report(client):
    runs = []
    for info in reversed(client.runs(limit=1000)):
        run = client.run(info.id)
        runs.append({"info": info, "attempts": run.attempts(), "output": run.output(), "why": run.why()})
    return plain({"runs": runs, "jobs": client.jobs(), "counts": client.status().runs})


def submit_on_a_fixed_channel(home):
    """Sends the same frame each time, and returns the answer."""
    request = {"v": 1, "op": "submit", "channel": b"fixed", "seq": 7, "job": "echo"}
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.connect(f"ipc://{home}/rota.sock")
        socket.send(msgpack.packb(request | {"calls": [[["sent twice"], {}]]}))
        reply = msgpack.unpackb(socket.recv())
    assert reply["error"] is None, reply
    return reply["value"]


def dump(url, *options):
    """Plain SQL that any driver can execute: it has neither `copy` nor psql's own commands."""
    command = [binaries() / "pg_dump", "--inserts", "--no-owner", *options, url]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines(True)
    return "".join(line for line in lines if not line.startswith(("\\restrict", "\\unrestrict", "-- Dumped")))
