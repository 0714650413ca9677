"""A worker process. Its one argument is the descriptor of its link to the supervisor."""

from __future__ import annotations

import faulthandler
import io
import logging
import os
import socket
import sys
import traceback
from typing import Any

import msgspec

from rota_protocol import failures, processes, version
from rota_protocol.client import ambient
from rota_protocol.client.transport import find_transport
from rota_protocol.errors import Refused
from rota_protocol.link import Launch, Link, Loaded, LoadFailed, Quit
from rota_workers.loading import enter_project, load_app
from rota_workers.programs import Programs
from rota_workers.runner import Runner
from rota_workers.worker import Worker


def main() -> int:
    os.environ.pop("ROTA_TOKEN", None)  # the web gateway's secret must not reach a job's output
    processes.adopt_orphans()
    link: Link[Any] = Link(socket.socket(fileno=int(sys.argv.pop())), Launch | Quit)
    launch = next(iter(link.wait()), None)
    if not isinstance(launch, Launch):
        return 1
    if conflict := version.conflict_with(launch.version):
        link.send(LoadFailed(conflict))
        link.flush(block=True)
        return 2
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    worker = Worker(launch, link)
    faulthandler.enable(2)
    with ambient.enclosed_by(find_transport(launch.home)):
        try:
            enter_project(launch.folder)
            with ambient.loading():
                app = load_app(launch.app)
                runner = Runner(app, Programs(launch.folder))
                runner.start()
        except BaseException as error:
            link.send(LoadFailed(failures.storable(_import_error(error))))
            link.flush(block=True)
            return 2
        # Does nothing if the app has set up logging itself.
        logging.basicConfig(
            level=launch.log_level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s"
        )
        worker.flush_output()
        link.send(Loaded(msgspec.Raw(msgspec.msgpack.encode(app.catalogue())), version.OURS))
        link.flush(block=True)
        worker.serve(runner)
    return 0


def _import_error(error: BaseException) -> str:
    """The traceback, with only the user's frames."""
    report = traceback.TracebackException.from_exception(error)
    ours = ("rota_workers", "rota_protocol", "importlib")
    report.stack[:] = [frame for frame in report.stack if not any(name in frame.filename for name in ours)]
    if isinstance(error, Refused) and not report.stack:
        return str(error)
    return "".join(report.format()).rstrip()


if __name__ == "__main__":
    sys.exit(main())
