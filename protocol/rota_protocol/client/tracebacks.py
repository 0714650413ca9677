"""Keeping a submit's arguments, which may be secret, out of its errors.

Error trackers and debug pages show the variables of every frame in a traceback.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_SUSPENDABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_ROTAS_PACKAGES = ("rota_protocol.", "rota_workers.")


def without_variables(function: Function) -> Function:
    """An error that leaves the function keeps its frames, from there down, but not their variables."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            _clear(error)
            raise

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        try:
            return await function(*args, **kwargs)
        except BaseException as error:
            del args, kwargs
            _clear(error)
            raise

    wrapper = call_async if inspect.iscoroutinefunction(function) else call
    return cast(Function, functools.wraps(function)(wrapper))


def _clear(error: BaseException) -> None:
    for frame, _ in traceback.walk_tb(error.__traceback__):
        # Another library's coroutine may have handed the error on and still be needed, and clearing would close it.
        can_be_suspended = frame.f_code.co_flags & _SUSPENDABLE
        if not can_be_suspended or frame.f_globals.get("__name__", "").startswith(_ROTAS_PACKAGES):
            with contextlib.suppress(RuntimeError):  # it is still executing
                frame.clear()
