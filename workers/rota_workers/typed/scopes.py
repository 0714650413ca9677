"""Evaluating annotations that are text, where some of their names may exist only for a type checker."""

from __future__ import annotations

import builtins
import collections.abc
import datetime
import decimal
import functools
import inspect
import pathlib
import sys
import typing
import uuid
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

Scope = ChainMap[str, Any]

# Linters move these imports under TYPE_CHECKING, and it is clear what they are.
_STANDARD_NAMES: dict[str, Any] = {
    **{name: vars(typing)[name] for name in typing.__all__ if name in vars(typing)},
    **{name: value for name, value in vars(collections.abc).items() if isinstance(value, type)},
    **{module.__name__: module for module in (collections, decimal, pathlib, typing, uuid)},
    **{cls.__name__: cls for cls in (datetime.datetime, datetime.date, datetime.time, datetime.timedelta)},
    **{cls.__name__: cls for cls in (decimal.Decimal, pathlib.Path, uuid.UUID)},
}


class _UnknownType(type):
    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _STANDARD_NAMES[name] if name in ("datetime", "date", "Decimal", "UUID") else cls

    def __getitem__(cls, _: object) -> Any:
        return cls

    def __call__(cls, *args: object, **kwargs: object) -> Any:
        return cls


class _Unknown(metaclass=_UnknownType):
    """Stands for a name that does not exist, so that the rest of its annotation still counts."""


class _Fallback(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        return _STANDARD_NAMES.get(name, _Unknown)


def evaluate(text: str, scope: Scope) -> Any:
    """The text is always from the job's own source. No caller's input comes here."""
    fallback = _Fallback({"datetime": datetime} if "datetime." in text else {})
    try:
        return eval(text, {}, ChainMap(*scope.maps, vars(builtins), fallback))
    except Exception:
        return Any


def of_module(name: str | None, outer: Scope) -> Scope:
    return outer.new_child(getattr(sys.modules.get(name or ""), "__dict__", {}))


def of_class(cls: type, outer: Scope) -> Scope:
    inner_classes = {name: value for name, value in vars(cls).items() if isinstance(value, type)}
    own = {cls.__name__: cls} | inner_classes | _type_parameters(cls)
    return of_module(cls.__module__, outer).new_child(own)


def of_function(function: Callable[..., Any]) -> Scope:
    """Call it as the job is declared: the names of an enclosing function are gone once that has returned."""
    function = inspect.unwrap(function)
    while isinstance(function, functools.partial):
        function = inspect.unwrap(function.func)
    if not hasattr(function, "__globals__"):
        return of_module(getattr(function, "__module__", None), ChainMap())
    scope = ChainMap(_type_parameters(function), function.__globals__)
    enclosing = function.__qualname__.rpartition(".<locals>.")[0]
    frame = inspect.currentframe()
    while enclosing and frame:
        if frame.f_code.co_qualname == enclosing:
            return scope.new_child({name: value for name, value in frame.f_locals.items() if _is_type(value)})
        frame = frame.f_back
    return scope


def class_annotations(cls: type) -> Mapping[str, Any]:
    """Those of this class alone, without its bases'."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(cls, format=Format.FORWARDREF)
    else:
        return inspect.get_annotations(cls)


def _is_type(value: object) -> bool:
    """The function's other variables must not be kept alive."""
    kind = type(value)
    return issubclass(kind, type | ModuleType) or kind.__module__ in ("types", "typing", "typing_extensions")


def _type_parameters(owner: object) -> dict[str, Any]:
    return {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
