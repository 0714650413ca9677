"""Workflows whose children and messages are spread over real nodes."""

from support.clusters import Nodes
from support.nodes import TIMEOUT_S, until

JOBS = """
@app.job
def leaf(number):
    time.sleep(0.002)
    return number

@app.job
def flow(name):
    mark(f"pass {name}")
    return [sum(rota.gather("leaves", leaf, [[number] for number in range(8)])), rota.receive("go")]
"""


def test_each_parent_wakes_once_wherever_its_children_end_and_its_message_comes(projects, tmp_path, cluster):
    first, second = Nodes(projects, tmp_path, cluster).serve("ab", JOBS, lease_s=30)
    runs = first.client.submit_many("flow", [[number] for number in range(20)])
    until(lambda: all("waits for the message" in run.why() for run in runs))
    for run in runs:
        second.client.run(run.id).send("go", run.id)
    assert [run.result(TIMEOUT_S) for run in runs] == [[28, run.id] for run in runs]
    assert sorted(first.marks) == sorted(f"pass {number}" for number in range(20) for _ in range(3))


def test_migrate_moves_a_suspended_run_with_its_steps_children_and_messages(project, postgres):
    code = """
    @app.job
    def flow():
        return [rota.gather("echoes", "echo", [[1], [2]]), rota.receive("late"), rota.receive("early")]
    """
    run = project.serve(code).submit("flow")
    run.send("early", 4)
    until(lambda: "waits for the message" in run.why())
    before = run.steps(), run.children()
    project.stop()
    project.env["ROTA_DATABASE"] = url = postgres.url(postgres.new_database())
    project.rota("migrate", "--to", url)
    run = project.start().run(run.id)
    assert (run.steps(), run.children()) == before
    run.send("late", 3)
    assert run.result(TIMEOUT_S) == [[1, 2], 3, 4]
