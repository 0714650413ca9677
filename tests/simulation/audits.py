"""The promises that show only over time: no run waits needlessly, and the history is true in the end."""

from collections import Counter

from rota_protocol import codec, requests
from rota_protocol.model import FINAL, State
from simulation.promises import REMOVABLE, expected_state, require

PATIENCE_S = 0.1
_EVERY_RUN = 10**6


class Idleness:
    """No due run waits while a worker that could take it is idle. It is asked only while there are no faults."""

    def __init__(self, node, promises, store):
        self._node, self._promises, self._store = node, promises, store
        self._since = {}

    def forget(self):
        self._since = {}

    def check(self):
        node, now = self._node, self._node.timeline.mono
        idle = [
            worker
            for pool in node.generation.config.pools
            for worker in node.serving(pool)
            if worker.is_idle and worker.is_announced and not worker.journal.worn
        ]
        pairs = [
            (run_id, worker.id, worker.journal.horizon)
            for run_id, pool in (self._startable() if idle else ())
            for worker in idle
            if worker.pool == pool and self._has_room(pool)
        ]
        self._since = {pair: self._since.get(pair, now) for pair in pairs}
        for (run_id, worker_id, _), since in self._since.items():
            require(now - since < PATIENCE_S, "no run waits while a worker is idle", run_id, worker_id)

    def _has_room(self, pool):
        busy = sum(not worker.is_idle for worker in self._node.serving(pool))
        return busy < self._node.generation.config.pools[pool].max

    def _startable(self):
        history, executing = self._store.history, self._node.executing
        per_job = Counter(mark.job for mark in executing)
        due = [i for state in (State.READY, State.RUNNING) for i in history.runs(state, None, None, None, 50)]
        for run_id in due:
            record, marks = self._promises.records.get(run_id), self._node.marks_of.get(run_id)
            if not record or (job := record.submit.request.job) == REMOVABLE:
                continue
            options = self._promises.options[job]
            if not marks and per_job[job] < (options.concurrency or _EVERY_RUN):
                yield run_id, options.pool


def check_history(node, promises, store):
    history = store.history
    runs = {run_id: history.run(run_id) for run_id in history.runs(None, None, None, None, _EVERY_RUN)}
    for run_id in promises.acknowledged:
        require(run_id in runs, "an acknowledged run is on disk", run_id)
    counted = Counter(run.state for run in runs.values())
    require(+Counter(history.counts()) == counted, "the counts are true", history.counts(), counted)
    require(history.size() == sum(run.size for run in runs.values()), "the counts are true", "of bytes")
    alerts = Counter(run.parent for run in runs.values() if run.job == "alert")
    for run in runs.values():
        require(run.state in FINAL, "every run ends", run)
        require(run.key is None or history.holder(run.key) is None, "every key is freed", run)
        if (tag := codec.decode_call(run.payload)[1].get("tag")) is not None:
            promises.note_tag(tag, run.id)
        if run.job in promises.options:
            _check_run(run, node.marks_of.get(run.id, []), promises, alerts[run.id])


def _check_run(run, marks, promises, alerts):
    record, options = promises.records.get(run.id), promises.options[run.job]
    detail = (run, marks, record)
    if run.state is State.SUCCEEDED:
        is_true = marks and marks[-1].how == "return" and codec.decode(run.result) == marks[-1].tag
        require(is_true, "the history is true", *detail)
    if record and record.is_cancelled:
        require(run.state is State.CANCELLED, "an acknowledged cancel holds", *detail)
    if record and record.changes_of(requests.Cancel, requests.RetryRun):
        return
    if options.on_failure:
        require(
            alerts == (run.state is State.FAILED), "on_failure runs once for each failure", alerts, *detail
        )
    if run.id in promises.in_doubt:
        return
    require(run.state == expected_state(marks, options), "the history is true", *detail)
    spared = sum(mark.how in ("died", "stopped") for mark in marks)
    require(len(marks) - spared <= run.attempts <= len(marks), "only a start is charged", *detail)
