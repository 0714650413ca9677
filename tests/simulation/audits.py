"""The promises that show only over time: nothing waits needlessly, and the history is true in the end."""

from collections import Counter

from rota_protocol.messages import requests
from rota_protocol.messages.model import FINAL, State
from rota_protocol.values import codec, failures
from rota_supervisor.core.runs.causes import cause_of
from rota_supervisor.store.run_records import key_gate
from simulation.policy import expected_state, may_repeat
from simulation.promises import REMOVABLE, require
from simulation.records import CANCELS, earliest_due
from support.stores import stored_run

_EVERY_RUN = 10**6
_ROUNDING_S = 1e-4
_LENT_FOR_DEEP_WAITS = 16


class Promptness:
    """What must not last for long while there are no faults."""

    def __init__(self, node, promises, store):
        self._node = node
        self._promises = promises
        self._history = store.history
        self._since = {}

    def forget(self):
        self._since = {}

    def check(self):
        now = self._node.timeline.mono
        self._since = {lapse: self._since.get(lapse, now) for lapse in self._lapses()}
        for (promise, timeout_s, *detail), since in self._since.items():
            require(now - since < timeout_s, promise, *detail)

    def _lapses(self):
        return [*self._needless_waits(), *self._overdue_stops()]

    def _needless_waits(self):
        node = self._node
        startable = list(self._startable())
        for pool, settings in node.generation.config.pools.items():
            waiting = [run_id for run_id, its_pool in startable if its_pool == pool]
            workers = node.serving(pool)
            if not waiting or sum(not worker.is_idle for worker in workers) >= settings.max:
                continue
            for worker in workers:
                if worker.is_idle and worker.is_announced and not worker.journal.needs_recycling:
                    for run_id in waiting:
                        yield (
                            "no run waits while a worker is idle",
                            0.1,
                            run_id,
                            worker.id,
                            worker.journal.horizon,
                        )
            if len(workers) < settings.max:
                yield "a pool grows while runs wait", 1.5, pool, min(waiting), len(workers)

    def _startable(self):
        per_job = Counter(mark.job for mark in self._node.executing)
        for state in (State.READY, State.RUNNING):
            for run_id in self._history.ids(state, None, None, None, 50):
                record = self._promises.records.get(run_id)
                job = record and record.submit and record.submit.request.job
                if job and job != REMOVABLE and not self._node.marks_of.get(run_id):
                    options = self._promises.options[job]
                    has_room = per_job[job] < (options.concurrency or _EVERY_RUN)
                    if has_room and not self._promises.may_be_held_back(record):
                        yield run_id, options.pool

    def _overdue_stops(self):
        now = self._node.timeline.mono
        for mark in self._node.executing:
            record = self._promises.records.get(mark.run)
            options = self._promises.options.get(mark.job)
            is_late = options and options.timeout and now > mark.started.mono + options.timeout
            if is_late or (options and record and record.is_cancelled):
                timeout_s = 0.1 + options.kill_after * bool(mark.kwargs.get("deaf"))
                yield "a timeout or a cancel stops its run", timeout_s, mark


def check_ceilings(node):
    for pool, settings in node.generation.config.pools.items() if node.is_up else ():
        workers = len(node.serving(pool))
        require(
            workers <= 2 * settings.max + _LENT_FOR_DEEP_WAITS,
            "a pool has a ceiling",
            pool,
            workers,
            settings,
        )


def _is_an_error(packed):
    try:
        return bool(failures.unpack(packed).type)
    except (TypeError, ValueError):
        return False


def check_history(node, promises, store):
    history = store.history
    runs = {run_id: stored_run(history, run_id) for run_id in history.ids(None, None, None, None, _EVERY_RUN)}
    for run_id in promises.acknowledged:
        require(run_id in runs, "an acknowledged run is on disk", run_id)
    counted = Counter(run.state for run in runs.values())
    require(+Counter(history.counts()) == counted, "the counts are true", history.counts(), counted)
    require(history.size().get() == sum(run.size for run in runs.values()), "the counts are true", "of bytes")
    groups, totals = store.reports.causes(None, None, 0, _EVERY_RUN).get()
    failed = Counter(
        cause_of(run.job, run.error).number for run in runs.values() if run.state is State.FAILED
    )
    grouped = {group.cause: group.failed + group.retrying for group in groups}
    require(
        grouped == failed and totals == (len(failed), 0), "the counts are true", "of causes", groups, failed
    )
    alerts = Counter(run.failed_run for run in runs.values() if run.job == "alert")
    for run in runs.values():
        require(run.state in FINAL, "every run ends", run)
        require(run.key is None or not history.holders(key_gate(run.key)), "every key is freed", run)
        if (tag := codec.decode_call(run.payload)[1].get("tag")) is not None:
            promises.note_tag(tag, run.id)
        if run.job in promises.options:
            _check_run(run, node, promises, alerts[run.id])


def _check_run(run, node, promises, alerts):
    marks = node.marks_of.get(run.id, [])
    record = promises.records.get(run.id)
    options = promises.options[run.job]
    detail = (run, marks, record)
    if run.state is State.SUCCEEDED:
        is_true = marks and marks[-1].how == "return" and codec.decode(run.result) == marks[-1].tag
        require(is_true, "the history is true", *detail)
    elif run.state is State.FAILED:
        require(_is_an_error(run.error), "a failure has an error that can be read", *detail)
    if record and record.is_cancelled:
        require(run.state is State.CANCELLED, "an acknowledged cancel holds", *detail)
    if record and record.changes_of(*CANCELS, requests.RetryRun):
        return
    if options.on_failure:
        require(
            alerts == (run.state is State.FAILED), "on_failure runs once for each failure", alerts, *detail
        )
    if run.id in promises.in_doubt:
        return
    expected = expected_state(marks, options)
    if run.state is State.CANCELLED and (life_s := promises.life_s(record)):
        require(failures.unpack(run.error).type == "Expired", "the history is true", *detail)
        if record.is_as_submitted:
            due = earliest_due(record.submit, node.timeline, record.submit)
            require(run.ended + _ROUNDING_S >= due + life_s, "no run expires early", *detail)
        require(not marks or may_repeat(marks, options) or not expected, "the history is true", *detail)
    else:
        require(run.state == expected, "the history is true", *detail)
    spared = sum(mark.how in ("died", "stopped") for mark in marks)
    require(len(marks) - spared <= run.attempts <= len(marks), "only a start is charged", *detail)
