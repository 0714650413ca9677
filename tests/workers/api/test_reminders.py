"""The reminder loop: on the fake clock, then on real nodes."""

import asyncio
import shutil
import sys
from datetime import timedelta

import pytest

import rota
from support.nodes import TIMEOUT_S, until
from support.paths import ROOT


class Entities:
    """A user's database. A hook raises for as long as `failing` holds its name and argument."""

    def __init__(self, *names):
        self.due = dict.fromkeys(names, 0)
        self.calls, self.errors, self.failing = [], [], set()
        self.node = None

    def note(self, hook, argument=None):
        self.calls.append((self.node.elapsed_s, hook, argument))
        if (hook, argument) in self.failing:
            raise OSError(f"{hook} is down")

    def get_next(self, retry):
        self.note("get_next")
        for name, due in self.due.items():
            if due <= self.node.elapsed_s:
                self.due[name] = self.node.elapsed_s + retry.total_seconds()
                return name

    def deserialize(self, name):
        self.note("deserialize", name)
        return name.upper()

    def remind(self, item):
        self.note("remind", item)

    def bump(self, item):
        self.note("bump", item)
        del self.due[item.lower()]

    def on_error(self, error, item):
        self.errors.append((str(error), item))
        self.note("on_error")

    def hooks(self):
        return {
            name: getattr(self, name) for name in ("get_next", "deserialize", "remind", "bump", "on_error")
        }

    def times(self, hook, argument=None):
        return [call[0] for call in self.calls if call[1:] == (hook, argument)]


def asynchronous(hook):
    async def call(*arguments):
        await asyncio.sleep(0)
        return hook(*arguments)

    return call


@pytest.mark.parametrize("style", [lambda hook: hook, asynchronous])
def test_the_loop_goes_on_at_once_and_sleeps_on_none(app, start, style):
    db = Entities("a", "b")
    app.reminders("overdue", **{name: style(hook) for name, hook in db.hooks().items()})
    db.node = node = start()
    node.advance(120)
    sent = [call[1:] for call in db.calls[:4]]
    assert sent == [("get_next", None), ("deserialize", "a"), ("remind", "A"), ("bump", "A")]
    assert (db.times("get_next"), db.due) == ([0, 0, 0, 60, 120], {})
    assert [run.result for run in node.client.runs()] == [0, 0, 2]


def test_by_default_the_item_reminds_and_a_falsy_entity_counts(app, start):
    class Item(list):
        def remind(self):
            self.append("reminded")

    items, retries, bumped = [None, Item()], [], []
    app.reminders("overdue", get_next=lambda retry: retries.append(retry) or items.pop(), bump=bumped.append)
    start().advance()
    assert (bumped, retries) == ([["reminded"]], [timedelta(seconds=15)] * 2)


@pytest.mark.parametrize("on_error_fails", [False, True])
@pytest.mark.parametrize(("hook", "item"), [("deserialize", "a"), ("remind", "A"), ("bump", "A")])
def test_a_failed_item_comes_back_after_retry_and_the_others_go_on(app, start, hook, item, on_error_fails):
    db = Entities("a", "b")
    db.failing = {(hook, item), ("on_error", None)} if on_error_fails else {(hook, item)}
    app.reminders("overdue", **db.hooks(), interval=10, retry=25)
    db.node = node = start()
    (run,) = node.client.runs()
    assert (list(db.due), db.errors) == (["a"], [(f"{hook} is down", item)])
    assert (
        run.state == "failed" and f"1 of 2 reminders failed; the last: OSError: {hook} is down" in run.error
    )
    assert ("on_error is down" in node.client.run(run.id).output()) == on_error_fails
    db.failing.clear()
    node.advance(100)
    assert (db.times(hook, item), db.due) == ([0, 30], {})


@pytest.mark.parametrize("interval", [0.01, 60])
def test_a_failing_get_next_backs_off(app, start, interval):
    db = Entities("a")
    db.failing = {("get_next", None)}
    app.reminders("overdue", **db.hooks(), interval=interval)
    db.node = node = start()
    node.advance(9)
    first, second, third, fourth, *_ = db.times("get_next")
    assert (second - first >= 1, third - second >= 2, fourth - third >= 4) == (True, True, True)
    assert db.errors[:4] == [("get_next is down", None)] * 4
    assert "get_next is down" in node.client.runs("failed")[0].error
    db.failing.clear()
    node.advance(interval + 3)
    assert db.due == {}


def test_it_is_a_job_like_any_other(app, start):
    db = Entities()
    app.reminders("overdue", **db.hooks(), concurrency=2, group="mail")
    db.node = node = start(config={"jobs": {"overdue": {"concurrency": 3, "interval": "5m"}}})
    (info,) = node.client.group("mail").jobs()
    assert (info.name, info.schedule, node.seconds(info.next_due)) == ("overdue", "every 5m", 300)
    job = node.client.job("overdue")
    job.disable()
    node.advance("1h")
    assert [run.result() for run in job.trigger()] == [0, 0, 0]
    assert db.times("get_next") == [0] * 3 + [3600] * 3


@pytest.mark.parametrize(
    "wrong",
    [{"retry": 0}, {"bump": None}, {"remind": "send"}, {"concurrency": 0}, {"tasks": [1]}, {"interval": 0}],
)
def test_wrong_options_are_refused_by_name(app, wrong):
    with pytest.raises(rota.Refused, match=next(iter(wrong))):
        app.reminders("overdue", **Entities().hooks() | wrong)


ENDLESS = """
def remind(item):
    mark(f"start {VERSION}")
    await_gate("open")
    time.sleep(0.01)

app.reminders("endless", get_next=lambda retry: 1, remind=remind, bump=lambda item: mark("bumped"),
              interval="1h", concurrency=2)
"""


def test_an_endless_backlog_yields_to_disable_reload_and_stop(project):
    client = project.serve(ENDLESS + "VERSION = 'old'")
    job = client.job("endless")
    project.await_mark("start old", 2)
    job.disable(wait=False)
    assert job.status == "terminating"
    project.open_gate("open")
    job.wait(TIMEOUT_S)
    assert (job.status, project.marks.count("bumped"), len(project.marks)) == ("inactive", 2, 4)

    job.enable()
    project.await_mark("start old", 4)
    project.write(ENDLESS + "VERSION = 'second'")
    project.rota("reload")
    project.await_mark("start second", 2)

    project.stop()
    assert 2 * project.marks.count("bumped") == len(project.marks)
    project.write(ENDLESS + "VERSION = 'the third'").start()
    project.await_mark("start the third")


def test_the_example_nags_about_overdue_tasks_only(project):
    example = ROOT / "examples" / "reminders"
    for name in ("jobs.py", "tasks.py", "rota.toml"):
        shutil.copy(example / name, project.folder)
    for words in ("add ann Done", "done 1", "add bob Later --in-minutes 60", "add cy Report"):
        assert project.spawn(sys.executable, "tasks.py", *words.split()).wait() == 0
    client = project.start()
    until(lambda: client.runs("succeeded"))
    assert client.job("overdue").trigger()[0].result(TIMEOUT_S) == 0
    assert (project.folder / "outbox.txt").read_text() == "To cy: task 3, 'Report', is overdue\n"
