"""The promises, checked at each start, end, order and reply against what jobs and clients saw."""

import math
from collections import defaultdict

import msgspec

from rota_protocol.jobs.options import from_layer, read_layer
from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, WAITING, State
from rota_protocol.messages.work import Stop
from rota_protocol.values import codec
from rota_supervisor import messages
from rota_supervisor.core.runs.due import LEAD_S
from simulation.clients import is_final_reply
from simulation.key_templates import share_a_key
from simulation.node import Observer
from simulation.policy import may_repeat
from simulation.records import CANCELS, Record, earliest_due, falls_due_between
from support.stores import stored_run

# A deploy may remove this job, whose runs then give up their keys.
REMOVABLE = "removable"
_ROUNDING_S = 1e-4
_DEATH_NOTICE_S = 0.001


class Broken(AssertionError):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def require(condition, promise, *detail):
    if not condition:
        raise Broken(promise, " ".join(map(str, detail)))


class Promises(Observer):
    """`store` is a connection of its own, which sees only what is committed."""

    def __init__(self, node, jobs, store):
        self._node = node
        self._timeline = node.timeline
        self._store = store
        self.options = {
            name: from_layer(read_layer({k: v for k, v in given.items() if k != "is_async"}, name))
            for name, given in jobs.items()
        }
        self.recurring = [name for name, options in self.options.items() if options.recurs or options.group]
        self.records = {}
        self.acknowledged = []
        # The runs of schedules, triggers and `on_failure` that have been seen.
        self.unsubmitted = []
        # Runs of which Rota cannot know how an attempt went, such as those that a worker held at a power cut.
        self.in_doubt = set()
        self._submits = {}
        self._run_of_tag = {}
        self._named = defaultdict(list)
        self._unstarted_on_key = defaultdict(dict)
        self._last_on_key = {}
        self._run_of_fire_time = {}
        self._occurrences = defaultdict(list)

    def key_of(self, job, kwargs):
        template = job in self.options and self.options[job].key
        return template.format(**kwargs) if template else None

    def life_s(self, record):
        """Its `expires`, if it has one."""
        request = record and record.submit and record.submit.request
        return request and (request.expires or self.options[request.job].expires)

    def may_be_held_back(self, record):
        """By a limit, a pause or a `Throttled`."""
        return False

    # What clients ask and are told

    def asked(self, call):
        request = call.request
        if isinstance(request, requests.Submit):
            for payload in request.calls:
                self._submits[codec.decode_call(bytes(payload))[1]["tag"]] = call
        if isinstance(request, requests.ChangeRuns):
            for record in self._records_of(request.where.job):
                record.changes.append(call)
        elif request.changes and getattr(request, "id", None):
            self.records.setdefault(request.id, Record(request.id, None, {})).changes.append(call)
        elif getattr(request, "unique", None) and getattr(request, "replace", True):
            for record in self._named[request.unique]:
                record.changes.append(call)

    def answered(self, call, reply):
        request = call.request
        require("internal error" not in str(reply.error), "no request breaks the scheduler", request, reply)
        if not is_final_reply(reply):
            return
        value = None if reply.error else msgspec.msgpack.decode(reply.value)
        if call.answered_at < math.inf:
            if request.changes and not reply.error:
                require(not call.was_refused, "a refused request has no effect", call)
                require(value == call.value, "a resent request takes effect once", call, value)
            return
        call.answered_at = self._timeline.mono
        call.value = value
        call.was_refused = bool(reply.error)
        if isinstance(request, requests.Submit):
            require(not reply.error, "a good submit is taken", reply.error)
            self._acknowledge(call)
        elif isinstance(request, requests.Cancel) and request.unique:
            self._check_name(call, found=value)
        elif isinstance(request, requests.ChangeRuns):
            self._check_job_is_cancelled(call)
        elif isinstance(request, requests.Trigger):
            self.unsubmitted += value
        elif isinstance(request, requests.WaitRun) and value:
            stored = stored_run(self._store.history, request.id)
            require(value["state"] == stored.state in FINAL, "a reported outcome is on disk", value, stored)

    def _acknowledge(self, call):
        request = call.request
        existed = call.value["existed"]
        if request.unique:
            self._check_name(call, found=existed)
        for run_id, payload in zip(call.value["ids"], request.calls, strict=True):
            require(stored_run(self._store.history, run_id), "an acknowledged run is on disk", run_id)
            if existed:
                continue
            require(run_id not in self.records, "an id is never reused", run_id)
            record = self.records[run_id] = Record(run_id, call, codec.decode_call(bytes(payload))[1])
            self.acknowledged.append(run_id)
            self.note_tag(record.kwargs["tag"], run_id)
            if request.unique:
                self._named[request.unique].append(record)
            if (key := self.key_of(request.job, record.kwargs)) and request.job != REMOVABLE:
                self._unstarted_on_key[key][run_id] = record

    def _records_of(self, job):
        return [
            record for record in self.records.values() if record.submit and record.submit.request.job == job
        ]

    def _check_job_is_cancelled(self, call):
        for record in self._records_of(call.request.where.job) if call.value["done"] else ():
            run = stored_run(self._store.history, record.id)
            require(run.state not in WAITING, "a job's cancel misses no run", call, run)
            if run.state in (State.SUCCEEDED, State.FAILED):
                record.changes.remove(call)

    def _check_name(self, call, found):
        named = self._named[call.request.unique]
        for record in named:
            was_hit = found and (isinstance(call.request, requests.Cancel) or record.id in call.value["ids"])
            if call in record.changes and not was_hit:
                record.changes.remove(call)
        waiting = [
            record.id
            for record in named
            if not (self._node.marks_of.get(record.id) or record.id in self.in_doubt)
            and not any(other is not call for other in record.changes_of(*CANCELS))
        ]
        require(found or not waiting, "unique names a run until it starts", call, "missed run", waiting)

    def note_tag(self, tag, run_id):
        first = self._run_of_tag.setdefault(tag, run_id)
        require(first == run_id, "a resent request takes effect once", "runs", first, "and", run_id)

    # What jobs see

    def started(self, mark):
        if mark.job not in self.options:  # a call of `next_delay`
            return
        record = self.records.get(mark.run)
        require(not (record and record.is_cancelled), "a cancelled run never starts", mark, record)
        others = [other for other in self._node.executing if other is not mark]
        earlier = self._node.marks_of.get(mark.run, [])
        require(all(other.ended for other in earlier), "a run never overlaps itself", mark, earlier)
        self._check_key(mark, others, earlier)
        limit = self.options[mark.job].concurrency or math.inf
        require(sum(other.job == mark.job for other in others) < limit, "concurrency holds", mark)
        if mark.batch > 1 and not mark.is_async:
            require(self.options[mark.job].rerun_lost, "an at-most-once run is never batched", mark)
        self._check_sharing(mark, [other for other in others if other.worker is mark.worker])
        if earlier:
            self._check_repeat(mark, earlier)
        if mark.job in self.recurring:
            self._check_occurrence(mark, others)
        if mark.tag is not None:
            self.note_tag(mark.tag, mark.run)
            self._check_due(mark, record)
        else:
            self.unsubmitted.append(mark.run)

    def _check_sharing(self, mark, beside):
        is_alike = all(
            mark.together and other.together and other.is_async == mark.is_async for other in beside
        )
        require(is_alike, "runs share a worker in one way at a time", mark, beside)
        if mark.together and not mark.is_async:
            require(self.options[mark.job].rerun_lost, "an at-most-once run never gets a thread", mark)

    def _check_due(self, mark, record):
        timeline = self._timeline
        submit = self._submits[mark.tag]
        # A submit with `replace` may have timed the run before any client knew which run it had hit.
        calls = record.timings() if record else []
        if not record or submit is not record.submit:
            calls.append(submit)
        first = record.submit if record and record.submit else submit
        # A timer that is with its worker already does not learn that the clock has been set back.
        early_s = _ROUNDING_S + LEAD_S * timeline.jumped_since(submit.sent.mono)
        was_due = any(
            timeline.highest_wall_since(call.sent.mono) + early_s >= earliest_due(call, timeline, first)
            for call in calls
        )
        require(was_due, "no run starts early", mark, calls)

    def _check_key(self, mark, others, earlier):
        for other in others:
            require(not share_a_key(self._node, mark, other), "a changed key covers older runs", mark, other)
        if (key := self.key_of(mark.job, mark.kwargs)) is None:
            return
        for other in others:
            require(self.key_of(other.job, other.kwargs) != key, "runs of a key never overlap", mark, other)
        record = self.records.get(mark.run)
        waiting = self._unstarted_on_key[key]
        last = self._last_on_key.get(key)
        self._last_on_key[key] = mark
        if not (record and record.submit and record.is_as_submitted):
            return
        if earlier and self.options[mark.job].ordered:
            require(last is earlier[-1], "an ordered run is not overtaken", mark, "by", last)
        for ahead in [] if earlier else list(waiting.values()):
            may_be_gone = ahead.id in self.in_doubt or not ahead.is_as_submitted or self.life_s(ahead)
            if ahead.id in self._node.marks_of or may_be_gone:
                del waiting[ahead.id]
            elif not self._timeline.jumped_since(min(ahead.submit.sent.mono, record.submit.sent.mono)):
                is_ahead = (
                    ahead.id < record.id
                    if ahead.submit is record.submit
                    else falls_due_between(ahead.submit)[1] + _ROUNDING_S
                    < falls_due_between(record.submit)[0]
                )
                require(not is_ahead, "runs of a key start in order", mark, "overtook", ahead)

    def _check_repeat(self, mark, earlier):
        record = self.records.get(mark.run)
        options = self.options[mark.job]
        last = earlier[-1]
        if mark.run in self.in_doubt and options.rerun_lost:
            return
        if record and record.changes_of(requests.RetryRun):
            may_have_failed = last.how != "return" or record.changes_of(*CANCELS) or mark.run in self.in_doubt
            require(may_have_failed, "no repeat without cause", mark, last)
            return
        require(may_repeat(earlier, options), "no repeat without cause", mark, earlier)
        if last.how in ("raise", "retry") and record and record.is_as_submitted:
            pause_s = last.kwargs["after"] if last.how == "retry" else options.backoff
            if not self._timeline.jumped_since(last.started.mono):
                require(
                    mark.started.mono + _ROUNDING_S >= last.ended.mono + pause_s, "back-off holds", mark, last
                )

    def _check_occurrence(self, mark, others):
        first = self._run_of_fire_time.setdefault((mark.job, mark.due, *mark.args), mark.run)
        occurrence = stored_run(self._store.history, mark.run).occurrence
        # Only a calendar's fire time is a whole second.
        if mark.due.is_integer():
            require(first == mark.run, "an occurrence fires once", mark, "and run", first)
        begun = self._occurrences[mark.job]
        if occurrence not in begun:
            rivals = [other for other in others if other.job == mark.job]
            require(not rivals, "occurrences never overlap", mark, rivals)
            begun.append(occurrence)
        require(occurrence == begun[-1], "occurrences never overlap", mark, "came back after a later one")

    def ended(self, mark):
        record = self.records.get(mark.run)
        options = self.options.get(mark.job)
        if mark.stop is Stop.CANCEL:
            was_asked = record and record.changes_of(*CANCELS)
            require(was_asked, "a stop hits only its own run", mark)
        elif mark.stop is Stop.TIMEOUT:
            limit_s = (options and options.timeout) or 60
            require(
                mark.ended.mono + _ROUNDING_S >= mark.started.mono + limit_s, "no timeout comes early", mark
            )
        elif mark.how == "died" and not mark.stop and options:
            # News of a death just before the deadline comes after it, and the attempt then counts as timed out.
            deadline = mark.started.mono + (options.timeout or math.inf)
            if mark.ended.mono + _DEATH_NOTICE_S >= deadline:
                self.in_doubt.add(mark.run)

    def garbled(self, error):
        require(False, "every reply can be read", error)

    def ordered(self, order, worker):
        drain = self._node.drain
        if isinstance(order, messages.Retire):
            require(not worker.executing, "a busy worker is not retired", worker.executing)
        elif isinstance(order, messages.Drained):
            living = [
                m for m in self._node.executing if not (m.worker.is_dead or m.worker.has_damaged_journal)
            ]
            require(drain and not living, "a drain waits for running jobs", living)
        elif (
            isinstance(order, messages.Kill) and worker.settings.lanes == 1 and not worker.has_damaged_journal
        ):
            for mark in worker.executing.values():
                require(worker.journal.stop_asked(mark.seq, mark.lane), "a stop hits only its own run", mark)
