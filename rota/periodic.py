"""A repeating call inside the user's own asyncio program: no node, and nothing stored."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, get_args

from rota_protocol.errors import Refused
from rota_protocol.messages.model import Previous, Status
from rota_protocol.schedules.calendar import Calendar
from rota_protocol.schedules.cron import parse_cron
from rota_protocol.schedules.english import parse_english
from rota_protocol.schedules.intervals import IntervalFrom, after_occurrence
from rota_protocol.values import times
from rota_protocol.values.failures import describe
from rota_protocol.values.times import Duration

log = logging.getLogger("rota.periodic")

FIRST_BACKOFF_S = 1.0
LONGEST_BACKOFF_S = 60.0
# asyncio's clock stands still during a suspend and ignores changes to the wall clock, so a sleep until a calendar's
# fire time checks the wall clock this often.
CLOCK_CHECK_S = 5.0

# The calls of user code that the running code is inside. Tasks and threads started there inherit it.
_transports_calls: ContextVar[tuple[object, ...]] = ContextVar("enclosing_calls", default=())


class Periodic:
    """Calls `fn` again and again, never two calls at once. A plain function runs in a thread.

    Give one of `next_delay`, `interval`, `cron` and `schedule`; they mean what they do for a job. An
    error in `fn` is logged and passed to `next_delay`, and does not end the repetition.
    """

    def __init__(
        self,
        fn: Callable[[], object],
        *,
        next_delay: Callable[[Previous | None], Duration | Awaitable[Duration]] | None = None,
        interval: Duration | None = None,
        interval_from: IntervalFrom = "end",
        cron: str | None = None,
        schedule: str | None = None,
        timezone: str | None = None,
    ) -> None:
        if sum(policy is not None for policy in (next_delay, interval, cron, schedule)) != 1:
            raise Refused("Periodic takes exactly one of next_delay, interval, cron and schedule")
        if not callable(fn) or not (next_delay is None or callable(next_delay)):
            raise Refused("fn and next_delay must be functions, not the results of calling them")
        if interval_from not in get_args(IntervalFrom):
            raise Refused(f"interval_from must be 'end', 'start' or 'grid', not {interval_from!r}")
        self._fn = fn
        self._name = getattr(fn, "__qualname__", repr(fn))
        self._next_delay = next_delay
        self._interval_s = math.inf if interval is None else times.seconds(interval, "interval")
        if self._interval_s == 0:
            raise Refused("interval must be more than zero")
        self._interval_from = interval_from
        self._calendar: Calendar | None = None
        if cron is not None:
            self._calendar = parse_cron(cron, times.zone(timezone))
        elif schedule is not None:
            self._calendar = parse_english(schedule, times.zone(timezone))

        self._task: asyncio.Task[None] | None = None
        self._stopping = asyncio.Event()
        self._start_again = False
        self._execution_ended: asyncio.Event | None = None
        self._call: object = None

    @property
    def status(self) -> Status:
        if self._task is None:
            return Status.INACTIVE
        return Status.TERMINATING if self._stopping.is_set() else Status.ACTIVE

    @property
    def is_executing(self) -> bool:
        return self._execution_ended is not None

    async def start(self) -> None:
        """Begin, unless already active. During a stop, begin once that has finished."""
        if self._task is None:
            self._launch()
        elif self._stopping.is_set():
            self._start_again = True
            await self._join(self._task)

    async def stop(self) -> None:
        """Return when the current execution has ended; called from inside it, return at once."""
        self._start_again = False
        if self._task is not None:
            self._stopping.set()
            await self._join(self._task)

    async def wait(self) -> None:
        """Return when the current execution has ended; at once if there is none, or from inside it."""
        if self._execution_ended is not None and self._call not in _transports_calls.get():
            await self._execution_ended.wait()

    async def _join(self, task: asyncio.Task[None]) -> None:
        if self._call not in _transports_calls.get():
            # Unlike awaiting the task, this leaves the execution alone if the caller is cancelled.
            await asyncio.wait([task])

    def _launch(self) -> None:
        self._stopping = asyncio.Event()
        self._start_again = False
        repeat = self._follow(self._calendar) if self._calendar else self._repeat()
        self._task = asyncio.create_task(repeat, name=f"rota.Periodic({self._name})")
        self._task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._task = None
        if self._start_again and not task.cancelled():
            self._launch()

    async def _follow(self, calendar: Calendar) -> None:
        due = calendar.next_after(time.time())
        while due is not None and await self._sleep_until(due, time.time):
            await self._execute()
            due = calendar.next_after(max(due, time.time()))  # a clock set back repeats no firing
        if due is None:
            log.info("%s has no more firings in its schedule", self._name)

    async def _repeat(self) -> None:
        now = asyncio.get_running_loop().time
        due = now() + self._interval_s
        previous = None
        while True:
            if self._next_delay is not None:
                delay_s = await self._ask(self._next_delay, previous)
                due = now() + delay_s
            if not await self._sleep_until(due, now):
                return
            started = now()
            previous = await self._execute()
            if self._next_delay is None:
                due, _ = after_occurrence(
                    self._interval_from, self._interval_s, due=due, started=started, ended=now()
                )

    async def _execute(self) -> Previous:
        ended = self._execution_ended = asyncio.Event()
        now = asyncio.get_running_loop().time
        started = now()
        error = None
        try:
            with self._in_user_code():
                is_async = inspect.iscoroutinefunction(self._fn)
                await _await_if_needed(self._fn() if is_async else await asyncio.to_thread(self._fn))
        except (Exception, asyncio.CancelledError) as failure:
            _raise_if_cancelled(failure)
            log.exception("%s failed", self._name)
            error = describe(failure)
        finally:
            self._execution_ended = None
            ended.set()
        return Previous(duration=now() - started, error=error)

    async def _ask(
        self,
        next_delay: Callable[[Previous | None], Duration | Awaitable[Duration]],
        previous: Previous | None,
    ) -> float:
        now = asyncio.get_running_loop().time
        backoff_s = FIRST_BACKOFF_S
        while not self._stopping.is_set():
            try:
                with self._in_user_code():
                    delay = await _await_if_needed(next_delay(previous))
                return times.seconds(delay, "the result of next_delay")
            except (Exception, asyncio.CancelledError) as failure:
                _raise_if_cancelled(failure)
                log.exception("next_delay of %s failed; asking again in %gs", self._name, backoff_s)
            await self._sleep_until(now() + backoff_s, now)
            backoff_s = min(2 * backoff_s, LONGEST_BACKOFF_S)
        return math.inf

    async def _sleep_until(self, due: float, now: Callable[[], float]) -> bool:
        """False if a stop came first."""
        await asyncio.sleep(0)  # an overdue function that never awaits must not starve the loop
        while not self._stopping.is_set() and (left_s := due - now()) > 0:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(left_s, CLOCK_CHECK_S) if self._calendar else left_s):
                    await self._stopping.wait()
        return not self._stopping.is_set()

    @contextlib.contextmanager
    def _in_user_code(self) -> Iterator[None]:
        self._call = object()
        token = _transports_calls.set((*_transports_calls.get(), self._call))
        try:
            yield
        finally:
            self._call = None
            _transports_calls.reset(token)


async def _await_if_needed(result: object) -> Any:
    # In a task of its own, because a failed TaskGroup can leave its task marked as cancelling.
    return await asyncio.ensure_future(result) if inspect.isawaitable(result) else result


def _raise_if_cancelled(failure: BaseException) -> None:
    """A CancelledError is the user's own error unless this task itself was cancelled."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError from failure
