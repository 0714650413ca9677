"""The requests that reach the scheduler through a shared store: frames into events, and answers into frames."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from rota_protocol.messages import requests
from rota_protocol.messages.requests import AskToSend, Garbled, Problem, Reply
from rota_supervisor.core.events import Answered, Asked, Effect
from rota_supervisor.store.cluster import Relay


class RelayedPeer(NamedTuple):
    client: str


def take(relay: Relay) -> list[Asked]:
    asked = []
    for client, is_guest, frame in relay.take():
        try:
            request = requests.decode_request(frame)
        except Garbled as error:
            channel, seq = error.header.channel[:32], error.header.seq
            refusal = Reply(channel=channel, seq=seq, error=Problem("refused", str(error)))
            relay.reply([(client, requests.encode(refusal))])
            continue
        request.guest |= is_guest
        # An attempt's token means something only to its own node.
        request.caller = None
        if not isinstance(request, AskToSend):
            asked.append(Asked(RelayedPeer(client), request))
    return asked


def reply(relay: Relay, effects: Iterable[Effect]) -> None:
    answers = (effect for effect in effects if isinstance(effect, Answered))
    if replies := [(one.peer.client, one.frame) for one in answers if isinstance(one.peer, RelayedPeer)]:
        relay.reply(replies)
