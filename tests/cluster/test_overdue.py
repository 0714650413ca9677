"""`overdue` and `@reboot` among several nodes."""

from support.nodes import until

SHARED = """
@app.job
def alert(run):
    mark(f"told {run['job']}")

@app.job(cron="@reboot")
def booted():
    mark("booted")

@app.job(overdue="0.2s", on_failure="alert")
def never(): ...
"""


def test_a_lapse_is_told_once_and_also_for_a_node_that_is_down(nodes):
    a = nodes.make("a", SHARED, "[jobs.beat]\ncommand = 'true'\noverdue = '2s'\non_failure = 'alert'")
    a.launch()
    (b,) = nodes.serve("b", SHARED)
    b.await_mark("booted", 2)
    a.stop()
    until(lambda: any("'beat' is overdue" in problem for problem in b.client.status().problems))
    b.await_mark("told beat")
    assert sorted(b.marks) == ["booted", "booted", "told beat", "told never"]
