"""The scheduler's loop: sleep until a message or a deadline, take a turn, and deliver its effects."""

from __future__ import annotations

import os
import select
import selectors
import signal
import time

from rota_protocol.messages import requests
from rota_protocol.messages.launch import Quit
from rota_protocol.system.framed_socket import FramedSocket
from rota_supervisor import logs
from rota_supervisor.core.events import Answered, ClockStepped, Effect, Event, Hinted, Send
from rota_supervisor.core.turn import Core
from rota_supervisor.messages import Setup, StopNode, ToScheduler, WorkerGone
from rota_supervisor.scheduler import relayed
from rota_supervisor.scheduler.clock import Clock, SharedClock
from rota_supervisor.scheduler.heartbeat import Heartbeat
from rota_supervisor.scheduler.mailbox import Mailbox
from rota_supervisor.scheduler.submit_stream import SubmitStream
from rota_supervisor.store.cluster import Hint

# Caps every sleep, so that a step of the wall clock is noticed, and the supervisor hears from us.
_LONGEST_SLEEP_S = 1.0
_REDELIVER_EVERY_S = 0.005


class Loop:
    def __init__(
        self,
        core: Core,
        mailbox: Mailbox,
        link: FramedSocket[ToScheduler],
        clock: Clock | SharedClock,
        heartbeat: Heartbeat,
        selector: selectors.DefaultSelector,
    ) -> None:
        self._core = core
        self._mailbox = mailbox
        self._link = link
        self._clock = clock
        self._heartbeat = heartbeat
        self._stream = SubmitStream()
        self._was_signalled = False
        self._selector = selector
        for fd in (link.fileno(), *mailbox.fds, *([heartbeat.cluster.fileno()] if heartbeat.cluster else [])):
            selector.register(fd, selectors.EVENT_READ)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, self._note_signal)

    def run(self, initial_messages: list[ToScheduler]) -> None:
        """Returns when the supervisor says so, or is gone."""
        from_supervisor = initial_messages
        mailbox = self._mailbox
        link = self._link
        hints: set[Hint] = set()
        while not link.ended:
            events: list[Event] = [*from_supervisor, *mailbox.take()]
            if Hint.RELAYED in hints and self._heartbeat.cluster:
                events += relayed.take(self._heartbeat.cluster.relay)
            if hints:
                events.append(Hinted(hints))
            now = self._clock.now()
            if stepped_s := self._clock.take_step():
                events.append(ClockStepped(stepped_s))
            for message in from_supervisor:
                if isinstance(message, Setup):
                    logs.configure(message.config)
            self._core.context.log_losses = logs.losses()
            events = self._stream.admit(events, now.mono, self._core.is_idle(now))
            self._deliver(self._core.turn(now, events, starts_runs=not self._stream.defers_starts))
            self._core.note_sent(self._clock.now().mono)
            self._stream.answered(time.monotonic())
            for message in from_supervisor:
                if isinstance(message, WorkerGone):
                    mailbox.undelivered.pop(message.id, None)
                elif isinstance(message, Quit):
                    return
            from_supervisor, hints = self._sleep()

    def _sleep(self) -> tuple[list[ToScheduler], set[Hint]]:
        cluster = self._heartbeat.cluster
        link = self._link
        while time.monotonic() < self._stream.awake_until and self._sleep_s():
            os.sched_yield()
        while True:
            self._heartbeat.beat()
            # Only select sleeps for less than a millisecond, and it takes no descriptor above 1,023.
            has_events = select.select([self._selector], [], [], self._sleep_s())[0]
            readable = {key.fd for key, _ in self._selector.select(0)} if has_events else set()
            hints = cluster.take_hints() if cluster and cluster.fileno() in readable else set()
            if not hints or len(readable) > 1 or self._core.cares_for(hints):
                return link.receive() if link.fileno() in readable else [], hints

    def _sleep_s(self) -> float:
        if self._mailbox.has_mail():
            return 0.0
        is_behind = self._mailbox.undelivered or self._link.has_backlog
        now = self._clock.now()
        longest_s = _REDELIVER_EVERY_S if is_behind else _LONGEST_SLEEP_S
        return min(self._core.sleep_s(now), self._stream.sleep_s(now.mono), longest_s)

    def _deliver(self, effects: list[Effect]) -> None:
        if self._mailbox.undelivered:
            self._mailbox.redeliver()
        for effect in effects:
            if isinstance(effect, Send):
                self._mailbox.dispatch(effect.worker, requests.encode(effect.dispatch))
        for effect in effects:
            if isinstance(effect, Answered):
                if not isinstance(effect.peer, relayed.RelayedPeer):
                    self._mailbox.reply(effect.peer, effect.frame)
            elif not isinstance(effect, Send):
                self._link.send(effect)
        if self._heartbeat.cluster:
            relayed.reply(self._heartbeat.cluster.relay, effects)
        self._mailbox.answer_uploads()
        if self._was_signalled:
            self._was_signalled = False
            self._link.send(StopNode())
        self._link.flush()

    def _note_signal(self, *_: object) -> None:
        """Whoever signals the scheduler means the node, which the supervisor drains."""
        self._was_signalled = True
