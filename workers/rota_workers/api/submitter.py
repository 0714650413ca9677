"""A job with the options of one submit."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from rota_protocol.client import conversions
from rota_protocol.client.aio import AsyncClient, AsyncRun
from rota_protocol.client.job_code import JobReturning
from rota_protocol.client.sync import Client, Run
from rota_protocol.client.tracebacks import without_variables
from rota_protocol.client.transport import Transport
from rota_protocol.errors import Refused
from rota_protocol.jobs.submit_options import SubmitKeywords, convert_keywords

P = ParamSpec("P")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Submitter(Generic[P, Result]):
    job: JobReturning[Result]
    transport: Callable[[], Transport]
    connection: Any
    options: SubmitKeywords

    @without_variables
    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Run[Result]:
        client = Client.over(self.transport(), is_default=True)
        return client.submit(self.job, args, kwargs, connection=self.connection, **self.options)

    @without_variables
    async def submit_async(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncRun[Result]:
        client = AsyncClient.over(self.transport(), is_default=True)
        return await client.submit(self.job, args, kwargs, connection=self.connection, **self.options)

    @without_variables
    def submit_on_commit(self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Submits once Django's transaction has committed: that of `connection`, or else of the default database.

        The call is checked now, while a refusal can still roll the transaction back. A failure after the commit is
        logged, because Django would drop the transaction's later callbacks if it were raised.
        """
        try:
            from django.db import connection as default
        except ImportError:
            raise Refused("submit_on_commit needs Django; for other transactions, use connection=") from None
        connection = self.connection or default
        if not hasattr(connection, "on_commit"):
            raise Refused(f"submit_on_commit takes Django's connection, not {type(connection).__qualname__}")
        conversions.encode_call(self.job, args, kwargs)
        convert_keywords(self.options)
        call, options = copy.deepcopy(((args, kwargs), self.options))
        is_deferred = connection.in_atomic_block

        def send(client: Client) -> None:
            client.submit(self.job, *call, **options)

        def after_commit() -> None:
            client = Client.over(self.transport(), is_default=True)
            client.check_destination()
            try:
                without_variables(send)(client)
            except Exception:
                if not is_deferred:
                    raise
                import logging

                logging.getLogger("rota.django").exception(
                    "a transaction has committed, but its submit of %s failed", self.job.name
                )

        connection.on_commit(without_variables(after_commit))
