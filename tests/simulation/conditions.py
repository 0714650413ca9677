"""The conditions under which messages travel and the store works: free of faults, or with those of a seed."""

import math

from rota_supervisor.store.interface import Conflict, StoreBusy, StoreError

SLOWEST_COMMIT_S = 2.0


class NoFaults:
    """Every message arrives once and at once, and the store fails only while `outage` is set."""

    def __init__(self):
        self.outage = None
        self.is_store_far = False

    def deliveries(self):
        """A delay for each copy of a message that arrives."""
        return [0.0]

    def latency_s(self):
        return 0.0

    def start_up_s(self):
        return 0.0

    def before(self, operation, scheduler):
        if self.outage and operation == "commit":
            raise self.outage

    def after_commit(self, scheduler):
        pass

    def before_effect(self, scheduler):
        pass


class RandomFaults(NoFaults):
    """`rates` gives each kind of fault its chance. A kind that is missing never happens."""

    def __init__(self, timeline, random, metrics):
        super().__init__()
        self._timeline = timeline
        self._random = random
        self._metrics = metrics
        self.is_store_far = random.random() < 0.5
        self.rates = {}
        self.outage_until = -math.inf
        self.on_commit = []
        self._faulty_until = self._slow_until = -math.inf

    def note_fault(self, kind, lasting_s=0.0):
        self._metrics[kind] += 1
        self._faulty_until = max(self._faulty_until, self._timeline.mono + lasting_s)

    def slow_down(self, duration_s):
        """Every commit takes a second or two. Returns how long until the last of them is over."""
        self._slow_until = self._timeline.mono + duration_s
        return duration_s + SLOWEST_COMMIT_S

    @property
    def fault_free_s(self):
        """How long ago the last fault was over."""
        return self._timeline.mono - self._faulty_until

    def _happens(self, kind, lasting_s=0.0):
        if happens := kind in self.rates and self._random.random() < self.rates[kind]:
            self.note_fault(kind, lasting_s)
        return happens

    def deliveries(self):
        if self._happens("lost message"):
            return []
        late_s = self._random.choice([0.02, 0.3, 3.0]) * self._random.random()
        if self._happens("repeated message", late_s):
            return [self.latency_s(), late_s]
        return [late_s if self._happens("late message", late_s) else self.latency_s()]

    def latency_s(self):
        return self._random.uniform(0.00005, 0.0008)

    def start_up_s(self):
        return self._random.uniform(0.03, 0.25)

    def before(self, operation, scheduler):
        if operation != "commit":
            if self._happens("failed statement"):
                raise self._failure()
            return
        # Workers go on while the disk is written, so what the turn read in their journals grows old.
        if self._timeline.mono < self._slow_until:
            scheduler.spend(self._random.uniform(1.0, SLOWEST_COMMIT_S))
        slow_s = self._random.uniform(0.0, 0.4)
        scheduler.spend(slow_s if self._happens("slow commit", slow_s) else self.latency_s())
        if self._happens("death before commit"):
            scheduler.die()
        if self._timeline.mono < self.outage_until or self._happens("failed commit"):
            raise self._failure()

    def after_commit(self, scheduler):
        for action in self.on_commit:
            action()
        if self._happens("death after commit"):
            scheduler.die()
        if self._happens("commit in doubt"):
            raise StoreBusy("the answer to the commit was lost")

    def before_effect(self, scheduler):
        if self._happens("death between effects"):
            scheduler.die()

    def _failure(self):
        return self._random.choice([StoreError, StoreBusy, Conflict])("the store is failing")


class FaultyStore:
    """The real store, or one of its parts, with a chance of a fault before each operation."""

    _NEVER_FAIL = ("rollback", "explain", "close")

    def __init__(self, real, conditions, scheduler):
        vars(self).update(_real=real, _conditions=conditions, _scheduler=scheduler)

    def __setattr__(self, name, value):
        setattr(self._real, name, value)

    def __getattr__(self, name):
        member = getattr(self._real, name)
        if name in ("queue", "history", "jobs", "limits"):
            vars(self)[name] = FaultyStore(member, self._conditions, self._scheduler)
        elif callable(member) and name not in self._NEVER_FAIL:
            vars(self)[name] = self._exposed(name, member)
        return vars(self).get(name, member)

    def _exposed(self, name, operation):
        def call(*args, **kwargs):
            self._conditions.before(name, self._scheduler)
            result = operation(*args, **kwargs)
            # PostgreSQL does not look before the rank that it is given.
            for wanted, taken in zip(args[0], result.get(), strict=True) if name == "take" else ():
                for claim in taken.claims[:1]:
                    assert (-claim.priority, claim.line) >= wanted.start, "a take starts too late"
            if name == "commit":
                self._scheduler.note_commit()
                self._conditions.after_commit(self._scheduler)
            return result

        return call
