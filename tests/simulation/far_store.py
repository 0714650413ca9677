"""SQLite made to answer as a store across a network does, so that the simulation covers the core's gathering."""

from rota_supervisor.store.later import Later

# These return nothing, so they make no round trip.
_ONLY_SENT = ("apply", "assign", "delete", "save_state", "save_receipts", "tidy", "room", "explain")
_ONLY_SENT += ("write", "wake_all")


class FarStore:
    """It carries out each operation at once. But its answer, and the runs that it made ready, show only later."""

    def __init__(self, real, trips=None):
        vars(self).update(_real=real, _trips=trips or _RoundTrips(real))

    def __setattr__(self, name, value):
        setattr(self._real, name, value)

    def __getattr__(self, name):
        member = getattr(self._real, name)
        if name in ("queue", "history", "jobs", "limits"):
            vars(self)[name] = FarStore(member, self._trips)
        elif callable(member):
            vars(self)[name] = lambda *args, **kwargs: self._trips.call(name, member, args, kwargs)
        return vars(self).get(name, member)


class _RoundTrips:
    def __init__(self, store):
        self._store = store
        self._unseen = []

    def call(self, name, operation, args, kwargs):
        store, summary = self._store, self._store.summary
        if name == "begin":
            store.gathers = kwargs.get("gathers", False)
        if name in ("begin", "rollback") or not store.gathers:
            self._unseen = []
            return operation(*args, **kwargs)
        seen, summary.readied = summary.readied, {}
        try:
            result = operation(*args, **kwargs)
        finally:
            readied, summary.readied = summary.readied, seen
        self._unseen += readied.items()
        if name in ("add", "admit"):  # the others stay unforeseen, as a key's next run of another job is
            for job, rank in readied.items():
                summary.expected[job] = min(rank, summary.expected.get(job, rank))
        if isinstance(result, Later):
            return Later(lambda: self._flush() or result.get())
        if name not in _ONLY_SENT and name != "state":
            self._flush()
        return result

    def _flush(self):
        for job, (rank, line) in self._unseen:
            self._store.summary.ready(job, -rank, line)
        self._unseen = []
