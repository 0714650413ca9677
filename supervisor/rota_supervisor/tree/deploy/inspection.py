"""Loading an app once, in a process of its own, to see whether a node could run it."""

from __future__ import annotations

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from rota_protocol.errors import Refused
from rota_protocol.messages.work import ONE_OFF_JOB, Function
from rota_protocol.system.accounts import find_account, working_folder
from rota_protocol.system.home import Home
from rota_supervisor.config import specs
from rota_supervisor.config.services import INSTANCE_FIELD
from rota_supervisor.config.settings import Config
from rota_supervisor.config.specs import JobSpec
from rota_supervisor.tree.children.child_processes import ChildProcesses
from rota_supervisor.tree.children.environment import child_environment
from rota_supervisor.tree.children.workers import Workers
from rota_supervisor.tree.deploy.generation import Generation, check_machine
from rota_supervisor.tree.deploy.installation import Installation
from rota_supervisor.tree.services.definition import Definition


def inspect(
    config: Config, scratch: Path | None = None, warn: Callable[[str], None] = lambda _: None
) -> list[JobSpec]:
    """Raises Refused as `rota serve` would. It touches no real home."""
    check_machine(config)
    if config.job_table:
        from rota_supervisor.gateways.job_table.sql.connection import read_connection

        read_connection(config.job_table.connection, config.folder)
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        home = Home(folder)
        generation = Generation(1, msgspec.structs.replace(config, log_output=False))
        child_processes = ChildProcesses(Installation.current(), child_environment(config, None))
        home.work.mkdir()
        workers = Workers(home, child_processes, lambda _: None)
        workers.start(generation, "default")
        while workers.all:
            time.sleep(0.01)
            child_processes.reap()
            workers.reconcile()
            for worker in workers.all.values():
                if generation.is_checked:
                    worker.child.request_exit()
    if generation.error:
        raise Refused(generation.error)
    for warning in generation.warnings:
        warn(warning)
    functions = msgspec.msgpack.decode(generation.functions, type=list[Function])
    return [
        spec
        for spec in specs.resolve(generation.config, functions, ONE_OFF_JOB).values()
        if not spec.kind.is_internal
    ]


def about_services(config: Config, home: Home) -> Iterator[str]:
    """What would keep a service from starting on this machine, which need not be the one that will run it."""
    for name, settings in config.services.items():
        definition = Definition.of(name, config, home, Installation.current())
        try:
            account = find_account(settings.user) if settings.user else None
        except Refused as error:
            yield f"service {name}: {error}"
            continue
        cwd = working_folder(config.folder, settings.cwd, account)
        if not os.path.isdir(cwd):
            yield f"service {name}: there is no folder {cwd}"
        elif isinstance(settings.command, list):
            program = settings.command[0].replace(INSTANCE_FIELD, "0")
            path = os.path.join(cwd, program) if os.sep in program else program
            if not shutil.which(path, path=definition.environment["PATH"]):
                yield f"service {name}: there is no program {program}"
