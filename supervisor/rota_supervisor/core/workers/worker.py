"""A worker as the scheduler sees it. Any part of the core may read one, and only the registry changes it."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from rota_protocol.jobs.options import Options
from rota_protocol.messages.work import AskDelay, CallFunction, Function, Work
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.core.work_files import Journal
from rota_supervisor.core.workers.run_lengths import EndingSoon, RunLengths
from rota_supervisor.messages import WorkerGone
from rota_supervisor.store.run_records import Claim

Functions = dict[str, Function]


class Phase(Enum):
    """What the scheduler has told the supervisor to do with a worker."""

    KEPT = auto()
    RETIRED = auto()
    KILLED = auto()


class Sharing(Enum):
    """How runs execute side by side in one worker, which does so in only one way at a time."""

    SLOTS = auto()
    THREADS = auto()


@dataclass(eq=False, slots=True)
class Worker:
    """Times are on the monotonic clock."""

    id: str
    journal: Journal | None
    pid: int = 0
    pool: str = ""
    generation: int = 0
    slots: int = 1
    functions: Functions = field(default_factory=dict)
    threads: int = 1
    phase: Phase = Phase.KEPT
    # Set once its process is dead.
    gone: WorkerGone | None = None

    # By seq, the runs that it has been given and whose outcomes are not stored yet.
    claims: dict[int, Claim] = field(default_factory=dict)
    last_seq: int = 0
    # The options under which each job's runs were dispatched, which a reload does not change.
    options: dict[str, Options] = field(default_factory=dict)
    # None if its claims run one after another.
    sharing: Sharing | None = None
    # Some of its claims may not have started yet.
    has_queue: bool = False
    # One of its runs has been asked to stop, so it may have to be killed.
    is_stopping: bool = False

    idle_since: float = 0.0
    dispatched_at: float | None = None
    # When the last of its claims is to start, if a rate has given it a time.
    last_start_at: float = 0.0
    # When its unstarted claims are to be taken back, if that is sooner than for any batch.
    recall_at: float | None = None
    # It is given nothing until then, because it did not pick up its last dispatch.
    silent_until: float | None = None
    # The turn that found it on the last run of a batch, behind which the next batch may queue.
    nearly_free_at: float | None = None
    # Of the runs in its threads. `ending_soon` is known only in a turn that has read its journal.
    run_lengths: RunLengths = field(default_factory=RunLengths)
    ending_soon: EndingSoon = field(default_factory=EndingSoon)

    @property
    def together(self) -> bool:
        """Whether its claims run side by side."""
        return self.sharing is not None

    @property
    def is_full(self) -> bool:
        return len(self.claims) >= self.places(self.sharing)

    @property
    def free_places(self) -> int:
        """How many more runs could start beside its claims, now or in a moment."""
        return max(0, self.places(self.sharing) + self.ending_soon.runs - len(self.claims))

    @property
    def most_new_runs(self) -> int:
        """As `free_places`, but an idle worker may yet be given runs of either kind."""
        return self.free_places if self.claims else max(self.slots, self.threads)

    @property
    def needs_recycling(self) -> bool:
        return self.journal is None or self.journal.needs_recycling

    @property
    def has_journal(self) -> bool:
        return self.journal is not None and not self.journal.is_damaged

    @property
    def has_batch(self) -> bool:
        """Whether it may have runs that another worker could start sooner."""
        return self.has_queue and len(self.claims) > 1

    def is_silent(self, now: float) -> bool:
        return self.silent_until is not None and now < self.silent_until

    def can_do(self, work: Work | None) -> bool:
        needs = (
            work.name if isinstance(work, CallFunction) else work.job if isinstance(work, AskDelay) else None
        )
        return needs is None or needs in self.functions

    def places(self, sharing: Sharing | None) -> int:
        """How many runs it executes at once in that way."""
        return 1 if sharing is None else self.slots if sharing is Sharing.SLOTS else self.threads

    def sharing_for(self, spec: JobSpec) -> Sharing | None:
        """How it would run this job beside other runs, if it would."""
        if self.slots == self.threads == 1 or not isinstance(spec.work, CallFunction):
            return None
        if (function := self.functions.get(spec.work.name)) is None:
            return None
        if function.is_async:
            return Sharing.SLOTS if self.slots > 1 else None
        # Stopping one thread may take killing the worker, which a run that cannot run again must not risk.
        return Sharing.THREADS if self.threads > 1 and spec.options.rerun_lost else None

    def shares(self, spec: JobSpec) -> bool:
        return self.sharing_for(spec) is not None
