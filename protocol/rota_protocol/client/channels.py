"""Numbering a process's requests, so that a node can tell a resent request from a new one."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from rota_protocol.messages import requests
from rota_protocol.messages.requests import Request


@dataclass
class Channel:
    """It carries one request at a time. `seq` is that of the last."""

    id: bytes = field(default_factory=lambda: os.urandom(16))
    seq: int = 0

    def number(self, request: Request) -> None:
        self.seq += 1
        request.v, request.channel, request.seq = requests.VERSION, self.id, self.seq


class Channels:
    """They are reused, because the store keeps a receipt for each. None may cross a fork."""

    def __init__(self) -> None:
        self._idle: list[Channel] = []
        self.in_use: set[bytes] = set()

    def take(self, given: Channel | None = None) -> Channel:
        if given:
            return given
        try:
            channel = self._idle.pop()
        except IndexError:
            channel = Channel()
        self.in_use.add(channel.id)
        return channel

    def release(self, channel: Channel) -> None:
        if channel.id in self.in_use:
            self.in_use.discard(channel.id)
            self._idle.append(channel)
