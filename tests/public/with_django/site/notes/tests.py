"""Run by `manage.py test` and by pytest-django."""

import io

from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase

import rota
from notes.jobs import echo, read, read_async, read_in_thread
from notes.models import Note
from rota.django import app, async_client, client

READERS = (read, read_async, read_in_thread)
MADE_ON_IMPORT = client()


class WithNode:
    def setUp(self):
        self.node = self.enterContext(rota.testing.Node(app))


class InTheTestsTransaction(WithNode, TestCase):
    def test_jobs_see_the_tests_rows_and_leave_its_connection_open(self):
        note, opened = Note.objects.create(text="uncommitted"), connection.connection
        assert [job.submit(note.id).result() for job in READERS] == ["uncommitted"] * 3
        assert (Note.objects.count(), connection.connection) == (1, opened)
        assert not connection.allow_thread_sharing

    async def test_so_they_do_in_an_async_test(self):
        note = await Note.objects.acreate(text="uncommitted")
        for job in READERS:
            run = await job.submit_async(note.id)
            assert await async_client().run(run.id).result() == "uncommitted"

    def test_submit_on_commit_waits_and_keeps_the_arguments_as_they_were(self):
        with self.captureOnCommitCallbacks(execute=True):
            echo.options(priority=3).submit_on_commit(value := [1])
            value.append(2)
            with transaction.atomic():
                echo.submit_on_commit("rolled back")
                transaction.set_rollback(True)
            assert client().runs() == []
        assert [(run.result, run.priority) for run in client().runs()] == [([1], 3)]

    def test_submit_on_commit_refuses_a_bad_call_before_the_commit(self):
        with self.captureOnCommitCallbacks() as callbacks:
            for bad in (read.submit_on_commit, lambda: echo.submit_on_commit(Note())):
                self.assertRaises(rota.Refused, bad)
        assert callbacks == []

    def test_a_submit_over_djangos_connection(self):
        assert echo.options(connection=connection).submit(7).result() == 7

    def test_the_dashboard_shows_the_test_node(self):
        read.submit(Note.objects.create(text="on the page").id)
        self.client.force_login(User.objects.create(username="staff", is_staff=True))
        self.assertContains(self.client.get("/ops/rota/ui/runs/1"), "on the page")
        self.assertContains(self.client.get("/ops/rota/", SCRIPT_NAME="/app"), '"/app/ops/rota/ui/jobs"')

    def test_the_dashboard_follows_the_projects_settings(self):
        with self.settings(LOGIN_URL="/sso/"):
            assert self.client.get("/ops/rota/").url == "/sso/?next=/ops/rota/"
        middleware = {"remove": "django.middleware.csrf.CsrfViewMiddleware"}
        with self.modify_settings(MIDDLEWARE=middleware), self.settings(CSRF_HEADER_NAME="HTTP_X_XSRF"):
            browser = self.client_class(enforce_csrf_checks=True)
            browser.force_login(User.objects.create(username="staff", is_staff=True))
            self.assertContains(browser.get("/ops/rota/"), 'data-csrf-header="X-Xsrf"')
            for token, status in (("", 403), (browser.cookies["csrftoken"].value, 201)):
                response = browser.post(
                    "/ops/rota/api/runs", {"job": "echo"}, "application/json", headers={"X-Xsrf": token}
                )
                assert response.status_code == status

    def test_call_command(self):
        call_command("rota", "next", "--cron", "@daily", "-n", "1", stdout=(printed := io.StringIO()))
        assert "00:00" in printed.getvalue()
        with self.assertRaises(CommandError) as raised:
            call_command("rota", "next", "--cron", "never", stderr=printed)
        assert raised.exception.returncode == 2

    def test_a_wrong_setting_is_named(self):
        for setting, named in (
            ({"URL": ""}, "'url'"),
            ({"imports": "jobs"}, "list"),
            ({"url": 1}, "text"),
            ({"database": ""}, "'url'"),
        ):
            with self.settings(ROTA=setting), self.assertRaisesMessage(ImproperlyConfigured, named):
                client()


class WithoutATestNode(TestCase):
    def test_nothing_reaches_the_projects_node(self):
        def on_commit():
            with self.captureOnCommitCallbacks(execute=True):
                echo.submit_on_commit()

        over_connection = echo.options(connection=connection).submit
        for call in (echo.submit, over_connection, on_commit, MADE_ON_IMPORT.runs, rota.Client().runs):
            self.assertRaisesMessage(rota.Refused, "rota.testing.Node(app)", call)
        with self.assertRaises(CommandError):
            call_command("rota", "submit", "echo", stderr=(printed := io.StringIO()))
        assert "rota.testing.Node(app)" in printed.getvalue()
        self.assertRaises(rota.Unavailable, rota.Client("named", 0.01).runs)


class WithRealCommits(WithNode, TransactionTestCase):
    def test_jobs_follow_the_commit(self):
        with transaction.atomic():
            note = Note.objects.create(text="committed")
            for job in READERS:
                job.submit_on_commit(note.id)
            assert client().runs() == []
        read.submit_on_commit(note.id)
        assert [run.result for run in client().runs()] == ["committed"] * 4

    def test_a_submit_that_fails_after_the_commit_is_logged_and_drops_no_other(self):
        unknown = rota.App().job(lambda: None, name="unknown")
        with self.assertLogs("rota.django", "ERROR") as logged, transaction.atomic():
            unknown.submit_on_commit()
            echo.submit_on_commit(1)
        assert "unknown job 'unknown'" in logged.output[0]
        assert [run.result for run in client().runs()] == [1]
        self.assertRaises(rota.NotFound, unknown.submit_on_commit)
