"""Looking up a service's `user` in a thread, since a directory server may hang and the supervisor must not."""

from __future__ import annotations

import functools
from concurrent.futures import Future

from rota_protocol.system.accounts import Account, find_account
from rota_supervisor.tree.children.child_processes import call_in_thread


class AccountLookup:
    def __init__(self) -> None:
        self._by_user: dict[str, Future[Account]] = {}

    def has_answer(self, user: str | None) -> bool:
        if user and user not in self._by_user:
            self._by_user[user] = call_in_thread(functools.partial(find_account, user))
        return not user or self._by_user[user].done()

    def answer(self, user: str | None) -> Account | None:
        """Raises Refused or OSError, and then asks anew the next time."""
        if user and self._by_user[user].exception():
            return self._by_user.pop(user).result()
        return self._by_user[user].result() if user else None
