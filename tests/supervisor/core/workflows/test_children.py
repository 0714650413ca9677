"""Children, and what a cancel, a retry and pruning do to a tree, in the test kit on each store."""

import asyncio
from decimal import Decimal
from pathlib import Path

import pytest

import rota
from rota_supervisor.core.workflows import cascades, reads, steps


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    """So that a few children take many pages and turns."""
    monkeypatch.setattr(cascades, "RUNS_PER_TURN", 4)
    monkeypatch.setattr(reads, "_ROWS_PER_PAGE", 4)
    monkeypatch.setattr(steps, "_COPIED_CHILDREN", 3)


@pytest.fixture
def broken():
    return set()


@pytest.fixture
def fetch(app, calls, broken):
    @app.job
    def fetch(number: int, size: int = 0) -> tuple[int, Path]:
        if calls(number) in broken:
            raise ConnectionError(f"page {number}")
        return number, Path("x" * size)

    return fetch


@pytest.mark.parametrize(("how_many", "size"), [(0, 0), (1, 0), (2, 5000), (11, 0), (11, 5000)])
def test_a_fan_out_wakes_its_parent_once_with_typed_results_in_order(
    app, start, fetch, calls, how_many, size
):
    passes = []

    @app.job
    def flow():
        passes.append(None)
        pages = rota.gather("pages", fetch, [[number, size] for number in range(how_many)])
        return pages == [(number, Path("x" * size)) for number in range(how_many)]

    node = start()
    run = flow.submit()
    assert (run.result(), calls, len(passes)) == (True, list(range(how_many)), 2 if how_many else 1)
    children = run.children()
    assert [(child.parent, child.args[0]) for child in children] == [(run.id, number) for number in calls]
    assert node.client.runs(parent=run.id) == children[::-1]


def test_a_child_may_be_a_program_or_have_options(app, start):
    double = app.job(name="double")(lambda value: 2 * value)

    @app.job
    def flow():
        return [
            rota.call("late", double.options(delay="1h", key="k"), Decimal(2)),
            rota.call("program", "true"),
        ]

    node = start(config={"jobs": {"true": {"command": ["true"]}}})
    run = flow.submit()
    assert "step 'late' waits for its child; run" in run.why()
    assert "is not due until" in run.why()
    assert (run.result(), node.client.runs(job="double")[0].key) == ([Decimal(4), 0], "k")


def test_a_retry_runs_only_the_children_that_failed(app, start, fetch, calls, broken):
    @app.job
    def middle():
        return len(rota.gather("pages", fetch, [[number] for number in range(10)]))

    @app.job
    def flow():
        rota.step("begin", calls, "begin")
        return rota.call("middle", middle)

    broken.update((2, 5, 9))
    run = start().client.submit(flow)
    assert "3 of the 10 children of 'pages' did not succeed" in run.wait().error
    broken.clear()
    calls.clear()
    assert (run.retry().result(), calls) == (10, [2, 5, 9])


def test_a_failure_that_the_run_went_on_from_stands(app, start, fetch, calls, broken):
    @app.job
    def flow():
        pages = rota.gather("pages", fetch, [[0], [1], [2]], return_errors=True)
        rota.step("note", calls, "noted")
        if "later" in broken:
            raise ValueError
        return [page.info.args if isinstance(page, rota.RunFailed) else page[0] for page in pages]

    broken.update((1, "later"))
    node = start()
    run = flow.submit()
    run.wait()
    broken.clear()
    node.client.run(run.children()[1].id).retry().result()
    assert (run.retry().result(), calls) == ([0, [1], 2], [0, 1, 2, "noted", 1])


def test_a_retry_does_not_go_on_with_work_that_the_run_has_undone(app, start, fetch, calls, broken):
    @app.job
    async def flow():
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(rota.call_async("fails", fetch, 1))
                group.create_task(rota.call_async("slow", fetch.options(delay="1h"), 2))
        finally:
            await rota.step_async("undo", calls, "undo")

    broken.add(1)
    node = start()
    run = flow.submit()
    run.wait()
    broken.clear()
    node.advance("2h")
    assert (run.retry().wait().state, calls) == ("failed", [1, "undo"])


def test_a_child_that_expires_or_is_cancelled_fails_its_step(app, start, fetch):
    @app.job
    def flow():
        errors = rota.gather("pages", fetch.options(expires=10), [[0], [1]], return_errors=True)
        return [(error.info.state, "Expired" in str(error)) for error in errors]

    node = start()
    node.client.pause(job="fetch")
    run = flow.submit()
    assert "has been paused" in run.why()
    node.client.cancel(run.children()[0].id)
    assert run.result() == [["cancelled", False], ["cancelled", True]]


def test_a_child_that_needs_the_key_of_an_ordered_ancestor_is_refused(app, start, fetch):
    middle = app.job(name="middle")(lambda: rota.call("leaf", fetch.options(key="one"), 0)[0])
    ordered = app.job(name="ordered", key="one", ordered=True)(lambda: rota.call("middle", middle))
    plain = app.job(name="plain", key="one")(lambda: rota.call("middle", middle))
    start()
    assert "needs the key 'one'" in ordered.submit().wait().error
    assert plain.submit().result() == 0


def test_a_cancel_reaches_all_descendants_and_a_retry_brings_them_back(app, start):
    @app.job
    def tree(depth):
        if not depth:
            rota.sleep("nap", "1d")
            return 1
        return sum(rota.gather("below", tree, [[depth - 1]] * 3))

    node = start()
    run = tree.submit(2)
    node.advance(1)
    run.cancel()
    assert [one.state for one in node.client.runs()] == ["cancelled"] * 13
    assert (run.retry().result(), len(node.client.runs())) == (9, 13)


def test_a_tree_is_pruned_only_after_its_root_has_ended(app, start, fetch):
    @app.job
    def flow():
        pages = rota.gather("pages", fetch, [[number] for number in range(9)])
        rota.sleep("nap", 60)
        return len(pages)

    node = start(config={"keep": "1s"})
    run = flow.submit()
    run.send("unread")
    for _ in range(5):
        node.advance(2)
        assert len(node.client.runs()) == 10
    assert run.result() == 9
    for _ in range(4):
        node.advance(2)
    workflows = node._store.workflows
    assert (node.client.runs(), sum(node.client.status().runs.values())) == ([], 0)
    node._store.begin()
    left = workflows.steps(run.id, 0, 9, 9), workflows.unread(run.id), workflows.cascades(9).get()
    node._store.rollback()
    assert left == ([], (0, 0), [])
