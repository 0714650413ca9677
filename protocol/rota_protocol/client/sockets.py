"""ZeroMQ sockets to the scheduler. Each process has a context of its own, as none survives a fork."""

from __future__ import annotations

import os
from pathlib import Path

import zmq

from rota_protocol.system.home import reachable

Socket = zmq.Socket[bytes]

_NOBLOCK = int(zmq.NOBLOCK)
_contexts: dict[int, zmq.Context[Socket]] = {}


def dealer(path: Path, routing_id: bytes | None = None) -> Socket:
    pid = os.getpid()
    if pid not in _contexts:
        context: zmq.Context[Socket] = zmq.Context()
        context.set(zmq.MAX_SOCKETS, 16_384)
        _contexts.setdefault(pid, context)
    socket = _contexts[pid].socket(zmq.DEALER)
    socket.set(zmq.LINGER, 0)
    socket.set(zmq.RECONNECT_IVL, 10)
    socket.set(zmq.RECONNECT_IVL_MAX, 200)
    socket.set(zmq.RCVHWM, 0)
    # Nothing is queued while there is no node, so a request that timed out is not delivered later.
    socket.set(zmq.IMMEDIATE, 1)
    if routing_id:
        socket.set(zmq.ROUTING_ID, routing_id)
    else:
        # Each new connection begins with an empty frame. Its refusal tells a client that the scheduler may be new.
        socket.set(zmq.PROBE_ROUTER, 1)
    socket.connect(f"ipc://{reachable(path)}")
    return socket


def try_send(socket: Socket, frame: bytes) -> bool:
    try:
        socket.send(frame, _NOBLOCK)
    except zmq.Again:
        return False
    return True
