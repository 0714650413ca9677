"""A function that a node can run."""

from __future__ import annotations

import contextlib
import functools
import inspect
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, Unpack

from rota_protocol.client.aio import AsyncRun
from rota_protocol.client.sync import Run
from rota_protocol.client.transport import Transport
from rota_protocol.errors import Refused
from rota_protocol.jobs.options import check_job_name, read_layer
from rota_protocol.jobs.signature import Signature
from rota_protocol.jobs.submit_options import SubmitKeywords, check_keywords
from rota_protocol.messages.work import Function
from rota_workers.api.parameters import of_job
from rota_workers.api.submit_hooks import SubmitHook, run_hooks
from rota_workers.api.submitter import Submitter

P = ParamSpec("P")
Returned = TypeVar("Returned")
Result = TypeVar("Result")


class Owner(Protocol):
    """What a job needs of its app."""

    submit_hooks: list[SubmitHook]

    def transport(self) -> Transport: ...


class Job(Generic[P, Returned, Result]):
    """Calling it calls the function. For an `async def`, `Returned` is a coroutine of `Result`."""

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
        parameters = of_job(function)
        layer = read_layer(options, f"job {name!r}")
        self.signature = Signature(name, parameters, layer.get("key"))
        self.signature.check_key_template()
        self.declaration = Function(
            name, parameters, layer, inspect.iscoroutinefunction(function), is_reminder
        )

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<rota job {self.name}>"

    def __reduce__(self) -> str:
        """A job is pickled by name, like a function, so that `multiprocessing` can call it."""
        return self.function.__qualname__

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[Result]:
        return self.options().submit(*args, **kwargs)

    async def submit_async(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncRun[Result]:
        return await self.options().submit_async(*args, **kwargs)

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
        return args, kwargs

    def typed_result(self, plain: Any) -> Any:
        return plain

    def submitting(self, options: dict[str, Any]) -> contextlib.AbstractContextManager[object]:
        hooks = self.app.submit_hooks
        return run_hooks(hooks, self.name, options) if hooks else contextlib.nullcontext()


def _source_checksum(function: Any) -> int:
    """Changes when the function is edited, so that a reload asks it again."""
    try:
        return zlib.crc32(inspect.getsource(function).encode())
    except (OSError, TypeError):
        return 0
