"""Injecting kills, reloads and restarts. After each, it waits until the node answers again."""

import signal
import time

from chaos.nodes import reap_orphans, until
from chaos.records import NOT_KILLS, Fault

ONE_NODE = {"worker": 78, "scheduler": 16, "supervisor": 6, "reload": 2, "restart": 1, "kill in a restart": 1}
CLUSTER = ONE_NODE | {"node": 8, "node for long": 2, "database": 3}
# The supervisor takes children that keep dying younger than this for a crash loop, and pauses ever longer.
_YOUNG_S = 2.5


class FaultInjector:
    def __init__(self, nodes, database, lease_s, outage_s, random):
        self._nodes = nodes
        self._database = database
        self._random = random
        self.lease_s = lease_s
        self._outage_s = outage_s
        self._weights = CLUSTER if database else ONE_NODE
        self.injected = []
        self._have_worked = set()

    @property
    def kills(self):
        return sum(fault.kind not in NOT_KILLS for fault in self.injected)

    def each_kind(self):
        return self._random.sample(list(self._weights), len(self._weights))

    def kinds(self):
        """One of each kind first, so that a short run meets them all."""
        yield from self.each_kind()
        while True:
            yield self._random.choices(list(self._weights), list(self._weights.values()))[0]

    def inject(self, kind, node=None):
        node = node or self._random.choice(self._nodes)
        if kind == "kill in a restart":
            kind = self._begin_restart(node)
        if kind == "scheduler" and self._would_be_a_crash_loop(node):
            kind = "worker"
        fault = Fault(kind, time.monotonic(), 0.0)
        fault.incarnation = None if fault.is_outage else node.incarnation
        self.injected.append(fault)
        if kind in NOT_KILLS:
            node.command(kind)
        else:
            getattr(self, f"_kill_{kind.replace(' ', '_')}")(node, fault)
        for hit in self._nodes if fault.is_outage else [node]:
            hit.status()
        fault.over = time.monotonic()
        # A lease is renewed only now and then, so part of it is gone before the fault.
        is_long = fault.over - fault.at > self.lease_s / 2
        fault.outlasted_lease = bool(self._database) and kind not in ("worker", *NOT_KILLS) and is_long
        reap_orphans(self._nodes)
        time.sleep(self._random.uniform(0, 0.1))

    def _begin_restart(self, node):
        """Returns during its trial, or about when the supervisor execs, with the kind of kill to deal then."""
        now = time.monotonic()
        self.injected.append(Fault("restart", now, now, node.incarnation))
        command = node.command("restart")
        until(lambda: node.trial() or command.poll() is not None, "a restart to begin")
        targets = ["supervisor", "supervisor", "scheduler", "worker"]
        if self._random.random() < 0.3:
            targets.append("trial")
        else:
            until(lambda: not node.trial(), "a restart's trial to end")
        time.sleep(self._random.uniform(0, 0.3))
        return self._random.choice(targets)

    def _would_be_a_crash_loop(self, node):
        """Two kills of its scheduler may come in quick succession, but not three."""
        times = [
            fault.at
            for fault in self.injected
            if (fault.kind, fault.incarnation) == ("scheduler", node.incarnation)
        ][-2:]
        return len(times) == 2 and max(times[1] - times[0], time.monotonic() - times[1]) < _YOUNG_S

    def _kill_worker(self, node, fault):
        def kill_one():
            workers = node.status().workers
            busy = [worker.pid for worker in workers if worker.runs]
            self._have_worked.update(busy)
            # Workers that keep dying before their first run would count as a crash loop.
            targets = busy * 3 + [worker.pid for worker in workers if worker.pid in self._have_worked]
            # With none left to take its run, the next faults would only measure how fast Python starts.
            if len(workers) < 2 or not targets:
                return False
            fault.pid = self._random.choice(targets)
            fault.at = time.monotonic()
            return node.kill_child(fault.pid)

        until(kill_one, "two workers")

    def _kill_scheduler(self, node, fault):
        def kill_it():
            pid = node.status().scheduler.pid
            fault.at = time.monotonic()
            return pid and node.kill_child(pid)

        until(kill_it, "a scheduler")

    def _kill_silent_scheduler(self, node, fault):
        """It renews no lease until the supervisor replaces it, so the node freezes attempts that others then take."""
        pid = until(lambda: node.status().scheduler.pid, "a scheduler")
        fault.at = time.monotonic()
        if node.kill_child(pid, signal.SIGSTOP):
            until(
                lambda: all(child.pid != pid for child in node.children()), "a silent scheduler to be killed"
            )

    def _kill_trial(self, node, fault):
        if pid := node.trial():
            node.kill_child(pid)

    def _kill_supervisor(self, node, fault):
        node.kill_supervisor()
        node.start()
        if self._random.random() < 0.15:  # again, while it recovers
            time.sleep(self._random.uniform(0, 0.8))
            self._kill_supervisor_again(node)

    def _kill_supervisor_again(self, node):
        fault = Fault("supervisor", time.monotonic(), 0.0, node.incarnation)
        self.injected.append(fault)
        node.kill_supervisor()
        node.start()
        fault.over = time.monotonic()

    def _kill_node(self, node, fault):
        node.kill_tree()
        node.start()

    def _kill_node_for_long(self, node, fault):
        """Long enough for the others to take its runs over."""
        node.kill_tree()
        time.sleep(2 * self.lease_s)
        node.start()

    def _kill_database(self, node, fault):
        self._stop_database(self._random.choice([0, 0, 1.5 * self.lease_s]))

    def _kill_long_outage(self, node, fault):
        self._stop_database(self._outage_s)

    def _stop_database(self, down_s):
        self._database.stop(self._random.choice(["immediate", "fast"]))
        time.sleep(down_s)
        self._database.start()
        for each in self._nodes:
            each.client.cancel(unique="nothing")  # a change, so it is answered only once the node can commit
