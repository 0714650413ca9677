"""Choosing and dealing blows. Each waits until the node answers again."""

import time

from chaos.judge import Blow
from chaos.victims import reap_orphans, until

ONE_NODE = {"worker": 78, "scheduler": 16, "supervisor": 6, "reload": 2, "restart": 1}
CLUSTER = ONE_NODE | {"node": 8, "node for long": 2, "database": 3}
NOT_KILLS = ("reload", "restart")
# The supervisor takes children that keep dying younger than this for a crash loop, and pauses ever longer.
_YOUNG_S = 2.5


class Blows:
    def __init__(self, nodes, database, lease_s, random):
        self._nodes, self._database, self._lease_s, self._random = nodes, database, lease_s, random
        self.dealt = []
        self._have_worked = set()

    @property
    def kills(self):
        return sum(blow.kind not in NOT_KILLS for blow in self.dealt)

    def kinds(self):
        """One of each kind first, so that a short run meets them all."""
        weights = CLUSTER if self._database else ONE_NODE
        yield from self._random.sample(list(weights), len(weights))
        while True:
            yield self._random.choices(list(weights), list(weights.values()))[0]

    def deal(self, kind):
        node = self._random.choice(self._nodes)
        if kind == "scheduler" and self._would_be_a_crash_loop(node):
            kind = "worker"
        blow = Blow(kind, time.monotonic(), 0.0, None if kind == "database" else node.life)
        self.dealt.append(blow)
        if kind in NOT_KILLS:
            node.command(kind)
        else:
            getattr(self, f"_kill_{kind.replace(' ', '_')}")(node, blow)
        for hit in self._nodes if kind == "database" else [node]:
            hit.status()
        blow.over = time.monotonic()
        # A lease is renewed only now and then, so part of it is gone before the blow.
        is_long = blow.over - blow.at > self._lease_s / 2
        blow.outlasted_lease = bool(self._database) and kind not in ("worker", *NOT_KILLS) and is_long
        reap_orphans(self._nodes)
        time.sleep(self._random.uniform(0, 0.1))

    def _would_be_a_crash_loop(self, node):
        """Two kills of its scheduler may come in quick succession, but not three."""
        times = [blow.at for blow in self.dealt if (blow.kind, blow.life) == ("scheduler", node.life)][-2:]
        return len(times) == 2 and max(times[1] - times[0], time.monotonic() - times[1]) < _YOUNG_S

    def _kill_worker(self, node, blow):
        def kill_one():
            workers = node.status().workers
            busy = [worker.pid for worker in workers if worker.runs]
            self._have_worked.update(busy)
            # Workers that keep dying before their first run would count as a crash loop.
            victims = busy * 3 + [worker.pid for worker in workers if worker.pid in self._have_worked]
            # With none left to take its run, the next blows would only measure how fast Python starts.
            if len(workers) < 2 or not victims:
                return False
            blow.pid = self._random.choice(victims)
            blow.at = time.monotonic()
            return node.kill_child(blow.pid)

        until(kill_one, "two workers")

    def _kill_scheduler(self, node, blow):
        def kill_it():
            pid = node.status().scheduler.pid
            blow.at = time.monotonic()
            return pid and node.kill_child(pid)

        until(kill_it, "a scheduler")

    def _kill_supervisor(self, node, blow):
        node.kill_supervisor()
        node.start()
        if self._random.random() < 0.15:  # again, while it recovers
            time.sleep(self._random.uniform(0, 0.8))
            self._kill_supervisor_again(node)

    def _kill_supervisor_again(self, node):
        blow = Blow("supervisor", time.monotonic(), 0.0, node.life)
        self.dealt.append(blow)
        node.kill_supervisor()
        node.start()
        blow.over = time.monotonic()

    def _kill_node(self, node, blow):
        node.kill_tree()
        node.start()

    def _kill_node_for_long(self, node, blow):
        """Long enough for the others to take its runs over."""
        node.kill_tree()
        time.sleep(2 * self._lease_s)
        node.start()

    def _kill_database(self, node, blow):
        self._database.stop(self._random.choice(["immediate", "fast"]))
        time.sleep(self._random.choice([0, 0, 1.5 * self._lease_s]))
        self._database.start()
        for each in self._nodes:
            each.client.cancel(unique="nothing")  # a change, so it is answered only once the node can commit
