"""A client that keeps one node busy, and writes down what it submitted."""

import itertools
import threading
import time

from chaos.records import Submit

import rota
from rota_protocol.values import times

_USERS = 5
_MOST_WAITING = 40
# By shop, the longest that a run takes. The first is held back by its concurrency, and the others by their rate.
_SHOPS_S = (0.6, 0.02, 0.0)
_RUNS_PER_SHOP = 8
_tags = itertools.count(1)


class Load(threading.Thread):
    def __init__(self, client, random):
        super().__init__(daemon=True)
        self._client = client
        self._random = random
        self._last_of_shop = {}
        self.submits = []
        self.stopping = threading.Event()

    def run(self):
        random = self._random
        while not self.stopping.wait(0.04):
            self.submit(random.choice(["quick", "quick", "quick_in_thread"]), [{}] * random.randint(1, 40))
            self.submit("quick", [{}], due_wall=time.time() + random.uniform(0.1, 2))
            if self._has_room():
                job = random.choice(["keyed", "keyed_in_thread", "with_child"])
                self.submit(job, [{"user": random.randrange(_USERS), "seconds": random.uniform(0, 0.15)}])
                if random.random() < 0.3:
                    self.submit("workflow", [{"seconds": random.uniform(0, 0.05)}])
            self._keep_at_its_limit(random.randrange(len(_SHOPS_S)))

    def _keep_at_its_limit(self, shop):
        try:
            if shop in self._last_of_shop and self._last_of_shop[shop].info().state == "blocked":
                return
        except rota.Unavailable:
            return
        except rota.NotFound:  # a filling disk has had it pruned
            pass
        job = self._random.choice(["limited_in_thread", "limited_with_child"])
        calls = [
            {"shop": shop, "seconds": self._random.random() * _SHOPS_S[shop]} for _ in range(_RUNS_PER_SHOP)
        ]
        if runs := self._store(job, calls)[1]:
            self._last_of_shop[shop] = runs[-1]

    def _has_room(self):
        """Without a bound, a slow machine would only grow the backlog."""
        try:
            return self._client.status().runs.get("blocked", _MOST_WAITING) < _MOST_WAITING
        except rota.Unavailable:
            return False

    def submit(self, job, calls, due_wall=None):
        """Returns the tags, or none if it was refused."""
        return self._store(job, calls, due_wall)[0]

    def _store(self, job, calls, due_wall=None):
        calls = [{"tag": next(_tags)} | call for call in calls]
        tags = [call["tag"] for call in calls]
        at = due_wall and times.moment(due_wall)
        sent = time.monotonic()
        try:
            runs = self._client.submit_many(job, calls, at=at)
        except rota.Error as error:
            self.submits += [Submit(tag, sent, None, None, time.monotonic(), str(error)) for tag in tags]
            return [], []
        acknowledged = time.monotonic()
        self.submits += [Submit(tag, sent, acknowledged, at and at.timestamp()) for tag in tags]
        return tags, runs
