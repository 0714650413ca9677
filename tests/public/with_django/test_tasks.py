"""The back end for `django.tasks`."""

import json

from support.nodes import TIMEOUT_S

CONFIG = """
[jobs."errands.tasks.hang_then_die"]
timeout = "1s"
retries = 1
backoff = "1ms"
"""
SCRIPT = """
import json
from errands import tasks
from rota.django import client

def report(result):
    client().run(int(result.id)).wait()
    result.refresh()
    return [result.status, result.worker_ids, [error.exception_class.__name__ for error in result.errors]]

results = [tasks.identity.enqueue(1), tasks.add.using(queue_name="bulk").enqueue(1), tasks.hang_then_die.enqueue()]
print(json.dumps(list(map(report, results))))
"""


def test_under_the_test_kit(bare_site):
    assert "Ran 15 tests" in bare_site.manage("test", "errands.tests")


def test_on_a_real_node_each_queue_is_a_pool_and_each_attempt_has_its_worker(bare_site):
    (bare_site.folder / "rota.toml").write_text(CONFIG)
    client = bare_site.start()
    mail, bulk, unlucky = json.loads(bare_site.manage("shell", "--verbosity=0", "-c", SCRIPT))
    pools = {worker.id: worker.pool for worker in client.status().workers}
    assert [(status, pools[worker]) for status, (worker,), _ in (mail, bulk)] == [
        ("SUCCESSFUL", "mail"),
        ("SUCCESSFUL", "bulk"),
    ]
    status, (_, died, last), errors = unlucky
    assert (status, errors) == ("SUCCESSFUL", ["TimeoutError", "RunFailed"])
    assert (bool(died), died in pools, last in pools) == (True, False, True)
    assert bare_site.json("submit", "errands.tasks.add", "a=4", "--wait")["result"] == 5

    with (bare_site.folder / "conf/settings.py").open("a") as file:
        file.write("TASKS['default']['QUEUES'].append('new')")
    with (bare_site.folder / "errands/tasks.py").open("a") as file:
        file.write("@task(queue_name='new')\ndef novel(): return 6")
    bare_site.rota("reload")
    assert client.submit("errands.tasks.novel").result(TIMEOUT_S) == 6

    # The job that was added for the other queue must not keep its task from being deleted.
    (bare_site.folder / "errands/tasks.py").write_text("")
    (bare_site.folder / "rota.toml").write_text("")
    bare_site.rota("reload")
    assert client.submit("echo", [1]).result(TIMEOUT_S) == 1


def test_create_pools_can_leave_the_queues_to_other_nodes(bare_site):
    assert bare_site.json("check")["ok"]
    with (bare_site.folder / "conf/settings.py").open("a") as file:
        file.write("TASKS['default']['OPTIONS'] = {'create_pools': False}")
    assert "there is no pool 'mail'" in bare_site.rota("check", code=2).stderr
