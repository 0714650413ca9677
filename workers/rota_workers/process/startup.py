"""A worker's start: receiving what to load, loading it, and telling the supervisor how that went."""

from __future__ import annotations

import faulthandler
import io
import logging
import os
import resource
import socket
import sys
import traceback
from typing import Any

import msgspec

from rota_protocol import version
from rota_protocol.client import ambient
from rota_protocol.client.locating import by_socket
from rota_protocol.errors import Refused
from rota_protocol.messages.launch import Launch, Loaded, LoadFailed, Quit
from rota_protocol.system import processes
from rota_protocol.system.framed_socket import FramedSocket
from rota_protocol.system.home import Home
from rota_protocol.values import failures
from rota_workers.api.app import App
from rota_workers.cleanup.baseline import Baseline
from rota_workers.process.loading import enter_project, load_app
from rota_workers.process.worker import Worker
from rota_workers.run import greenlets
from rota_workers.run.programs import Programs
from rota_workers.run.runner import Runner


def main() -> int:
    os.environ.pop("ROTA_TOKEN", None)  # the web gateway's secret must not reach a job's output
    own_pid, supervisor_pid = os.getpid(), os.getppid()
    processes.adopt_orphans()
    link: FramedSocket[Any] = FramedSocket(socket.socket(fileno=int(sys.argv.pop())), Launch | Quit)
    launch = next(iter(link.wait()), None)
    if not isinstance(launch, Launch):
        return 1
    if conflict := version.conflict_with(launch.version):
        link.send(LoadFailed(conflict))
        link.flush(block=True)
        return 2
    if launch.open_files is not None:
        _limit_open_files(launch.open_files)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    worker = Worker(launch, link, supervisor_pid)
    faulthandler.enable(2)
    with ambient.use_transport(by_socket(Home(launch.home).socket)):
        try:
            try:
                app, runner, catalog = _load(launch)
            finally:
                if os.getpid() != own_pid:  # the app forked, and the child has come back out of the import
                    os._exit(0)
        except BaseException as error:
            worker.flush_output()  # the supervisor kills a worker that reports a failure
            link.send(LoadFailed(failures.storable(_import_error(error))))
            link.flush(block=True)
            return 2
        # Does nothing if the app has set up logging itself.
        logging.basicConfig(
            level=launch.log_level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s"
        )
        worker.prepare(runner, app.tracers)
        link.send(Loaded(catalog, version.OURS))
        link.flush(block=True)
        worker.serve()
        # The SDKs' own handlers at exit are not enough: a thread that a job left running keeps them from being called.
        worker.flush_tracers()
    return 0


def _limit_open_files(soft: int) -> None:
    """Descriptors that are open already, such as the link's, stay usable above the limit."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (soft if hard == resource.RLIM_INFINITY else min(soft, hard), hard)
    )


def _load(launch: Launch) -> tuple[App, Runner, msgspec.Raw]:
    enter_project(launch.folder)
    with ambient.loading():
        app = load_app(launch.app)
        baseline = Baseline()
        runner = Runner(app, Programs(launch.folder, baseline, bin_folder=Home(launch.home).bin), baseline)
        runner.start()
    if launch.threads > 1 and greenlets.has_patched_python():
        raise Refused(
            "an app that gevent has patched cannot run in a pool with `threads`; remove one of them"
        )
    return app, runner, msgspec.Raw(msgspec.msgpack.encode(app.catalog()))


def _import_error(error: BaseException) -> str:
    """The traceback, with only the user's frames."""
    report = traceback.TracebackException.from_exception(error)
    ours = ("rota_workers", "rota_protocol", "importlib")
    report.stack[:] = [frame for frame in report.stack if not any(name in frame.filename for name in ours)]
    if isinstance(error, Refused) and not report.stack:
        return str(error)
    return "".join(report.format()).rstrip()
