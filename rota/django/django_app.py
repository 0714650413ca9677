"""The one app of a Django project, and setting Django up in each worker."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

import django
from django.apps import apps
from django.conf import ENVIRONMENT_VARIABLE, settings

from rota.django import connections, project
from rota_protocol.client import ambient, locating
from rota_protocol.client.aio import AsyncClient
from rota_protocol.client.sync import Client
from rota_protocol.client.transport import Transport
from rota_protocol.errors import Refused
from rota_protocol.system.home import CONFIG_NAME, Home
from rota_protocol.values import times
from rota_protocol.values.times import Duration
from rota_workers.api.app import App
from rota_workers.run import event_loop


class DjangoApp(App):
    def transport(self) -> Transport:
        given, folder = project.read_settings(), project.folder()
        if transport := ambient.current_transport():
            return transport
        # The home says where a node on this machine keeps its files, so any other way to a node comes first.
        if given.home and not (given.url or os.environ.get("ROTA_URL") or os.environ.get("ROTA_SOCKET")):
            return locating.by_home(Home(given.home), folder / CONFIG_NAME)
        return ambient.find_transport(None, given.url, given.token, folder=str(folder))


app = DjangoApp()
app.around_run(lambda: connections.AttemptConnections())


def client(timeout: Duration = 10) -> Client:
    """A client of the node that the project's jobs are submitted to."""
    return Client.over(app.transport(), times.seconds(timeout, "timeout"), is_default=True)


def async_client(timeout: Duration = 10) -> AsyncClient:
    return AsyncClient.over(app.transport(), times.seconds(timeout, "timeout"), is_default=True)


def _refuse_during_tests() -> None:
    """Django's runner and pytest-django both call `setup_test_environment`, which leaves only this mark."""
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    if hasattr(state, "saved_data"):
        raise Refused(
            "a Django test may not call the project's real node. Give it a test node: in setUp, "
            "`self.enterContext(rota.testing.Node(app))`, or a pytest fixture that enters `rota.testing.Node(app)`"
        )


ambient.default_node_guards.append(_refuse_during_tests)


@app.on_worker_start
def _set_up_django() -> None:
    """Django imports the jobs, whose own start hooks so come after this one."""
    transport = ambient.current_transport()
    if transport is None or not ambient.is_loading_for(transport):
        return  # under the test kit, the process and its connections are the test's
    if not (settings.configured or os.environ.get(ENVIRONMENT_VARIABLE)):
        raise Refused(f"start the node with `python manage.py rota serve`, or set {ENVIRONMENT_VARIABLE}")
    entries = os.environ.get(project.SEARCH_PATH_VARIABLE, "").split(os.pathsep)
    sys.path += [os.path.abspath(entry) for entry in entries if entry and entry not in sys.path]
    connections.check_health_by_default()
    if not apps.ready:
        django.setup()
    if not apps.is_installed("rota.django"):
        raise Refused(f"add 'rota.django' to INSTALLED_APPS in {settings.SETTINGS_MODULE}")
    connections.take_charge()
    app.on_worker_start(connections.close_all)
    for job in app.jobs.values():
        if job.delay_function:  # hooks do not surround it
            job.delay_function = functools.partial(_ask_delay, job.delay_function)


def _ask_delay(function: Callable[..., Any], previous: object) -> Any:
    with connections.AttemptConnections():
        return event_loop.finished(function(previous))
