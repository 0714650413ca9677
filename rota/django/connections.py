"""Looking after Django's database connections, on each thread that an attempt uses.

A connection belongs to a thread. An attempt has its own thread, the one that runs its `sync_to_async` calls, and
any that the event loop lends it. In a worker, each of them tidies its connections before and after its work, as
Django does for a request. Under the test kit nothing is tidied, and each borrows the connections of the test.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django import db
from django.conf import settings
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from rota_workers.run import event_loop, executor

T = TypeVar("T")

_MAX_IDLE_THREADS = 100
_is_worker = False
_idle_threads: list[_SyncThread] = []
_of_main_thread: dict[str, BaseDatabaseWrapper] = {}


def check_health_by_default() -> None:
    """Without the check, each connection that was kept through a restart of the database would fail one run."""
    for database in settings.DATABASES.values():
        if database:  # an empty one stands for no database
            database.setdefault("CONN_HEALTH_CHECKS", True)


def take_charge() -> None:
    """For a worker, whose connections are all its jobs'."""
    global _is_worker
    _is_worker = True
    for alias, database in db.connections.settings.items():
        if database["OPTIONS"].get("pool"):
            # If a job opened the pool, stopping that job would have to end the pool's threads, and so the worker.
            pool = getattr(db.connections[alias], "pool", None)
            if pool and hasattr(pool, "open"):
                pool.open()


def close_all() -> None:
    for connection in db.connections.all(initialized_only=True):
        with contextlib.suppress(db.Error):
            connection.close()


class AttemptConnections:
    """Surrounds an attempt: with `with` for a plain function, and with `async with` for an `async def`."""

    def __enter__(self) -> None:
        self._exits = contextlib.ExitStack()
        self._exits.enter_context(_on_this_thread())
        self._assign_thread()  # for a function that calls `asyncio.run`

    def __exit__(self, *exception: Any) -> None:
        try:
            if tidied := self._release_thread():
                tidied.result()
        finally:
            self._exits.__exit__(*exception)

    async def __aenter__(self) -> None:
        self._assign_thread()

    async def __aexit__(self, *exception: object) -> None:
        """A cancelled call goes on in its thread. This waits for it, so the run holds its key until then."""
        import asyncio

        if tidied := self._release_thread():
            await asyncio.shield(asyncio.wrap_future(tidied))

    def _assign_thread(self) -> None:
        """As for a request under ASGI, but the thread is kept, so that CONN_MAX_AGE can keep its connections."""
        try:
            self._thread = _idle_threads.pop()
        except IndexError:
            self._thread = _SyncThread()
        self._context = ThreadSensitiveContext()
        SyncToAsync.context_to_thread_executor[self._context] = self._thread
        SyncToAsync.thread_sensitive_context.set(self._context)

    def _release_thread(self) -> Future[None] | None:
        del SyncToAsync.context_to_thread_executor[self._context]
        return self._thread.release()


class _SyncThread(ThreadPoolExecutor):
    """Runs the `sync_to_async` calls of one attempt after another. An attempt that makes none starts no thread."""

    def __init__(self) -> None:
        super().__init__(1, event_loop.THREAD_PREFIX)
        self._exits = contextlib.ExitStack()
        self._is_in_use = False
        self._has_started = False

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        if not self._is_in_use:
            self._is_in_use = self._has_started = True
            super().submit(self._exits.enter_context, _on_this_thread())
        return super().submit(function, *args, **kwargs)

    def release(self) -> Future[None] | None:
        if self._is_in_use:
            return super().submit(self._tidy_and_rest)
        if self._has_started:
            _idle_threads.append(self)
        return None

    def _tidy_and_rest(self) -> None:
        self._exits.close()
        self._is_in_use = False
        if _is_worker and len(_idle_threads) < _MAX_IDLE_THREADS:
            _idle_threads.append(self)
        else:
            close_all()
            self.shutdown(wait=False)


def _on_this_thread() -> contextlib.AbstractContextManager[None]:
    return _tidied() if _is_worker else _borrowed()


@contextlib.contextmanager
def _around_lent_thread() -> Iterator[None]:
    try:
        with _on_this_thread():
            yield
    finally:
        if not _is_worker:  # an open connection would keep the test's database from being dropped
            close_all()


executor.around_calls.append(_around_lent_thread)


@contextlib.contextmanager
def _tidied() -> Iterator[None]:
    _tidy()
    try:
        yield
    except BaseException as error:
        if not isinstance(error, Exception):
            _abandon_queries()
        raise
    finally:
        _tidy()


def _tidy() -> None:
    for connection in db.connections.all(initialized_only=True):
        connection.queries_log.clear()
        with contextlib.suppress(db.Error):
            connection.close_if_unusable_or_obsolete()
        # The job never left its `atomic`, and Django would refuse this object every later query.
        if connection.in_atomic_block:
            del db.connections[connection.alias]


def _abandon_queries() -> None:
    """An interrupt can come in the middle of a query, which PostgreSQL would carry on with even after a close."""
    for connection in db.connections.all(initialized_only=True):
        if connection.vendor == "postgresql" and connection.connection is not None:
            with contextlib.suppress(db.Error), connection.wrap_database_errors:
                connection.connection.cancel()
    close_all()


@receiver(connection_created)
def _remember(connection: BaseDatabaseWrapper, **_: object) -> None:
    if threading.current_thread() is threading.main_thread():
        _of_main_thread[connection.alias] = connection


@contextlib.contextmanager
def _borrowed() -> Iterator[None]:
    """What a test has written is in its open transaction, which no other connection can see."""
    with contextlib.ExitStack() as exits:
        for alias, connection in list(_of_main_thread.items()):
            if connection.in_atomic_block and db.connections[alias] is not connection:
                exits.callback(db.connections.__setitem__, alias, db.connections[alias])
                db.connections[alias] = connection
                connection.inc_thread_sharing()
                exits.callback(connection.dec_thread_sharing)
        yield
