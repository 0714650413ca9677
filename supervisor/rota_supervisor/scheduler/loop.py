"""The scheduler's loop: sleep until there is mail or a timer, take a turn, deliver what comes out."""

from __future__ import annotations

import select
import signal
import time

from rota_protocol import requests
from rota_protocol.link import Link, Quit
from rota_supervisor import logs
from rota_supervisor.core.core import Core
from rota_supervisor.core.events import Answered, ClockStepped, Effect, Event, Send
from rota_supervisor.messages import Pulse, Setup, StopNode, ToScheduler, WorkerGone
from rota_supervisor.scheduler.clock import Clock
from rota_supervisor.scheduler.mailbox import Mailbox

# Caps every sleep, so that a step of the wall clock is noticed, and the supervisor hears from us.
_LONGEST_SLEEP_S = 1.0
_PULSE_EVERY_S = 0.5
_REDELIVER_EVERY_S = 0.005


class Heart:
    """Beats only when the loop, or the store inside it, makes progress."""

    def __init__(self, link: Link[ToScheduler]) -> None:
        self._link, self._next_at = link, 0.0

    def pulse(self) -> None:
        if (now := time.monotonic()) >= self._next_at:
            self._next_at = now + _PULSE_EVERY_S
            self._link.send(Pulse())


class Loop:
    def __init__(
        self, core: Core, mailbox: Mailbox, link: Link[ToScheduler], clock: Clock, heart: Heart
    ) -> None:
        self._core, self._mailbox, self._link, self._clock, self._heart = core, mailbox, link, clock, heart
        self._was_signalled = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._note_signal)

    def run(self, briefing: list[ToScheduler]) -> None:
        """Returns when the supervisor says so, or is gone."""
        news, mailbox, link = briefing, self._mailbox, self._link
        watched = [link.fileno(), *mailbox.fds]
        while not link.ended:
            events: list[Event] = [*news, *mailbox.take()]
            now = self._clock.now()
            if stepped_s := self._clock.take_step():
                events.append(ClockStepped(stepped_s))
            for message in news:
                if isinstance(message, Setup):
                    logs.configure(message.config)
            self._deliver(self._core.turn(now, events))
            for message in news:
                if isinstance(message, WorkerGone):
                    mailbox.undelivered.pop(message.id, None)
                elif isinstance(message, Quit):
                    return
            self._heart.pulse()
            # select, because poll rounds its timeout up to a whole millisecond.
            readable, _, _ = select.select(watched, [], [], self._sleep_s())
            news = link.receive() if watched[0] in readable else []

    def _sleep_s(self) -> float:
        if self._mailbox.has_mail():
            return 0.0
        is_behind = self._mailbox.undelivered or self._link.has_backlog
        return min(
            self._core.sleep_s(self._clock.now()), _REDELIVER_EVERY_S if is_behind else _LONGEST_SLEEP_S
        )

    def _deliver(self, effects: list[Effect]) -> None:
        if self._mailbox.undelivered:
            self._mailbox.redeliver()
        for effect in effects:
            if isinstance(effect, Send):
                self._mailbox.dispatch(effect.worker, requests.encode(effect.dispatch))
        for effect in effects:
            if isinstance(effect, Answered):
                self._mailbox.reply(effect.peer, effect.frame)
            elif not isinstance(effect, Send):
                self._link.send(effect)
        if self._was_signalled:
            self._was_signalled = False
            self._link.send(StopNode())
        self._link.flush()

    def _note_signal(self, *_: object) -> None:
        """Whoever signals the scheduler means the node, which the supervisor drains."""
        self._was_signalled = True
