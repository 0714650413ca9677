"""A full pool is lent workers only for the runs that its jobs wait for."""

from rota_protocol.messages import requests
from rota_protocol.values import codec
from rota_supervisor.core.dispatch.extra_workers import DEEPEST_WAIT
from support.simulated_node import ONE_WORKER, TWO_WORKERS


class Parents:
    """A job that waits submits what `children` gives for its tag, and goes on when all of those have ended."""

    def __init__(self, node, children):
        self._node, self._children = node, children
        self.most_workers, self.refusals = 0, []
        node.await_another = self._wait

    def _ask(self, request, then):
        request.v = requests.VERSION
        self._node.ask(then, requests.encode(request))

    def _wait(self, mark, go_on):
        self.most_workers = max(self.most_workers, len(self._node.workers))
        job, calls, options = self._children(mark.tag)
        left = []

        def submitted(reply):
            left.extend(codec.decode(bytes(reply.value))["ids"])
            for run_id in left:
                self._ask(requests.WaitRun(id=run_id, hold=10**6, caller=mark.token), ended)

        def ended(reply):
            self.refusals += [reply.error.message] if reply.error else []
            left.pop()
            if not left:
                go_on()

        payloads = [requests.Raw(codec.encode_call([], call)) for call in calls]
        self._ask(requests.Submit(job=job, calls=payloads, **options), submitted)


def parent(tag):
    return {"tag": tag, "does": ["wait"]}


def states(node):
    return {state: runs for state, runs in node.stored_counts().items() if runs}


def test_eighty_parents_take_twice_the_pools_max(simulated):
    node = simulated({"pools": {"default": {"min": 4, "max": 4}}}, job={}, child={})
    parents = Parents(node, lambda _: ("child", [{"takes": 0.5}], {}))
    node.client.submit_many("job", [parent(n) for n in range(80)])
    node.advance(60)
    assert (states(node), parents.most_workers) == ({"succeeded": 160}, 8)


def test_a_lent_worker_takes_no_other_run(simulated):
    node = simulated(ONE_WORKER)
    Parents(node, lambda _: ("job", [{"tag": "child"}], {"delay": 5}))
    node.submit(tag="parent", does=["wait"])
    node.submit(tag="other")
    node.advance(10)
    assert node.order == ["parent", "child", "other"]


def test_a_run_that_holds_the_awaited_runs_key_is_lent_a_worker_too(simulated):
    node = simulated(ONE_WORKER)
    Parents(node, lambda _: ("job", [{"tag": "child"}], {"key": "k", "delay": 1}))
    node.submit(tag="parent", does=["wait"], priority=1, delay=1)
    for tag, key in (("other", None), ("first", "k"), ("second", "k")):
        node.submit(tag=tag, key=key, delay=1.001)
    node.advance(10)
    assert node.order == ["parent", "first", "second", "child", "other"]


def test_a_wide_and_deep_tree_ends_within_the_ceiling(simulated):
    node = simulated(TWO_WORKERS)
    parents = Parents(node, lambda depth: ("job", [parent(depth - 1) if depth else {}] * 3, {"delay": 0.1}))
    node.client.submit_many("job", [parent(3)] * 3)
    node.advance(300)
    assert (states(node), parents.refusals) == ({"succeeded": 3 + 9 + 27 + 81 + 243}, [])
    assert parents.most_workers <= 2 * 2 + 4


def test_a_wait_past_the_ceiling_is_refused(simulated):
    node = simulated(ONE_WORKER)
    parents = Parents(node, lambda depth: ("job", [parent(depth - 1) if depth else {}], {}))
    node.submit(tag=25, does=["wait"])
    node.advance(60)
    assert (states(node), parents.most_workers) == ({"succeeded": 27}, 2 + DEEPEST_WAIT)
    assert "which is its limit" in parents.refusals[0]


def test_parents_that_share_workers_do_not_fill_the_lent_ones(simulated):
    node = simulated({"pools": {"default": {"min": 1, "max": 1, "slots": 4}}}, job={"is_async": True})
    parents = Parents(node, lambda _: ("job", [{"takes": 1}], {}))
    node.client.submit_many("job", [parent(n) for n in range(40)])
    node.advance(15)
    assert (states(node), parents.most_workers) == ({"succeeded": 80}, 2)
