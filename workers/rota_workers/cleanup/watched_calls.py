"""Learning of a call into the standard library, so that its effect need not be looked for after every run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any


def watch(module: ModuleType, names: str, before: Callable[..., object]) -> None:
    """Has `before` called with the arguments of each call to those of the functions that this system has."""
    for name in names.split():
        if function := getattr(module, name, None):
            watched = _preceded(function, before)
            watched.__module__ = module.__name__  # pickle finds it there, as for a process pool's initializer
            setattr(module, name, watched)


def _preceded(function: Callable[..., Any], before: Callable[..., object]) -> Callable[..., Any]:
    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        before(*args)
        return function(*args, **kwargs)

    return watched
