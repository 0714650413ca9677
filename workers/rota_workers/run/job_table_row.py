"""Running a row of the job table: have the gateway claim it, and only then spawn its program."""

from __future__ import annotations

import os
import socket
import time
from typing import Any

import msgspec

from rota_protocol.client.sync import Client
from rota_protocol.jobs.options import convert
from rota_protocol.messages.job_table import DECLINED, STDERR_HEADING, ClaimAnswer, ClaimRow, Row
from rota_protocol.messages.work import RunProgram
from rota_protocol.system.home import Home, reachable
from rota_workers.api.current import Fail, Interrupted, Retry, current
from rota_workers.run.programs import ProgramFailed, Programs

# Read before any job can change the environment.
_HOME = os.environ.get("ROTA_HOME")
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0


class RowWaits(Retry):
    def __init__(self, answer: ClaimAnswer) -> None:
        pause_s = min(_FIRST_PAUSE_S * 2 ** min(current().attempt - 1, 10), _LONGEST_PAUSE_S)
        super().__init__(max(pause_s, answer.least_pause_s))
        self.args = (answer.reason,)


def run_row(programs: Programs, program: RunProgram, /, **arguments: Any) -> int | None:
    attempt, row = current(), convert(arguments, Row)
    answer = _ask_gateway(ClaimRow(attempt.id, attempt.token, row))
    if answer.kind == "wait":
        raise RowWaits(answer)
    if answer.kind == "early":
        raise Fail(answer.reason)
    if answer.kind == "stale":
        os.write(1, f"{DECLINED}{answer.reason}\n".encode())
        Client(_HOME).cancel(attempt.id)
        return None
    words = ["--job", row.name, "--jobid", str(row.jobid)]
    if row.userid is not None:
        words += ["--userid", str(row.userid)]
    tail = bytearray()
    try:
        return programs.run_with(program, words, tail)
    except (ProgramFailed, Interrupted) as error:
        if text := tail.decode(errors="replace").strip():
            error.add_note(STDERR_HEADING + text)
        raise


def _ask_gateway(request: ClaimRow) -> ClaimAnswer:
    """Once a request has been sent the row may be claimed for us, so this retries until it has an answer."""
    address, was_sent = reachable(Home.find(_HOME).job_table_socket), False
    while True:
        try:
            with socket.socket(socket.AF_UNIX) as gateway, gateway.makefile("rb") as answers:
                gateway.connect(address)
                was_sent = True
                gateway.sendall(msgspec.json.encode(request) + b"\n")
                return msgspec.json.decode(answers.readline(), type=ClaimAnswer)
        except (OSError, msgspec.DecodeError):
            if not was_sent:
                return ClaimAnswer("wait", "the job table's gateway is not running")
        time.sleep(_FIRST_PAUSE_S)
