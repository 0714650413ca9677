"""Noticing calls to the standard library, so that their effects need not be checked for after every run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any


def watch(module: ModuleType, names: str, before: Callable[..., object]) -> None:
    """Makes each named function call `before` first, with its positional arguments. Missing names are skipped."""
    for name in names.split():
        if function := getattr(module, name, None):
            watched = _preceded(function, before)
            watched.__module__ = module.__name__  # pickle looks a function up in its module
            setattr(module, name, watched)


def _preceded(function: Callable[..., Any], before: Callable[..., object]) -> Callable[..., Any]:
    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        before(*args)
        return function(*args, **kwargs)

    return watched
