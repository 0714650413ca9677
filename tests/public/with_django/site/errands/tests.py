"""The back end for `django.tasks`, under the test kit."""

import sys
from datetime import UTC, datetime, timedelta

from django.core import checks
from django.db import transaction
from django.tasks import TaskResultStatus as Status
from django.tasks import default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import TestCase
from notes.models import Note

import rota
from errands import tasks
from rota.django import Backend, app

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def undiscovered():
    pass


def finished(result):
    result.refresh()
    return result


class Tasks(TestCase):
    def setUp(self):
        config = {"jobs": {"errands.tasks.flaky": {"retries": 2}}}
        self.node = self.enterContext(rota.testing.Node(app, now=NOW, config=config))
        self.heard = []
        for name in ("enqueued", "started", "finished"):
            self.listen(name, self.recorder(name))

    def recorder(self, name):
        def record(sender, task_result, **_):
            assert sender is Backend
            Note.objects.count()
            self.heard.append((name, task_result.status, sys.exc_info()[0]))

        return record

    def listen(self, name, receiver):
        signal = getattr(signals, f"task_{name}")
        signal.connect(receiver, weak=False)
        self.addCleanup(signal.disconnect, receiver)

    def test_a_result_from_start_to_end(self):
        result = tasks.add.enqueue(2, b=3)
        assert (result.status, result.attempts, result.backend) == (Status.READY, 0, "default")
        found = tasks.add.get_result(result.id)
        assert (found.return_value, found.args, found.kwargs, found.errors) == (5, [2], {"b": 3}, [])
        assert found.enqueued_at == found.started_at == found.last_attempted_at == found.finished_at == NOW
        assert found.worker_ids == [self.node.client.run(int(result.id)).info().worker]
        assert found.task == tasks.add
        assert self.heard == [
            ("enqueued", Status.READY, None),
            ("started", Status.RUNNING, None),
            ("finished", Status.SUCCESSFUL, None),
        ]

    def test_values_are_normalised_whatever_the_annotations(self):
        assert finished(tasks.identity.enqueue((b"a", {1: (2,)}))).return_value == ["list", ["a", {1: [2]}]]
        self.assertRaises(TypeError, tasks.identity.enqueue, NOW)
        self.assertRaisesMessage(rota.Refused, "'c'", tasks.add.enqueue, 1, c=2)
        assert finished(tasks.unsupported_result.enqueue()).errors[0].exception_class is TypeError
        assert finished(tasks.decorated.enqueue(text="kept")).return_value == "kept"

    def test_a_failure_is_signalled_while_it_is_handled(self):
        for failing in (tasks.fail, tasks.fail_async):
            result = finished(failing.enqueue())
            (error,) = result.errors
            assert (result.status, error.exception_class) == (Status.FAILED, tasks.Declined)
            assert "raise Declined" in error.traceback
            assert self.heard.pop() == ("finished", Status.FAILED, tasks.Declined)

    def test_each_attempt_is_reported(self):
        result = finished(tasks.flaky.enqueue(2))
        assert (result.status, result.attempts, len(result.errors)) == (Status.READY, 1, 1)
        assert self.heard[-1] == ("finished", Status.READY, KeyError)
        self.node.advance("1m")
        assert finished(result).return_value == [3, result.id, "RUNNING", 2]
        assert [error.exception_class for error in result.errors] == [KeyError] * 2
        assert len(list(filter(None, result.worker_ids))) == 3
        assert NOW == result.started_at < result.last_attempted_at

    def test_retry_is_no_error_and_a_cancel_is_a_failure(self):
        result = finished(tasks.later.enqueue())
        assert (result.status, result.attempts, result.errors) == (Status.READY, 1, [])
        self.node.client.cancel(int(result.id))
        assert finished(result).status == Status.FAILED
        assert [error.exception_class for error in result.errors] == [rota.RunCancelled]

    def test_a_receiver_that_fails_does_not_fail_the_task(self):
        self.listen("finished", lambda **_: 1 / 0)
        assert finished(tasks.add.enqueue(1)).return_value == 2

    def test_run_after(self):
        deferred = tasks.add.using(run_after=NOW + timedelta(days=1))
        result = deferred.enqueue(1)
        self.node.advance("23h")
        assert finished(result).status == Status.READY
        self.node.advance("1h")
        assert (finished(result).started_at, tasks.add.get_result(result.id).task) == (
            deferred.run_after,
            deferred,
        )

    def test_times_are_naive_without_time_zones(self):
        in_tokyo = datetime.fromisoformat("2030-01-01T10:00")
        with self.settings(USE_TZ=False):
            result = tasks.add.using(run_after=in_tokyo).enqueue(1)
            self.node.advance("1h")
            assert finished(result).finished_at == in_tokyo

    def test_priority(self):
        order, due = [], NOW + timedelta(seconds=1)
        self.listen("started", lambda task_result, **_: order.append(task_result.task.priority))
        for priority in (-100, 0, 100):
            tasks.add.using(priority=priority, run_after=due).enqueue(1)
        tasks.identity.using(run_after=due + timedelta(seconds=1)).enqueue(1)
        self.node.advance("2s")
        assert order == [100, 0, -100, 5]

    def test_using_another_queue_or_back_end(self):
        for changed, args in (
            (tasks.add.using(queue_name="bulk"), [1]),
            (tasks.visitor.using(backend="default"), []),
        ):
            for _ in range(2):
                found = changed.get_result(changed.enqueue(*args).id)
                assert (found.status, found.task) == (Status.SUCCESSFUL, changed)

    async def test_from_async_code(self):
        result = await tasks.read.aenqueue((await Note.objects.acreate(text="async")).id)
        assert (await tasks.read.aget_result(result.id)).return_value == "async"

    def test_enqueue_does_not_wait_for_a_commit(self):
        with transaction.atomic():
            result = tasks.add.enqueue(1)
            transaction.set_rollback(True)
        assert finished(result).return_value == 2

    def test_ids_that_are_no_tasks(self):
        of_a_job = self.node.client.submit("echo").id
        for result_id in (str(of_a_job), "999", "abc", "", "-1", "9" * 30, "²"):
            self.assertRaises(TaskResultDoesNotExist, default_task_backend.get_result, result_id)
        self.assertRaises(TaskResultMismatch, tasks.fail.get_result, tasks.add.enqueue(1).id)

    def test_a_task_is_a_job_and_no_other_path_is(self):
        run = self.node.client.submit("errands.tasks.add", [1], headers={"django-backend": "os.system"})
        assert tasks.add.get_result(str(run.id)).return_value == 2
        self.assertRaises(rota.NotFound, self.node.client.submit, "os.getpid")
        self.assertRaisesMessage(rota.NotFound, "ROTA['imports']", task(undiscovered).enqueue)

    def test_invalid_tasks_and_settings(self):
        self.assertRaises(InvalidTask, task, lambda: None)
        for change in ({"queue_name": "none"}, {"priority": 101}, {"run_after": NOW.replace(tzinfo=None)}):
            self.assertRaises(InvalidTask, tasks.add.using, **change)
        with self.modify_settings(INSTALLED_APPS={"remove": "rota.django"}):
            assert "rota.E001" in [message.id for message in checks.run_checks()]
