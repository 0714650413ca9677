"""What a run calls, and how its arguments, its result and its errors are converted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rota_protocol.errors import Refused
from rota_protocol.messages.work import OutcomeKind
from rota_protocol.values import codec, failures
from rota_workers.api.current import Current, Fail, current
from rota_workers.api.job import Job
from rota_workers.run import results
from rota_workers.run.results import AttemptResult
from rota_workers.typed.keys import KeyCheck


class BadArguments(Fail):
    """The stored arguments do not fit the job's annotations."""


class Target:
    """`decode` and `returned` are attributes, so that a job with plain types pays nothing for conversion."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.decode: Callable[[bytes], codec.Call] = codec.decode_call
        self.returned: Callable[[Any], AttemptResult] = results.returned

    def raised(self, error: BaseException, attempt: Current) -> AttemptResult:
        return results.raised(error)


class JobTarget(Target):
    def __init__(self, function: Callable[..., Any], job: Job[..., Any, Any]) -> None:
        super().__init__(function)
        self._job = job
        self._key_check = KeyCheck(job.name, job.converter, job.key) if job.key else None
        if job.converter.converts_arguments or job.signature.json_reader.has_work:
            self.decode = self._decode
        if job.converter.converts_result:
            self.returned = lambda value: results.returned(value, job.converter.dump_result)

    def _decode(self, payload: bytes) -> codec.Call:
        call = codec.decode_call(payload)
        if codec.is_json(payload):
            call = self._job.signature.json_reader.read(*call)
        if not self._job.converter.converts_arguments:
            return call
        attempt = current()
        try:
            loaded = self._job.converter.load_call(*call, has_secrets=bool(attempt.secret_places))
            if self._key_check and attempt.key is not None:
                self._key_check.check(attempt.key, call, loaded)
        except Refused as error:
            raise BadArguments(str(error)) from None
        return loaded

    def raised(self, error: BaseException, attempt: Current) -> AttemptResult:
        result = results.raised(error)
        if result[0] is OutcomeKind.RAISED and not self._is_worth_retrying(error, attempt):
            return OutcomeKind.FAILED_FOR_GOOD, result[1], None
        return result

    def _is_worth_retrying(self, error: BaseException, attempt: Current) -> bool:
        if type(error) is TypeError and attempt.call:
            try:
                self._job.signature.check(*attempt.call)
            except Refused:  # a deploy has changed the parameters
                return False
        return self._job.retry_on is None or _is_among(error, self._job.retry_on)


def _is_among(error: BaseException, kinds: tuple[type[BaseException], ...]) -> bool:
    """A group, as a TaskGroup raises, counts if all its errors do."""
    if issubclass(type(error), kinds):
        return True
    is_group = type(error) in (ExceptionGroup, BaseExceptionGroup)
    return is_group and all(_is_among(part, kinds) for part in getattr(error, "exceptions", ()))


def without_secrets(result: AttemptResult, attempt: Current) -> AttemptResult:
    how, value, retry_after = result
    try:
        texts = attempt.secret_texts if how else None
    except Exception:  # the arguments cannot be read, so nothing has seen them
        return result
    if texts is None:
        return result
    error = failures.unpack(value)
    if attempt.call is None and error.type == BadArguments.__name__:
        return result  # it quotes no value, and hiding would garble what it says of the annotation
    return how, failures.pack(texts.hide_in_error(error)), retry_after
