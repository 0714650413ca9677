"""Limits, pauses and time limits, checked at each start against what jobs and clients saw."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from rota_protocol.jobs.limits import read_rates
from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, State
from simulation.promises import Promises, require
from simulation.records import CANCELS, falls_due_between
from simulation.worker import Mark
from support.stores import stored_run

_ROUNDING_S = 1e-4


class Use(NamedTuple):
    """A start under a limit's value or under a job, with the settings of the deploy that started it."""

    mark: Mark
    at: float
    deploy: int
    settings: dict


@dataclass
class Closing:
    """A `Throttled`. Its own worker knows of it at once, and the others once the scheduler has stored it."""

    use: Use
    until: float
    is_stored: bool = False


class LimitPromises(Promises):
    """A gate is a limit's name and value, or None and a job's name."""

    def __init__(self, node, jobs, store):
        super().__init__(node, jobs, store)
        self.uses = defaultdict(list)
        self._closings = defaultdict(list)
        # By kind and name, the last request to pause, until a request to resume is sent.
        self._pauses = {}
        self._resumes = {}
        self._reserved = {}
        node.conditions.on_commit.append(self._note_stored_closings)

    def is_paused(self, record):
        """Or may be, as a request is on its way."""
        job = record.submit.request.job
        return any(
            subject in self._pauses or (subject in self._resumes and not self._resumes[subject].is_over)
            for subject in self._subjects(job, record.kwargs)
        )

    def may_be_held_back(self, record):
        job = record.submit.request.job
        is_closed = any(self._timeline.true_s < one.until for one in self._closings[None, job])
        is_limited = self.options[job].limit or self.options[job].rate
        may_be_replaced = record.submit.request.replace and (self._pauses or self._resumes)
        return is_limited or is_closed or may_be_replaced or self.is_paused(record) or self.lost_steps_s

    @property
    def lost_steps_s(self):
        """By how much the clock was set back without the store learning of it. A limit waits that much longer."""
        return sum(-step.by_s for step in self._node.clock_steps if step.by_s < 0 and not step.is_stored)

    def _subjects(self, job, kwargs):
        return [("job", job), ("pool", self.options[job].pool), ("key", self.key_of(job, kwargs))]

    def asked(self, call):
        super().asked(call)
        if isinstance(request := call.request, requests.SetPaused):
            subject = next(
                (kind, name) for kind in ("job", "key", "pool") if (name := getattr(request, kind))
            )
            self._pauses.pop(subject, None)
            (self._pauses if request.paused else self._resumes)[subject] = call

    def _acknowledge(self, call):
        super()._acknowledge(call)
        request = call.request
        if not request.unique_for or call.value["existed"]:
            return
        before = self._reserved.get(request.unique)
        self._reserved[request.unique] = self.records[call.value["ids"][0]]
        if before and not before.changes_of(requests.RetryRun):
            has_ended = stored_run(self._store.history, before.id).state in FINAL
            is_over = self._timeline.highest_wall_since(before.submit.sent.mono) + _ROUNDING_S >= (
                self._timeline.lowest_wall_since(before.submit.sent) + request.unique_for
            )
            require(has_ended and is_over, "a reserved name makes one run", call, before)

    def started(self, mark):
        super().started(mark)
        if mark.job not in self.options:
            return
        for subject in self._subjects(mark.job, mark.kwargs):
            call = self._pauses.get(subject)
            require(not call or call.answered_at == math.inf or call.was_refused, "a pause holds", mark, call)
        for gate, use in self._uses_of(mark):
            since = self._unchanged_since(gate, use)
            self._check_closings(gate, use, since)
            self._check_rates(gate, use, since)
            if "concurrency" in use.settings:
                self._check_concurrency(gate, use, since)
            self.uses[gate].append(use)
        if (record := self.records.get(mark.run)) and record.submit:
            self._check_time_limits(mark, record)

    def _uses_of(self, mark):
        """The last is what a `Throttled` closes."""
        generation = mark.worker.generation
        deploy = next(index for index, one in enumerate(self._node.deploys) if one is generation)
        options, at = self._node.jobs_of(generation)[mark.job], self._timeline.true_s
        own = {"rate": read_rates(options["rate"])} if "rate" in options else {}
        uses = [((None, mark.job), Use(mark, at, deploy, own))]
        if limit := options.get("limit"):
            gate = (limit.name, limit.settings.get("per", "").format(**mark.kwargs))
            uses.append((gate, Use(mark, at, deploy, limit.settings)))
        return uses

    def _unchanged_since(self, gate, use):
        """The first of the deploys that have all had this limit, up to the latest. One that was gone starts afresh."""
        deploys = self._node.deploys
        for index in reversed(range(len(deploys))) if gate[0] else ():
            limits = (options.get("limit") for options in self._node.jobs_of(deploys[index]).values())
            if gate[0] not in (limit.name for limit in limits if limit):
                return index + 1
        return 0

    def _clock_is_lost_since(self, mark):
        """To a node that was down, a step forward looks like time that has passed."""
        steps = self._node.clock_steps
        return any(
            not step.is_stored and step.by_s > 0 and step.at >= mark.started.mono - 3 for step in steps
        )

    def _check_rates(self, gate, use, since):
        for most, period_s in use.settings.get("rate", ()):
            window = [use]
            for earlier in reversed(self.uses[gate]):
                if earlier.at <= use.at - period_s:
                    break
                if earlier.deploy >= since and not self._clock_is_lost_since(earlier.mark):
                    window.append(earlier)
            # A worker's clock stands still in a suspend, so it cannot tell that such a start is late.
            window = [one for one in window if not one.mark.was_claimed_before_a_suspend]
            # A window that a deploy falls into may hold what the highest of its rates allows.
            deploys = self._node.deploys[min(one.deploy for one in [use, *window]) :]
            limits = (self._node.jobs_of(one)["call"]["limit"] for one in deploys)
            rates = [rate for one in limits if one and one.name == gate[0] for rate in one.settings["rate"]]
            highest = max([most, *(starts for starts, its_period_s in rates if its_period_s == period_s)])
            alike = sum(one.deploy == use.deploy for one in window)
            times = [round(one.at, 4) for one in window]
            require(len(window) <= highest and alike <= most, "a rate holds", gate, most, period_s, times)

    def _check_concurrency(self, gate, use, since):
        holders = [use, *(one for one in self.uses[gate] if not one.mark.ended and one.deploy >= since)]
        most = max(holders, key=lambda one: one.deploy).settings["concurrency"]
        require(len(holders) <= most, "a limit's concurrency holds", gate, holders)

    def _check_closings(self, gate, use, since):
        self._closings[gate] = [one for one in self._closings[gate] if use.at + _ROUNDING_S < one.until]
        for closing in self._closings[gate]:
            throttled = closing.use.mark
            record = self.records.get(throttled.run)
            is_void = throttled.run in self.in_doubt or (record and record.changes_of(*CANCELS))
            is_void = is_void or self._clock_is_lost_since(throttled) or closing.use.deploy < since
            is_known = closing.is_stored or throttled.worker is use.mark.worker
            is_kept = is_void or not is_known or self._may_be_reopened(gate, throttled)
            require(is_kept, "a throttled value stays closed", use, closing)

    def _may_be_reopened(self, gate, throttled):
        """A retry of a run that the hold keeps waiting ends the hold."""
        return any(
            call.answered_at >= throttled.started.mono
            for record in self.records.values()
            if gate[0] or not record.submit or record.submit.request.job == throttled.job
            for call in record.changes_of(requests.RetryRun)
        )

    def _note_stored_closings(self):
        for closings in self._closings.values():
            for closing in closings:
                if not closing.is_stored:
                    mark = closing.use.mark
                    run = stored_run(self._store.history, mark.run)
                    closing.is_stored = run.state is not State.RUNNING or run.worker != mark.worker.id

    def _check_time_limits(self, mark, record):
        submit = record.submit
        if self._timeline.jumped_since(submit.sent.mono):
            return
        if (life_s := self.life_s(record)) and record.is_as_submitted:
            expires = falls_due_between(submit)[1] + life_s
            require(mark.started.mono <= expires + _ROUNDING_S, "an expired run never starts", mark, submit)
        is_first = not self._node.marks_of.get(mark.run) and mark.attempt == 1
        if (
            submit.request.max_delay
            and is_first
            and not record.changes_of(requests.Reschedule, requests.RetryRun)
        ):
            latest = submit.sent.wall + submit.answered_at - submit.sent.mono + submit.request.max_delay
            require(mark.due <= latest + _ROUNDING_S, "a debounce ends by max_delay", mark, record)

    def ended(self, mark):
        super().ended(mark)
        if mark.how == "throttle" and mark.job in self.options:
            gate, use = self._uses_of(mark)[-1]
            self._closings[gate].append(Closing(use, use.at + mark.kwargs["after"]))
