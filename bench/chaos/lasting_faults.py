"""Injecting faults that last a while. After each, it waits until the jobs' marks show that the node works."""

import contextlib
import threading
import time

from chaos import small_disk
from chaos.marks import NewMarks
from chaos.nodes import MOST_PROCESSES, until
from chaos.records import LastingFault, ProcessCount

_OF_THE_DISK = ("filling disk", "burst of output")
_OF_A_CLUSTER = ("long outage", "silent scheduler")
KINDS = ("stalled log", "waiting parents", *_OF_A_CLUSTER, *_OF_THE_DISK)

_PRINTED_BYTES = 2**18
# Too long for a batch, so that a worker has one run's output on the disk at a time.
_PRINTING_S = 0.03
_LEFT_FREE_BYTES = 12 * 2**20
_FULL_S = 1.0
# Enough to pass the ceiling, if each of them were given a process.
_PARENTS = MOST_PROCESSES + 10


def _more_than_the_disk_holds(seconds):
    return [{"size": _PRINTED_BYTES, "seconds": seconds}] * (small_disk.SIZE_BYTES // _PRINTED_BYTES + 1)


class LastingFaultInjector:
    def __init__(self, run_folder, nodes, loads, injector, random, without):
        self._run_folder = run_folder
        self._injector = injector
        self._random = random
        self._loads = dict(zip(nodes, loads, strict=True))
        self.injected = []
        self.process_counts = []
        self.kinds = [
            kind
            for kind in KINDS
            if kind not in without
            and (kind not in _OF_THE_DISK or all(node.disk for node in nodes))
            and (kind not in _OF_A_CLUSTER or len(nodes) > 1)
        ]

    def inject(self, kind):
        getattr(self, f"_{kind.replace(' ', '_')}")(self._random.choice(list(self._loads)))

    def _stalled_log(self, node):
        with node.log.stalled(), self._recording("stalled log", node):
            self._run(node, "failing", [{}] * 100, lambda: self._kill_some(node))

    def _filling_disk(self, node):
        """The jobs print more than the disk holds, so history must give way. Then another program takes the rest."""
        calls = _more_than_the_disk_holds(_PRINTING_S)
        with contextlib.ExitStack() as exits:
            exits.callback(node.disk.free)
            with self._recording("filling disk", node):
                node.disk.fill(_LEFT_FREE_BYTES)
                self._run(node, "printing", calls, lambda: self._kill_some(node))
            with self._recording("full disk", node):
                node.disk.fill(0)
                time.sleep(_FULL_S)
                node.disk.free()
                self._await_room(node)

    def _burst_of_output(self, node):
        """Batches print faster than their output is stored. The disk may fill, but the node must clear it itself."""
        with contextlib.ExitStack() as exits, self._recording("burst of output", node):
            exits.callback(node.disk.free)
            node.disk.fill(_LEFT_FREE_BYTES)
            self._run(node, "printing", _more_than_the_disk_holds(0), lambda: None)
            self._await_room(node)

    def _await_room(self, node):
        until(lambda: self._loads[node].submit("quick", [{}]), f"{node.incarnation} to take a submit")

    def _waiting_parents(self, node):
        calls = [{"depth": self._random.choice([1, 1, 1, 2])} for _ in range(_PARENTS)]
        with self._recording("waiting parents", node), self._counting_processes():
            self._run(node, "parent", calls, lambda: self._kill_some(node))

    def _long_outage(self, node):
        with self._long_jobs(self._loads):
            self._injector.inject("long outage", node)

    def _silent_scheduler(self, node):
        with self._long_jobs([node]) as hosts:
            self._injector.inject("silent scheduler", hosts[0])

    def _kill_some(self, node):
        for kind in ("worker", self._random.choice(["scheduler", "scheduler", "supervisor"])):
            self._injector.inject(kind, node)

    def _run(self, node, job, calls, meanwhile):
        marks = self._new_marks()
        tags = self._loads[node].submit(job, calls)
        until(lambda: not tags or not set(tags).isdisjoint(dict(marks.of("start"))), f"a run of {job}")
        meanwhile()
        until(lambda: marks.cover("end", tags), f"the runs of {job} to end")
        # In a cluster the other nodes may have done all that work.
        marks = self._new_marks()
        until(
            lambda: node.incarnation in dict(marks.of("start")).values(), f"{node.incarnation} to start a run"
        )

    @contextlib.contextmanager
    def _long_jobs(self, nodes):
        """Keyed jobs that execute from before the block until after it. Yields the nodes that took them."""
        marks = self._new_marks()
        gate = self._run_folder / f"gate-{time.monotonic_ns()}"
        tags = []
        for node in nodes:
            calls = [{"name": f"{node.name}-{number}", "gate": str(gate)} for number in range(2)]
            tags += self._loads[node].submit("long_keyed", calls)
        until(lambda: marks.cover("start", tags), "the long jobs to start")
        incarnations = {incarnation for tag, incarnation in marks.of("start") if tag in tags}
        yield [node for node in self._loads if node.incarnation in incarnations] or list(nodes)
        # The gate stays shut for a while, so that a takeover that comes late still finds them executing.
        time.sleep(self._injector.lease_s * 1.25)
        gate.touch()
        until(lambda: marks.cover("end", tags), "the long jobs to end")

    @contextlib.contextmanager
    def _recording(self, kind, node):
        began = time.monotonic()
        try:
            yield
        finally:
            self.injected.append(LastingFault(kind, node.name, began, time.monotonic()))

    @contextlib.contextmanager
    def _counting_processes(self):
        process_counts = {node: ProcessCount(node.name, 0, MOST_PROCESSES) for node in self._loads}
        self.process_counts += process_counts.values()
        is_over = threading.Event()

        def count():
            while not is_over.wait(0.1):
                for node, process_count in process_counts.items():
                    process_count.most = max(process_count.most, len(node.children()))

        counter = threading.Thread(target=count)
        counter.start()
        try:
            yield
        finally:
            is_over.set()
            counter.join()

    def _new_marks(self):
        return NewMarks(self._run_folder / "marks")
