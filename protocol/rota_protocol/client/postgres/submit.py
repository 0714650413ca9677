"""A submit as calls of the SQL function `submit_calls`, without I/O, so that any driver can make it.

The client checks the calls and fills in their keys, by the job's signature as it last read it. The function stores
nothing unless that signature is still in force, and otherwise answers with the one that is.
"""

from __future__ import annotations

import hashlib
import itertools
import time
from collections.abc import Generator
from typing import NamedTuple

import msgspec

from rota_protocol.client.pending_request import raise_problem
from rota_protocol.errors import Forbidden, Refused
from rota_protocol.jobs import submit_checks
from rota_protocol.jobs.submit_checks import CallChecks, CheckedCalls, StoredSignature
from rota_protocol.messages import requests
from rota_protocol.messages.work import ONE_OFF_JOB

# The two arguments of `submit_calls`.
Arguments = tuple[bytes, bytes]
# It yields arguments, is sent what the function returned, and returns the encoded `Submitted`.
Steps = Generator[Arguments, bytes, bytes]

_SIGNATURES_KEPT = 10_000


class _NotStored(msgspec.Struct):
    refusal: str | None = None
    # In hex.
    signature: str | None = None
    # The job is unknown, and these are not.
    jobs: list[str] | None = None


class _Known(NamedTuple):
    digest: bytes
    checks: CallChecks


class Signatures:
    def __init__(self) -> None:
        self._known: dict[str, _Known] = {}

    def submit(self, request: requests.Submit) -> Steps:
        """`request` has been through `checked`."""
        payloads = [bytes(call) for call in request.calls]
        known = self._known.get(request.job)
        is_fresh = False
        while True:
            if known is None:
                known, is_fresh = self._learn(request.job, (yield ask_for_signature(request.job))), True
            try:
                calls = known.checks.check(payloads, request)
            except Refused:
                if is_fresh:
                    raise
                known = None  # a deploy may have changed the job since
                continue
            answer = yield _arguments(request, known.digest, calls)
            if answer.startswith(requests.REFUSAL_RECEIPT):
                raise_problem(msgspec.msgpack.decode(answer[1:], type=requests.Problem))
            if not answer.startswith(b"{"):
                return answer
            known, is_fresh = self._learn(request.job, answer), True

    def _learn(self, job: str, answer: bytes) -> _Known:
        encoded = _signature_in(job, answer)
        stored = msgspec.msgpack.decode(encoded, type=StoredSignature)
        if len(self._known) >= _SIGNATURES_KEPT:
            self._known.clear()
        known = _Known(hashlib.sha256(encoded).digest(), CallChecks(job, stored))
        self._known[job] = known
        return known


def checked(request: requests.Submit) -> requests.Submit:
    if request.job == ONE_OFF_JOB:
        raise Forbidden("a program can be submitted only on the machine of the node that is to run it")
    received = requests.as_received(request)
    assert isinstance(received, requests.Submit)
    submit_checks.check_options(received)
    submit_checks.due_time(time.time(), received.delay, received.at)
    return received


def ask_for_signature(job: str) -> Arguments:
    return msgspec.json.encode({"job": job}), b""


def parameters_in(job: str, answer: bytes) -> requests.JobParameters:
    stored = msgspec.msgpack.decode(_signature_in(job, answer), type=StoredSignature)
    return submit_checks.describe_parameters(job, stored.parameters, stored.secret)


def _signature_in(job: str, answer: bytes) -> bytes:
    why = msgspec.json.decode(answer, type=_NotStored)
    if why.jobs is not None:
        raise submit_checks.unknown_job(job, why.jobs)
    if why.signature is None:
        raise Refused(why.refusal)
    return bytes.fromhex(why.signature)


def _arguments(request: requests.Submit, digest: bytes, calls: CheckedCalls) -> Arguments:
    payloads, keys, limit_gates, options = calls
    fields = {
        "job": request.job,
        "digest": f"\\x{digest.hex()}",
        "ends": list(itertools.accumulate(map(len, payloads))),
        "keys": keys if any(keys) else None,
        "limit_gates": limit_gates or None,
        "expires": request.expires,
        "max_delay": request.max_delay,
        "unique_for": request.unique_for,
        "delay": request.delay,
        "at": request.at,
        "priority": request.priority,
        "unique_name": request.unique,
        "replaces": request.replace,
        "options": options,
        "channel": f"\\x{request.channel.hex()}" if request.channel else None,
        "seq": request.seq,
    }
    return msgspec.json.encode(fields), b"".join(payloads)
