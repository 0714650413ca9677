"""The new program's side of a trial. It reads what it would take over, loads the app, and runs a node of its own."""

from __future__ import annotations

import importlib
import os
import shutil
import socket
import traceback

from rota_protocol.errors import Error, Refused
from rota_protocol.journal import layout
from rota_protocol.system.framed_socket import FramedSocket
from rota_protocol.system.home import Home
from rota_protocol.values import failures
from rota_supervisor import store
from rota_supervisor.config.toml_file import Source
from rota_supervisor.messages import Answer
from rota_supervisor.tree import serve
from rota_supervisor.tree.children import gateways
from rota_supervisor.tree.deploy import handover
from rota_supervisor.tree.deploy.generation import check_reloadable
from rota_supervisor.tree.deploy.inspection import inspect
from rota_supervisor.tree.deploy.trial import SCRATCH_FOLDER, StartTrial


def run_trial(link_fd: int) -> None:
    link: FramedSocket[StartTrial] = FramedSocket(socket.socket(fileno=link_fd), StartTrial)
    for message in link.wait():
        try:
            _try_taking_over(handover.decode(message.handover))
            error = None
        except Error as refusal:
            error = str(refusal)
        except Exception:
            error = traceback.format_exc()
        link.send(Answer(os.getpid(), error and failures.storable(error)))
        link.flush(block=True)


def _try_taking_over(state: handover.Handover) -> None:
    home = Home(state.origin.home)
    config = state.origin.source.read_into_environment()
    check_reloadable(state.workers.generations[state.generation].config, config)
    for worker in state.workers.workers:
        try:
            with home.journal(worker.id).open("rb") as journal:
                layout.read_layout(journal.fileno())
        except FileNotFoundError:
            pass  # the worker has gone since
        except layout.UnusableJournal as error:
            raise Refused(
                f"a worker's journal cannot be taken over: {error}; stop the node and start it again"
            ) from None
    scratch = home.path / SCRATCH_FOLDER
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    inspect(config, scratch)
    store.check_version(home, config)
    for name in gateways.NAMES:
        if getattr(config, name):
            importlib.import_module(f"{gateways.module(name)}.__main__")
    os.environ.pop("ROTA_DATABASE", None)
    serve.start_and_stop(
        Home(scratch / "home"), Source(str(scratch), None, {"pools": {"default": {"min": 0}}})
    )
