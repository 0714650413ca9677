"""The scheduler process. Its arguments are the descriptor of its link, the home, and its listening sockets."""

from __future__ import annotations

import faulthandler
import gc
import selectors
import socket
import sys

from rota_protocol import version
from rota_protocol.errors import Error, Refused
from rota_protocol.messages.model import Status
from rota_protocol.system import signals
from rota_protocol.system.framed_socket import FramedSocket
from rota_protocol.system.home import Home
from rota_protocol.values import times
from rota_supervisor import logs
from rota_supervisor.core.context import log
from rota_supervisor.core.runs.due import LEAD_S
from rota_supervisor.core.turn import Core
from rota_supervisor.messages import Fatal, Setup, ToScheduler
from rota_supervisor.scheduler.clock import Clock, SharedClock
from rota_supervisor.scheduler.heartbeat import Heartbeat
from rota_supervisor.scheduler.home_files import HomeFiles
from rota_supervisor.scheduler.loop import Loop
from rota_supervisor.scheduler.mailbox import Mailbox
from rota_supervisor.store import open_store
from rota_supervisor.tree import previous_node


def main(link_fd: str, home_path: str, home_fd: str, shared_fd: str | None = None) -> int:
    faulthandler.enable()
    signals.ignore(*signals.FOR_THE_NODE, *signals.IGNORED)
    # Made first, so that it gets a low descriptor: the loop passes it to `select`, which takes none above 1,023.
    selector = selectors.DefaultSelector()
    link: FramedSocket[ToScheduler] = FramedSocket(socket.socket(fileno=int(link_fd)), ToScheduler)
    initial_messages: list[ToScheduler] = []
    while not (setups := [message for message in initial_messages if isinstance(message, Setup)]):
        if link.ended:
            return 1
        initial_messages += link.wait()
    home = Home(home_path)
    heartbeat = Heartbeat(link)
    logs.configure(setups[-1].config)
    try:
        if conflict := version.conflict_with(setups[0].version):
            raise Refused(conflict)
        # The first says whether the node is only starting, however soon its app was loaded.
        store = open_store(home, setups[0], heartbeat)
    except (Error, OSError) as error:
        link.send(Fatal(str(error)))
        link.flush(block=True)
        return 2
    log.info("%s %s", "created a new store at" if store.is_new else "using the store at", store.location)
    heartbeat.cluster = cluster = store.cluster
    clock = SharedClock(cluster) if cluster else Clock()
    if cluster and home.store.exists():
        log.warning(
            "the runs in %s are not in this store; `rota migrate` moves them, but only to an unused schema",
            home.store,
        )
    mailbox = Mailbox(int(home_fd), None if shared_fd is None else int(shared_fd))
    # A large submit makes many short-lived objects, and each collection would walk all the others.
    gc.freeze()
    gc.set_threshold(50_000)
    core = Core(store, HomeFiles(home), setups[0], clock.now(), LEAD_S)
    Loop(core, mailbox, link, clock, heartbeat, selector).run(initial_messages)
    if cluster and core.context.draining:
        cluster.describe_self(Status.INACTIVE, str(times.zone(core.context.config.timezone)))
    if link.ended:
        log.error("the supervisor is gone; ending this node's processes")
        previous_node.end_own_node()
    mailbox.close()
    core.context.stop(clock.now())
    store.close()
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
