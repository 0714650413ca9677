"""A function that a node can run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, TypeVar, Unpack

from rota_protocol.client.aio import AsyncRun
from rota_protocol.client.sync import Run
from rota_protocol.client.tracebacks import without_variables
from rota_protocol.client.transport import Transport
from rota_protocol.errors import CeleryAttribute, Refused
from rota_protocol.jobs.limits import Limit
from rota_protocol.jobs.options import check_job_name, read_layer
from rota_protocol.jobs.signature import Signature
from rota_protocol.jobs.submit_options import SubmitKeywords, check_keywords
from rota_protocol.messages.model import Parameter
from rota_protocol.messages.work import Function
from rota_workers.api.parameters import as_declared, of_job
from rota_workers.api.submit_hooks import SubmitHook, run_hooks
from rota_workers.api.submitter import Submitter
from rota_workers.typed import scopes
from rota_workers.typed.calls import CallConverter

P = ParamSpec("P")
Returned = TypeVar("Returned")
Result = TypeVar("Result")

_CALL_OPTIONS = ("args", "kwargs", "tasks")


class Owner(Protocol):
    """What a job needs of its app."""

    submit_hooks: list[SubmitHook]

    def transport(self) -> Transport: ...


class Job(Generic[P, Returned, Result]):
    """Calling it calls the function. For an `async def`, `Returned` is a coroutine of `Result`."""

    # Whether a node that has no pool of the job's is to make one.
    makes_pool = False

    if not TYPE_CHECKING:
        delay = CeleryAttribute("delay", "job.submit(...)")
        apply_async = CeleryAttribute("apply_async", "job.options(delay=..., at=...).submit(...)")
        delay_on_commit = CeleryAttribute("delay_on_commit", "job.submit_on_commit(...)")

    def __init__(
        self,
        app: Owner,
        function: Callable[P, Returned],
        name: str,
        options: dict[str, Any],
        is_reminder: bool = False,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.app, self.function, self.name = app, function, check_job_name(name)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise Refused(f"job {name!r} has a `yield`, so calling it would run none of its code")
        self.delay_function: Callable[..., Any] | None = None
        if callable(options.get("next_delay")):
            self.delay_function = options["next_delay"]
            options = options | {"next_delay": f"job:{name}#{_source_checksum(self.delay_function)}"}
        options = options.copy()
        self.retry_on = _read_retry_on(name, options.pop("retry_on", None))
        self._is_reminder = is_reminder
        self.limit = limit if isinstance(limit := options.get("limit"), Limit) else None
        self._parameters = of_job(function)
        self._scope = scopes.of_function(function)
        calls = {option: options.pop(option) for option in _CALL_OPTIONS if option in options}
        self._layer = read_layer(options, f"job {name!r}")
        self._layer |= read_layer(self._plain_options(calls), f"job {name!r}")
        self._check_names()

    @functools.cached_property
    def converter(self) -> CallConverter:
        """It is made on first use, as an annotation may name a class that is defined further down."""
        return self._new_converter()

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self.name, self.converter.parameters, self._layer.get("key"))

    @functools.cached_property
    def declaration(self) -> Function:
        is_async = inspect.iscoroutinefunction(self.function)
        return Function(
            self.name,
            self.converter.parameters,
            self._layer,
            is_async,
            self._is_reminder,
            limit=self.limit.settings if self.limit else None,
        )

    @property
    def secret(self) -> tuple[str, ...]:
        """The parameters that the code calls secret. The config may add others."""
        return self.converter.secret

    @property
    def key(self) -> str | None:
        """The template in the code. The config may have another."""
        return self._layer.get("key")

    @property
    def converts_arguments(self) -> bool:
        return self.converter.converts_arguments

    def _new_converter(self) -> CallConverter:
        secret = self._layer.get("secret") or ()
        return CallConverter(self.name, self._parameters, self.function, self._scope, secret)

    def _check_names(self) -> None:
        key, secret = self._layer.get("key"), self._layer.get("secret") or ()
        parameters = self._new_converter().parameters if key and "." in key else self._parameters
        Signature(self.name, parameters, key).check_key_template(secret)
        if self.limit and (per := self.limit.settings.get("per")):
            parameters = self._new_converter().parameters if "." in per else self._parameters
            Signature(self.name, parameters, per, "limit").check_key_template(secret)
        if secret:
            # Behind a decorator that takes anything, `parameters` would let any name pass.
            declared = as_declared(self.function).parameters
            names = [Parameter(p.name, "**" if key == "**" else "either") for key, p in declared.items()]
            Signature(self.name, names).check_secret(secret)

    def _plain_options(self, given: dict[str, Any]) -> dict[str, Any]:
        """A schedule's `args`, `kwargs` and `tasks` in their plain form. A task is the first argument."""
        args, kwargs, tasks = (given.get(option) for option in _CALL_OPTIONS)
        is_well_formed = all(isinstance(items, list | tuple | None) for items in (args, tasks))
        if not (args or kwargs or tasks) or not (is_well_formed and isinstance(kwargs, dict | None)):
            return given
        converter = self._new_converter()
        if not converter.converts_arguments:
            return given
        if tasks:
            calls = [converter.dump_call([task, *(args or ())], kwargs or {}) for task in tasks]
            plain = {"tasks": [call[0][0] for call in calls], "args": calls[0][0][1:], "kwargs": calls[0][1]}
        else:
            plain = dict(zip(("args", "kwargs"), converter.dump_call(args or (), kwargs or {}), strict=True))
        return {option: value and plain[option] for option, value in given.items()}

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<rota job {self.name}>"

    def __reduce__(self) -> str:
        """A job is pickled by name, like a function, so that `multiprocessing` can call it."""
        return self.function.__qualname__

    @without_variables
    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[Result]:
        return self.options().submit(*args, **kwargs)

    @without_variables
    async def submit_async(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncRun[Result]:
        return await self.options().submit_async(*args, **kwargs)

    @without_variables
    def submit_on_commit(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Submits once Django's transaction has committed."""
        self.options().submit_on_commit(*args, **kwargs)

    def options(self, *, connection: Any = None, **options: Unpack[SubmitKeywords]) -> Submitter[P, Result]:
        """With a `connection`, the run is stored in that connection's transaction."""
        check_keywords(options)
        return Submitter(self, self.app.transport, connection, options)

    def plain_call(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        self.signature.check(args, dict(kwargs))
        converter = self.converter
        return converter.dump_call(args, kwargs) if converter.converts_arguments else (args, kwargs)

    def typed_result(self, plain: Any) -> Result:
        result: Result = self.converter.load_result(plain)
        return result

    def submitting(self, options: dict[str, Any]) -> contextlib.AbstractContextManager[object]:
        hooks = self.app.submit_hooks
        return run_hooks(hooks, self.name, options) if hooks else contextlib.nullcontext()


def _read_retry_on(job: str, given: Any) -> tuple[type[BaseException], ...] | None:
    kinds = tuple(given) if isinstance(given, list | tuple) else (given,)
    if given is not None and not all(isinstance(k, type) and issubclass(k, BaseException) for k in kinds):
        raise Refused(f"job {job!r}: retry_on must be exception classes, not {given!r:.80}")
    return None if given is None else kinds


def _source_checksum(function: Any) -> int:
    """Changes when the function is edited, so that a reload asks it again."""
    try:
        return zlib.crc32(inspect.getsource(function).encode())
    except (OSError, TypeError):
        return 0
