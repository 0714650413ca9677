"""The checks of a submit. A node makes them, and so does a client that stores its runs in PostgreSQL by itself."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from rota_protocol.errors import NotFound, Refused, suggest
from rota_protocol.jobs import schema
from rota_protocol.jobs.signature import Signature, check_key
from rota_protocol.jobs.submit_options import SubmitOptions, check_headers, encode_stored
from rota_protocol.messages import requests
from rota_protocol.messages.model import Parameter
from rota_protocol.values import codec, times


class StoredSignature(Struct):
    """`key` and `limit` are the templates of the job's key, and of its limit's gate."""

    parameters: list[Parameter]
    key: str | None
    secret: list[str]
    limit: str | None = None


class CheckedCalls(NamedTuple):
    """As they are stored."""

    payloads: list[bytes]
    keys: list[str | None]
    # Empty if the job has no limit.
    limit_gates: list[str | None]
    options: str


def check_options(request: requests.Submit) -> None:
    if len(request.calls) > requests.MAX_CALLS:
        raise Refused(f"a submit takes at most {requests.MAX_CALLS:,} calls")
    if request.unique is not None:
        if len(request.calls) != 1:
            raise Refused("unique names one run, so it takes exactly one call")
        check_key(request.unique, "unique")
    elif request.replace:
        raise Refused("replace needs unique, to name the run that it replaces")
    elif request.unique_for is not None:
        raise Refused("unique_for needs unique, the name that it keeps taken")
    if request.max_delay is not None and not request.replace:
        raise Refused("max_delay needs replace, as it limits how long replacing submits put a run off")
    for name in ("expires", "max_delay", "unique_for"):
        if (length_s := getattr(request, name)) is not None:
            times.seconds(length_s, name)
    if request.expires is not None and request.expires < 0.001:
        raise Refused("expires must be a millisecond or more")
    if request.key is not None:
        check_key(request.key, "key")
    if request.headers:
        check_headers(request.headers)


class CallChecks:
    def __init__(self, job: str, stored: StoredSignature) -> None:
        self.signature = Signature(job, stored.parameters, stored.key)
        self.limit = Signature(job, stored.parameters, stored.limit, "limit") if stored.limit else None
        self._secret = frozenset(stored.secret)

    def check(self, payloads: list[bytes], options: SubmitOptions) -> CheckedCalls:
        """Checks each call against the job's parameters, fills in its key and limit, and notes what is secret."""
        signature, limit, secret, key = self.signature, self.limit, self._secret, options.key
        if len(payloads) == 1 and codec.is_json(payloads[0]):
            # The worker would convert it too, but the key must be the one that a Python caller gets.
            payloads = [codec.encode_call(*signature.json_reader.read(*codec.check_call(payloads[0])))]
        keys, limit_gates = [], []
        secret_places: dict[int | str, None] = {}
        for index, payload in enumerate(payloads):
            try:
                args, kwargs = codec.check_call(payload)
                signature.check(args, kwargs)
                keys.append(key or signature.key(args, kwargs))
                if limit:
                    limit_gates.append(limit.key(args, kwargs))
                if secret:
                    secret_places |= dict.fromkeys(signature.secret_places(secret, args, kwargs))
            except Refused as error:
                raise Refused(f"call {index}: {error}" if len(payloads) > 1 else str(error)) from None
        return CheckedCalls(payloads, keys, limit_gates, encode_stored(options, list(secret_places)))


def describe_parameters(
    job: str, parameters: Sequence[Parameter], secret: Collection[str]
) -> requests.JobParameters:
    annotations = {p.name: p.annotation for p in parameters if "*" not in p.kind}
    return requests.JobParameters(job, annotations, schema.of_job(parameters, secret))


def due_time(now: float, delay: float | None, at: float | None) -> float:
    if at is None:
        return (
            now if delay is None else times.checked(now + times.seconds(delay, "delay"), "now plus the delay")
        )
    if delay is not None:
        raise Refused("give delay or at, not both")
    return times.checked(at, "at")


def unknown_job(name: str, known: Iterable[str]) -> NotFound:
    hint = suggest(name, known) or "; if it is new, run `rota reload`"
    return NotFound(f"unknown job {name!r:.200}{hint}")
