"""The settings that both clients have, and what they add to each request."""

from __future__ import annotations

from typing import Self

from rota_protocol.client import ambient
from rota_protocol.client.transport import Transport
from rota_protocol.errors import Refused
from rota_protocol.messages.requests import Request
from rota_protocol.system.home import PathLike
from rota_protocol.values import times
from rota_protocol.values.times import Duration


class BaseClient:
    def __init__(
        self,
        home: PathLike | None = None,
        timeout: Duration = 10,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        """`url` is that of the nodes' database, or of a gateway's API, which takes `token`."""
        self.transport = ambient.find_transport(home, url, token)
        self.timeout = times.seconds(timeout, "timeout")
        self.guest = False
        self._is_default = home is None and url is None

    @classmethod
    def over(
        cls, transport: Transport, timeout: float = 10, guest: bool = False, is_default: bool = False
    ) -> Self:
        """A guest may not define programs or name code to import, whoever owns the process.

        `is_default` says that the transport was found from the project's settings, and not named by the caller.
        """
        client = cls.__new__(cls)
        client.transport, client.timeout, client.guest = transport, timeout, guest
        client._is_default = is_default
        return client

    def check_destination(self) -> None:
        if self._is_default:
            ambient.check_default(self.transport)

    def _with_caller(self, request: Request) -> Request:
        self.check_destination()
        if ambient.is_loading_for(self.transport):
            raise Refused(
                "the app cannot call its node while it loads, as every new worker would repeat the call; "
                'move the call into a job, or under `if __name__ == "__main__":`'
            )
        request.guest = self.guest
        request.caller = ambient.caller_token()
        return request
