"""What surrounds every page: the node's state, and its problems."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request, Response

from rota_protocol.errors import Unavailable
from rota_protocol.messages.model import NodeInfo
from rota_supervisor.gateways.web.context import Node
from rota_supervisor.gateways.web.dashboard import refresh_pace, rendering, sentences


@dataclass
class PageFrame:
    request: Request
    began: float
    info: NodeInfo
    problems: list[list[sentences.Piece]]

    def render(self, template: str, title: str, status: int = 200, **values: object) -> Response:
        own = {"title": title, "info": self.info, "problems": self.problems}
        response = rendering.render(self.request, template, status, own | values)
        pace: refresh_pace.RefreshPace = self.request.app.state.refresh_pace
        now = time.monotonic()
        rest_s = pace.rest_s(now, now - self.began, refresh_pace.has_backlog(self.info))
        response.headers[refresh_pace.HEADER] = f"{rest_s:.1f}"
        return response

    def paused(self, kind: str) -> set[str]:
        """The names of the jobs, keys or pools that are paused."""
        return {name for pause in self.info.pauses if (name := getattr(pause, kind)) is not None}


async def _frame(request: Request, node: Node) -> PageFrame:
    began = time.monotonic()
    info = await node.status()
    if info.counts_are_unknown:  # the node answers nothing else now
        return PageFrame(
            request, began, info, [[sentences.Piece("text", problem)] for problem in info.problems]
        )
    return PageFrame(
        request, began, info, [await sentences.in_pieces(node, problem) for problem in info.problems]
    )


FrameWithoutStore = Annotated[PageFrame, Depends(_frame)]


async def _frame_with_store(frame: FrameWithoutStore) -> PageFrame:
    if frame.info.counts_are_unknown:
        raise Unavailable(frame.info.store_error or "", maybe_stored=False)
    return frame


Frame = Annotated[PageFrame, Depends(_frame_with_store)]
