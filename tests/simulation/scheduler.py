"""One scheduler, from its start to its death: the real core on the real store, in a loop on simulated time."""

import math

from rota_supervisor import messages
from rota_supervisor.core.events import ClockStepped
from rota_supervisor.core.runs.due import LEAD_S
from rota_supervisor.core.turn import Core
from rota_supervisor.scheduler.home_files import HomeFiles
from rota_supervisor.store.sqlite.store import SqliteStore
from simulation.conditions import FaultyStore
from simulation.far_store import FarStore

_MOST_TURNS_WITHOUT_SLEEP = 1000


class Died(BaseException):
    """Unwinds a turn as a kill would, past every handler of the core's."""


class _Failed(BaseException):
    """Carries out of a turn what went wrong elsewhere meanwhile, which the core would take for its own failure."""


class Scheduler:
    def __init__(self, node, initial_messages):
        self._node = node
        self._timeline = node.timeline
        self._store = SqliteStore(node.home.store)
        setup = next(message for message in initial_messages if isinstance(message, messages.Setup))
        self._core = Core(
            FaultyStore(
                FarStore(self._store) if node.conditions.is_store_far else self._store, node.conditions, self
            ),
            HomeFiles(node.home),
            setup,
            node.timeline.now,
            LEAD_S,
        )
        self._mailbox = list(initial_messages)
        self._wake_at = math.inf
        self._is_in_turn = self._is_dead = False
        self._turns_without_sleep = 0
        self._new_steps = []
        self._unstored_steps = []
        self.wake()

    def post(self, event):
        self._mailbox.append(event)
        self.wake()

    def note_step(self, step):
        """It is noticed only at the next turn."""
        self._new_steps.append(step)

    def note_commit(self):
        while self._unstored_steps and self._core.context.is_loaded:
            self._unstored_steps.pop().is_stored = True

    def wake(self, in_s=0.0):
        if self._timeline.mono + in_s < self._wake_at and not self._is_in_turn:
            self._wake_at = self._timeline.mono + in_s
            self._timeline.after(in_s, self._turn, self._wake_at)

    def spend(self, duration_s):
        try:
            self._timeline.run_for(duration_s)
        except Exception as error:
            raise _Failed(error) from error
        if self._is_dead:
            raise Died

    def die(self):
        self._node.kill_scheduler()
        raise Died

    def close(self):
        self._is_dead = True
        self._core.close()
        self._store.close()

    def _turn(self, planned_at):
        if self._is_dead or planned_at != self._wake_at:
            return
        events = self._mailbox
        self._mailbox = []
        if self._new_steps:
            events.append(ClockStepped(sum(step.by_s for step in self._new_steps)))
            self._unstored_steps += self._new_steps
        self._is_in_turn = True
        self._wake_at = math.inf
        self._new_steps = []
        self._node.turns += 1
        self._node.suspended_before_turn_s = self._timeline.suspended_s
        try:
            for effect in self._core.turn(self._timeline.now, events):
                self._node.conditions.before_effect(self)
                self._node.carry_out(effect)
            self._core.note_sent(self._timeline.mono)
            self._is_in_turn = False
            self._sleep(was_needed=bool(events))
        except Died:
            pass
        except _Failed as failed:
            raise failed.args[0] from None

    def _sleep(self, was_needed):
        sleep_s = 0.0 if self._mailbox else self._core.sleep_s(self._timeline.now)
        self._turns_without_sleep = 0 if sleep_s or was_needed else self._turns_without_sleep + 1
        assert self._turns_without_sleep < _MOST_TURNS_WITHOUT_SLEEP, "the scheduler spins"
        self.wake(sleep_s and min(max(sleep_s, self._timeline.least_tick_s()), self._node.longest_sleep_s))
